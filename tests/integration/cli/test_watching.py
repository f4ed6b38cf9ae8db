"""`run` and `predict` report faulty inputs, with or without labels."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from mbc_connectors.cli.prequential_runner import MAX_PRINTED_EVENTS

from mbc_stream import MBC

ROWS = 1500
FAULT_ROW = 1000


def make_sensor_rows(seed, rows=ROWS, sensors=("volts", "amps")):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame({name: rng.normal(size=rows) for name in sensors})
    return table.assign(hot=np.where(table.iloc[:, 0] > 0, "yes", "no"))


def find_reported_rows(text, statement):
    return [int(row.replace(",", "")) for row in re.findall(rf"Since row ([\d,]+), {statement}", text)]


@pytest.fixture(autouse=True)
def tables(command):
    make_sensor_rows(seed=0).to_csv("old.csv", index=False)
    new = make_sensor_rows(seed=1)
    new.to_csv("sound.csv", index=False)
    new.loc[FAULT_ROW:, "amps"] = None
    new.to_csv("broken.csv", index=False)


@pytest.mark.parametrize("learning", ["fit", "run"])
def test_predict_reports_the_file_row_at_which_a_column_went_missing(command, learning):
    command(learning, "old.csv", "--classes", "hot", "--save", "m")
    saved = Path("m").read_bytes()
    command("predict", "m", "sound.csv")
    assert "have changed" not in command.stderr

    watched = command("predict", "m", "broken.csv", "--probability")
    assert "The inputs in broken.csv have changed" in command.stderr
    assert find_reported_rows(command.stderr, "amps is missing in 100%") == [pytest.approx(FAULT_ROW, abs=5)]
    assert command("predict", "m", "broken.csv", "--probability", "--no-watch") == watched
    assert "have changed" not in command.stderr
    assert Path("m").read_bytes() == saved


def test_predict_summarizes_events_beyond_the_print_limit(command):
    sensors = [f"sensor{number}" for number in range(MAX_PRINTED_EVENTS + 2)]
    make_sensor_rows(0, sensors=sensors).to_csv("old.csv", index=False)
    new = make_sensor_rows(1, rows=300 * (len(sensors) + 1), sensors=sensors)
    for number, name in enumerate(sensors, 1):
        new.loc[300 * number :, name] = None
    new.to_csv("broken.csv", index=False)
    command("fit", "old.csv", "--classes", "hot", "--save", "m")
    command("predict", "m", "broken.csv")
    first, largest = command.stderr.split(f"The inputs raised {len(sensors)} events")
    assert (first.count("Since row"), largest.count("Since row")) == (MAX_PRINTED_EVENTS, 5)


def test_run_reports_a_missing_column_without_labels(command):
    table = pd.read_csv("broken.csv")
    table.loc[FAULT_ROW - 200 :, "hot"] = None
    table.to_csv("broken.csv", index=False)
    arguments = "run", "broken.csv", "--classes", "hot", "--delay", ROWS - FAULT_ROW, "--probability", "--json"
    (event,) = json.loads(command(*arguments, "--predictions", "watched.csv"))["events"]
    assert (event["source"], event["variables"]) == ("inputs", ["amps"])
    assert event["row"] == pytest.approx(FAULT_ROW, abs=20)

    command(*arguments, "--predictions", "plain.csv", "--no-watch", "--save", "m")
    assert MBC.load("m").watched_rows == 0
    assert Path("watched.csv").read_text() == Path("plain.csv").read_text()


def test_resumed_run_numbers_watched_rows_after_the_learned_ones(command):
    command("fit", "old.csv", "--classes", "hot", "--save", "m")
    printed = command("run", "broken.csv", "--resume", "m", "--delay", 100, "--report", "r.html")
    page = Path("r.html").read_text()
    for text in (command.stderr, printed, page):
        assert find_reported_rows(text, "amps is missing") == [pytest.approx(ROWS + FAULT_ROW, abs=5)]
    (place,) = re.findall(r'<circle cx="([\d.]+)%"', page)
    assert float(place) == pytest.approx(100 * FAULT_ROW / ROWS, abs=1)
