"""One river drift detector for each node, as an alternative to the built-in Page-Hinkley test."""

from __future__ import annotations

import copy
import math
from typing import Any

import numpy as np
from river import base

from ..native import Mask
from ..network.count_tables import CountTables
from ..serialization.state_reader import StateReader
from .page_hinkley import PageHinkleyDetector

RiverDetector = base.DriftDetector | base.BinaryDriftDetector
WARMUP_ROWS = 100  # The scores of a table with fewer rows are still improving, which is not drift.


class RiverNodeDetectors:
    """Clones of `prototype`, each of which receives the negative log-likelihood of one node.

    A binary detector instead receives whether the likelihood is below that of a uniform distribution.
    """

    def __init__(self, prototype: RiverDetector) -> None:
        self.prototype = prototype
        self.detectors_by_node: dict[int, tuple[int, Any]] = {}  # The node's reset row, and its detector.

    def update(self, page_hinkley: PageHinkleyDetector, tables: CountTables) -> Mask:
        """Update the detectors with the last row's likelihoods in `page_hinkley`. Return the nodes that alarm."""
        row_counts = tables.unweighted_counts[tables.offsets[:-1] + tables.distribution_width - 1]
        is_primary = tables.family_key == tables.child
        is_scored = page_hinkley.likelihood[tables.child] > 0
        is_binary = isinstance(self.prototype, base.BinaryDriftDetector)
        is_alarmed = np.zeros(len(page_hinkley.likelihood), bool)
        for node in tables.child[is_primary & is_scored & (row_counts >= WARMUP_ROWS)].tolist():
            likelihood = page_hinkley.likelihood.item(node)
            detector = self._get_or_create_detector(node, page_hinkley.reset_row.item(node))
            detector.update(likelihood * tables.state_counts.item(node) < 1 if is_binary else -math.log(likelihood))
            is_alarmed[node] = detector.drift_detected
        return is_alarmed

    def get_state(self) -> dict[str, Any]:
        return {"by_node": self.detectors_by_node}

    def set_state(self, reader: StateReader) -> None:
        _validate_detector(self.prototype.clone())
        for node, (reset_row, detector) in reader.read_value("by_node", dict).items():
            reader.require(type(detector) is type(self.prototype), "has a detector of the wrong type")
            _validate_detector(copy.deepcopy(detector))
            self.detectors_by_node[node] = reset_row, detector

    def _get_or_create_detector(self, node: int, reset_row: int) -> Any:
        """Return the detector of `node`, or a new one if its table has been recounted since the last call.

        A new detector misses a drift that starts at the recount. The old one would raise false alarms, since new
        parents or bins shift the node's scores.
        """
        if node not in self.detectors_by_node or self.detectors_by_node[node][0] != reset_row:
            self.detectors_by_node[node] = reset_row, self.prototype.clone()
        return self.detectors_by_node[node][1]


def _validate_detector(detector: Any) -> None:
    """Run one update, which raises if the state of `detector` is invalid. Only the detector knows its invariants."""
    detector.update(False if isinstance(detector, base.BinaryDriftDetector) else 1.0)
    bool(detector.drift_detected)
