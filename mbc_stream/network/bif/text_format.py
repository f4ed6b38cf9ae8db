"""The text form of BIF: a single-pass tokenizer, a parser and a writer."""

from __future__ import annotations

import dataclasses
import itertools
import re
import unicodedata
from collections.abc import Iterator, Mapping

import numpy as np

from ...native import F64
from .document import LEGEND_KEY, BIFDocument, parse_probabilities

_TOKEN_PATTERN = re.compile(r'//[^\n]*|/\*.*?(?:\*/|\Z)|"[^"]*"|[;(){}"]|[^\s,;|(){}\[\]"]+', re.DOTALL)
_PUNCTUATION = frozenset(';(){}"')
_QUOTING_HINT = "A name or state with spaces, commas or brackets needs double quotes."


_CLASSES_PREFIX = "// classes:"
_LEGEND_PREFIX = f"// {LEGEND_KEY}: "

# The identifiers that pyAgrum accepts. After a digit, it reads an "e" as the start of an exponent.
_IDENTIFIER_PATTERN = re.compile(r"(?:[A-Za-z_]|[0-9]+[A-DF-Za-df-z_])[\w.%?-]*", re.ASCII)
_INTEGER_PATTERN = re.compile(r"[-+]?[0-9]+")
_KEYWORDS = {"default", "discrete", "network", "probability", "property", "table", "type", "variable"}
# pgmpy finds the start of a table in a name such as "table1" or "defaulted".
_TABLE_KEYWORD_PATTERN = re.compile(r"(table|default)(?=[-.0-9eE])")


class BIFTokenizer:
    """Splits BIF text into words and punctuation. Outside quotes, commas, bars and square brackets act as spaces."""

    def __init__(self, text: str) -> None:
        self.comments: list[str] = []  # those scanned so far
        self.error_context = "the file"  # what is being read, for messages
        self._iterator = self._scan_tokens(text)

    def __iter__(self) -> Iterator[str]:
        return self._iterator

    def next_token(self) -> str:
        token = next(self._iterator, None)
        if token is None:
            raise ValueError(f"The text ends within {self.error_context}.")
        return token

    def read_words_until(self, end: str) -> list[str]:
        words = []
        while (token := self.next_token()) != end:
            if token in _PUNCTUATION:
                raise ValueError(
                    f"In {self.error_context}, {token!r} comes before the expected {end!r}. {_QUOTING_HINT}"
                )
            words.append(token.strip('"'))
        return words

    def skip_past(self, end: str) -> None:
        while self.next_token() != end:
            pass

    def _scan_tokens(self, text: str) -> Iterator[str]:
        for match in _TOKEN_PATTERN.finditer(text):
            if match[0].startswith("//"):
                self.comments.append(match[0])
            elif not match[0].startswith("/*"):
                yield match[0]


@dataclasses.dataclass
class _ProbabilityBlock:
    """A probability block. The variables that it names may be declared after it."""

    child: str
    parents: list[str]
    rows: list[tuple[list[str], F64]] = dataclasses.field(default_factory=list)  # parent states and probabilities
    table: F64 | None = None
    default: F64 | None = None


def parse_document(text: str) -> BIFDocument:
    document = BIFDocument()
    tokens = BIFTokenizer(text)
    blocks = []
    for token in tokens:
        if token == "network":
            _skip_network_block(tokens)
        elif token == "variable":
            _read_variable(tokens, document)
        elif token == "probability":
            blocks.append(_read_probability_block(tokens))
    state_indices = {name: {state: i for i, state in enumerate(states)} for name, states in document.states.items()}
    for block in blocks:
        _fill_table(document, block, state_indices)
    for comment in tokens.comments:
        if comment.startswith(_CLASSES_PREFIX):
            document.classes = comment.removeprefix(_CLASSES_PREFIX).split()
        elif comment.startswith(_LEGEND_PREFIX):
            document.legend_json = comment.removeprefix(_LEGEND_PREFIX)
    document.check_complete()
    return document


def render_document(document: BIFDocument) -> str:
    lines = [
        "network mbc {",
        "}",
        f"{_CLASSES_PREFIX} {' '.join(document.classes)}",
        f"{_LEGEND_PREFIX}{document.legend_json}",
    ]
    for name, states in document.states.items():
        lines += [f"variable {name} {{", f"  type discrete [ {len(states)} ] {{ {', '.join(states)} }};", "}"]
    for name in document.states:
        lines += _render_probability_block(document, name)
    return "\n".join(lines) + "\n"


def sanitize_name(text: str) -> str:
    return _TABLE_KEYWORD_PATTERN.sub(r"\1_", _to_identifier(text))


def sanitize_state(text: str) -> str:
    return text if _INTEGER_PATTERN.fullmatch(text) else _to_identifier(text)


def _to_identifier(text: str) -> str:
    """Convert `text` to an identifier. BIF has no escapes, so accents are dropped and other characters become "_"."""
    if not _IDENTIFIER_PATTERN.fullmatch(text):
        characters = (
            character for character in unicodedata.normalize("NFKD", text) if not unicodedata.combining(character)
        )
        text = re.sub(r"[^\w.-]+", "_", "".join(characters), flags=re.ASCII)
    if text in _KEYWORDS or not _IDENTIFIER_PATTERN.fullmatch(text):
        return f"_{text}"
    return text


def _render_probability_block(document: BIFDocument, name: str) -> Iterator[str]:
    parents = document.parents[name]
    table = document.tables[name]
    family = f"{name} | {', '.join(parents)}" if parents else name
    yield f"probability ( {family} ) {{"
    combinations = itertools.product(*(document.states[parent] for parent in parents))
    for combination, row in zip(combinations, table.reshape(-1, table.shape[-1]), strict=True):
        start = f"({', '.join(combination)})" if parents else "table"
        yield f"  {start} {', '.join(map(repr, row.tolist()))};"
    yield "}"


def _iter_statements(tokens: BIFTokenizer) -> Iterator[str]:
    """Yield the first token of each statement up to the block's closing brace, and skip the properties."""
    while (token := tokens.next_token()) != "}":
        if token == "property":
            tokens.skip_past(";")
        elif token != ";":
            yield token


def _skip_network_block(tokens: BIFTokenizer) -> None:
    tokens.error_context = "the network block"
    tokens.skip_past("{")
    for _ in _iter_statements(tokens):
        pass


def _read_variable(tokens: BIFTokenizer, document: BIFDocument) -> None:
    tokens.error_context = "the name of a variable"
    names = tokens.read_words_until("{")
    if len(names) != 1:
        raise ValueError(f"A variable needs one name, but has {names[:20]}. {_QUOTING_HINT}")
    name = names[0]
    tokens.error_context = f"the variable {name!r}"
    states = []
    for token in _iter_statements(tokens):
        if token != "type":
            raise ValueError(f"In the variable {name!r}, {token[:50]!r} is not a type or a property. {_QUOTING_HINT}")
        if tokens.next_token() != "discrete":
            raise ValueError(f"The variable {name!r} is not discrete.")
        tokens.read_words_until("{")  # the number of states
        states = tokens.read_words_until("}")
    document.add_variable(name, states)


def _read_probability_block(tokens: BIFTokenizer) -> _ProbabilityBlock:
    tokens.error_context = "the head of a probability block"
    tokens.read_words_until("(")
    family = tokens.read_words_until(")")
    if not family:
        raise ValueError("A probability block names no variable.")
    block = _ProbabilityBlock(child=family[0], parents=family[1:])
    tokens.error_context = f"the table of {block.child!r}"
    tokens.read_words_until("{")
    for token in _iter_statements(tokens):
        if token == "(":
            states = tokens.read_words_until(")")
            block.rows.append((states, parse_probabilities(block.child, tokens.read_words_until(";"))))
        elif token == "table":
            block.table = parse_probabilities(block.child, tokens.read_words_until(";"))
        elif token == "default":
            block.default = parse_probabilities(block.child, tokens.read_words_until(";"))
        else:
            raise ValueError(f'In the table of {block.child!r}, {token[:50]!r} is not "table", "default" or a "(".')
    return block


def _fill_table(
    document: BIFDocument, block: _ProbabilityBlock, state_indices: Mapping[str, Mapping[str, int]]
) -> None:
    table = document.add_table(block.child, block.parents)
    state_count = table.shape[-1]

    def check_count(probabilities: F64, expected_count: int) -> F64:
        if len(probabilities) != expected_count:
            raise ValueError(
                f"A line in the table of {block.child!r} has {len(probabilities):,} numbers in place of "
                f"{expected_count:,}. Its states are read as {document.states[block.child][:20]}. {_QUOTING_HINT}"
            )
        return probabilities

    if block.default is not None:
        table[:] = check_count(block.default, state_count)
    if block.table is not None:  # Here the child changes slowest.
        table[:] = np.moveaxis(check_count(block.table, table.size).reshape(state_count, *table.shape[:-1]), 0, -1)
    for states, probabilities in block.rows:
        table[_get_row_index(block, states, state_indices)] = check_count(probabilities, state_count)


def _get_row_index(
    block: _ProbabilityBlock, states: list[str], state_indices: Mapping[str, Mapping[str, int]]
) -> tuple[int, ...]:
    if len(states) != len(block.parents):
        raise ValueError(
            f"A line in the table of {block.child!r} has the states {states[:20]} for the parents {block.parents}. "
            f"{_QUOTING_HINT}"
        )
    index = []
    for parent, state in zip(block.parents, states, strict=True):
        if state not in state_indices[parent]:
            raise ValueError(f"The table of {block.child!r} has {state!r}, which is not a state of {parent!r}.")
        index.append(state_indices[parent][state])
    return tuple(index)
