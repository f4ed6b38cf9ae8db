"""Conversion between a user's labels and label vectors."""

from __future__ import annotations

import difflib
import logging
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from ..exceptions import InvalidRowError
from ..native import I32
from ..preprocessing.values import Name, Row, check_row_type, make_unknown_name_error, normalize_label
from .solver import Scope

logger = logging.getLogger(__name__)

_MAX_LOGGED_VALUES = 1000  # that are remembered, so that each is logged once


class LabelEncoder:
    """A snapshot of the classes and their values."""

    def __init__(self, classes: Mapping[Name, Sequence[Any]], class_indices: Sequence[int]) -> None:
        self.values = {name: list(values) for name, values in classes.items()}
        self.codes = {name: {value: code for code, value in enumerate(values)} for name, values in classes.items()}
        self.class_indices = dict(zip(classes, class_indices, strict=True))
        self._missing_label_vector = np.full(len(classes), -1, np.int32)
        self._logged_values: set[tuple[Name, Any]] = set()

    def get_class_index(self, name: Name, error_type: type[ValueError] = ValueError) -> int:
        if name not in self.class_indices:
            raise make_unknown_name_error("class", name, self.values, error_type)
        return self.class_indices[name]

    def get_class_indices(self, names: Iterable[Name]) -> Scope:
        return tuple(map(self.get_class_index, names))

    def encode(self, y: Row) -> tuple[I32, dict[Name, Any]]:
        """Return the label vector of `y`, with -1 for a missing label, and the labels whose values are unseen."""
        check_row_type(y)
        labels = self._missing_label_vector.copy()
        unseen_labels = {}
        for name, label in y.items():
            class_index = self.get_class_index(name, InvalidRowError)
            value = normalize_label(name, label)
            if value in self.codes[name]:
                labels[class_index] = self.codes[name][value]
            elif value is not None:
                unseen_labels[name] = value
        return labels, unseen_labels

    def encode_given(self, given: Row) -> tuple[I32, dict[Name, Any]]:
        """Encode `given` as `encode` does, and log a warning for each unseen value, which is probably a typo."""
        labels, unseen_labels = self.encode(given)
        for name, value in unseen_labels.items():
            if (name, value) not in self._logged_values:
                self._log_unseen_value(name, value)
        return labels, unseen_labels

    def _log_unseen_value(self, name: Name, value: Any) -> None:
        if len(self._logged_values) == _MAX_LOGGED_VALUES:
            self._logged_values.clear()
        self._logged_values.add((name, value))
        values_by_text = {str(seen).casefold(): seen for seen in self.values[name]}
        matches = difflib.get_close_matches(str(value)[:100].casefold(), values_by_text)
        if matches:
            hint = f"Did you mean {' or '.join(repr(values_by_text[text]) for text in matches)}?"
        else:
            hint = f"Its values include {self.values[name][:10]}."
        message = "given[%r]=%.100r is not a known value of that class, so it does not affect the other classes. %s"
        logger.warning(message, name, value, hint)

    def decode(self, codes: Sequence[int]) -> dict[Name, Any]:
        return {name: self.values[name][codes[class_index]] for name, class_index in self.class_indices.items()}


def get_consistency_mask(label_vectors: I32, given_labels: I32) -> Any:
    """Return whether `label_vectors` agree with `given_labels`. The last axis is the classes; the others broadcast."""
    return ((label_vectors == given_labels) | (given_labels < 0)).all(axis=-1)


def get_evidence_slices(given_labels: I32) -> tuple[slice, ...]:
    """Return the index that selects the part of a table which agrees with `given_labels`, and keeps all axes."""
    return tuple(slice(None) if code < 0 else slice(code, code + 1) for code in given_labels)
