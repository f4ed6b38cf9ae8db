from xml.etree import ElementTree

import pytest

from mbc_stream.network.plotting import NetworkPlot

FSI = "\N{FIRST STRONG ISOLATE}"
PDI = "\N{POP DIRECTIONAL ISOLATE}"
RLI = "\N{RIGHT-TO-LEFT ISOLATE}"


def render_label(name):
    svg = ElementTree.fromstring(NetworkPlot([name], [name], []).to_svg().encode())
    return svg.find(".//{*}text").text


@pytest.mark.parametrize("name", ["👩\u200d💻", "net\xa0price", "顧客\u3000名", "soft\xadhyphen", "\ue000", "<b>&"])
def test_left_to_right_name_is_unchanged(name):
    assert render_label(name) == name


@pytest.mark.parametrize("name", ["می\u200cروم", "מחיר (1)", "a\u202eb"])
def test_name_that_could_reorder_its_surroundings_is_isolated(name):
    assert render_label(name) == FSI + name + PDI


@pytest.mark.parametrize(
    ("name", "expected"), [(f"{PDI}a", f"{FSI}{FSI}{PDI}a{PDI}"), (f"{RLI}a", f"{FSI}{RLI}a{PDI}{PDI}")]
)
def test_unbalanced_isolate_control_gets_a_counterpart(name, expected):
    assert render_label(name) == expected


@pytest.mark.parametrize("character", ["\0", "\x1b", "\x85", "\ud800", "\uffff"], ids=ascii)
def test_character_that_markup_cannot_hold_is_replaced(character):
    assert render_label(f"a{character}b") == "a\ufffdb"
