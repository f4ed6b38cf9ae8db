"""Text, times and ids through the commands, the report and the daemon."""

import contextlib
import html
import json
import logging
import re
import shlex
import signal
from pathlib import Path
from xml.etree import ElementTree

import pandas as pd
import pytest
from mbc_connectors import files
from mbc_connectors.daemon import main

from mbc_stream import MBC, datasets
from tests.helpers import run_prequential, train_model

ROWS = list(datasets.Tickets(concepts=2, length=1500))
SIMULATE = ("simulate", "--tickets", "--concepts", 2, "--length", 1500)
CLASSES = ("--classes", "queue,priority,refund")
ROLES = {
    "ticket": "ignored",
    "opened": "time",
    "customer": "category",
    "channel": "category",
    "amount": "number",
    "message": "text",
}


@pytest.fixture
def run_redirected(command, monkeypatch):
    """Return a function that runs a command with its standard output in a file, and restore signal handlers."""
    monkeypatch.setenv("MBC_SERVE_LISTEN", "127.0.0.1:0")
    monkeypatch.setattr(main, "_tune_garbage_collector", lambda: None)
    handlers = {number: signal.getsignal(number) for number in (signal.SIGTERM, signal.SIGINT)}

    def call(path, *arguments):
        with Path(path).open("w") as file, contextlib.redirect_stdout(file):
            assert command(*arguments) == ""
        return Path(path).read_text()

    yield call
    for number, handler in handlers.items():
        signal.signal(number, handler)


@pytest.fixture(scope="module")
def model():
    return train_model(ROWS)


def test_readme_commands_run_in_order(run_redirected):
    script = re.search(r"```sh\n(.*?)```", (Path(__file__).parents[3] / "README.md").read_text("utf-8"), re.DOTALL)[1]
    for line in re.findall(r"(?m)^mbc-stream (.*)", script):
        arguments, _, output = line.partition(" > ")
        run_redirected(output or "printed", *shlex.split(arguments, comments=True))
    assert "in message" in Path("drift.html").read_text()
    results = Path("results.jsonl").read_text()
    assert results.count('"kind":"prediction"') == len(datasets.Tickets())
    assert "dead_letter" not in results


@pytest.mark.parametrize("roles", [{}, {"message": "text", "customer": "ignored"}])
def test_daemon_run_and_python_loop_give_equal_predictions(command, run_redirected, caplog, roles):
    caplog.set_level(logging.INFO)
    model = MBC(roles=roles)
    expected = []
    for x, y in ROWS:
        model.watch_one(x)
        expected += run_prequential(model, [(x, y)])
    options = *CLASSES, "--roles", ",".join(f"{name}={role}" for name, role in roles.items())
    for name in ("t.csv", "t.parquet", "t.jsonl"):
        command(*SIMULATE, "--output", name)
        command("run", name, *options, "--predictions", "p.jsonl")
        assert [y for _, y in files.read("p.jsonl", list(model.classes))][1:] == expected[1:], name
    results = list(map(json.loads, run_redirected("out", "serve", "--file", "t.jsonl", *options).splitlines()))
    assert [result["y"] for result in results if result["kind"] == "prediction"] == expected
    drifts = {result["row"]: result["variables"] for result in results if result["kind"] == "drift"}
    assert drifts == {drift.row: list(map(str, drift.variables)) for drift in model.drifts}
    assert drifts
    assert "'message' text (" in caplog.text


@pytest.mark.parametrize(
    "line",
    ["run t.csv --classes queue,priority,refund", "fit t.csv --classes queue,priority,refund --save n", "show m"],
)
def test_columns_are_listed_with_role_and_importance(command, model, line):
    model.save("m")
    command(*SIMULATE, "--seed", 1, "--output", "t.csv")
    listed = json.loads(command(*line.split(), "--json"))["columns"]
    assert {name: column["role"] for name, column in listed.items()} == ROLES
    assert listed["ticket"]["note"]
    printed = command(*line.split())
    for name, column in listed.items():
        detail = f"- +{column['note']}" if column["role"] == "ignored" else f"{column['importance']:.1%}"
        assert re.search(f"{name} +{column['role']} +{detail}", printed)


def test_truncated_column_list_keeps_the_ignored_column(command):
    table = pd.DataFrame({f"f{i}": [0, 1, 1, 0] for i in range(2000)} | {"y": ["a", "b", "b", "a"]})
    table.to_csv("wide.csv", index=False)
    arguments = "run", "wide.csv", "--classes", "y", "--roles", "f1999=ignored"
    for text in (command(*arguments, "--report", "r.html"), Path("r.html").read_text()):
        assert "f1999" in text
        assert "more in use" in text
        assert len(re.split("\n|<tr>", text.rpartition("</style>")[2])) < 100
    result = json.loads(command(*arguments, "--json"))
    assert (len(result["columns"]), result["columns_not_listed"]) == (501, 1499)


@pytest.mark.parametrize("name", ["message", "opened", "customer", "ticket"])
def test_predict_warns_of_a_missing_column_unless_it_is_ignored(command, model, name):
    model.save("m")
    pd.DataFrame([x for x, _ in ROWS[:5]]).drop(columns=name).to_csv("new.csv", index=False)
    assert len(command("predict", "m", "new.csv").splitlines()) == 6
    assert (f"lacks 1 of the model's features: {name}" in command.stderr) == (name != "ticket")


def test_word_and_calendar_features_are_named_in_svg_and_json(command, model):
    model.save("m")
    names = {str(name) for arc in model.arcs for name in arc}
    word = min(name for name in names if name.endswith(" in message"))
    assert "hour of opened" in names
    assert {name for arc in json.loads(command("show", "m", "--json"))["arcs"] for name in arc} == names
    command("show", "m", "--output", "n.dot")
    assert names <= set(re.findall(r'label="(.*?)"', html.unescape(Path("n.dot").read_text())))
    for name in (word, "hour of opened"):
        command("show", "m", "--around", name, "--output", "n.svg")
        assert name in {text.text for text in ElementTree.parse("n.svg").iterfind(".//{*}text")}


@pytest.mark.parametrize(("flags", "day_first"), [([], None), (["--day-first"], True), (["--month-first"], False)])
def test_date_order_and_roles_are_passed_to_the_reader(command, monkeypatch, flags, day_first):
    given = {}
    read = files.read

    def noting_read(*arguments, **options):
        given.update(options)
        return read(*arguments, **options)

    monkeypatch.setattr(files, "read", noting_read)
    Path("a.csv").write_text("zip,y\n01234,a\n")
    command("run", "a.csv", "--classes", "y", "--roles", "zip=category", "--save", "m", *flags)
    assert given["day_first"] is day_first
    assert MBC.load("m").features == {"zip": ["01234"]}
