"""The legend of a network file, which maps its labels to the original names and states.

BIF and XMLBIF store only strings, so the legend is written to a comment or a property, which other programs skip.
"""

from __future__ import annotations

import collections
import dataclasses
import json
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ...preprocessing.values import Name
from ..bayesian_network import Network
from ..intervals import parse_cut_points
from .document import BIFDocument
from .value_codec import decode_value, encode_value

LabelSanitizer = Callable[[str], str]  # converts any text to a valid label of a format

_INTEGER_PATTERN = re.compile(r"-?(?:0|[1-9][0-9]{0,30})")  # "007" is an identifier, not a number.
_FLOAT_PATTERN = re.compile(rf"{_INTEGER_PATTERN.pattern}(?:\.[0-9]+)?(?:e[-+]?[0-9]+)?")
_BOOLEAN_LITERALS = {"true": True, "false": False}


@dataclasses.dataclass
class Legend:
    """The original value of each label. A label that is not listed is its own value."""

    names: dict[str, Name] = dataclasses.field(default_factory=dict)  # by label
    states: dict[str, dict[str, Any]] = dataclasses.field(default_factory=dict)  # by variable label, then state label
    classes: list[str] = dataclasses.field(default_factory=list)  # their labels, in order
    padding: dict[str, str] = dataclasses.field(default_factory=dict)  # by single-state variable: the added state

    @classmethod
    def infer_from_document(cls, document: BIFDocument) -> Legend:
        """Infer integer names, and numeric or boolean states where all states of a variable parse as such."""
        legend = cls()
        for name, labels in document.states.items():
            if _INTEGER_PATTERN.fullmatch(name):
                legend.names[name] = int(name)
            if parse_cut_points(labels) is not None:
                continue
            literals = {label: _parse_literal(label) for label in labels if label != "None"}
            if literals and None not in literals.values() and len(set(literals.values())) == len(literals):
                legend.states[name] = literals | {"None": None}
        return legend

    @classmethod
    def from_json(cls, text: str) -> Legend:
        try:
            fields = json.loads(text)
            return cls(
                names=_decode_values(fields["names"]),
                states={name: _decode_values(states) for name, states in fields["states"].items()},
                classes=[str(label) for label in fields["classes"]],
                padding={name: str(label) for name, label in fields["padding"].items()},
            )
        except (ValueError, TypeError, KeyError, AttributeError, ArithmeticError, RecursionError) as error:
            raise ValueError(f"Its legend of names and types is corrupt: {error!r}.") from None

    def to_json(self) -> str:
        """Return one line of ASCII JSON without "=", because pgmpy splits a property at that character."""
        fields = {
            "names": _encode_values(self.names),
            "states": {name: _encode_values(states) for name, states in self.states.items()},
            "classes": self.classes,
            "padding": self.padding,
        }
        return json.dumps(fields).replace("=", r"\u003d")

    def decode_states(self, name: str, labels: Sequence[str]) -> list[Any]:
        values_by_label = self.states.get(name, {})
        return [values_by_label.get(label, label) for label in labels]

    def sort_classes(self, classes: Sequence[str]) -> list[str]:
        rank_by_label = {label: i for i, label in enumerate(self.classes)}
        return sorted(classes, key=lambda label: rank_by_label.get(label, len(rank_by_label)))

    def pad_constants(self, document: BIFDocument) -> None:
        """Add a state with probability 0 to each single-state variable of `document`, which pyAgrum would reject."""
        for name, labels in document.states.items():
            if len(labels) == 1:
                self.padding[name] = "_never" if labels != ["_never"] else "_never_1"
                labels.append(self.padding[name])
        for name, table in document.tables.items():
            for axis, parent in enumerate(document.parents[name]):
                if parent in self.padding:
                    table = np.repeat(table, 2, axis)
            if name in self.padding:
                table = np.concatenate([table, np.zeros_like(table)], axis=-1)
            document.tables[name] = table

    def remove_padding(self, document: BIFDocument) -> None:
        padded = {name for name, label in self.padding.items() if document.states.get(name, [])[1:] == [label]}
        for name in padded:
            document.states[name].pop()
        for name, table in document.tables.items():
            members = (*document.parents[name], name)
            document.tables[name] = table[tuple(slice(1 if member in padded else None) for member in members)]


def build_document(network: Network, sanitize_name: LabelSanitizer, sanitize_state: LabelSanitizer) -> BIFDocument:
    """Return the document for `network`, with a unique valid label for each name and state, and their legend."""
    names = list(network.states)
    # pgmpy compares names case-insensitively.
    label_by_name = dict(zip(names, _make_unique_labels(names, sanitize_name, key=str.lower), strict=True))
    document = BIFDocument(classes=[label_by_name[name] for name in network.classes])
    name_by_label = {label: name for name, label in label_by_name.items()}
    legend = Legend(names=_select_legend_entries(name_by_label), classes=document.classes)
    for name, label in label_by_name.items():
        states = network.states[name]
        document.states[label] = _make_unique_labels(states, sanitize_state, key=str)
        document.parents[label] = [label_by_name[parent] for parent in network.parents[name]]
        document.tables[label] = network.tables[name]
        legend_entries = _select_legend_entries(dict(zip(document.states[label], states, strict=True)))
        if legend_entries:
            legend.states[label] = legend_entries
    legend.pad_constants(document)
    document.legend_json = legend.to_json()
    return document


def _make_unique_labels(values: Sequence[Any], sanitize: LabelSanitizer, key: Callable[[str], str]) -> list[str]:
    """Return a label for each of `values`. In a collision, a string that is its own label keeps it; others get a
    suffix.
    """
    labels = [sanitize(str(value)) for value in values]
    is_altered = [not _is_own_label(value, label) for value, label in zip(values, labels, strict=True)]
    used_keys: set[str] = set()
    collision_counts: collections.Counter[str] = collections.Counter()
    for index in np.argsort(is_altered, kind="stable"):
        base_label = labels[index]
        while key(labels[index]) in used_keys:
            collision_counts[base_label] += 1
            labels[index] = sanitize(f"{base_label}_{collision_counts[base_label]}")
        used_keys.add(key(labels[index]))
    return labels


def _select_legend_entries(values: Mapping[str, Any]) -> dict[str, Any]:
    return {label: value for label, value in values.items() if not _is_own_label(value, label)}


def _is_own_label(value: Any, label: str) -> bool:
    return isinstance(value, str) and value == label


def _parse_literal(label: str) -> float | None:
    if _INTEGER_PATTERN.fullmatch(label):
        return int(label)
    if _FLOAT_PATTERN.fullmatch(label):
        return float(label)
    return _BOOLEAN_LITERALS.get(label.lower())


def _encode_values(by_label: dict[str, Any]) -> dict[str, Any]:
    return {label: encode_value(value) for label, value in by_label.items()}


def _decode_values(by_label: dict[str, Any]) -> dict[str, Any]:
    return {label: decode_value(encoded) for label, encoded in by_label.items()}
