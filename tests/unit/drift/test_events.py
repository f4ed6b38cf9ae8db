import pytest

from mbc_stream import Change, Drift
from mbc_stream.preprocessing.values import WordFeature

CHANGE_BUILDERS = {
    "word": lambda text: Change(WordFeature("note", text), True, {}, 0.1, 0.9),
    "example": lambda text: Change("city", "unseen", {}, 0.1, 0.9, example=text),
    "value": lambda text: Change("city", text, {}, 0.1, 0.9),
    "truncated value": lambda text: Change("city", text + 60 * "x", {}, 0.1, 0.9),
    "condition": lambda text: Change("late", True, {"city": text}, 0.1, 0.9),
    "name": lambda text: Change(text, True, {}, 0.1, 0.9),
}


@pytest.mark.parametrize("location", CHANGE_BUILDERS)
@pytest.mark.parametrize("text", ["\u0645\u06cc\u200c\u0634\u0648\u062f", "10\xa0kg", "C:\\temp", "l'eau"])
def test_text_is_shown_unchanged(location, text):
    change = CHANGE_BUILDERS[location](text)
    assert text in str(change)
    assert text in change.subject


@pytest.mark.parametrize("location", CHANGE_BUILDERS)
def test_control_characters_are_escaped(location):
    change = CHANGE_BUILDERS[location]("a\n\x1b[2J\u202e\ud800")
    assert r"a\n\x1b[2J\u202e\ud800" in str(change)
    assert change.subject.isprintable()


def test_control_characters_are_escaped_in_an_event_without_changes():
    assert r"a\nb" in str(Drift(row=1, change_point=0, variables=["a\nb"]))
