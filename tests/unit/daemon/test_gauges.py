import json
import math

import pytest
from mbc_connectors.daemon import gauges
from mbc_connectors.daemon.config import Settings
from mbc_connectors.daemon.metrics import Metrics
from mbc_connectors.daemon.processor import PartitionProcessor
from mbc_connectors.daemon.records import Record
from mbc_connectors.daemon.state.directory_store import DirectoryStore

from mbc_stream import MBC
from tests.helpers import make_ticket_rows, train_model

ROWS = list(make_ticket_rows(3500))
LABELLED_RECORDS = [{"x": x, "y": y} for x, y in ROWS[:2000]]
LATER_FEATURES = [x for x, _ in ROWS[2000:]]


@pytest.fixture
def make_processor(tmp_path):
    store = DirectoryStore(tmp_path)
    yield lambda **settings: PartitionProcessor(0, Settings(**settings), MBC(), store)
    store.close()


def predict_records(processor, records):
    values = (json.dumps(record).encode() for record in records)
    results = processor.process_batch(Record("t", 0, offset, None, None, value) for offset, value in enumerate(values))
    return [json.loads(result.body)["y"] for result in results if result.kind == "predictions"]


def get_gauge(processor, name):
    metrics = Metrics()
    metrics.update_partition_metrics([processor])
    return metrics.registry.get_sample_value(f"mbc_{name}", {"partition": "0"})


def get_prediction_shares(registry):
    samples = (sample for family in registry.collect() for sample in family.samples)
    return {tuple(sample.labels.values()): sample.value for sample in samples if sample.name == "mbc_prediction_share"}


@pytest.mark.parametrize("mode", ["partition", "replica"])
@pytest.mark.parametrize(("name", "fault"), [("missing_share", {"topic": None}), ("unseen_share", {"minutes": 1e6})])
def test_broken_column_shows_in_the_gauges_without_labels(make_processor, mode, name, fault):
    processor = make_processor(mode=mode)
    if mode == "replica":
        snapshot = train_model(ROWS[:2000])
        snapshot.watch_one(LATER_FEATURES[0] | fault)  # What the learner has seen must not count.
        processor.models.set_snapshot(snapshot)
    predict_records(processor, LABELLED_RECORDS)
    assert get_gauge(processor, name) < 0.01
    assert abs(get_gauge(processor, "surprise")) < 0.2
    predict_records(processor, [{"x": x | fault} for x in LATER_FEATURES[:200]])
    assert get_gauge(processor, name) > 0.05
    assert get_gauge(processor, "surprise") > 0.5
    assert get_gauge(processor, "models") == 1


def test_id_column_does_not_count_as_unseen(make_processor):
    processor = make_processor()
    predict_records(
        processor,
        [record | {"x": record["x"] | {"order": f"o{number}"}} for number, record in enumerate(LABELLED_RECORDS)],
    )
    assert get_gauge(processor, "unseen_share") < 0.01


def test_accuracy_is_nan_while_labels_are_absent(make_processor):
    processor = make_processor()
    predictions = predict_records(processor, LABELLED_RECORDS)
    is_correct = [y == record["y"] for y, record in zip(predictions, LABELLED_RECORDS, strict=True)]
    predict_records(processor, [{"x": x} for x in LATER_FEATURES[:999]])
    assert get_gauge(processor, "global_accuracy") == pytest.approx(sum(is_correct[-1000:]) / 1000)
    predict_records(processor, [{"x": LATER_FEATURES[999]}])
    assert math.isnan(get_gauge(processor, "global_accuracy")) and math.isnan(get_gauge(processor, "mean_accuracy"))
    assert get_gauge(processor, "rows_since_label") == 1000
    predict_records(processor, LABELLED_RECORDS[:1])
    assert get_gauge(processor, "mean_accuracy") > 0.8


def test_prediction_distribution_is_exported_only_by_the_full_registry(make_processor):
    processor = make_processor()
    predict_records(processor, LABELLED_RECORDS)
    predictions = predict_records(processor, [{"x": x} for x in LATER_FEATURES])[-1000:]
    metrics = Metrics()
    metrics.update_partition_metrics([processor])
    shares = get_prediction_shares(metrics.full_registry)
    assert shares["urgent", "true"] == sum(y["urgent"] for y in predictions) / 1000
    assert sum(share for (name, _), share in shares.items() if name == "queue") == pytest.approx(1)
    assert get_prediction_shares(metrics.registry) == {}


def test_prediction_distribution_has_a_bounded_series_count():
    collector = gauges.PredictionDistributionCollector()
    seen = set()
    for update_index in range(5):
        values = {f"{update_index}-{number}" + "x" * 200: 1 for number in range(30)}
        collector.update([{f"class {number + update_index}": values for number in range(30)}])
        seen.update(get_prediction_shares(collector))
    assert len(seen) == gauges.MAX_EXPORTED_CLASSES * (gauges.MAX_EXPORTED_VALUES + 1)
    assert max(len(value) for _, value in seen) == gauges.MAX_METRIC_LABEL_LENGTH
    assert get_prediction_shares(collector)["class 4", gauges.OTHER_VALUES] == 1
