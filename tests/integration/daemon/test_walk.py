"""The service of docs/walk.md, with labels that come three days late and carry extra fields."""

import json
import re
import shlex
import time
from pathlib import Path

from mbc_connectors.daemon.config import format_flag

from mbc_stream import datasets
from tests.daemon_helpers import (
    InProcessDaemon,
    call_endpoint,
    load_stored_model,
    post_records,
)
from tests.helpers import train_model

PAGE = (Path(__file__).parents[3] / "docs" / "walk.md").read_text("utf-8")


def test_label_of_the_walk_joins_three_days_late_and_after_a_restart(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = train_model(datasets.Tickets(concepts=1, length=100, seed=1))
    model.save("model.mbc")
    command = shlex.split(re.search(r"\$ (mbc-stream serve .*)", PAGE)[1])
    flags = {name: command[command.index(format_flag(name)) + 1] for name in ("model", "classes", "id_field")}
    settings = flags | {"classes": tuple(flags["classes"].split(","))}
    row, label = map(json.loads, re.findall(r"/records -d '(.*?)'", PAGE, re.DOTALL))
    with InProcessDaemon(tmp_path / "state", **settings).run() as address:
        assert post_records(address, row)["y"].keys() == set(settings["classes"])

    get_time = time.time
    monkeypatch.setattr(time, "time", lambda: get_time() + 3 * 86_400)
    with InProcessDaemon(tmp_path / "state", **settings).run() as address:
        post_records(address, [row | {settings["id_field"]: index} for index in range(3)])
        assert [post_records(address, label)["outcome"] for _ in range(2)] == ["joined", "repeated"]
        assert call_endpoint(address, "/report")[0] == 200
    served_model = load_stored_model(tmp_path / "state")
    assert served_model.rows == model.rows + 1
    assert "closed_by" in label.keys() - served_model.features.keys()
