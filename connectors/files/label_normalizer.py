"""Maps the different representations of a label or category to one value."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from typing import Any

from .input_file import WarningDeduplicator

MAX_CACHED_LABELS = 10_000  # For each column, so that a column of ids takes bounded memory.
_MISSING_NUMBER_MARKERS = {"na", "n/a", "#n/a", "nan", "null", "?"}
_NUMBER_PATTERN = re.compile(r"-?(0|[1-9]\d*)([.,]\d+)?")
# Exactly three zeros may be thousands. NumPy writes the exponent.
_INTEGRAL_FLOAT_PATTERN = re.compile(r"(?P<digits>-?(0|[1-9]\d*))(?P<separator>[.,])(0{1,2}|0{4,})(e\+00)?")
_VERSION_PATTERN = re.compile(r"\d+\.\d*[1-9]0+|\d+(\.\d+){2,}")  # No program formats a float like this.


class LabelNormalizer:
    """Normalizes the values of one class or nominal feature.

    A value among `known_labels` is returned as the model has it, such as True for "true", or "7" for 7. Otherwise "1.0"
    becomes "1", so that files from different programs agree. "007" and "1.10" are unchanged.
    """

    def __init__(
        self, name: str, known_labels: Iterable[Any], warnings: WarningDeduplicator, *, has_decimal_comma: bool
    ) -> None:
        self.name = name
        self.warnings = warnings
        self.decimal_separators = ".," if has_decimal_comma else "."
        self.labels_by_raw_value: dict[Any, Any] = {None: None}
        self.labels_by_canonical_form: dict[str, Any] = {}
        self.labels_by_number: dict[float, str] = {}  # The first fractional label that equals each number.
        self.has_versions = False
        self.has_numbers = False
        self.has_words = False
        for value in known_labels:
            self.labels_by_raw_value[value] = value
            self.labels_by_canonical_form.setdefault(self._to_canonical_form(value), value)
            self._update_column_flags(value)

    def normalize_values(self, values: Sequence[Any]) -> Sequence[Any]:
        try:
            distinct_values = dict.fromkeys(values)
        except TypeError:  # An unhashable value is passed on, for the model to reject.
            return values
        new_values = [value for value in distinct_values if value not in self.labels_by_raw_value]
        for value in new_values:
            self._update_column_flags(value)
        new_values.sort(key=lambda value: len(str(value)))  # So that "1" precedes "1.0".
        labels = {value: self._normalize_label(value) for value in new_values}
        if len(self.labels_by_raw_value) < MAX_CACHED_LABELS:
            self.labels_by_raw_value |= labels
        labels |= {value: self.labels_by_raw_value[value] for value in distinct_values if value not in labels}
        return list(map(labels.__getitem__, values))

    def _to_canonical_form(self, value: Any) -> str:
        """Return a text that is the same for all representations of the label `value`."""
        text = str(value)
        if text in ("True", "TRUE", "False", "FALSE"):
            return text.lower()
        match = _INTEGRAL_FLOAT_PATTERN.fullmatch(text)
        if match and match["separator"] in self.decimal_separators:
            return "0" if match["digits"] == "-0" else match["digits"]
        return text

    def _update_column_flags(self, value: Any) -> None:
        """Record whether `value` is a version, a number or a word."""
        canonical_form = self._to_canonical_form(value)
        if _VERSION_PATTERN.fullmatch(canonical_form):
            self.has_versions = True
        if _NUMBER_PATTERN.fullmatch(canonical_form):
            self.has_numbers = True
            self._warn_about_equal_numbers(canonical_form)
        elif canonical_form.lower() not in _MISSING_NUMBER_MARKERS:
            self.has_words = True

    def _warn_about_equal_numbers(self, canonical_form: str) -> None:
        if "." not in canonical_form or len(self.labels_by_number) >= MAX_CACHED_LABELS:
            return
        equal_label = self.labels_by_number.setdefault(float(canonical_form), canonical_form)
        if equal_label != canonical_form:
            message = (
                f"Column {self.name!r} has both {equal_label!r} and {canonical_form!r}, which stay distinct labels."
            )
            self.warnings.warn("equal numbers", message, self.name)

    def _normalize_label(self, value: Any) -> Any:
        canonical_form = self._to_canonical_form(value)
        if value != value:  # NaN
            return None
        if canonical_form.lower() in _MISSING_NUMBER_MARKERS and self.has_numbers and not self.has_words:
            message = f"Column {self.name!r} has only numbers besides {value!r}, so {value!r} is read as missing."
            self.warnings.warn("missing label", message, self.name)
            return None
        if canonical_form in self.labels_by_canonical_form:
            label = self.labels_by_canonical_form[canonical_form]
        elif _NUMBER_PATTERN.fullmatch(canonical_form):
            label = canonical_form if isinstance(value, str) and not self.has_versions else value
            if len(self.labels_by_canonical_form) < MAX_CACHED_LABELS:
                self.labels_by_canonical_form[canonical_form] = label
        else:
            label = value
        is_reformatted = isinstance(value, str) and value not in (canonical_form, str(label))
        if is_reformatted and _NUMBER_PATTERN.fullmatch(canonical_form):
            message = f"In column {self.name!r}, {value!r} is read as {label!r}, and other integers likewise."
            self.warnings.warn("integer labels", message, self.name)
        return label
