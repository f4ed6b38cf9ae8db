import pytest
from mbc_connectors.files import label_normalizer

from tests.helpers import train_model


@pytest.fixture
def read_labels(read_rows):
    def read(cells, **options):
        return [y["queue"] for _, y in read_rows("x;queue\n" + "".join(f"1;{cell}\n" for cell in cells), **options)]

    return read


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1.0", "0.0", "", "-2.0"], ["1", "0", None, "-2"]),
        (["1.0", "1", "1.00", "1,0", "1.000000000000000000e+00"], ["1"] * 5),
        (["007", "7", "7.0", "007.0", "1.000", "1e3"], ["007", "7", "7", "007.0", "1.000", "1e3"]),
        (["1.0", "1.1", "1.10", "2.0"], ["1.0", "1.1", "1.10", "2.0"]),
        (["1.0", "1", "1.10"], ["1", "1", "1.10"]),
        (["1", "NA", "0", "?"], ["1", None, "0", None]),
        (["EU", "NA", "1"], ["EU", "NA", "1"]),
    ],
    ids=str,
)
def test_integer_labels_are_normalized_and_others_are_unchanged(read_labels, cells, expected):
    assert read_labels(cells) == expected


def test_merged_distinct_and_missing_labels_are_reported(read_labels, caplog):
    read_labels(["1", "1.0", "1.1", "1.10", "NA"])
    assert "'1.0' is read as '1'" in caplog.text
    assert "both '1.1' and '1.10'" in caplog.text
    assert "'NA' is read as missing" in caplog.text


@pytest.mark.parametrize("known", [1, 1.0, "1", "1.0"], ids=repr)
def test_known_label_gets_the_type_in_the_model(read_labels, read_rows, known):
    model = train_model([({"x": 1}, {"queue": known})])
    from_json = [y["queue"] for _, y in read_rows('[{"queue": 1}, {"queue": "1.0"}]', "a.json", like=model)]
    assert repr(read_labels(["1", "1.0"], like=model) + from_json) == repr([known] * 4)


def test_version_is_not_merged_with_an_equal_known_number(read_labels):
    assert read_labels(["1.10"], like=train_model([({"x": 1}, {"queue": "1.1"})])) == ["1.10"]


def test_nominal_column_is_normalized_but_kept_column_is_not(read_rows):
    rows = read_rows("floor,id,queue\n3.0,1.0,p\n", nominal=["floor"], keep=["id"])
    assert rows == [({"floor": "3", "id": 1.0}, {"queue": "p", "id": "1.0"})]


def test_labels_are_consistent_across_batches_and_beyond_the_cache_limit(read_labels, small_batches, monkeypatch):
    monkeypatch.setattr(label_normalizer, "MAX_CACHED_LABELS", 5)
    integers = [str(number) for number in range(60)]
    assert read_labels(integers + [f"{cell}.0" for cell in integers]) == integers * 2
