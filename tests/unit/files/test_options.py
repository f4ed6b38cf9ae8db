import datetime

import pytest

from tests.helpers import train_model


def train_on_features(rows, **options):
    return train_model([(x, {"queue": "a"}) for x in rows], **options)


def test_roles_determine_the_conversion(read_rows):
    roles = {"t": "text", "c": "category", "n": "number", "at": "time", "i": "ignored"}
    text = 't,c,n,at,i,queue\n1.0,007,few,1700000000,"1,234",a\nNA,2.0,many,31 Dec 2024,,a\n3,2,4,NA,,a\n'
    assert [list(x.values()) for x, _ in read_rows(text, roles=roles)] == [
        ["1.0", "007", "few", 1.7e9, "1,234"],
        ["NA", "2.0", "many", "2024-12-31", None],
        ["3", "2", 4.0, None, None],
    ]


def test_ignored_arff_attribute_is_not_validated(read_rows):
    header = "@attribute n real\n@attribute d date QQ\n@attribute bag relational\n@attribute b real\n@end bag\n"
    text = f"@relation r\n{header}@attribute queue {{a}}\n@data\nword,1,'2',a\n"
    rows = read_rows(text, "a.arff", roles=dict.fromkeys(["n", "d", "bag"], "ignored"))
    assert rows == [({"n": "word", "d": "1", "bag": "2"}, {"queue": "a"})]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"roles": {"bdy": "text"}}, "no column 'bdy'. Did you mean 'body'"),
        ({"roles": {"body": "prose"}}, "'prose' is not a role"),
        ({"roles": {"body": "time"}, "nominal": ["body"]}, "nominal, so it cannot"),
        ({"day_first": "yes"}, "day_first must be"),
    ],
)
def test_invalid_option_is_rejected(read_rows, options, message):
    with pytest.raises(ValueError, match=message):
        read_rows("body,queue\nhello,a\n", **options)


def test_model_roles_and_types_determine_the_conversion(read_rows, caplog):
    start = datetime.date(2024, 1, 1)
    rows = [{"body": "two words", "id": f"k{i}", "at": start + datetime.timedelta(i), "junk": "x"} for i in range(600)]
    model = train_on_features(rows, roles={"body": "text", "junk": "ignored"})
    text = 'body,id,at,junk,queue\n1.0,007,31/12/2024,"1,234",a\n'
    ((x, y),) = read_rows(text, like=model, keep=["at"])
    assert x == {"body": "1.0", "id": "007", "at": "2024-12-31", "junk": "1,234"}
    assert y["at"] == "31/12/2024"
    assert "holds numbers" not in caplog.text
    ((x, _),) = read_rows('{"body": 12, "id": 7, "at": "Dec 31, 2024", "queue": "a"}', "a.jsonl", like=model)
    assert x == {"body": "12", "id": "7", "at": "2024-12-31"}


def test_dates_that_are_model_categories_are_unchanged(read_rows):
    model = train_on_features([{"at": "01/02/2024"}])
    assert read_rows("at,queue\n01/03/2024,a\n", like=model)[0][0] == {"at": "01/03/2024"}


def test_postal_codes_stay_text_but_padded_numbers_do_not(read_rows):
    rows = read_rows("zip,hour,queue\n02134,007,a\n30301,100,a\n303XX,NA,a\n")
    assert [list(x.values()) for x, _ in rows] == [["02134", 7.0], ["30301", 100.0], ["303XX", None]]
    rows = read_rows("zip,year,queue\n30301,2001,a\n770XX,2OO2,a\n303XX,2003,a\n10001,2004,a\n20013,2005,a\n")
    assert rows[0][0] == {"zip": "30301", "year": 2001.0}


def test_times_learned_as_categories_after_a_word_are_normalized(read_rows):
    model = train_on_features([{"at": "unknown"}, *({"at": f"2024-12-{day}"} for day in range(20, 30))])
    assert read_rows("at,queue\n25/12/2024,a\n", like=model)[0][0] == {"at": "2024-12-25"}
