"""Accuracy over whole label vectors, over components and over single classes (Bielza et al., 2011)."""

from __future__ import annotations

from collections.abc import Collection, Iterable

import numpy as np

from ..native import F64
from ..preprocessing.values import Name
from .base import RowMeanMeasure, compute_masked_mean
from .encoding import PredictionBatch

Components = Collection[Collection[Name]]


class GlobalAccuracy(RowMeanMeasure):
    """The fraction of rows in which every label is predicted correctly, also known as subset accuracy.

    Examples
    --------
    >>> GlobalAccuracy()({"a": [1, 2], "b": ["x", "y"]}, {"a": [1, 2], "b": ["x", "x"]})
    0.5
    """

    def score_rows(self, batch: PredictionBatch) -> F64:
        is_wrong = batch.is_labelled & (batch.y_true != batch.y_pred)
        return np.where(is_wrong.any(axis=1), 0.0, 1.0)


class MeanAccuracy(RowMeanMeasure):
    """The fraction of a row's labels that are predicted correctly.

    Examples
    --------
    >>> MeanAccuracy()({"a": [1, 2], "b": ["x", "y"]}, {"a": [1, 2], "b": ["x", "x"]})
    0.75
    """

    def score_rows(self, batch: PredictionBatch) -> F64:
        return compute_masked_mean(batch.y_true == batch.y_pred, batch.is_labelled)


class HammingLoss(MeanAccuracy):
    """The fraction of a row's labels that are predicted incorrectly.

    Examples
    --------
    >>> HammingLoss()({"a": [1, 2], "b": ["x", "y"]}, {"a": [1, 2], "b": ["x", "x"]})
    0.25
    """

    bigger_is_better = False

    def score_rows(self, batch: PredictionBatch) -> F64:
        return 1 - super().score_rows(batch)


class ComponentAccuracy(RowMeanMeasure):
    """The fraction of groups of classes in which every label is predicted correctly.

    Parameters
    ----------
    components
        The groups of class names, such as `model.network.components`. Any other class is a group of its own.

    Examples
    --------
    >>> ComponentAccuracy([["a", "b"], ["c"]])([{"a": 1, "b": 1, "c": 1}], [{"a": 1, "b": 0, "c": 1}])
    0.5
    """

    def __init__(self, components: Components) -> None:
        super().__init__()
        self.components = components

    def score_rows(self, batch: PredictionBatch) -> F64:
        index_by_name = {name: class_index for class_index, name in enumerate(batch.classes)}
        name_groups = group_by_component(batch.classes, self.components)
        groups = [[index_by_name[name] for name in names] for names in name_groups]
        is_labelled = batch.is_labelled
        is_wrong = is_labelled & (batch.y_true != batch.y_pred)
        has_label = np.column_stack([is_labelled[:, group].any(axis=1) for group in groups])
        has_error = np.column_stack([is_wrong[:, group].any(axis=1) for group in groups])
        return compute_masked_mean(~has_error, has_label)


def group_by_component(names: Iterable[Name], components: Components) -> list[list[Name]]:
    """Group `names` by `components`. A name that is in no component forms a group of its own."""
    index_by_name = {name: index for index, component in enumerate(components) for name in component}
    groups: dict[object, list[Name]] = {}
    for name in names:
        key = index_by_name.get(name, (name,))  # A tuple cannot be mistaken for a component's index.
        groups.setdefault(key, []).append(name)
    return list(groups.values())
