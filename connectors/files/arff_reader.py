"""Reads dense and sparse ARFF as Weka does.

MEKA's relation name or Mulan's XML file declares the classes.
"""

from __future__ import annotations

import collections
import dataclasses
import datetime
import itertools
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

from .blocks import LocatedBlock, attach_line_numbers, convert_rows
from .input_file import InputFile, LineBatch, LineReader, TextReader
from .number_columns import NumberConverter
from .options import ReadOptions

_QUOTE_OR_COMMENT_PATTERN = re.compile("['\"%]")
_BARE_TOKEN_PATTERN = re.compile(r"""[^\x00-\x20,%'"{}]+|[{}]""")
_TOKEN_PATTERN = re.compile(
    r"'(?P<single_quoted>(?:[^'\\\n]|\\.)*+)'"
    r'|"(?P<double_quoted>(?:[^"\\\n]|\\.)*+)"'
    rf"|(?P<bare>{_BARE_TOKEN_PATTERN.pattern})"
    r"|(?P<comment>%.*)"
    r"""|(?P<unclosed>['"])"""
)
_ESCAPE_PATTERN = re.compile(r"\\(?:(?P<octal>[0-3][0-7]{2}|[0-7]{1,2})|(?P<character>.))")
_CONTROL_CHARACTERS = dict(zip("abfnrtv", "\a\b\f\n\r\t\v", strict=True))

_DEFAULT_DATE_FORMAT = "yyyy-MM-dd'T'HH:mm:ss"
_JAVA_DATE_FIELD_PATTERN = re.compile(r"'(?P<literal>[^']*)'|(?P<letter>[A-Za-z])(?P=letter)*|%")
# The strptime directives for Java's date fields. An unlisted run of a letter is the same as the single letter.
_STRPTIME_DIRECTIVES = {
    "y": "%Y",
    "yy": "%y",
    "M": "%m",
    "MMM": "%b",
    "MMMM": "%B",
    "d": "%d",
    "D": "%j",
    "E": "%a",
    "EEEE": "%A",
    "H": "%H",
    "h": "%I",
    "m": "%M",
    "s": "%S",
    "S": "%f",
    "a": "%p",
    "Z": "%z",
    "X": "%z",
    "z": "%Z",
}

ArffRow = dict[str, Any]

MAX_SPARSE_DENSITY = 0.25  # With `sparse`, zeros are omitted if at most this fraction of a feature's batch is nonzero.
_BLOCK_CELL_COUNT = 1 << 19
_INDEX_PATTERN = re.compile(r"\d{1,18}")
_MEKA_CLASS_COUNT_PATTERN = re.compile(r"(?:^|[\s:])-[Cc]\s+(-?\d{1,9})(?!\d)")


class ArffReader:
    """Reads ARFF as blocks of rows."""

    def __init__(self, source: InputFile, options: ReadOptions) -> None:
        self.source = source
        self.options = options
        self.line_reader = LineReader(TextReader(source, options.encoding))
        self.number_converter = NumberConverter(options, source.warnings, default_separator=".")
        self.unused_columns = {*options.ignored_columns, *options.dropped_columns}
        relation, declarations = self._read_header()
        self.names = [str(tokens[0]) if tokens else "" for _, tokens in declarations]
        self.classes = _read_mulan_classes(Path(source.path)) or _parse_meka_classes(relation, self.names)
        self.attributes = self._parse_attributes(declarations)
        self.categorical_columns = {str(tokens[0]) for _, tokens in declarations if "{" in tokens[1:2]}
        text_attributes = {attribute.name for attribute in self.attributes if isinstance(attribute.default, str)}
        self.numeric_string_columns = (text_attributes - self.unused_columns) & options.possibly_numeric_columns

    def __iter__(self) -> Iterator[LocatedBlock]:
        for batch in self.line_reader:
            rows_by_line = self._parse_rows(batch)
            line_numbers = list(rows_by_line)
            start = 0
            for block in self._fill_defaults(list(rows_by_line.values())):
                located_block = attach_line_numbers(
                    block, line_numbers[start : start + len(block)], self.options.kept_columns
                )
                convert_rows(block, self.numeric_string_columns, self.number_converter.convert_strings)
                yield located_block
                start += len(block)

    def _read_header(self) -> tuple[str, list[_AttributeDeclaration]]:
        """Return the name of the relation and the declarations of the attributes."""
        relation = ""
        declarations: list[_AttributeDeclaration] = []
        while (batch := self.line_reader.read_batch(1)).lines:
            try:
                tokens = _tokenize_line(batch.lines[0])
            except ValueError as error:
                raise self.source.make_line_error(batch.first_line_number, error) from None
            keyword = tokens[0].lower() if tokens else ""
            if keyword == "@data" and declarations:
                return relation, declarations
            if keyword == "@relation":
                relation = " ".join(tokens[1:])
            elif keyword == "@attribute":
                declarations.append(_AttributeDeclaration(batch.first_line_number, tokens[1:]))
            elif keyword == "@end":
                self._drop_inner_attributes(declarations, tokens[1:])
            elif keyword:
                cause = f"Expected @relation, @attribute or @data, not {tokens[0][:40]!r}."
                raise self.source.make_line_error(batch.first_line_number, cause)
        raise self.source.make_line_error(
            max(1, self.line_reader.line_count), "The file ends here, and has no line with @data."
        )

    def _drop_inner_attributes(self, declarations: list[_AttributeDeclaration], end_tokens: list[str]) -> None:
        """Remove the `declarations` inside the relational attribute that `end_tokens` names, if it is unused."""
        names = [tokens[:1] for _, tokens in declarations]
        if end_tokens and end_tokens in names and end_tokens[0] in self.unused_columns:
            del declarations[names.index(end_tokens) + 1 :]

    def _parse_attributes(self, declarations: list[_AttributeDeclaration]) -> list[ArffAttribute]:
        text_names = set(self.options.text_columns)
        if not self.options.has_classes:
            text_names.update(self.classes)
        attributes = []
        line_numbers_by_name: dict[str, int] = {}
        for name, (line_number, tokens) in zip(self.names, declarations, strict=True):
            if name in line_numbers_by_name:
                raise self.source.make_line_error(
                    line_number, f"{name[:40]!r} is already declared on line {line_numbers_by_name[name]:,}."
                )
            line_numbers_by_name[name] = line_number
            if name in self.unused_columns:
                attributes.append(ArffAttribute(name, str, 0.0 if self.options.sparse else ""))
                continue
            try:
                attributes.append(_parse_attribute(tokens, is_text=name in text_names))
            except ValueError as error:
                raise self.source.make_line_error(line_number, error) from None
        return attributes

    def _parse_rows(self, batch: LineBatch) -> dict[int, ArffRow]:
        """Return the rows of `batch` by line number. A sparse row has only its explicit cells."""
        rows = {}
        for line_number, line in enumerate(batch.lines, batch.first_line_number):
            try:
                tokens = _strip_weight(_tokenize_line(line))
                if tokens:
                    parse_row = self._parse_sparse_row if _is_symbol(tokens[0], "{") else self._parse_dense_row
                    rows[line_number] = parse_row(tokens)
            except ValueError as error:
                raise self.source.make_line_error(line_number, error) from None
        return rows

    def _parse_dense_row(self, tokens: list[str]) -> ArffRow:
        if len(tokens) != len(self.names):
            raise ValueError(f"Expected {len(self.names)} values, got {len(tokens)}.")
        pairs = zip(self.attributes, tokens, strict=True)
        return {attribute.name: attribute.parse_token(token) for attribute, token in pairs}

    def _parse_sparse_row(self, tokens: list[str]) -> ArffRow:
        index_tokens = tokens[1:-1:2]
        value_tokens = tokens[2::2]
        if not _is_symbol(tokens[-1], "}") or len(tokens) % 2 or not all(map(_INDEX_PATTERN.fullmatch, index_tokens)):
            raise ValueError("A sparse row is pairs of an index and a value, in braces.")
        indices = list(map(int, index_tokens))
        if max(indices, default=0) >= len(self.names) or len(set(indices)) < len(indices):
            raise ValueError(f"A sparse row needs different indices from 0 to {len(self.names) - 1}.")
        pairs = zip(indices, value_tokens, strict=True)
        return {self.names[index]: self.attributes[index].parse_token(token) for index, token in pairs}

    def _fill_defaults(self, rows: list[ArffRow]) -> Iterator[list[ArffRow]]:
        """Add the cells that sparse `rows` omit, and yield the rows in blocks of bounded size."""
        if not rows:
            return
        if all(len(row) == len(self.names) for row in rows):
            yield rows
            return
        defaults = self._select_defaults(rows)
        rows_per_block = max(1, _BLOCK_CELL_COUNT // (1 + len(defaults)))
        for start in range(0, len(rows), rows_per_block):
            yield [defaults | row for row in rows[start : start + rows_per_block]]

    def _select_defaults(self, rows: list[ArffRow]) -> ArffRow:
        """Return the defaults to add. A model reads a common feature's absence as missing, so its zeros stay."""
        if not self.options.sparse:
            return {attribute.name: attribute.default for attribute in self.attributes}
        occurrences = collections.Counter(itertools.chain.from_iterable(rows))
        return {
            attribute.name: attribute.default
            for attribute in self.attributes
            if attribute.default != 0 or occurrences[attribute.name] > MAX_SPARSE_DENSITY * len(rows)
        }


class _AttributeDeclaration(NamedTuple):
    line_number: int
    tokens: list[str]  # after @attribute


@dataclasses.dataclass
class ArffAttribute:
    name: str
    convert_token: Callable[[str], Any]  # raises KeyError or ValueError
    default: Any  # The value of a cell that a sparse row omits.

    def parse_token(self, token: str) -> Any:
        if _is_symbol(token, "?"):
            return None
        try:
            return self.convert_token(token)
        except (KeyError, ValueError):
            raise ValueError(f"{token[:40]!r} does not match the declaration of {self.name!r}.") from None


class QuotedToken(str):
    """A token that was in quotes, so that '?' and '{' are ordinary values and not symbols."""


def _is_symbol(token: str, symbol: str) -> bool:
    return token == symbol and type(token) is not QuotedToken


def _tokenize_line(line: str) -> list[str]:
    """Split `line` into tokens. Commas and spaces both separate them, and % starts a comment."""
    if not _QUOTE_OR_COMMENT_PATTERN.search(line):
        return _BARE_TOKEN_PATTERN.findall(line)
    tokens: list[str] = []
    for match in _TOKEN_PATTERN.finditer(line):
        token_type = match.lastgroup
        if token_type == "bare":
            tokens.append(match[token_type])
        elif token_type in ("single_quoted", "double_quoted"):
            tokens.append(QuotedToken(_ESCAPE_PATTERN.sub(_unescape_character, match[token_type])))
        elif token_type == "unclosed":
            raise ValueError("A quote is never closed.")
    return tokens


def _unescape_character(match: re.Match[str]) -> str:
    if match["octal"]:
        return chr(int(match["octal"], 8))
    return _CONTROL_CHARACTERS.get(match["character"], match["character"])


def _parse_attribute(tokens: list[str], is_text: bool) -> ArffAttribute:
    """Parse the `tokens` after @attribute. With `is_text`, the values are categories, whatever the declared type."""
    if len(tokens) < 2:
        raise ValueError("@attribute needs a name and a type.")
    name = str(tokens[0])
    if _is_symbol(tokens[1], "{"):
        return _parse_nominal_attribute(name, tokens[2:], is_text)
    type_name = tokens[1].lower()
    if type_name in ("numeric", "real", "integer"):
        return ArffAttribute(name, _normalize_number_text, "0") if is_text else ArffAttribute(name, float, 0.0)
    if type_name == "string" or (type_name == "date" and is_text):
        return ArffAttribute(name, str, "")
    if type_name == "date":
        pattern = _convert_java_date_format(tokens[2] if len(tokens) > 2 else _DEFAULT_DATE_FORMAT)
        return ArffAttribute(
            name, lambda text: datetime.datetime.strptime(text, pattern), datetime.datetime(1970, 1, 1)
        )
    if type_name == "relational":
        raise ValueError(f"{name!r} is a relational attribute, which holds a table in each cell. Flatten it first.")
    raise ValueError(f"{name!r} has the unknown type {tokens[1][:40]!r}.")


def _parse_nominal_attribute(name: str, tokens: list[str], is_text: bool) -> ArffAttribute:
    """Parse the `tokens` after the opening brace. A {0,1} feature is numeric, so that its zeros can be omitted."""
    if not tokens or not _is_symbol(tokens[-1], "}"):
        raise ValueError(f"The values of {name!r} do not end with a brace.")
    declared_values = [str(token) for token in tokens[:-1]]
    values: dict[str, Any] = {text: text for text in declared_values}
    if declared_values == ["0", "1"] and not is_text:
        values = {"0": 0.0, "1": 1.0}
    first_value = next(iter(values.values()), None)
    return ArffAttribute(name, values.__getitem__, first_value)


def _normalize_number_text(text: str) -> str:
    """Return one form for 1, 1.0 and 1e0."""
    return repr(float(text)).removesuffix(".0")


def _convert_java_date_format(java_pattern: str) -> str:
    pattern = _JAVA_DATE_FIELD_PATTERN.sub(_convert_java_date_field, java_pattern)
    fields = [field for field in re.findall("%.", pattern) if field != "%%"]
    if len(set(fields)) < len(fields):  # strptime rejects a repeated directive.
        raise ValueError(f"The date pattern {java_pattern[:40]!r} has the same field twice.")
    return pattern


def _convert_java_date_field(match: re.Match[str]) -> str:
    part = match[0]
    if part == "%":
        return "%%"
    if part == "''":
        return "'"
    if match["literal"]:
        return match["literal"].replace("%", "%%")
    if match["letter"] not in _STRPTIME_DIRECTIVES:
        raise ValueError(f"The date pattern has {part[:40]!r}, which is not supported.")
    return _STRPTIME_DIRECTIVES.get(part, _STRPTIME_DIRECTIVES[match["letter"]])


def _strip_weight(tokens: list[str]) -> list[str]:
    """Return `tokens` without the weight in braces that may end a row. Only the weight 1 is supported."""
    has_weight = len(tokens) > 3 and _is_symbol(tokens[-1], "}") and _is_symbol(tokens[-3], "{")
    if not has_weight:
        return tokens
    if not re.fullmatch(r"1(\.0*)?", tokens[-2]):
        raise ValueError("The row has a weight, which is not supported. Remove the weights.")
    return tokens[:-3]


def _parse_meka_classes(relation: str, names: list[str]) -> tuple[str, ...]:
    """Return the classes that `relation` declares: `-C 6` is the first six `names`, and `-C -6` the last six."""
    match = _MEKA_CLASS_COUNT_PATTERN.search(relation)
    class_count = int(match[1]) if match else 0
    if abs(class_count) > len(names):
        return ()
    return tuple(names[:class_count] if class_count >= 0 else names[class_count:])


def _read_mulan_classes(path: Path) -> tuple[str, ...]:
    """Return the classes in the XML file beside `path`. Splits such as yeast-train.arff share yeast.xml."""
    stem = re.sub(r"\.arff(\.\w+)?$", "", path.name, flags=re.IGNORECASE)
    data_set = re.sub(r"[-_](train|test)\d*$", "", stem)
    for name in (stem, data_set):
        xml_path = path.parent / f"{name}.xml"
        if not xml_path.is_file():
            continue
        try:
            labels = ElementTree.parse(xml_path).iterfind(".//{*}label[@name]")
        except ElementTree.ParseError as error:
            raise ValueError(f"{xml_path} is not XML: {error}.") from None
        return tuple(label.attrib["name"] for label in labels)
    return ()
