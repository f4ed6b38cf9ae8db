"""Drift detection, adaptation and reporting.

Detection
    `page_hinkley` or `river_detectors` tests each node of the network. `input_monitor` tests each input column with
    the detectors of `input_detectors`, against the reference distribution of `input_reference`.
Adaptation
    `scheduler` decides when to re-learn, `adaptation` selects the nodes, and `relearning` re-learns their arcs or
    restores them from the `concept_repository`. If the cost model in `relearn_chunks` finds a re-learning too
    expensive for one row, `incremental_relearning` spreads it over many.
Reporting
    `aggregation` merges alarms into an `alarm_group` for each cause, `description` finds the `predicates` whose
    frequency has changed, as `period_comparison` scores them, and `suppression` decides which groups become `events`.
    `timeline` numbers the rows, and adds time and accuracy.
"""

from .events import Change, Drift, Range

__all__ = ["Change", "Drift", "Range"]
