import html
import json
import re
from pathlib import Path

import numpy as np
import pytest
from mbc_connectors.cli.prequential_runner import run_prequential
from mbc_connectors.cli.timing_options import TimingOptions
from mbc_connectors.event_summary import sort_by_harm
from mbc_connectors.report import RunTrace, render_page
from playwright.sync_api import expect

from mbc_stream import MBC, datasets, evaluate

MARKUP_NAME = '<script>document.title="run"</script>'
EXPAND_ALL = "document.querySelectorAll('details').forEach(part => part.open = true)"
# Each word in a table that is broken over two lines.
FIND_BROKEN_WORDS = """() => [...document.querySelectorAll("th, td")].flatMap(cell => {
    const text = cell.firstChild;
    return [...(text?.data ?? "").matchAll(/\\w+/g)].filter(word => {
        const range = new Range();
        range.setStart(text, word.index);
        range.setEnd(text, word.index + word[0].length);
        return range.getClientRects().length > 1;
    }).map(word => word[0]);
})"""
# Each pair of labels in one picture that overlap, and each label that is tiny or sticks out of its frame.
FIND_ILLEGIBLE_LABELS = """() =>
[...document.querySelectorAll("svg")].filter(svg => svg.checkVisibility()).flatMap(svg => {
    const frame = (svg.closest(".chart") ? document.documentElement : svg).getBoundingClientRect();
    const shown = [...svg.querySelectorAll("text")].filter(text => getComputedStyle(text).display != "none");
    const labels = shown.map(text => [text.textContent, text.getBoundingClientRect()]);
    const meet = (a, b) => a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom;
    return labels.filter(([, a], i) => a.height < 9 || a.left < frame.left - 1 || a.right > frame.right + 1
        || labels.slice(0, i).some(([, b]) => meet(a, b))).map(([text]) => text);
})"""


def open_page(browser, path, width=1200):
    page = browser.new_page(viewport={"width": width, "height": 900})
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(Path(path).resolve().as_uri())
    assert len(requests) == 1
    return page


@pytest.mark.slow
def test_page_shows_each_drift_with_escaped_names(command, browser):
    command("simulate", "--concepts", 2, "--seed", 3, "--output", "s.jsonl")
    Path("s.jsonl").write_text(Path("s.jsonl").read_text().replace('"x8"', json.dumps(MARKUP_NAME)))
    result = json.loads(
        command("run", "s.jsonl", "--classes", "c0,c1,c2,c3,c4", "--json", "--report", "r.html", "--save", "m")
    )
    page = open_page(browser, "r.html")
    model = MBC.load("m")
    assert (page.title(), page.locator("script").count()) == ("s.jsonl", 0)
    assert f"{result['global_accuracy']:.3f}" in page.locator("table.figures").first.inner_text()
    assert page.locator(".event > p:first-child").all_text_contents() == [
        event_json["sentence"] for event_json in result["events"]
    ]
    harms = [round(event_json["harm"]) for event_json in result["events"]]
    assert harms == sorted(harms, reverse=True)
    assert page.locator("circle").count() == sum(len(event.variables) for event in model.drifts)
    event = next(event for event in model.drifts if event.arcs_added and MARKUP_NAME in event.variables)
    shift = page.locator(f"#run0-{event.number} .shift").first
    lengths = shift.locator(".track").evaluate_all(
        "bars => bars.map(bar => bar.firstChild.offsetWidth / bar.offsetWidth)"
    )
    assert lengths == pytest.approx([event.changes[0].before, event.changes[0].after], abs=0.01)
    before, after = page.locator(f"#run0-{event.number} svg").all()
    assert MARKUP_NAME in before.text_content()
    assert before.locator("[stroke-dasharray]").count() == len(event.arcs_removed)
    assert after.locator("[stroke-width='2.5']").count() == len(event.arcs_added)
    page.evaluate(EXPAND_ALL)
    assert page.evaluate(FIND_ILLEGIBLE_LABELS) == []


@pytest.mark.slow
@pytest.mark.parametrize(
    ("stream", "classes", "label"),
    [
        ("--features 100 --concepts 3 --length 1000", "c0,c1,c2,c3,c4", r"^x\d+$"),
        ("--tickets --concepts 2 --length 1500", "queue,priority,refund", "words in message"),
    ],
    ids=["100 features", "words and dates"],
)
def test_page_is_legible_at_phone_and_desktop_widths(command, browser, stream, classes, label):
    command("simulate", *stream.split(), "--output", "s.csv")
    command("run", "s.csv", "--classes", classes, "--report", "r.html")
    for width in (360, 870, 1200):
        page = open_page(browser, "r.html", width)
        page.evaluate(EXPAND_ALL)
        assert page.locator("figure text", has_text=re.compile(label)).count()
        assert page.evaluate(FIND_ILLEGIBLE_LABELS) == []
        assert page.evaluate(FIND_BROKEN_WORDS) == []
        assert page.evaluate("document.documentElement.scrollWidth") <= width


@pytest.mark.slow
def test_marker_link_expands_a_collapsed_event(browser, tmp_path):
    trace = RunTrace(MBC(discriminative=False))
    for outcome in evaluate.follow(trace.model, datasets.DriftingStream(concepts=14, length=800).iter_chunks()):
        trace.update(outcome)
    (tmp_path / "r.html").write_bytes(render_page({"many": trace}))
    page = open_page(browser, tmp_path / "r.html")
    anchor = f"#run0-{sort_by_harm(trace.events)[-1].number}"
    assert not page.locator(anchor).is_visible()
    page.locator(f"a[href='{anchor}'] circle").first.dispatch_event("click")
    expect(page.locator(anchor)).to_be_visible()


def test_input_event_records_the_earlier_arcs():
    rng = np.random.default_rng(0)
    X = {"volts": rng.normal(size=2000), "amps": rng.normal(size=2000)}
    Y = {"hot": X["volts"] > 0}
    X["amps"][1500:] = np.nan
    trace = run_prequential(MBC(), [(X, Y)], TimingOptions(delay="100"), get_progress=lambda rows: None)
    (event,) = trace.events
    assert event.source == "inputs"
    assert ("hot", "volts") in trace.arcs_before_event[event.number]


def test_axis_spans_the_first_to_the_last_date(command):
    days = np.datetime64("2020-01-01") + np.arange(5000)
    Path("a.csv").write_text("day,y\n" + "".join(f"{day},a\n" for day in days))
    command("run", "a.csv", "--classes", "y", "--report", "r.html")
    dates = re.findall(r">(\d{4}-\d\d-\d\d)</text>", Path("r.html").read_text())
    assert (dates[0], dates[-1]) == (str(days[0]), str(days[-1]))


def test_markup_in_a_name_is_escaped(command):
    Path("a.jsonl").write_text(json.dumps({f"{MARKUP_NAME} too": 1, MARKUP_NAME: "a"}))
    command("run", "a.jsonl", "--classes", MARKUP_NAME, "--report", "r.html")
    assert html.escape(MARKUP_NAME) in Path("r.html").read_text()
    assert "<script" not in Path("r.html").read_text()


def test_empty_file_gets_a_report(command):
    Path("a.csv").write_text("x,y\n")
    command("run", "a.csv", "--classes", "y", "--report", "r.html")
    assert "0 rows" in Path("r.html").read_text()
