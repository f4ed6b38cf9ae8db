"""The answers that were served for the rows of the window, so that a corrected row can be scored again."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ..native import I16x2, Struct, inline
from ..preprocessing.sliding_window import SlidingWindow, get_row
from ..preprocessing.training_data import TrainingData
from ..serialization.fields import Stateful, field
from ..serialization.state_reader import StateReader


class AnswerHistory(Struct, Stateful):
    """A ring buffer with the same slots as the window."""

    window: SlidingWindow
    decisions: I16x2 = field("slots", "classes", fill=-1)  # the predicted code, or -1

    def __init__(self, training_data: TrainingData) -> None:
        self.schema = training_data.schema
        self.window = training_data.window

    def ensure_capacity(self) -> None:
        self.grow_fields(slots=len(self.window.weights), classes=len(self.schema.class_ids))

    def compute_accuracy(self, row: int) -> float:
        """Return the fraction of the current labels of `row` that were predicted, or NaN if no class has both."""
        entries = get_row(self.window, row)
        labels = entries[(self.schema.class_index[entries["variable"]] >= 0) & (entries["code"] >= 0)]
        decision = self.decisions[row % len(self.decisions), self.schema.class_index[labels["variable"]]]
        is_correct = (decision == labels["code"])[decision >= 0]
        return float(is_correct.mean()) if len(is_correct) else math.nan

    def get_state(self) -> dict[str, Any]:
        return {"decisions": self.decisions[self._get_slots()]}

    def set_state(self, reader: StateReader) -> None:
        slots = self._get_slots()
        shape = [len(slots), len(self.schema.class_ids)]
        self.decisions[slots] = reader.read_int_array("decisions", shape, -1, 2**15 - 1)

    def _get_slots(self) -> Any:
        return np.arange(self.window.oldest_row, self.window.row_count) % self.window.capacity


@inline
def record_answer(history: AnswerHistory, decision: Any) -> None:
    """Store the `decision` for the row that is next appended to the window."""
    slot = history.window.row_count % history.window.capacity
    for class_index in range(len(decision)):
        history.decisions[slot, class_index] = decision[class_index]
