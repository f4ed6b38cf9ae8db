"""The scikit-learn interface: `MBCClassifier`, and `scorer` for model selection."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any, Literal, Self

import numpy as np
from river.base import BinaryDriftDetector, DriftDetector
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin, MultiOutputMixin
from sklearn.pipeline import Pipeline
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import _check_sample_weight, check_array, check_is_fitted, validate_data

from . import evaluate, metrics
from .classifier import MBC
from .config import DEFAULT_THRESHOLD, Role
from .learners import Learner
from .metrics.encoding import read_label_columns
from .network import Network
from .preprocessing.dataframes import decode_categories, is_dataframe
from .preprocessing.values import Name, get_value_sort_key, make_unknown_name_error


class MBCClassifier(MultiOutputMixin, ClassifierMixin, BaseEstimator):
    """`MBC` with scikit-learn's conventions.

    `X` may hold strings and missing values, or be sparse. With a two-dimensional `y`, `classes_` and the result of
    `predict_proba` are lists with an entry for each class.

    Parameters
    ----------
    learner, adaptation, loss, window, lag, discriminative, detector, nominal, threshold, network, roles
        As for `MBC`.
    random_state
        The `seed` of `MBC`.

    Attributes
    ----------
    model_ : MBC
        The fitted model.

    Examples
    --------
    >>> from mbc_stream.sklearn import MBCClassifier
    >>> X, y = [["invoice"], ["crash"]] * 50, ["billing", "support"] * 50
    >>> MBCClassifier().fit(X, y).predict([["crash"]]).tolist()
    ['support']
    """

    def __init__(
        self,
        learner: Learner | None = None,
        *,
        adaptation: Literal["local", "global", "none"] = "local",
        loss: Literal["zero_one", "hamming"] | Mapping[Any, Any] = "zero_one",
        window: int = 5000,
        lag: int = 0,
        discriminative: bool = True,
        detector: DriftDetector | BinaryDriftDetector | None = None,
        nominal: Collection[Name] | None = None,
        threshold: float = DEFAULT_THRESHOLD,
        network: Network | None = None,
        roles: Mapping[Name, Role] | None = None,
        random_state: int | None = 0,
    ) -> None:
        self.learner = learner
        self.adaptation = adaptation
        self.loss = loss
        self.window = window
        self.lag = lag
        self.discriminative = discriminative
        self.detector = detector
        self.nominal = nominal
        self.threshold = threshold
        self.network = network
        self.roles = roles
        self.random_state = random_state

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Replace the model with one that has learned the rows `X` and `y`, as `MBC.fit` does, and return `self`."""
        features, labels, weights = self._validate_training_data(X, y, sample_weight, is_first=True)
        self._initialize_model(y, labels)
        self.model_.fit(features, labels, weights)
        return self

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Learn the rows as the next ones of a stream.

        Parameters
        ----------
        X, y, sample_weight
            The features, labels and weights of the rows.
        classes
            Values that `classes_` and `predict_proba` include from now on, with probability 0 until they are learned.
            For a two-dimensional `y`, give a list for each column, in a list or by name, or one list for all. It is
            optional, and other values may appear at any time.

        Returns
        -------
        MBCClassifier
            `self`.
        """
        is_first = not hasattr(self, "model_")
        features, labels, weights = self._validate_training_data(X, y, sample_weight, is_first)
        declared_values = _parse_declared_classes(
            classes, labels if is_first else {name: labels[name] for name in self._class_names}
        )
        if is_first:
            self._initialize_model(y, labels)
        self.model_.learn_many(features, labels, weights)
        for name, values in declared_values.items():
            self._declared_classes[name] = list(dict.fromkeys([*self._declared_classes.get(name, ()), *values]))
        return self

    def predict(self, X: Any) -> Any:
        """Return the predicted labels of the rows `X`, as an array with the columns of `y`."""
        check_is_fitted(self)
        _, predictions = read_label_columns(self.model_.predict_many(self._validate_features(X, is_first=False)))
        columns = [
            decode_categories(predictions[name], np.arange(len(predictions[name])))
            for name in self._get_prediction_keys(predictions)
        ]
        is_uniform = len({column.dtype.kind for column in columns}) == 1
        return columns[0] if self._is_single_output else np.array(columns, None if is_uniform else object).T

    def predict_proba(self, X: Any) -> Any:
        """Return the probabilities by row and value, in the order of `classes_`: an array, or a list of them."""
        check_is_fitted(self)
        predictions = self.model_.predict_proba_many(self._validate_features(X, is_first=False))
        learned_values = self.model_.classes
        tables = []
        for name, values in self._get_class_values().items():
            row_count, columns = read_label_columns(predictions[name])
            probabilities_by_value = dict(zip(learned_values[name], columns.values(), strict=True))
            tables.append(np.column_stack([probabilities_by_value.get(value, np.zeros(row_count)) for value in values]))
        return tables[0] if self._is_single_output else tables

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the global accuracy: the weighted fraction of the rows in which every label is predicted."""
        return _compute_score("global_accuracy", self, X, y, sample_weight)

    @property
    def classes_(self) -> Any:
        """The sorted values of the class, or a list of them for a two-dimensional `y`."""
        arrays = [_to_class_array(values) for values in self._get_class_values().values()]
        return arrays[0] if self._is_single_output else arrays

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.sparse = True
        tags.classifier_tags.multi_label = True
        return tags

    def _initialize_model(self, y: Any, labels: Mapping[Name, Any]) -> None:
        options = self.get_params(deep=False)
        seed = options.pop("random_state")
        self.model_ = MBC(seed=seed, **options)
        self._is_single_output = not sparse.issparse(y) and np.asarray(y, object).ndim == 1
        self._class_names = list(labels)
        self._declared_classes: dict[Name, list[Any]] = {}  # by `classes=`

    def _get_class_values(self) -> dict[Name, list[Any]]:
        """Return the declared and the learned values of each class, sorted. The classes are in the order of `y`."""
        learned_values = self.model_.classes
        return {
            name: sorted({*learned_values[name], *self._declared_classes.get(name, ())}, key=get_value_sort_key)
            for name in self._class_names
        }

    def _validate_training_data(self, X: Any, y: Any, weights: Any, is_first: bool) -> tuple[Any, Any, Any]:
        if y is None:
            raise ValueError("MBCClassifier requires y to be passed, but the target y is None.")
        features = self._validate_features(X, is_first)
        labels = self._validate_labels(y, is_first)
        for name, column in labels.items():
            observed_labels = [value for value in set(column) if value is not None and value == value]
            if not observed_labels and is_first:
                raise ValueError(f"Input y contains NaN only, in {name!r}.")
            if float_labels := [value for value in observed_labels if isinstance(value, float)]:
                check_classification_targets(check_array(float_labels * 2, ensure_2d=False, input_name="y"))
        return features, labels, _check_sample_weight(weights, np.empty(len(column)), ensure_non_negative=True)

    def _validate_features(self, X: Any, is_first: bool) -> Any:
        if is_dataframe(X):
            return validate_data(self, X, reset=is_first, skip_check_array=True)
        dtype = object if isinstance(X, list) and np.asarray(X).dtype.kind == "U" else None
        X = validate_data(self, X, reset=is_first, dtype=dtype, accept_sparse="csr", ensure_all_finite=False)
        if not sparse.issparse(X):
            names = getattr(self, "feature_names_in_", None)
            return X if names is None else dict(zip(names, X.T, strict=True))
        keys = np.split(X.indices, X.indptr[1:-1])
        values = np.split(X.data, X.indptr[1:-1])
        if is_first:  # The model would treat the absence of a frequent feature as a missing value.
            frequent_columns = np.flatnonzero(np.bincount(X.indices) > X.shape[0] / 4)
            self._sparse_defaults = dict.fromkeys(frequent_columns.tolist(), 0)
        return [
            self._sparse_defaults | dict(zip(row_keys.tolist(), row_values.tolist(), strict=True))
            for row_keys, row_values in zip(keys, values, strict=True)
        ]

    def _validate_labels(self, y: Any, is_first: bool) -> dict[Name, Any]:
        y = y.toarray() if sparse.issparse(y) else y
        _, columns = read_label_columns(y if is_dataframe(y) or isinstance(y, list | np.ndarray) else np.asarray(y))
        if is_first or columns.keys() == set(self._class_names):
            return columns
        if len(columns) != len(self._class_names):
            raise ValueError(f"y has {len(columns)} classes, but MBCClassifier is expecting {len(self._class_names)}.")
        return dict(zip(self._class_names, columns.values(), strict=True))

    def _get_prediction_keys(self, columns: Mapping[Name, Any]) -> list[Name]:
        """Return the key of each class in the model's prediction `columns`, in the order of `y`."""
        key_by_class = dict(zip(self.model_.classes, columns, strict=True))
        return [key_by_class[name] for name in self._class_names]


def scorer(name: str) -> Callable[..., float]:
    """Return a scorer for scikit-learn's `scoring` parameter.

    Parameters
    ----------
    name
        One of `metrics.NAMES`. A loss is negated, since scikit-learn maximizes scores.

    Returns
    -------
    callable
        A function of `(estimator, X, y)`.

    Examples
    --------
    >>> X, y = [["invoice"], ["crash"]] * 50, ["billing", "support"] * 50
    >>> float(scorer("mean_accuracy")(MBCClassifier().fit(X, y), X, y))
    1.0
    """
    metrics.named(name)  # This rejects an unknown name.
    return functools.partial(_compute_score, name)


def _compute_score(name: str, estimator: Any, X: Any, y: Any, sample_weight: Any = None) -> float:
    while isinstance(estimator := getattr(estimator, "best_estimator_", estimator), Pipeline):
        if len(estimator) > 1:
            X = estimator[:-1].transform(X)
        estimator = estimator[-1]
    check_is_fitted(estimator)
    features = estimator._validate_features(X, is_first=False)
    labels = estimator._validate_labels(y, is_first=False)
    value = evaluate.score(estimator.model_, features, labels, name, sample_weight)[name]
    return value if metrics.named(name).bigger_is_better else -value


def _parse_declared_classes(classes: Any, labels: Mapping[Name, Any]) -> dict[Name, list[Any]]:
    """Return the `classes` argument of `partial_fit` as normalized labels by class name."""
    if classes is None:
        return {}
    declared_values = {}
    for name, values in _group_values_by_class(classes, labels).items():
        if name not in labels:
            raise make_unknown_name_error("column of y named", name, labels)
        _, columns = read_label_columns({name: list(values)})
        declared_values[name] = [value for value in columns[name] if value is not None and value == value]
    return declared_values


def _group_values_by_class(classes: Any, labels: Mapping[Name, Any]) -> Mapping[Name, Any]:
    if isinstance(classes, Mapping):
        return classes
    if not _is_list(classes):
        raise ValueError(f"classes must be a list of values, or a list of such lists, not {classes!r}.")
    entries = list(classes)
    if any(map(_is_list, entries)):
        if len(entries) != len(labels) or not all(map(_is_list, entries)):
            raise ValueError(f"classes needs a list of values for each of the {len(labels)} columns of y: {classes!r}.")
        return dict(zip(labels, entries, strict=True))
    is_indicator = len(labels) > 1 and all(set(column) <= {0, 1} for column in labels.values())
    if is_indicator and entries in (list(range(len(labels))), list(labels)):
        return dict.fromkeys(labels, (0, 1))  # scikit-learn's multi-label estimators take the columns as `classes`.
    return dict.fromkeys(labels, entries)


def _is_list(value: Any) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str)


def _to_class_array(values: list[Any]) -> Any:
    """Return `values` as an array. Ints among floats become floats: scikit-learn rejects numbers of dtype object."""
    if set(map(type, values)) == {int, float}:
        return np.array(values, float)
    return decode_categories(values, np.arange(len(values)))
