"""What the model has predicted for the newest labelled rows, against which a correction is tested."""

from __future__ import annotations

from ..ensemble.base import RowContext
from ..inference.array_ops import argmax
from ..native import F64, F32x2, I16x2, Struct, kernel
from ..serialization.fields import Stateful, field

HISTORY_ROWS = 128
PROBABILITY_FLOOR = 0.03  # Added to a probability, it limits the evidence of a row however confident the model was.


class PredictionHistory(Struct, Stateful):
    """Ring buffers by class and slot. Row `r` is in slot `r % HISTORY_ROWS`."""

    labels: I16x2 = field("classes", HISTORY_ROWS, fill=-1, key="labels", low=-1, high="max_codes")
    label_probabilities: F32x2 = field("classes", HISTORY_ROWS, key="label_probabilities", low=0, high=2)
    # The most probable value:
    top_codes: I16x2 = field("classes", HISTORY_ROWS, key="top_codes", high="max_codes")
    top_probabilities: F32x2 = field("classes", HISTORY_ROWS, key="top_probabilities", low=0, high=2)


@kernel
def record_marginals(history: PredictionHistory, context: RowContext, marginals: F64, row: int) -> None:
    """Store the `marginals` that were predicted for `row`, whose labels are in `context`."""
    slot = row % HISTORY_ROWS
    for class_index in range(len(context.labels)):
        label = context.labels[class_index]
        history.labels[class_index, slot] = label
        if label >= 0:
            probabilities = marginals[context.class_offsets[class_index] : context.class_offsets[class_index + 1]]
            top_code = argmax(probabilities)
            history.top_codes[class_index, slot] = top_code
            history.top_probabilities[class_index, slot] = probabilities[top_code]
            history.label_probabilities[class_index, slot] = probabilities[label]
