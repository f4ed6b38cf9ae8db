import datetime
import random
import re
import urllib.parse

import pytest
from mbc_connectors.report import LabelledPrediction, RecentLabels, render_key_index, render_live_report
from mbc_connectors.report.html_page import MAX_LISTED_KEYS

from mbc_stream import MBC
from tests.daemon_helpers import (
    InProcessDaemon,
    call_endpoint,
    post_records,
)
from tests.helpers import train_model
from tests.integration.daemon.http_helpers import RECORDS, ROWS

NO_HISTORY = RecentLabels([], "No scores.")
LONG_NAME = "customer_subscription_billing_address_verification_status_code_latest"
UNICODE_NAMES = ["👩\u200d💻", "می\u200cروم", "net\xa0price", "顧客\u3000名"]
# The left edge of each of `words`, in the text node that contains them all.
GET_LEFT_EDGES = """(element, words) => {
    const node = [...element.childNodes].find(node => words.every(word => node.data?.includes(word)));
    return words.map(word => {
        const range = new Range();
        range.setStart(node, node.data.indexOf(word));
        range.setEnd(node, node.data.indexOf(word) + word.length);
        return range.getBoundingClientRect().left;
    });
}"""


def get_report(address, query=""):
    status, body = call_endpoint(address, f"/report{query}")
    assert status == 200
    return body.decode()


def get_heading_row_count(page):
    return int(re.search(r"</h1><p>([\d,]+) row", page)[1].replace(",", ""))


def get_summary_events(page):
    """Return the CSS class, the event number and the status of each event in the summary."""
    matches = re.findall(r'<p class="(\w+)"><a href="#run0-(\d+)">.*?<b>(.*?)</b>', page)
    return [(css_class, int(number), status) for css_class, number, status in matches]


def train_with_outages(outages, row_count, labelled_row_count=None):
    """`outages` maps a column to the range of rows in which it is missing."""
    rng = random.Random(0)
    model = MBC()
    for index in range(row_count):
        x = {name: rng.choice("uvw") for name in "abc"}
        y = {"queue": x["a"]}
        x = {name: value for name, value in x.items() if index not in outages.get(name, ())}
        model.watch_one(x)
        if labelled_row_count is None or index < labelled_row_count:
            model.learn_one(x, y)
    return model


def train_with_moved_arc(class_name, old_feature, new_feature, other_features=()):
    """The class copies `old_feature` for 1,200 rows, and then `new_feature`."""
    rng = random.Random(0)
    model = MBC()
    for index in range(2400):
        x = {name: rng.choice("uv") for name in (old_feature, new_feature, *other_features)}
        model.learn_one(x, {class_name: x[old_feature if index < 1200 else new_feature]})
    return model


def test_row_count_is_the_models_after_a_restart(tmp_path):
    with InProcessDaemon(tmp_path).run() as address:
        post_records(address, RECORDS[:50])
    with InProcessDaemon(tmp_path).run() as address:
        page = get_report(address)
        assert get_heading_row_count(page) == 50
        assert "No row has had a label" not in page
        post_records(address, RECORDS[50:60])
        assert get_heading_row_count(get_report(address)) == 60


@pytest.mark.parametrize("unlabelled_row_count", [0, 1000])
def test_page_is_the_same_after_a_restart(tmp_path, unlabelled_row_count):
    with InProcessDaemon(tmp_path).run() as address:
        post_records(address, [{"id": index, "x": x, "y": y} for index, (x, y) in enumerate(ROWS[:300])])
        post_records(address, [{"id": index, "y": {"queue": "support"}} for index in range(50)])
        post_records(address, [{"x": x} for x, _ in ROWS[: unlabelled_row_count + 1]])
        pages = [get_report(address)]
    with InProcessDaemon(tmp_path).run() as address:
        pages.append(get_report(address))
    before, after = (re.sub("Generated on .*? UTC", "", page) for page in pages)
    assert "300 labelled rows" in before
    assert before == after


def test_row_count_is_that_of_a_saved_model():
    assert get_heading_row_count(render_live_report("t", train_model(ROWS[:30]), NO_HISTORY).decode()) == 30


def test_key_index_links_to_the_report_of_each_key(tmp_path):
    row_counts = {"a&b #1+": 5, "<i>": 7, "می\u200cروم": 9}
    with InProcessDaemon(tmp_path, mode="key", max_models=1).run() as address:
        for key, row_count in row_counts.items():
            post_records(address, [record | {"key": key} for record in RECORDS[:row_count]])
        queries = re.findall(r'href="\?(.*?)"', get_report(address))
        pages = {urllib.parse.parse_qs(query)["key"][0]: get_report(address, f"?{query}") for query in queries}
    assert {key: get_heading_row_count(page) for key, page in pages.items()} == row_counts
    assert not any("No row has had a label" in page for page in pages.values())


def test_page_of_a_key_shows_the_accuracy_of_its_own_responses(tmp_path):
    labels_by_key = {"constant": ["u"] * 20, "unique": [f"v{index}" for index in range(20)]}
    with InProcessDaemon(tmp_path, mode="key").run() as address:
        for key, labels in labels_by_key.items():
            post_records(address, [{"key": key, "x": {"a": 1}, "y": {"c": label}} for label in labels])
    with InProcessDaemon(tmp_path, mode="key").run() as address:
        pages = [get_report(address, f"?key={key}") for key in labels_by_key]
    assert [re.search('"headline">(.*?)<', page)[1] for page in pages] == ["95.0%", "0.0%"]


def test_key_index_is_bounded():
    page = render_key_index("t", [str(index) for index in range(MAX_LISTED_KEYS + 5)]).decode()
    assert page.count("<li>") == MAX_LISTED_KEYS
    assert f"{MAX_LISTED_KEYS + 5:,} keys" in page


def test_stale_warning_lasts_until_labels_resume(tmp_path):
    with InProcessDaemon(tmp_path).run() as address:
        post_records(address, RECORDS[:50])
        post_records(address, [{"x": x} for x, _ in ROWS[:1200]])
        assert re.search("Labels have stopped[^<]* 1,200 rows", get_report(address))
        post_records(address, RECORDS[50])
        assert "Labels have stopped" not in get_report(address)


def test_page_shows_its_generation_time():
    start = datetime.datetime.now(datetime.UTC).replace(microsecond=0)
    date, time = re.search(
        r"Generated on (\S+) at (\S+) UTC", render_live_report("t", MBC(), NO_HISTORY).decode()
    ).groups()
    assert start <= datetime.datetime.fromisoformat(f"{date}T{time}Z") <= datetime.datetime.now(datetime.UTC)


@pytest.mark.parametrize("second_outage_start", [2000, 2600])
def test_active_fault_precedes_a_more_harmful_one_that_ended(second_outage_start):
    model = train_with_outages({"a": range(1500, 2000), "b": range(second_outage_start, 3000)}, 3000)
    events = {event.variables[0]: event for event in model.drifts}
    assert get_summary_events(render_live_report("t", model, NO_HISTORY).decode()) == [
        ("warning", events["b"].number, "No recovery detected."),
        ("notice", events["a"].number, f"Ended at row {events['a'].end:,}."),
    ]


def test_input_event_is_charted_although_some_rows_have_no_labels():
    model = train_with_outages({"b": range(1500, 2000)}, 2000, labelled_row_count=1800)
    (event,) = model.drifts
    predictions = [LabelledPrediction(row, {"queue": "u"}, {"queue": "u"}) for row in range(800, 1800)]
    page = render_live_report("t", model, RecentLabels(predictions, "")).decode()
    assert f"Since row {event.change_point:,}" in page
    assert page.count("<circle") == 1


@pytest.mark.parametrize("has_time_column", [False, True])
def test_axis_omits_arrival_times_if_the_data_has_its_own_dates(has_time_column):
    dates = [datetime.datetime(2020, 1, 1) + datetime.timedelta(hours=7 * index) for index in range(300)]
    model = train_model([({"opened": date} if has_time_column else {"a": 1}, {"queue": "u"}) for date in dates])
    predictions = [
        LabelledPrediction(index, {"queue": "u"}, {"queue": "u"}, time=1.8e9 + index) for index in range(300)
    ]
    assert ("date and row" in render_live_report("t", model, RecentLabels(predictions, "")).decode()) != has_time_column


def test_network_after_the_last_event_has_all_current_arcs():
    model = train_model(ROWS[:1800])
    page = render_live_report("t", model, NO_HISTORY).decode()
    last_event = [event for event in model.drifts if event.arcs_added or event.arcs_removed][-1]
    pattern = rf'id="run0-{last_event.number}".*?Before</figcaption>(.*?)</svg>.*?After</figcaption>(.*?)</svg>'
    before_count, after_count = (svg.count('fill="none"') for svg in re.search(pattern, page).groups())
    assert after_count == len(model.arcs) > len(last_event.arcs_added)
    assert before_count == after_count - len(last_event.arcs_added) + len(last_event.arcs_removed)


def test_unicode_names_are_shown_as_sent():
    model = train_model([(dict.fromkeys(UNICODE_NAMES, index % 2), {"queue": index % 2}) for index in range(50)])
    page = render_live_report("t", model, NO_HISTORY).decode()
    assert [name for name in UNICODE_NAMES if name not in page] == []
    assert "\ufffd" not in page


@pytest.fixture
def address_with_token(tmp_path):
    with InProcessDaemon(tmp_path, token="s3cret").run() as address:
        yield address


@pytest.mark.slow
def test_browser_signs_in_with_the_token_as_password(address_with_token, browser):
    browser_page = browser.new_page(
        http_credentials={"username": "anyone", "password": "s3cret"}
    )  # sent only on a challenge
    assert browser_page.goto(f"http://{address_with_token}/").status == 200
    assert browser_page.title() == "mbc-stream"


@pytest.mark.slow
def test_arrow_between_right_to_left_names_points_at_the_child(browser):
    browser_page = browser.new_page()
    browser_page.set_content(render_live_report("t", train_with_moved_arc("מחלקה", "מחיר", "צבע"), NO_HISTORY).decode())
    browser_page.get_by_text("The network before and after").first.click()
    caption = browser_page.locator("p.hint", has_text="→").first
    parent_left, arrow_left, child_left = caption.evaluate(GET_LEFT_EDGES, ["מחלקה", "→", "צבע"])
    assert parent_left < arrow_left < child_left


@pytest.mark.slow
def test_long_names_do_not_widen_the_page(browser):
    model = train_with_moved_arc(f"{LONG_NAME}_class", f"{LONG_NAME}_old", f"{LONG_NAME}_new", [LONG_NAME])
    predictions = [
        LabelledPrediction(index, {LONG_NAME: LONG_NAME + str(index % 2)}, {LONG_NAME: LONG_NAME})
        for index in range(2400)
    ]
    browser_page = browser.new_page()
    for page in (
        render_live_report(LONG_NAME, model, RecentLabels(predictions, "")),
        render_key_index("t", [LONG_NAME]),
    ):
        browser_page.set_content(page.decode())
        browser_page.evaluate("document.querySelectorAll('details').forEach(part => part.open = true)")
        for width in (360, 870, 1200):
            browser_page.set_viewport_size({"width": width, "height": 800})
            assert browser_page.evaluate("document.documentElement.scrollWidth") <= width
