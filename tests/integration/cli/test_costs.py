import csv
import io
import json
import random
from pathlib import Path

import pytest
from mbc_connectors.cost_file import CostFile

from mbc_stream import MBC


def make_rows_with_rare_value(common, rare):
    """The rare value has a probability of 0.3 where x is "risky", and never comes otherwise."""
    rng = random.Random(0)
    xs = rng.choices(["risky", "safe"], k=400)
    return [{"x": x, "y": rare if x == "risky" and rng.random() < 0.3 else common} for x in xs]


@pytest.mark.parametrize(
    ("common", "rare", "keys"),
    [
        (False, True, ("false", "true")),
        ("False", "True", ("false", "TRUE")),
        (0, 2, ("0", "2")),
        ("0", "2", ("0.0", "2.0")),
        (0.5, -1.0, ("0.5", "-1")),
        ("007", "7", ("007", "7")),
    ],
)
def test_string_key_matches_equivalent_values(tmp_path, common, rare, keys):
    path = tmp_path / "costs.json"
    path.write_text(json.dumps({"y": {keys[1]: {keys[0]: 10}}}))
    from_file = MBC(loss=CostFile(str(path)).build_loss())
    for row in make_rows_with_rare_value(common, rare):
        from_file.learn_one({"x": row["x"]}, {"y": row["y"]})
    from_file = MBC.load(serialize_costs(from_file))
    assert [from_file.predict_one({"x": x})["y"] for x in ("safe", "risky")] == [common, rare]
    assert CostFile(str(path)).describe_unused_costs(from_file.classes) == []


def serialize_costs(model):
    file = io.BytesIO()
    model.save(file)
    return io.BytesIO(file.getvalue())


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_json_and_toml_give_the_same_costs(tmp_path, encoding):
    (tmp_path / "a.json").write_text('{"größe": {"groß": {"klein": 2.5}}}', encoding)
    (tmp_path / "a.TOML").write_text('["größe"."groß"]\r\nklein = 2.5', encoding)
    for name in ("a.json", "a.TOML"):
        assert CostFile(str(tmp_path / name)).build_loss() == {"größe": {"groß": {"klein": 2.5}}}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "Write JSON like"),
        ("{}", "The file has {}"),
        ('{"y": [[0, 1], [5, 0]]}', "The class 'y' has"),
        ('{"y": {"a": "10"}}', "The true value 'a' of 'y' has '10'"),
        ('{"y": {"a": {"b": -1}}}', "Predicting 'b' where 'y' is 'a' costs -1"),
        ('{"y": {"a": {"b": NaN}}}', "costs nan"),
        ('{"y": {"a": {"b": true}}}', "costs True"),
        ('{"y": {"a": {"b": 1}, "a": {"c": 1}}}', "'a' occurs twice"),
        ('{"yy": {"a": {"b": 1}}}', "There is no class 'yy'. Did you mean 'y'?"),
    ],
)
def test_invalid_cost_file_is_rejected_with_its_path(command, text, message):
    Path("a.csv").write_text("x,y\n1,a\n")
    Path("costs.json").write_text(text)
    error = command("run", "a.csv", "--classes", "y", "--costs", "costs.json")
    assert "costs.json" in error
    assert message in error


def test_each_command_applies_the_costs(command):
    Path("a.jsonl").write_text("\n".join(map(json.dumps, make_rows_with_rare_value(False, True))))
    Path("costs.toml").write_text("y.true.false = 10\ny.true.flase = 3")
    learning = ("a.jsonl", "--classes", "y")
    costs = ("--costs", "costs.toml")

    def predicted(*arguments):
        return {(row["x"], row["y"]) for row in csv.DictReader(io.StringIO(command(*arguments, "--keep", "x")))}

    cost_sensitive = {("safe", "False"), ("risky", "True")}
    command("fit", *learning, "--save", "plain")
    assert predicted("predict", "plain", "a.jsonl") == {("safe", "False"), ("risky", "False")}
    assert predicted("predict", "plain", "a.jsonl", *costs) == cost_sensitive
    for arguments in (["fit"], ["run"], ["run", "--resume", "plain"]):
        command(*arguments, *learning, *costs, "--save", "cost_sensitive")
        assert "'y' has never been 'flase'" in command.stderr
        assert predicted("predict", "cost_sensitive", "a.jsonl") == cost_sensitive
    scores = json.loads(command("evaluate", *learning, *costs, "--measures", "macro_recall", "--json"))
    assert scores["hiton"]["macro_recall"]["mean"] == 1
