"""`MBC`, the public interface of the model. It delegates to `core`, `queries` and `serialization`."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple, Self

from river import base

from .config import DEFAULT_THRESHOLD, OPTIONS, ModelOptions, Role
from .core import relabel, row_pipeline, serving
from .core.batch import Batch, build_batch, learn_batch, watch_frame
from .core.fit import fit_model_state
from .core.initialization import create_model_state
from .core.label_delay import TimeDelay
from .core.model_state import ModelState, make_integer_seed
from .core.prediction import RowPrediction
from .core.prediction_log import DECISION_CALL, NO_LOGGING, PROBABILITY_CALL
from .core.prequential_loop import BlockResult, PrequentialLoop
from .core.update_guard import recover_model_state, run_update
from .drift import Drift
from .inference.posterior import Posterior, make_point_mass
from .learners import Learner
from .learners.base import to_river_params
from .locking import PicklableRLock, synchronized
from .native import F64, I32
from .network import Network
from .preprocessing.values import Name, Row
from .queries.batch_prediction import compute_batch_forecasts, compute_batch_marginals, compute_batch_predictions
from .queries.column_importance import Column, describe_columns
from .queries.conditioning import build_posterior, compute_batch_posteriors
from .queries.cost_sensitive import CostSensitiveDecider
from .queries.explanation import Explanation, explain_prediction
from .queries.inspection import Vitals, build_named_network, compute_vitals, get_feature_categories, get_named_arcs
from .queries.likelihood import compute_row_log_likelihood
from .serialization.archive import PathOrFile, load_state, save_state
from .serialization.state_reader import StateReader

_NO_GIVEN_LABELS: tuple[None, dict[Name, Any]] = None, {}


class Forecast(NamedTuple):
    """The result of `MBC.forecast_one`."""

    y: dict[Any, Any]  # as from `predict_one`
    probability: float | None  # of that whole vector, or None before anything is learned
    marginals: dict[Any, dict[Any, float]]  # as from `predict_proba_one`


class MBC(base.MultiLabelClassifier):
    """A multi-dimensional Bayesian network classifier that adapts to a drifting stream.

    It takes raw rows of numbers, categories, text and times, and predicts any number of classes with any values. It
    counts a window of recent rows, monitors each node's log-likelihood, and on drift re-learns the affected Markov
    blankets.

    Parameters
    ----------
    learner
        The structure learner. None means `learners.Hiton()`.
    adaptation
        What an alarm re-learns: "local" for the affected blankets, "global" for everything. With "none" there are no
        alarms, and the arcs stay as they are once the window has filled.
    loss
        "zero_one" predicts the most probable class vector, "hamming" each class's most probable value. A dict gives
        a class, or a tuple of classes, a cost matrix `{true: {predicted: cost}}`.
    window
        The number of recent rows that are kept.
    lag
        If above 0, the labels of the row that many rows earlier are features.
    discriminative
        Whether to add the discriminative ensemble. False predicts from the Bayesian network alone.
    detector
        A river drift detector, copied for each node. None means the built-in Page-Hinkley test.
    nominal
        The features whose numbers are category codes.
    seed
        Seeds the forest, and the order in which `fit` replays its rows. None gives different results each time.
    threshold
        The alarm threshold of the built-in test, in nats. A lower one detects sooner, with more false alarms.
    network
        A network to start from.
    roles
        By column: "number", "category", "text", "time" or "ignored", in place of the inferred role. See `columns`.

    Examples
    --------
    >>> from mbc_stream import MBC
    >>> model = MBC()
    >>> for i in range(200):
    ...     topic, minutes = ["invoice", "crash"][i % 2], i % 7
    ...     y = {"queue": "billing" if topic == "invoice" else "support", "urgent": minutes > 3}
    ...     model.learn_one({"topic": topic, "minutes": minutes}, y)
    >>> model.predict_one({"topic": "crash", "minutes": 6})
    {'queue': 'support', 'urgent': True}
    >>> model.network.markov_blanket("queue")
    {'topic'}

    References
    ----------
    Borchani, Larrañaga, Gama and Bielza (2016). Mining multi-dimensional concept-drifting data streams using Bayesian
    network classifiers. Intelligent Data Analysis 20(2).
    """

    learner: Learner | None
    adaptation: str
    loss: str | Mapping[Any, Any]
    window: int
    lag: int
    discriminative: bool
    detector: base.DriftDetector | base.BinaryDriftDetector | None
    nominal: Collection[Name] | None
    seed: int | None
    threshold: float
    roles: Mapping[Name, Role] | None
    _options: ModelOptions
    _unchecked_state: ModelState
    _decider: CostSensitiveDecider

    def __init__(
        self,
        learner: Learner | None = None,
        adaptation: Literal["local", "global", "none"] = "local",
        loss: Literal["zero_one", "hamming"] | Mapping[Any, Any] = "zero_one",
        window: int = 5000,
        lag: int = 0,
        discriminative: bool = True,
        detector: base.DriftDetector | base.BinaryDriftDetector | None = None,
        nominal: Collection[Name] | None = None,
        seed: int | None = 0,
        threshold: float = DEFAULT_THRESHOLD,
        network: Network | None = None,
        roles: Mapping[Name, Role] | None = None,
    ) -> None:
        options = ModelOptions(
            learner, adaptation, loss, window, lag, discriminative, detector, nominal, seed, threshold, network, roles
        )
        self._lock = PicklableRLock()
        self._configure(options, create_model_state(options), validate_costs=network is not None)

    def learn_one(self, x: Row, y: Row, w: float = 1.0, previous: Row | None = None, time: Any = None) -> None:
        """Learn one row.

        If the row was predicted before other rows whose labels are still missing, it may wait for those until the next
        prediction, so that rows are learned in arrival order.

        Parameters
        ----------
        x
            The features, by name: numbers, categories, text or times. Any may be missing.
        y
            The labels, by class name. Any may be missing.
        w
            The weight of the row. It counts in the parameters, but not in independence tests or drift detection.
        previous
            With `lag`: the earlier labels, if they are not those of the rows that were learned last.
        time
            The row's time, for the drift events of a stream without a time column: seconds since 1970, a datetime
            or text such as ISO 8601.

        Raises
        ------
        InvalidRowError
            If an argument is invalid. The model is then unchanged.

        Examples
        --------
        >>> model = MBC()
        >>> model.learn_one({"topic": "invoice"}, {"queue": "billing"})
        >>> model.classes
        {'queue': ['billing']}
        """
        with self._lock:
            row_pipeline.learn_one(self._model_state, x, y, w, previous, time)

    def watch_one(self, x: Row, time: Any = None) -> float:
        """Test a row for input drift as it arrives, without its labels. This changes no prediction.

        A change in the inputs adds an event to `drifts`.

        Parameters
        ----------
        x
            The features, by name.
        time
            As for `learn_one`.

        Returns
        -------
        float
            The row's excess surprisal: nats above the average row, so it is high for an anomalous one.

        Examples
        --------
        >>> model = MBC().fit({"topic": ["invoice", "crash"] * 50}, {"queue": ["billing", "support"] * 50})
        >>> surprisal = model.watch_one({"topic": "crash"})
        >>> model.watched_rows
        1
        """
        with self._lock:
            return row_pipeline.watch_one(self._model_state, x, time)

    @synchronized
    def relabel(self, row: int, y: Row, x: Row | None = None, previous: Row | None = None) -> None:
        """Correct the labels of a learned row, or add classes to it. The counts change exactly.

        Parameters
        ----------
        row
            The index of the row: the value of `rows` before it was learned.
        y
            The new labels. Other classes keep theirs.
        x, previous
            Those of the row. If they are given, the discriminative ensemble learns `y` too.

        Raises
        ------
        RowNotInWindowError
            If the row has left the window. This is an `IndexError`.

        Examples
        --------
        >>> model = MBC().fit({"topic": ["invoice", "crash"] * 50}, {"queue": ["billing", "support"] * 50})
        >>> model.relabel(99, {"queue": "sales"})
        >>> model.classes
        {'queue': ['billing', 'support', 'sales']}
        """
        relabel.relabel_row(self._model_state, row, y, x, previous)

    def predict_one(self, x: Row, previous: Row | None = None, given: Row | None = None) -> dict[Any, Any]:  # type: ignore[override]
        """Predict the labels that minimize the expected `loss`, and log the prediction until its labels come.

        Parameters
        ----------
        x
            The features, by name.
        previous
            As for `learn_one`.
        given
            Labels that are already known. The prediction is conditioned on them.

        Returns
        -------
        dict
            A value for each class, or `{}` before anything is learned.

        Examples
        --------
        >>> model = MBC().fit({"topic": ["invoice", "crash"] * 50}, {"queue": ["billing", "support"] * 50})
        >>> model.predict_one({"topic": "crash"})
        {'queue': 'support'}
        """
        with self._lock:
            model_state = self._model_state
            y = model_state.result_template.copy()
            if not y:
                serving.log_empty_prediction(model_state, x, DECISION_CALL)
                return y
            given_labels, unseen_labels = _NO_GIVEN_LABELS if given is None else self._encode_given(given)
            if self._decider.cost_matrices:
                y, _ = self._decide_with_costs(
                    serving.predict_one(model_state, x, previous, None, None, given_labels, DECISION_CALL)
                )
            else:
                serving.predict_one(model_state, x, previous, y, None, given_labels, DECISION_CALL)
            return y | unseen_labels if unseen_labels else y

    @synchronized
    def predict_proba_one(  # type: ignore[override]
        self, x: Row, previous: Row | None = None, given: Row | None = None
    ) -> dict[Any, dict[Any, float]]:
        """Predict the marginal distribution of each class.

        Parameters
        ----------
        x
            The features, by name.
        previous, given
            As for `predict_one`.

        Returns
        -------
        dict
            For each class, the probability of each of its values.

        Examples
        --------
        >>> model = MBC().fit({"topic": ["invoice", "crash"] * 50}, {"queue": ["billing", "support"] * 50})
        >>> model.predict_proba_one({"topic": "crash"})["queue"]["support"] > 0.9
        True
        """
        model_state = self._model_state
        y = model_state.result_template.copy()
        marginals = y.copy()
        if y:
            given_labels, unseen_labels = _NO_GIVEN_LABELS if given is None else self._encode_given(given)
            serving.predict_one(model_state, x, previous, y, marginals, given_labels, PROBABILITY_CALL)
            for name, value in unseen_labels.items():
                marginals[name] = make_point_mass(value, marginals[name])
        else:
            serving.log_empty_prediction(model_state, x, PROBABILITY_CALL)
        return marginals

    def forecast_one(
        self, x: Row, previous: Row | None = None, given: Row | None = None, *, log: bool = True
    ) -> Forecast:
        """Compute the prediction, its probability and the marginals in a single inference.

        Parameters
        ----------
        x
            The features, by name.
        previous, given
            As for `predict_one`.
        log
            Whether to log the prediction until the row's labels come. With False, the model does not change at all.

        Returns
        -------
        Forecast
            A named tuple `(y, probability, marginals)`.

        Examples
        --------
        >>> model = MBC().fit({"topic": ["invoice", "crash"] * 50}, {"queue": ["billing", "support"] * 50})
        >>> y, probability, marginals = model.forecast_one({"topic": "crash"})
        >>> y, probability > 0.9
        ({'queue': 'support'}, True)
        """
        with self._lock:
            model_state = self._model_state
            y = model_state.result_template.copy()
            marginals = y.copy()
            call_type = DECISION_CALL if log else NO_LOGGING
            if not y:
                serving.log_empty_prediction(model_state, x, call_type)
                return Forecast(y, None, marginals)
            given_labels, unseen_labels = _NO_GIVEN_LABELS if given is None else self._encode_given(given)
            prediction = serving.predict_one(model_state, x, previous, y, marginals, given_labels, call_type)
            probability = prediction.probability
            if self._decider.cost_matrices:
                y, probability = self._decide_with_costs(prediction)
            if unseen_labels:
                posterior = build_posterior(prediction, unseen_labels)
                return Forecast(y | unseen_labels, posterior.probability(y | unseen_labels), posterior.marginals)
            return Forecast(y, probability, marginals)

    @synchronized
    def posterior_one(self, x: Row, previous: Row | None = None, given: Row | None = None) -> Posterior | None:
        """Compute the joint distribution of the classes, for further queries.

        Parameters
        ----------
        x
            The features, by name.
        previous, given
            As for `predict_one`.

        Returns
        -------
        Posterior or None
            The distribution, which later learning does not change. None before anything is learned.

        Examples
        --------
        >>> model = MBC().fit({"topic": ["invoice", "crash"] * 50}, {"queue": ["billing", "support"] * 50})
        >>> model.posterior_one({"topic": "crash"}).probability({"queue": "support"}) > 0.9
        True
        """
        posterior = self._compute_posterior(x, previous, given)
        return posterior.copy() if posterior else None

    def most_probable(
        self, x: Row, k: int = 3, previous: Row | None = None, given: Row | None = None
    ) -> list[tuple[dict[Name, Any], float]]:
        """Find the `k` most probable class vectors.

        Parameters
        ----------
        x
            The features, by name.
        k
            The maximum number of vectors.
        previous, given
            As for `predict_one`.

        Returns
        -------
        list
            Pairs of a class vector and its probability, most probable first.

        Examples
        --------
        >>> model = MBC().fit({"topic": ["invoice", "crash"] * 50}, {"queue": ["billing", "support"] * 50})
        >>> [y for y, probability in model.most_probable({"topic": "crash"}, k=2)]
        [{'queue': 'support'}, {'queue': 'billing'}]
        """
        with self._lock:
            posterior = self._compute_posterior(x, previous, given)
            return posterior.most_probable(k) if posterior else []

    def probability_one(self, x: Row, y: Row, previous: Row | None = None, given: Row | None = None) -> float:
        """Compute the probability of the labels `y`.

        Parameters
        ----------
        x
            The features, by name.
        y
            A value for some or all of the classes.
        previous, given
            As for `predict_one`.

        Returns
        -------
        float
            P(y | x, given), or 0 before anything is learned.

        Examples
        --------
        >>> model = MBC().fit({"topic": ["invoice", "crash"] * 50}, {"queue": ["billing", "support"] * 50})
        >>> model.probability_one({"topic": "crash"}, {"queue": "billing"}) < 0.1
        True
        """
        with self._lock:
            posterior = self._compute_posterior(x, previous, given)
            return posterior.probability(y) if posterior else 0.0

    @synchronized
    def log_likelihood_one(self, x: Row, y: Row, previous: Row | None = None) -> float:
        """Compute the log-likelihood of a row in `network`.

        Missing and unseen values are marginalized out, so a corrupt row gets a higher log-likelihood. To find such
        rows, use `watch_one`.

        Parameters
        ----------
        x, y, previous
            As for `learn_one`.

        Returns
        -------
        float
            log P(x, y), or 0 before anything is learned.

        Examples
        --------
        >>> model = MBC().fit({"topic": ["invoice", "crash"] * 50}, {"queue": ["billing", "support"] * 50})
        >>> round(model.log_likelihood_one({"topic": "crash"}, {"queue": "support"}), 1)
        -0.7
        """
        prediction = self._predict_row(x, previous)
        return compute_row_log_likelihood(prediction, y) if prediction else 0.0

    @synchronized
    def explain_one(self, x: Row, previous: Row | None = None, given: Row | None = None) -> dict[Name, Explanation]:
        """Explain the prediction of each class: how much each input favours it over the best alternative value.

        Parameters
        ----------
        x
            The features, by name.
        previous
            As for `learn_one`.
        given
            Labels that are already known. Such a class is explained at its given value, or omitted if it has never had
            that value.

        Returns
        -------
        dict
            An `Explanation` for each class.

        Examples
        --------
        >>> model = MBC().fit({"topic": ["invoice", "crash"] * 50}, {"queue": ["billing", "support"] * 50})
        >>> list(model.explain_one({"topic": "crash"}))
        ['queue']
        """
        model_state = self._model_state
        if not model_state.result_template:
            return {}
        given_labels, unseen_labels = _NO_GIVEN_LABELS if given is None else self._encode_given(given)
        prediction = serving.predict_one(model_state, x, previous, None, None, given_labels)
        decision = self._decider.choose_labels(prediction)[0].copy()
        if given_labels is not None:  # Conditioning has given the rivals of the given values a probability of 0.
            prediction = serving.predict_one(model_state, x, previous, None)
        return {
            name: value for name, value in explain_prediction(prediction, decision).items() if name not in unseen_labels
        }

    @synchronized
    def learn_many(self, X: Any, Y: Any, w: Any = None, previous: Any = None) -> None:
        """Learn rows in order, exactly as a loop of `learn_one` would. Nothing is learned if any row is invalid.

        Parameters
        ----------
        X
            The features: a data frame, an array, a dict of columns or a list of dicts.
        Y
            The labels, in any of the same forms, with a column for each class.
        w
            The weight of each row.
        previous
            With `lag`: the earlier labels of each row, in the form of `Y`.

        Examples
        --------
        >>> model = MBC()
        >>> model.learn_many({"topic": ["invoice", "crash"]}, {"queue": ["billing", "support"]})
        >>> model.rows
        2
        """
        learn_batch(self._model_state, self._build_batch(X, Y, w, previous))

    @synchronized
    def watch_many(self, X: Any) -> F64:
        """Test rows for input drift in order, exactly as a loop of `watch_one` would.

        Parameters
        ----------
        X
            As for `learn_many`.

        Returns
        -------
        numpy.ndarray
            The excess surprisal of each row.

        Examples
        --------
        >>> model = MBC().fit({"topic": ["invoice", "crash"] * 50}, {"queue": ["billing", "support"] * 50})
        >>> model.watch_many({"topic": ["crash", "invoice"]}).shape
        (2,)
        """
        return watch_frame(self._model_state, X)

    @synchronized
    def predict_many(self, X: Any, previous: Any = None, given: Any = None) -> Any:
        """Predict the labels of many rows.

        Parameters
        ----------
        X, previous
            As for `learn_many`.
        given
            Labels that are already known, in the form of `Y`, with missing values for the others.

        Returns
        -------
        table
            A column for each class, in a table of the same type as `X`.

        Examples
        --------
        >>> model = MBC().fit({"topic": ["invoice", "crash"] * 50}, {"queue": ["billing", "support"] * 50})
        >>> model.predict_many([{"topic": "crash"}, {"topic": "invoice"}])
        [{'queue': 'support'}, {'queue': 'billing'}]
        """
        batch = self._build_batch(X, previous=previous)
        return compute_batch_predictions(self._model_state, self._decider, batch, X, given)

    @synchronized
    def predict_proba_many(self, X: Any, previous: Any = None, given: Any = None) -> dict[Name, Any]:
        """Predict the marginal distributions of many rows.

        Parameters
        ----------
        X, previous, given
            As for `predict_many`.

        Returns
        -------
        dict
            For each class, a table of the same type as `X`, with a column for each value in the order of `classes`.

        Examples
        --------
        >>> model = MBC().fit({"topic": ["invoice", "crash"] * 50}, {"queue": ["billing", "support"] * 50})
        >>> model.predict_proba_many([{"topic": "crash"}])["queue"][0]["support"] > 0.9
        True
        """
        return compute_batch_marginals(self._model_state, self._build_batch(X, previous=previous), X, given)

    @synchronized
    def forecast_many(self, X: Any, previous: Any = None, given: Any = None) -> tuple[Any, F64]:
        """Predict the labels of many rows, and the probability of each prediction.

        Parameters
        ----------
        X, previous, given
            As for `predict_many`.

        Returns
        -------
        tuple
            The result of `predict_many`, and an array with the probability of each row's predicted class vector.

        Examples
        --------
        >>> model = MBC().fit({"topic": ["invoice", "crash"] * 50}, {"queue": ["billing", "support"] * 50})
        >>> predictions, probabilities = model.forecast_many([{"topic": "crash"}])
        >>> predictions, probabilities.shape
        ([{'queue': 'support'}], (1,))
        """
        batch = self._build_batch(X, previous=previous)
        return compute_batch_forecasts(self._model_state, self._decider, batch, X, given)

    @synchronized
    def posterior_many(self, X: Any, previous: Any = None, given: Any = None) -> list[Posterior]:
        """Compute the joint distribution of the classes for many rows.

        Parameters
        ----------
        X, previous, given
            As for `predict_many`.

        Returns
        -------
        list
            A `Posterior` for each row.

        Examples
        --------
        >>> model = MBC().fit({"topic": ["invoice", "crash"] * 50}, {"queue": ["billing", "support"] * 50})
        >>> (posterior,) = model.posterior_many([{"topic": "crash"}])
        >>> posterior.probability({"queue": "support"}) > 0.9
        True
        """
        batch = self._build_batch(X, previous=previous)
        batch.call_type = NO_LOGGING
        return compute_batch_posteriors(self._model_state, batch, given)

    def predict_and_learn(
        self,
        blocks: Iterable[tuple[Any, ...]],
        delay: int | TimeDelay = 0,
        on_alarm: Callable[[], object] = object,
        probabilities: bool = False,
        watch: bool = False,
    ) -> Iterator[BlockResult]:
        """Predict each row of a stream, and learn it when its labels arrive. `evaluate.follow` adds the measures.

        Parameters
        ----------
        blocks
            Tuples `(X, Y)` or `(X, Y, w, previous)`, as `learn_many` takes them.
        delay
            The number of rows between predicting a row and learning it, or a `TimeDelay`.
        on_alarm, probabilities, watch
            As for `evaluate.follow`.

        Returns
        -------
        iterator
            The result of each block, as soon as all its rows have been learned.

        Examples
        --------
        >>> model = MBC().fit({"topic": ["invoice", "crash"] * 50}, {"queue": ["billing", "support"] * 50})
        >>> (result,) = model.predict_and_learn([([{"topic": "crash"}], [{"queue": "support"}])])
        >>> result.predictions, model.rows
        ([{'queue': 'support'}], 101)
        """
        with self._lock:
            loop = PrequentialLoop(self._model_state, delay, on_alarm, probabilities, watch)

        for block in blocks:
            with self._lock:
                self._check_state()
                results = loop.process_block(self._decider.batch_callback, *block)
            yield from results
        with self._lock:
            self._check_state()
            results = loop.end_stream()
        yield from results

    def fit(self, X: Any, Y: Any, w: Any = None, previous: Any = None) -> Self:
        """Discard what has been learned, and learn from all these rows at once. `learn_one` may follow.

        All the rows are used, even if they are more than `window`.

        Parameters
        ----------
        X, w, previous
            As for `learn_many`.
        Y
            As for `learn_many`. For a learner that supports annotators, it may be a list with a table from each.

        Returns
        -------
        MBC
            `self`.

        Examples
        --------
        >>> model = MBC().fit({"topic": ["invoice", "crash"] * 50}, {"queue": ["billing", "support"] * 50})
        >>> model.arcs
        [('queue', 'topic')]
        """
        self._configure(self._options, fit_model_state(self._options, X, Y, w, previous), validate_costs=True)
        return self

    @property
    @synchronized
    def classes(self) -> dict[Name, list[Any]]:
        """The values of each class, in the order in which they were first seen."""
        schema = self._model_state.training_data.schema
        return {name: list(schema.categories[variable_id]) for name, variable_id in schema.class_id_by_name.items()}

    @property
    @synchronized
    def features(self) -> dict[Name, list[Any] | None]:
        """The stored categories of each known feature, or None for a feature that holds numbers or times."""
        return get_feature_categories(self._model_state.training_data)

    @property
    @synchronized
    def columns(self) -> dict[Name, Column]:
        """The role and the importance of each input column.

        This explains a sample of recent rows, so it is slow.
        """
        return describe_columns(self._model_state)

    @property
    def rows(self) -> int:
        """The number of rows that have been learned, or that are labelled and wait for earlier rows."""
        return self._unchecked_state.reorder_buffer.labelled_row_count

    @property
    def watched_rows(self) -> int:
        """The number of rows that have been watched."""
        watcher = self._unchecked_state.watcher
        return watcher.row_count if watcher else 0

    @property
    def stream_rows(self) -> int:
        """The number of rows that have been watched or learned, each counted once. Drift events number these rows."""
        return self._unchecked_state.timeline.row_count

    @synchronized
    def get_stream_row(self, row: int) -> int:
        """Return the number that a learned row has in drift events.

        It differs from `row` if some watched rows have no labels, or if labels come out of order.

        Parameters
        ----------
        row
            As for `relabel`. The result is an estimate for a row that is not in the window.

        Returns
        -------
        int
            The value of `stream_rows` before the row arrived.

        Examples
        --------
        >>> model = MBC()
        >>> surprisals = model.watch_many([{"topic": "invoice"}, {"topic": "crash"}])
        >>> model.learn_one({"topic": "crash"}, {"queue": "support"})
        >>> model.get_stream_row(0), model.stream_rows
        (1, 2)
        """
        window_row = self._model_state.reorder_buffer.find_window_row(row)
        return self._model_state.training_data.window.get_stream_row(row if window_row is None else window_row)

    @property
    @synchronized
    def previous(self) -> dict[Name, Any]:
        """With `lag`: the labels that the next row takes as features. Store them with a row whose labels come late."""
        return dict(self._model_state.label_history.get_lagged_row(None) or {})

    @property
    @synchronized
    def drift_detected(self) -> bool:
        """Whether the last learned row raised an alarm that belongs to the newest of `drifts`."""
        return self._model_state.event_log.last_detection_row == self._model_state.training_data.window.row_count

    @property
    @synchronized
    def drifts(self) -> Sequence[Drift]:
        """The last 1,000 drift events, oldest first."""
        return list(self._model_state.event_log.events.values())

    @property
    def drift_count(self) -> int:
        """The total number of drift events."""
        return self._unchecked_state.event_log.event_count

    def take_drifts(self) -> list[Drift]:
        """Return the drift events that were raised or updated since the last call, or since the model was loaded.

        Returns
        -------
        list
            The current version of each such event.

        Examples
        --------
        >>> MBC().take_drifts()
        []
        """
        with self._lock:
            return self._model_state.event_log.pop_updated_events()

    @property
    @synchronized
    def findings(self) -> dict[str, Any]:
        """The learner's report from its last run, such as a Pareto set."""
        return copy.deepcopy(dict(self._model_state.network_model.structure.findings or {}))

    @property
    @synchronized
    def vitals(self) -> Vitals:
        """Statistics for monitoring the model."""
        return compute_vitals(self._model_state)

    @property
    @synchronized
    def arcs(self) -> list[tuple[Name, Name]]:
        """The arcs of `network` as `(parent, child)`, without the cost of building its tables."""
        return get_named_arcs(self._model_state.network_model)

    @property
    @synchronized
    def network(self) -> Network:
        """A snapshot of the Bayesian network."""
        return build_named_network(self._model_state.network_model)

    @synchronized
    def save(self, path: PathOrFile) -> None:
        """Write the whole state of the model.

        Parameters
        ----------
        path
            A path, which is replaced atomically, or a binary file.

        Raises
        ------
        CorruptModelError
            If the bytes, which are first loaded in memory, are not a valid model. Nothing is then written.

        Examples
        --------
        >>> model = MBC().fit({"topic": ["invoice", "crash"] * 50}, {"queue": ["billing", "support"] * 50})
        >>> import io
        >>> model.save(io.BytesIO())
        """
        save_state(self._get_state(), path, restore=MBC.__new__(MBC).__setstate__)

    @classmethod
    def load(cls, path: PathOrFile) -> Self:
        """Read a model that `save` wrote.

        Parameters
        ----------
        path
            A path or a binary file.

        Returns
        -------
        MBC
            A model that resumes exactly as the saved one would.

        Raises
        ------
        ModelFileError
            If the file is damaged, is not a model, or is from a newer version.

        Examples
        --------
        >>> model = MBC().fit({"topic": ["invoice", "crash"] * 50}, {"queue": ["billing", "support"] * 50})
        >>> import io
        >>> file = io.BytesIO()
        >>> model.save(file)
        >>> MBC.load(io.BytesIO(file.getvalue())).rows
        100
        """
        model = cls.__new__(cls)
        load_state(path, model.__setstate__)
        return model

    @synchronized
    def __getstate__(self) -> dict[str, Any]:
        return copy.deepcopy(self._get_state())

    def __setstate__(self, state: dict[str, Any]) -> None:
        options = ModelOptions(**state["options"])
        self._lock = PicklableRLock()
        model_state = ModelState.from_state(options, StateReader(state["model"], "model"))
        self._configure(options, model_state, validate_costs=False)

    def __setattr__(self, name: str, value: Any) -> None:
        """Apply an option immediately, or raise `AttributeError` if what the model has learned depends on it."""
        if name not in OPTIONS or name == "network":
            return super().__setattr__(name, value)
        with self._lock:
            options = dataclasses.replace(self._options, **{name: value})
            if not self.rows and not self.watched_rows:
                self._configure(options, create_model_state(options), validate_costs=options.network is not None)
            elif name in self._mutable_attributes:
                self._configure(options, self._model_state, validate_costs=name == "loss")
                if name == "seed":
                    run_update(self._model_state, self._model_state.ensemble.set_seed, make_integer_seed(options.seed))
            else:
                raise AttributeError(
                    f"{name} cannot change once the model has seen rows. Set it on model.clone(), and train that."
                )

    @property
    def _mutable_attributes(self) -> set[str]:
        return {"loss", "threshold", "seed"}

    def _get_params(self) -> dict[str, Any]:
        return to_river_params(vars(self._options))

    def _unit_test_skips(self) -> set[str]:
        """Return those of river's checks that assume a single target."""
        return {"check_predict_many_matches_predict_one", "check_predict_proba_many_matches_predict_proba_one"}

    @synchronized
    def _configure(self, options: ModelOptions, model_state: ModelState, validate_costs: bool) -> None:
        """Adopt `options` and `model_state`. With `validate_costs`, reject costs that do not fit its classes."""
        decider = CostSensitiveDecider(options.loss)
        if validate_costs:
            decider.validate_costs(model_state.network_model)
        # river expects the options as attributes. The attribute `network` is the current network instead.
        attributes = {name: value for name, value in vars(options).items() if name != "network"}
        attributes |= {"_options": options, "_unchecked_state": model_state, "_decider": decider}

        def apply_options() -> None:
            model_state.set_options(options)
            vars(self).update(attributes)

        run_update(model_state, apply_options)

    @property
    def _model_state(self) -> ModelState:
        """The `ModelState`, after recovery from any interrupted update. The caller must hold the lock."""
        model_state = self._unchecked_state
        if model_state.needs_recovery:
            recover_model_state(model_state)
        return model_state

    def _check_state(self) -> None:
        if self._unchecked_state.needs_recovery:
            recover_model_state(self._unchecked_state)

    def _encode_given(self, given: Row) -> tuple[I32 | None, dict[Name, Any]]:
        """Return the codes of the labels in `given`, or None if it is empty, and the labels that have no code."""
        given_labels, unseen_labels = self._model_state.network_model.label_encoder.encode_given(given)
        return (given_labels if len(given) else None), unseen_labels

    def _get_state(self) -> dict[str, Any]:
        options = vars(self._options) | {"loss": self._decider.cost_matrices or self.loss}
        return {"options": options, "model": self._model_state.get_state()}

    def _predict_row(self, x: Row, previous: Row | None) -> RowPrediction | None:
        """Return the prediction for `x`, or None before anything is learned."""
        if not self._model_state.result_template:
            return None
        return serving.predict_one(self._model_state, x, previous, None)

    def _compute_posterior(self, x: Row, previous: Row | None, given: Row | None) -> Posterior | None:
        """Return the posterior for `x`. It is valid until the model processes another row."""
        if not self._model_state.result_template:
            return None
        given_labels, unseen_labels = _NO_GIVEN_LABELS if given is None else self._encode_given(given)
        return build_posterior(
            serving.predict_one(self._model_state, x, previous, None, None, given_labels), unseen_labels
        )

    def _decide_with_costs(self, prediction: RowPrediction) -> tuple[dict[Name, Any], float]:
        """Return the labels with the lowest expected cost, and their probability."""
        decision, probability = self._decider.choose_labels(prediction)
        return self._model_state.network_model.label_encoder.decode(decision.tolist()), probability

    def _build_batch(self, X: Any, Y: Any = None, w: Any = None, previous: Any = None) -> Batch:
        return build_batch(self._model_state.training_data.schema, self._model_state.label_history, X, Y, w, previous)
