import functools
import io
import json
import os
import pty
import select
import signal
import subprocess
import sys
import threading
from pathlib import Path
from xml.etree import ElementTree

import matplotlib.image
import pandas as pd
import pytest
import resvg_py
from mbc_connectors import files

from mbc_stream import MBC, datasets, evaluate, learners, read_bif
from tests.helpers import make_ticket_rows, serialize_model, to_columns, train_model

ROWS = [(x | {"flag": float(x["flag"])}, y | {"urgent": str(y["urgent"])}) for x, y in make_ticket_rows(400)]
X, Y = to_columns(ROWS)
TABLE = pd.DataFrame(X | Y)
CLASSES = ("--classes", "queue,urgent")
PROGRAM = [sys.executable, "-m", "mbc_connectors"]


@pytest.fixture(autouse=True)
def table(command):
    TABLE.to_csv("a.csv", index=False)


@pytest.mark.parametrize("delay", [0, 7])
def test_run_matches_the_library(command, delay):
    model = MBC()
    outcome = evaluate.test_then_train(model, X, Y, delay=delay)
    options = "--json", "--delay", delay, "--predictions", "out.jsonl", "--save", "m"
    result = json.loads(command("run", "a.csv", *CLASSES, *options))
    last = (TABLE[list(Y)] == TABLE[list(Y)].shift(1 + delay)).to_numpy()
    assert result.pop("baselines")["last_label"] == {
        "global_accuracy": last.all(1).mean(),
        "mean_accuracy": last.mean(),
    }
    assert result.pop("columns").keys() == X.keys()
    assert result.pop("events") == []
    assert result.pop("rows_before_first_label") == delay + 1
    del result["classes"], result["coverage"], result["after_first_label"]
    scores = {"global_accuracy": outcome.global_accuracy, "mean_accuracy": outcome.mean_accuracy}
    assert result == pytest.approx({"rows": 400, "drifts": 0, "columns_not_listed": 0} | scores)
    assert [y["queue"] for _, y in files.read("out.jsonl", ["queue"])] == outcome.predictions["queue"].tolist()
    assert MBC.load("m").predict_many(ROWS[0][:1]) == model.predict_many(ROWS[0][:1])


def test_run_resumes_a_model_saved_from_python(command):
    rows = make_ticket_rows(400)
    train_model(rows[:150]).save("m")
    TABLE[150:].to_csv("rest.csv", index=False)
    assert "250 rows" in command("run", "rest.csv", "--resume", "m", "--save", "m", "--no-watch")
    assert serialize_model(MBC.load("m")) == serialize_model(train_model(rows))


@pytest.mark.parametrize("ending", ["csv", "tsv.gz", "jsonl", "parquet"])
def test_fit_then_predict_matches_the_library(command, ending):
    TABLE.assign(id=[f"{i:04}" for i in range(400)]).drop(columns=list(Y)).to_csv("new.csv", index=False)
    assert json.loads(command("fit", "a.csv", *CLASSES, "--save", "m", "--json"))["rows"] == 400
    assert command("predict", "m", "new.csv", "--keep", "id", "--proba", "--output", f"out.{ending}") == ""
    model = MBC().fit(X, Y)
    found = list(files.read(f"out.{ending}", ["id", *Y]))
    assert [y for _, y in found] == [{"id": f"{i:04}"} | model.predict_one(x) for i, (x, _) in enumerate(ROWS)]
    assert found[0][0]["queue=billing"] == pytest.approx(model.predict_proba_one(ROWS[0][0])["queue"]["billing"])


def test_csv_output_escapes_formulas_but_not_negative_numbers(command):
    train_model([({"f": 1}, {"=a": "=SUM(A1)", "b": "-1"})]).save("m")
    Path("new.csv").write_text("f\n1\n")
    assert pd.read_csv(io.StringIO(command("predict", "m", "new.csv"))).to_dict("records") == [
        {"'=a": "'=SUM(A1)", "b": -1}
    ]


def test_show_describes_and_draws(command):
    train_model([({'<b>"x': x["topic"]}, y) for x, y in ROWS]).save("m")
    assert 'queue: <b>"x' in command("show", "m")
    assert json.loads(command("show", "m", "--json"))["arcs"] == [["queue", '<b>"x']]
    assert [command("show", "m", "--output", f"n.{suffix}") for suffix in ("svg", "png", "dot", "xmlbif")] == [""] * 4
    assert {text.text for text in ElementTree.parse("n.svg").iterfind(".//{*}text")} == {"queue", "urgent", '<b>"x'}
    assert Path("n.png").read_bytes().startswith(b"\x89PNG")
    assert 'label="<b>\\"x"' in Path("n.dot").read_text()
    assert read_bif("n.xmlbif").arcs == [("queue", '<b>"x')]


def test_png_has_text_without_system_fonts(command, monkeypatch):
    monkeypatch.setattr(resvg_py, "svg_to_bytes", functools.partial(resvg_py.svg_to_bytes, skip_system_fonts=True))
    train_model(ROWS).save("m")
    command("show", "m", "--output", "n.png")
    is_black = matplotlib.image.imread("n.png")[:, :, :3].max(axis=2) < 0.2  # Only the text is that dark.
    assert is_black.sum() > 500


def test_simulate_matches_the_library_and_accepts_a_network(command):
    y_true = json.loads(command("simulate", "--length", 50, "--seed", 4, "--output", "s.parquet", "--json"))
    stream = datasets.DriftingStream(length=50, seed=4)
    assert list(files.read("s.parquet", y_true["classes"])) == list(stream)
    assert {int(row): set(names) for row, names in y_true["changes"].items()} == stream.change_points
    train_model(list(stream)).save("m")
    command("show", "m", "--output", "n.bif")
    assert len(command("simulate", "--network", "n.bif", "--classes", "x0,x9", "--length", 20).splitlines()) == 101


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("run a.csv", "--classes"),
        ("run nowhere.csv --classes queue", "No such file"),
        ("run a.csv --classes qeue", "Did you mean 'queue'"),
        ("run a.csv --classes minutes,noise --save a.csv", "would lose data"),
        ("run a.csv --classes queue --save no/m", "Cannot write"),
        ("run a.csv --classes queue --window 1", "window must be"),
        ("run a.csv --classes queue --predictions p.docx", "Choose csv"),
        ("run a.csv --resume a.csv", "not an mbc-stream model"),
        ("run a.csv --resume m --lag 1", "keeps its own options"),
        ("run a.csv --resume m --roles topic=text", "keeps its own options"),
        ("run a.csv --classes queue --roles topc=text", "Did you mean 'topic'"),
        ("fit a.csv --classes queue --roles topc=text --save n", "Did you mean 'topic'"),
        ("evaluate a.csv --classes queue --roles topc=text", "Did you mean 'topic'"),
        ("run a.csv --classes queue --roles topic=txt", "--roles: 'topic=txt' is not COLUMN=ROLE"),
        ("run a.csv --classes queue --roles topic=text,topic=time", "two roles"),
        ("run a.csv --classes queue --roles queue=text", "which is a class"),
        ("run a.csv --classes queue --roles topic=text --drop topic", "--drop leaves out"),
        ("run a.csv --classes queue --roles topic=text --numeric topic", "is numeric"),
        ("simulate --tickets --features 3", "--tickets takes"),
        ("run list.jsonl --classes y", "'f' has a value of type list"),
        ("predict m list.jsonl", "none of the model's features"),
        ("show m --around nobody --output n.svg", "no variable 'nobody'"),
        ("simulate --changed 2", "changed must be"),
        ("serve --window many", "--window"),
    ],
)
def test_error_is_printed_in_one_line(command, arguments, message):
    train_model(ROWS[:50]).save("m")
    Path("list.jsonl").write_text('{"f": [1], "y": 1}')
    error = command(*arguments.split())
    assert message in error
    assert "\n" not in error


def test_failed_run_leaves_output_files_unchanged(command):
    Path("a.csv").write_text(TABLE.to_csv(index=False) * 200 + "1,2\n")
    Path("p.csv").write_text("old")
    assert "Expected 6 columns" in command("run", "a.csv", *CLASSES, "--predictions", "p.csv", "--save", "m")
    assert sorted(os.listdir()) == ["a.csv", "p.csv"]  # noqa: PTH208
    assert Path("p.csv").read_text() == "old"


def read_until(descriptor, text):
    seen = b""
    while text not in seen:
        assert select.select([descriptor], [], [], 120)[0], seen[-500:]
        seen += os.read(descriptor, 1 << 16)


def test_ctrl_c_on_a_blocked_pipe_saves_the_model():
    screen, terminal = pty.openpty()
    arguments = [*PROGRAM, "run", "-", *CLASSES, "--save", "m", "--json"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": terminal}
    with subprocess.Popen(arguments, bufsize=0, env=os.environ | {"TERM": "xterm"}, **pipes) as process:
        os.close(terminal)
        # The rows do not fit in the pipe, and the screen must be read meanwhile.
        threading.Thread(target=process.stdin.write, args=[TABLE.to_csv(index=False).encode() * 20]).start()
        read_until(screen, b"8,000 rows")
        process.send_signal(signal.SIGINT)
        read_until(screen, b"Interrupted after 8,000 rows")
        assert process.wait(60) == 130
        assert json.load(process.stdout)["rows"] == MBC.load("m").rows == 8000
    os.close(screen)


def test_progress_bar_is_hidden_without_a_terminal(command):
    assert "400 rows" in command("run", "a.csv", *CLASSES)
    assert "\x1b" not in command.stderr
    assert "400 rows" not in command.stderr


def test_demo_prints_scores_and_drifts(command):
    output = command("demo", "--report", "demo.html")
    assert "2,417 rows, global accuracy" in output
    assert "more rows wrong. Since row" in output
    assert "Made-up support tickets" in output
    assert Path("demo.html").read_text().count("<h1>") == 2


def test_each_help_has_an_example_and_loads_no_numba(command):
    names = "demo", "run", "fit", "predict", "evaluate", "show", "simulate", "serve", "compile"
    assert all(f"  mbc-stream {name}" in command(name, "--help").partition("Example")[2] for name in names)
    script = "import sys, mbc_connectors.cli as c; c.app(['run', '--help'], standalone_mode=False); print(*sys.modules)"
    assert "numba" not in subprocess.check_output([sys.executable, "-c", script], text=True)


def test_installed_program_starts():
    program = Path(sys.executable).with_name("mbc-stream")
    assert "Usage: mbc-stream" in subprocess.check_output([program, "--help"], text=True)


def test_evaluate_matches_the_library(command):
    names = ("filter", "k-dependence:k=0")
    measures = ["mean_accuracy", "mean_brier"]
    options = "a.csv", *CLASSES, "--folds", 3, "--measures", ",".join(measures), *(f"--learner={n}" for n in names)
    result = json.loads(command("evaluate", *options, "--json"))
    for name in names:
        expected = evaluate.cross_validate(MBC(learners.named(name)), X, Y, measures, 3)
        for measure in measures:
            assert result[name][measure]["folds"] == pytest.approx(expected[measure])
    assert [line.split()[0] for line in command("evaluate", *options).splitlines()] == ["learner", *names]
    assert "mean_brier" in command("evaluate", "a.csv", *CLASSES, "--measures", "mean_brie")


def test_learner_is_chosen_by_name(command):
    for name in ("run", "fit"):
        command(name, "a.csv", *CLASSES, "--learner", "order-search:restarts=0", "--save", name)
        assert repr(MBC.load(name).learner) == repr(learners.OrderSearch(restarts=0))
    assert "tree-tree" in command("run", "a.csv", *CLASSES, "--learner", "treetree")
    assert "--learner is given 2 times" in command("run", "a.csv", *CLASSES, "--learner", "filter", "--learner", "cfs")


def test_model_options_are_passed_to_the_model(command):
    command("fit", "a.csv", *CLASSES, "--threshold", 9, "--seed", 3, "--no-discriminative", "--save", "m.mbc")
    model = MBC.load("m.mbc")
    assert (model.threshold, model.seed, model.discriminative) == (9, 3, False)


def test_fit_accepts_several_annotators(command):
    TABLE[list(Y)].to_csv("good.csv", index=False)
    TABLE[list(Y)].sample(frac=1, random_state=0).to_csv("bad.csv", index=False)
    options = "a.csv", *CLASSES, "--save", "m", "--annotator", "good.csv", "--annotator", "bad.csv"
    assert "requires --learner crowd" in command("fit", *options)
    weights = json.loads(command("fit", *options, "--learner", "crowd", "--json"))["findings"]["weights"]
    assert [each["queue"] > 0.9 for each in weights] == [True, True, False]


def test_resumed_run_accepts_labels_written_as_floats(command):
    labels = pd.Series([0, 1] * 20)
    pd.DataFrame({"x": labels, "y": labels}).to_csv("ints.csv", index=False)
    pd.DataFrame({"x": labels, "y": labels.shift()}).to_csv("floats.csv", index=False)
    command("run", "ints.csv", "--classes", "y", "--save", "m")
    assert "40 rows" in command("run", "floats.csv", "--resume", "m", "--save", "m")
    assert MBC.load("m").classes == {"y": ["0", "1"]}


def test_reader_warning_is_printed_once(command):
    Path("a.csv").write_text("Parcels\n,weight,queue\n0,5 kg,p\n1,6 kg,q\n")
    assert json.loads(command("run", "a.csv", "--classes", "queue", "--json"))["rows"] == 2
    warnings = [line for line in command.stderr.splitlines() if "a.csv" in line]
    for line, words in zip(warnings, ["'Parcels'", "row names", "numbers in 'kg'"], strict=True):
        assert line.startswith("mbc-stream: a.csv: ")
        assert words in line
