"""The XML form of BIF (XMLBIF): a parser and a writer."""

from __future__ import annotations

from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from .document import LEGEND_KEY, BIFDocument, parse_probabilities

_LEGEND_PREFIX = f"{LEGEND_KEY} = "
_CLASS_ROLE_PROPERTY = "role = class"


def parse_document(data: bytes) -> BIFDocument:
    try:
        root = ElementTree.fromstring(data)
    except (ElementTree.ParseError, LookupError) as error:  # The second is for an unknown encoding.
        raise ValueError(f"It is not well-formed XML: {error}.") from None
    document = BIFDocument()
    for text in _find_texts(root, "NETWORK/PROPERTY"):
        if text.startswith(_LEGEND_PREFIX):
            document.legend_json = text.removeprefix(_LEGEND_PREFIX)
    for variable in root.iter("VARIABLE"):
        name = _get_single_text(variable, "NAME", "A VARIABLE")
        document.add_variable(name, _find_texts(variable, "OUTCOME"))
        if _CLASS_ROLE_PROPERTY in _find_texts(variable, "PROPERTY"):
            document.classes.append(name)
    for definition in root.iter("DEFINITION"):
        _read_table(document, definition)
    document.check_complete()
    return document


def render_document(document: BIFDocument) -> bytes:
    root = Element("BIF", VERSION="0.3")
    body = ElementTree.SubElement(root, "NETWORK")
    _add_elements(body, "NAME", "mbc")
    _add_elements(body, "PROPERTY", f"{_LEGEND_PREFIX}{document.legend_json}")
    for name, states in document.states.items():
        variable = ElementTree.SubElement(body, "VARIABLE", TYPE="nature")
        _add_elements(variable, "NAME", name)
        _add_elements(variable, "OUTCOME", *states)
        _add_elements(variable, "PROPERTY", _CLASS_ROLE_PROPERTY if name in document.classes else "role = feature")
    for name, table in document.tables.items():
        definition = ElementTree.SubElement(body, "DEFINITION")
        _add_elements(definition, "FOR", name)
        _add_elements(definition, "GIVEN", *document.parents[name])
        _add_elements(definition, "TABLE", " ".join(map(repr, table.ravel().tolist())))
    ElementTree.indent(root)
    return ElementTree.tostring(root, "utf-8", xml_declaration=True)


def sanitize_state(text: str) -> str:
    """Replace control characters in `text`, which XML forbids, and normalize spaces, as XML readers do."""
    printable = "".join(character if character.isprintable() else "_" for character in text)
    return " ".join(printable.split()) or "_"


sanitize_name = sanitize_state


def _read_table(document: BIFDocument, definition: Element) -> None:
    child = _get_single_text(definition, "FOR", "A DEFINITION")
    table = document.add_table(child, _find_texts(definition, "GIVEN"))
    words = _get_single_text(definition, "TABLE", f"The DEFINITION of {child!r}").split()
    probabilities = parse_probabilities(child, words)
    if len(probabilities) != table.size:
        raise ValueError(f"The table of {child!r} has {len(probabilities):,} numbers, but needs {table.size:,}.")
    table[:] = probabilities.reshape(table.shape)


def _find_texts(element: Element, tag: str) -> list[str]:
    return [(child.text or "").strip() for child in element.iterfind(tag)]


def _get_single_text(element: Element, tag: str, subject: str) -> str:
    texts = _find_texts(element, tag)
    if len(texts) != 1:
        raise ValueError(f"{subject} needs one {tag}, but has {len(texts)}.")
    return texts[0]


def _add_elements(parent: Element, tag: str, *texts: str) -> None:
    for text in texts:
        ElementTree.SubElement(parent, tag).text = text
