import json

import pandas as pd
import pytest

from tests.helpers import train_model


@pytest.fixture(params=["csv", "jsonl", "parquet"])
def read_column(request, read_rows):
    """Return a function that writes cells as one column of a file and reads them back."""

    def read(cells, **options):
        frame = pd.DataFrame({"v": cells, "queue": "p"})
        contents = {
            "csv": frame.to_csv(index=False),
            "jsonl": "\n".join(json.dumps({"v": cell, "queue": "p"}) for cell in cells),
            "parquet": frame.to_parquet(),
        }
        return [x["v"] for x, _ in read_rows(contents[request.param], f"a.{request.param}", **options)]

    return read


@pytest.mark.parametrize(
    ("cells", "numbers"),
    [
        (["100 EUR", "-2.5 eur", "3€", "NA"], [100, -2.5, 3, None]),
        (["₹100", "₹1,00,000.50", "-₹5", "₹-6", "(₹7)"], [100, 100000.5, -5, -6, -7]),
        (["EUR 1.234,50", "EUR 1.000", "EUR 5,-", "EUR100"], [1234.5, 1000, 5, 100]),
        (["R$ 1,50", "R$ 2"], [1.5, 2]),
        (["Rs. 10", "Rs.20"], [10, 20]),
        (["CHF 1'234.50", "CHF 2"], [1234.5, 2]),
        (["1\u00a0234,5 zł", "2 zł"], [1234.5, 2]),
        (["12,5 °C", "\u22123 ℃"], [12.5, -3]),
        (["5kg", "6 KG", "1e3 kg", ".5 kg"], [5, 6, 1000, 0.5]),
        (["1 day", "2 days", "3 Days"], [1, 2, 3]),
        (["50km/h", "60 km/h"], [50, 60]),
        (["80m²", "9 m²"], [80, 9]),
        (["700 sq ft", "800 sq ft"], [700, 800]),
        (["1 parcel", "4 parcels"], [1, 4]),
        (["$5/h", "$.50/h"], [5, 0.5]),
        (["5 %", "7%"], [5, 7]),
    ],
    ids=lambda cells: str(cells[0]),
)
def test_quantities_in_one_unit_are_numbers_with_one_warning(read_column, caplog, cells, numbers):
    assert read_column(cells) == numbers
    assert caplog.text.count("is read as numbers in") == 1


@pytest.mark.parametrize(
    "pattern",
    [
        *["A{}", "INC000{}", "Group {}", "{}rd", "{}th", "{}A", "R{}", "RM10{}", "USD00{}", "EUR-{}", "TOP {}", "#{}"],
        *["{} Jan", "{}k", "{}-10", "{}+", "{} - High", "v{}.1", "{} Main Street", "{}x4", "{}-day"],
    ],
)
def test_codes_stay_text(read_column, caplog, pattern):
    cells = [pattern.format(number) for number in range(1, 6)]
    assert read_column(cells) == cells
    assert not caplog.records


def test_numbered_categories_stay_text(read_column):
    cells = ["3 Moderate"] * 30 + ["2 High"]
    assert read_column(cells) == cells


@pytest.mark.parametrize("cells", [["5 kg", "6 lb"], ["$5", "€6"], ["5 mW", "6 MW"], ["5 ms", "6 m"]], ids=str)
def test_mixed_units_stay_text_with_a_warning(read_column, caplog, cells):
    assert read_column(cells) == cells
    assert "mixes the units" in caplog.text


def test_later_quantity_in_another_unit_stays_text(read_column, caplog, small_batches):
    assert read_column(["5 kg", "6 kg"] * 30 + ["7 lb"]) == [5, 6] * 30 + ["7 lb"]
    assert "'7 lb', in another unit" in caplog.text


def test_unitless_number_among_quantities_is_reported(read_column, caplog):
    assert read_column(["5 kg", "6 kg", "7"]) == [5, 6, 7]
    assert "'7' without a unit" in caplog.text


def test_rare_unit_among_unitless_numbers_stays_text(read_rows):
    assert [x["v"] for x, _ in read_rows("v,queue\n500,p\n600,p\n2 kg,p\n")] == [500, 600, "2 kg"]


def test_options_and_model_override_unit_inference(read_column):
    assert read_column(["5 kg", "6 kg"], nominal=["v"]) == ["5 kg", "6 kg"]
    assert read_column(["5 kg", "tiny", "tiny"], numeric=["v"]) == [5, "tiny", "tiny"]
    model = train_model([({"v": size}, {"queue": "p"}) for size in range(50)])
    assert read_column(["5 parcels"], like=model) == [5]


def test_guessed_decimal_separator_is_reported(read_column, caplog):
    assert read_column(["1.234 EUR", "5 EUR"]) == [1.234, 5]
    assert "'1.234 EUR' is read as 1.234" in caplog.text
    assert read_column(["1.234 EUR", "5 EUR"], decimal=",") == [1234, 5]


def test_mixed_numbers_and_words_are_reported(read_rows, caplog):
    assert read_rows("a,b,queue\n1,1,p\n2,low,p\nlow,low,p\n")[0][0] == {"a": 1, "b": "1"}
    assert "'a' holds numbers, but also text such as 'low'" in caplog.text
    assert "'b' is read as text, though 33%" in caplog.text
