"""The drift experiments. Each returns the rows of a table and a figure."""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from river import drift

from mbc_stream import MBC, datasets

from .. import online_baselines
from ..streams import BenchmarkStream
from .trial import ExperimentScale, LabelCorruption, TrialResult, run_trial

ExperimentResult = tuple[list[dict[str, Any]], Figure]
ADAPTATION_MODES = ("none", "local", "global")
MAX_DETECTION_DELAY_ROWS = 1000


def run_borchani_experiment(scale: ExperimentScale) -> ExperimentResult:
    """Reproduce Borchani et al. (2016): 5 ternary classes, 10 binary features, and drift in a fraction of the nodes."""
    table_rows = []
    figure = Figure((11, 9), layout="constrained")
    for changed, axes in zip((0, 0.2, 0.5), figure.subplots(3, sharex=True), strict=True):
        names = [*ADAPTATION_MODES, "linear", "trees", "forest", "neighbours"]
        scores = _run_trials(scale.make_streams(changed=changed), names, LabelCorruption(), should_check_network=True)
        for name, runs in scores.items():
            _, microseconds, divergence, distance = (np.mean(figures) for figures in zip(*runs, strict=True))
            figures = {"KL": divergence, "SHD": distance, "µs per row": microseconds}
            table_rows.append({"changed": f"{changed:.0%}", "learner": name} | _compute_accuracies(runs) | figures)
        _plot_accuracy_curves(axes, scores, scale, f"{changed:.0%} of the nodes change")
    return table_rows, figure


def run_variations_experiment(scale: ExperimentScale) -> ExperimentResult:
    """Evaluate other drift types and imperfect labels. Each drift changes 20% of the nodes."""
    variations: dict[str, tuple[dict[str, Any], LabelCorruption]] = {
        "gradual": ({"drift": "gradual"}, LabelCorruption()),
        "recurring": ({"drift": "recurring"}, LabelCorruption()),
        "parameters only": ({"change": "parameters"}, LabelCorruption()),
        "20% of labels random": ({}, LabelCorruption(noise_fraction=0.2)),
        f"labels {scale.concept_length // 10} rows late": ({}, LabelCorruption(delay_rows=scale.concept_length // 10)),
        "30% of labels missing": ({}, LabelCorruption(missing_fraction=0.3)),
    }
    table_rows = []
    figure = Figure((14, 9), layout="constrained")
    for (variation, (options, corruption)), axes in zip(
        variations.items(), figure.subplots(3, 2, sharex=True).flat, strict=True
    ):
        scores = _run_trials(scale.make_streams(**options), [*ADAPTATION_MODES, "linear", "trees"], corruption)
        cells = {name: "{:.3f} / {:.3f}".format(*_compute_accuracies(runs).values()) for name, runs in scores.items()}
        table_rows.append({"global / mean accuracy": variation} | cells)
        _plot_accuracy_curves(axes, scores, scale, variation)
    return table_rows, figure


def run_detectors_experiment(scale: ExperimentScale) -> ExperimentResult:
    """Compare detection delay with false alarms, using each detector on every node of the same model."""
    settings = {
        "built-in": [(f"threshold {t}", {"threshold": t}) for t in (6, 8, 10, 14, 20, 40)],
        "river PageHinkley": [(f"threshold {t}", {"detector": drift.PageHinkley(threshold=t)}) for t in (25, 50, 100)],
        "river ADWIN": [(f"delta {d}", {"detector": drift.ADWIN(d)}) for d in (0.5, 0.05, 0.002)],
    }
    table_rows = []
    figure = Figure((11, 4.5), layout="constrained")
    delay_axes, recall_axes = figure.subplots(1, 2)
    for name, choices in settings.items():
        detector_rows = [
            {"detector": name, "setting": label} | _evaluate_detector(scale, options) for label, options in choices
        ]
        alarms = [table_row["false alarms in 100,000 rows"] for table_row in detector_rows]
        for axes, measure in ((delay_axes, "median delay"), (recall_axes, "changed nodes found")):
            axes.plot(alarms, [table_row[measure] for table_row in detector_rows], "o-", label=name)
            axes.set(xlabel="false alarms in 100,000 rows without drift", ylabel=measure, xscale="symlog")
        table_rows += detector_rows
    delay_axes.legend()
    return table_rows, figure


def _evaluate_detector(scale: ExperimentScale, options: dict[str, Any]) -> dict[str, float]:
    delays = []
    for stream in scale.make_streams():
        alarms = _collect_alarms(stream, options)
        for change_row, nodes in stream.change_points.items():
            for node in nodes:
                offsets = [alarm_row - change_row for alarm_row, name in alarms if name == node]
                delays.append(min((rows for rows in offsets if 0 < rows <= MAX_DETECTION_DELAY_ROWS), default=np.inf))
    stationary_streams = scale.make_streams(changed=0)
    false_alarm_count = sum(len(_collect_alarms(stream, options)) for stream in stationary_streams)
    return {
        "false alarms in 100,000 rows": 1e5 * false_alarm_count / sum(map(len, stationary_streams)),
        "changed nodes found": float(np.isfinite(delays).mean()),
        "median delay": float(np.median(delays)),
    }


def _collect_alarms(stream: datasets.DriftingStream, options: dict[str, Any]) -> list[tuple[int, Any]]:
    """Return the row and the node of each alarm. Drift events would merge alarms and suppress frequent ones."""
    model = MBC(discriminative=False, **options)
    model_state = model._model_state
    alarms: list[tuple[int, Any]] = []
    handle_alarm = model_state.adaptation.handle_alarm

    def record_alarm(nodes: Any, change_points: Any) -> None:
        names = model_state.training_data.schema.get_names(np.flatnonzero(nodes).tolist())
        alarms.extend((model.rows, name) for name in names)
        handle_alarm(nodes, change_points)

    model_state.adaptation.handle_alarm = record_alarm  # type: ignore[method-assign]
    model.learn_many(*stream.columns())
    return alarms


def _run_trials(
    streams: list[datasets.DriftingStream],
    names: Iterable[str],
    corruption: LabelCorruption,
    should_check_network: bool = False,
) -> dict[str, list[TrialResult]]:
    def create_model(name: str, stream: datasets.DriftingStream) -> Any:
        if name in ADAPTATION_MODES:
            return MBC(adaptation=name)
        return online_baselines.make_river_baselines(BenchmarkStream(name, list(itertools.islice(stream, 10))))[name]

    return {
        name: [run_trial(create_model(name, stream), stream, corruption, should_check_network) for stream in streams]
        for name in names
    }


def _compute_accuracies(runs: list[TrialResult]) -> dict[str, float]:
    row_accuracies = np.array([run.row_accuracies for run in runs])
    return {"global accuracy": float((row_accuracies == 1).mean()), "mean accuracy": float(row_accuracies.mean())}


def _plot_accuracy_curves(axes: Any, scores: dict[str, list[TrialResult]], scale: ExperimentScale, title: str) -> None:
    step = scale.concept_length // 10
    for name, runs in scores.items():
        curve = np.mean([run.row_accuracies == 1 for run in runs], axis=0).reshape(-1, step).mean(axis=1)
        axes.plot(step * np.arange(1, len(curve) + 1), curve, "-" if name in ADAPTATION_MODES else ":", label=name)
    axes.set(title=title, ylabel="global accuracy", xticks=scale.concept_length * np.arange(scale.concept_count + 1))
    axes.grid(axis="x")
    axes.legend(ncols=4, fontsize="small")
