"""Migrates the state in an older file to the current format, in one step for each version.

All keys here are those of the files, and stay as they are when the code is renamed. No other module has a branch for
older files.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ..config import ModelOptions
from ..core.model_state import ModelState
from ..drift.timeline import MAX_PENDING_ROWS
from ..ensemble.served_stacking import ServedStacking
from ..network.count_tables import NEVER
from ..preprocessing.sliding_window import SlidingWindow
from ..preprocessing.training_data import TrainingData
from .codec import StateDecoder
from .state_reader import StateReader

State = dict[str, Any]

_LEARNER_NAME_BY_CLASS = {
    "BranchAndBound": "branch-and-bound",
    "CFS": "cfs",
    "Crowd": "crowd",
    "Decomposable": "decomposable",
    "DependenceCoefficients": "dependence-coefficients",
    "Filter": "filter",
    "FilterThenWrapper": "filter-then-wrapper",
    "ForestEmpty": "forest-empty",
    "GaussianDecomposable": "gaussian-decomposable",
    "GeneticPCA": "genetic-pca",
    "HillClimb": "hill-climb",
    "Hiton": "hiton",
    "Hybrid": "hybrid",
    "KDependence": "k-dependence",
    "KolmogorovSmirnov": "kolmogorov-smirnov",
    "MBCTree": "mbc-tree",
    "NaiveBayes": "naive-bayes",
    "OrderSearch": "order-search",
    "PValues": "p-values",
    "Pareto": "pareto",
    "Polytrees": "polytrees",
    "Superparents": "superparents",
    "TreeTree": "tree-tree",
    "Wrapper": "wrapper",
}
_NUMERIC_VALUE = -1  # the code of a window entry that holds a number
_UNKNOWN_CATEGORY = -3  # the code of a category that the schema does not store
_USES_ORDINAL_DAYS = 64  # a column flag
_ORDINAL_DAY_RANGE = (600_000, 800_000)  # from the year 1643 to 2191, as formats 1 and 2 held dates


def migrate_state(state: State, version: int) -> State:
    """Return `state`, which is in the format `version`, in the current format."""
    migrations = [migrate for source_version, migrate in _MIGRATIONS.items() if source_version >= version]
    for migrate in migrations:
        state = migrate(state)
    if migrations:
        _add_missing_sections(state)
    return state


def _add_missing_sections(state: State) -> None:
    """Give each component that did not exist in the file's format the state that it has when it is created."""
    options = ModelOptions(**state["options"])
    reader = StateReader(state["model"]["data"], "data")
    training_data = TrainingData.from_state(reader, SlidingWindow(options.window), options.roles or {})
    initial_state = ModelState(options, training_data).get_state()
    state["model"] = initial_state | state["model"]


class LegacyStateDecoder(StateDecoder):
    """Decodes formats 1 and 2, which held the model's components as objects. Each becomes a dict of its attributes."""

    def build_value(self, tag: str, arguments: list[Any]) -> Any:
        return super().build_value("previous" if tag == "Previous" else tag, arguments)

    def decode_object(self, name: str, arguments: Any, state: Any) -> Any:
        if ":" in name:
            return super().decode_object(name, arguments, state)
        attributes = self.decode(state)
        if name in _LEARNER_NAME_BY_CLASS:
            return self.build_value("learner", [_LEARNER_NAME_BY_CLASS[name], attributes])
        if name == "Derived":
            return self.build_value("derived", [attributes["number"]])
        if name == "Network":
            return self.build_value("network", [attributes[key] for key in ("classes", "states", "parents", "tables")])
        return attributes


def _migrate_v1_to_v2(state: State) -> State:
    old_model = state["runner"]["engine"]
    empty_array = np.zeros(0, np.int64)
    projection = {
        "sources": empty_array,
        "targets": empty_array,
        "is_sparse": empty_array,
        "centre": np.zeros(0),
        "weights": np.zeros((0, 0)),
    }
    old_model.setdefault("projection", projection)
    old_model["structure"] = {"gates": (), "is_gaussian": False, "findings": None} | old_model["structure"]
    state["options"] = {"threshold": 14.0, "_first_network": None} | state["options"]
    return state


def _migrate_v2_to_v3(state: State) -> State:
    options = state["options"]
    options["network"] = options.pop("_first_network")
    options["roles"] = None
    runner = state["runner"]
    old_model = runner["engine"]
    adaptation = runner["adaptation"]
    schedule = _select_keys(adaptation, "epoch", "next_full_review", "last_review", "last_sweep", "paced_until", "due")
    model = {
        "data": {
            "schema": _migrate_schema(old_model),
            "coding": _migrate_discretizer(old_model),
            "window": _migrate_window(old_model["window"]),
            "projection": old_model["projection"],
            "texts": {"texts": []},
        },
        "lag": {"labels": list(state["history"]["labels"])},
        "network": _migrate_network(old_model),
        "layer": _migrate_ensemble(old_model) if old_model["has_layer"] else {},
        "monitor": old_model["monitor"] | {"last_alarm": adaptation["last_alarm"]},
        "detectors": {"by_node": runner["detectors"]["by_variable"]} if runner["detectors"] else {},
        "adaptation": {
            "schedule": schedule,
            "touched": _migrate_affected_classes(adaptation, old_model["schema"]),
            "recall": {"memories": []},
            "backlog": {
                "waiting": np.zeros(len(schedule["due"]), bool),
                "is_layer_waiting": False,
                "strengths": np.zeros(len(schedule["due"])),
            },
        },
        "events": _migrate_events(adaptation, old_model["window"]["rows"]),
        "episodes": {"origin": 0, "episodes": []},
        "watcher": None,
    }
    return {"options": options, "model": model}


def _migrate_v3_to_v4(state: State) -> State:
    """Add the seed of the ensemble, which was always 0, and served weights that have seen no late label."""
    if ensemble := state["model"]["layer"]:
        ensemble.setdefault("seed", 0)
        ensemble["served"] = ServedStacking().get_state()
    _migrate_row_numbers(state["model"])
    return state


# Keyed by the format version that each step reads.
_MIGRATIONS: dict[int, Callable[[State], State]] = {1: _migrate_v1_to_v2, 2: _migrate_v2_to_v3, 3: _migrate_v3_to_v4}


def _select_keys(section: State, *keys: str, **renamed: str) -> State:
    """Return the values of `keys` in `section`, and those of `renamed`, which maps new keys to old ones."""
    return {key: section[key] for key in keys} | {new_key: section[old_key] for new_key, old_key in renamed.items()}


def _migrate_row_numbers(model: State) -> None:
    """Merge the timelines and the alarm groups of the learned and of the watched rows, which had separate numbers.

    The learned rows keep their numbers. Format 3 assumed that the watched rows are learned in order.
    """
    watcher = model["watcher"]
    row_count = model["data"]["window"]["rows"]
    _add_stream_shifts(model["data"]["window"], 0)
    label_groups = [group | {"next_accuracy": NEVER} for group in model["episodes"]["episodes"]]
    model["episodes"] = {"labels": [group for group in label_groups if group["alarmed"]], "inputs": []}
    empty_timeline = {"now": np.array([np.nan]), "times": np.zeros(0), "hits": np.zeros(0, np.float32)}
    timeline = model.setdefault("timeline", empty_timeline)
    timeline |= {"rows": row_count, "last_match": -1, "pending": np.zeros(0, np.int32)}
    if not watcher:
        return

    window = watcher["data"]["window"]
    episodes = watcher.pop("episodes")
    watcher["copied"] = episodes["origin"]
    timeline["rows"] = max(row_count, watcher.pop("learned_at_start") + window["rows"] - episodes["origin"])
    _add_stream_shifts(window, timeline["rows"] - window["rows"])
    # A label group without variables has only scheduled the accuracy updates of an input event.
    accuracy_rows = {group["number"]: group["next_look"] for group in label_groups if not group["alarmed"]}
    model["episodes"]["inputs"] = [
        group | {"next_accuracy": accuracy_rows.get(group["number"], NEVER)} for group in episodes["episodes"]
    ]
    watched_timeline = watcher.pop("timeline")
    if unlabelled_count := timeline["rows"] - row_count:
        if unlabelled_count > MAX_PENDING_ROWS:  # The learned rows are older than a timeline reaches.
            timeline |= empty_timeline
            unlabelled_count = len(watched_timeline["times"])
        unknown_values = np.full(unlabelled_count, np.nan, np.float32)
        times = np.append(unknown_values, watched_timeline["times"])[-unlabelled_count:]
        timeline["now"] = watched_timeline["now"]
        timeline["times"] = np.append(timeline["times"], times)
        timeline["hits"] = np.append(timeline["hits"], unknown_values)


def _add_stream_shifts(window: State, shift: int) -> None:
    window["stream_shifts"] = np.full(len(window["lengths"]), shift)


def _migrate_events(adaptation: State, row_count: int) -> State:
    drifts = list(adaptation["drifts"])
    default_fields: State = {
        "source": "labels",
        "changes": [],
        "time": None,
        "accuracy": None,
        "harm": 0,
        "end": None,
        "recurs": False,
    }
    events = [
        event | default_fields | {"number": number}
        for number, event in enumerate(drifts, adaptation["alarms"] - len(drifts) + 1)
    ]
    flagged_row = row_count if events and events[-1]["row"] == row_count else -1
    return {"count": adaptation["alarms"], "flagged_row": flagged_row, "events": events}


def _migrate_affected_classes(adaptation: State, schema: State) -> list[tuple[int, list[int]]]:
    """Return, for each node, the ids of the classes in the event of its last alarm."""
    names = {event["row"]: event["classes"] for event in adaptation["drifts"]}
    return [
        (node, [schema["class_variables"][name] for name in names[row]])
        for node, row in enumerate(adaptation["last_alarm"].tolist())
        if row in names
    ]


def _migrate_schema(old_model: State) -> State:
    schema = old_model["schema"]
    entries = old_model["window"]["entries"]
    capacity = len(schema["position"])
    numeric_entries = entries[entries["word"] == _NUMERIC_VALUE]
    numeric_entries = numeric_entries[numeric_entries["variable"] < capacity]
    is_day = (
        (numeric_entries["number"] % 1 == 0)
        & (numeric_entries["number"] > _ORDINAL_DAY_RANGE[0])
        & (numeric_entries["number"] < _ORDINAL_DAY_RANGE[1])
    )
    number_counts = np.bincount(numeric_entries["variable"], minlength=capacity)
    day_counts = np.bincount(numeric_entries["variable"][is_day], minlength=capacity)

    def uses_ordinal_days(variable_id: int) -> bool:
        has_day_codes = any(
            type(value) is int and _ORDINAL_DAY_RANGE[0] < value < _ORDINAL_DAY_RANGE[1]
            for value in schema["values"][variable_id]
        )
        return has_day_codes or 0 < day_counts[variable_id] == number_counts[variable_id]

    column_flags = np.zeros(capacity, np.uint8)
    column_flags[[variable_id for variable_id in schema["features"].values() if uses_ordinal_days(variable_id)]] = (
        _USES_ORDINAL_DAYS
    )
    return _select_keys(schema, "names", "classes", "nominal_names", categories="values", is_nominal="nominal") | {
        "class_order": list(schema["class_variables"].values()),
        "feature_order": list(schema["features"].values()),
        "is_numeric": (number_counts > 0) | (old_model["coding"]["bins"] > 0),
        "array_width": 0,
        "traits": column_flags,
        "named_columns": [],
    }


def _migrate_discretizer(old_model: State) -> State:
    old_discretizer = old_model["coding"]
    states = _select_keys(old_discretizer, states="size", zero_state="zero", gap_state="gap", absent_state="absent")
    numbers = _select_keys(
        old_discretizer, "bins", "cuts", "centre", "scale", first_category="first_word", is_ignored="ignored"
    )
    return states | numbers | _select_keys(old_model, "is_common", uncoded="strays")


def _migrate_window(window: State) -> State:
    capacity = len(window["weights"])
    slots = np.arange(max(0, window["rows"] - capacity), window["rows"]) % capacity
    entries = window["entries"]
    return {
        "rows": window["rows"],
        "lengths": np.diff(window["bounds"][slots]).ravel(),
        "weights": window["weights"][slots],
        "variables": entries["variable"],
        "codes": entries["word"],
        "numbers": entries["number"][entries["word"] == _NUMERIC_VALUE],
        "fingerprints": np.flatnonzero(entries["word"] == _UNKNOWN_CATEGORY),  # All count as different.
    }


def _migrate_network(old_model: State) -> State:
    old_structure = old_model["structure"]
    structure = {
        "parents": old_structure["parents"],
        "shares": np.array(old_structure["shares"], float),
        "gates": np.array(old_structure["gates"], np.int64).reshape(-1, 3),
        "is_gaussian": bool(old_structure["is_gaussian"]),
        "findings": old_structure["findings"] or {},
    }
    tables = _select_keys(old_model["tables"], "counts", "tallies", counted_since="since", recent_tallies="recent")
    return {"structure": structure} | tables | _select_keys(old_model, since="start", has_outside_counts="has_base")


def _migrate_ensemble(old_model: State) -> State:
    old_ensemble = old_model["layer"]
    columns = old_ensemble["columns"]
    by_class = old_ensemble["by_class"].reshape(-1, 5, 2)
    score_slices = {"similar rows": slice(0, 2), "rarity": slice(2, 3), "linear": slice(3, 4), "repeats": slice(4, 5)}
    by_scorer = {
        name: {"shared": old_ensemble["shared"][span], "by_class": by_class[:, span]}
        for name, span in score_slices.items()
    }
    linear = old_ensemble["linear"]
    weights = {key: linear[key][: linear["used_slots"], columns] for key in ("weights", "squares")}
    metric = _select_keys(old_ensemble["metric"], "weight", "centre", "scale", "is_sparse", categories="word_count")
    metric["has_numbers"] = old_model["coding"]["bins"] > 0
    metric["has_gaps"] = np.zeros_like(metric["has_numbers"])
    mixture_weight = old_ensemble["mixture"]  # of the nearest neighbours' label vectors; below 5% it counted as 0
    exponents = np.array(
        [1, 0, 0, 0, 0, np.log(mixture_weight / (1 - mixture_weight)) if mixture_weight >= 0.05 else -5.0]
    )
    return {
        "shortlist": {"exponents": np.column_stack([exponents, np.zeros_like(exponents)])},
        "weights": {
            "features": old_ensemble["shared"][5:],
            "by_node": old_ensemble["by_node"].reshape(-1, 2),
            "by_source": by_scorer,
        },
        "roster": {"rows": 0, "next_audit": 512, "shortlist_gains": np.zeros(4), "uncertainty": 0.0, "by_source": {}},
        "frequencies": old_ensemble["totals"][columns],
        "sources": {
            "similar rows": metric,
            "rarity": {},
            "linear": _select_keys(linear, "first_slot", "slot_count") | weights,
            "repeats": {},
        },
    }
