"""The stacked ensemble, which runs the base scorers, weights their scores and learns from the prediction errors.

The weighted scores are added to the log-potentials of the classes before inference, and all weights are trained online
on the conditional log-likelihood of the labels (stacked generalization: Wolpert, 1992). A disabled ensemble has no
scorers, and its kernels leave the network's prediction unchanged.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import numpy as np

from ..inference.factors import Factors
from ..inference.junction_tree import JunctionTree, compute_gradients
from ..native import F64, I32, I64, F64x2, Mask, Struct, compute_offsets, expand_array, inline, kernel
from ..native.struct import get_address
from ..preprocessing.row_parser import get_label_entries
from ..preprocessing.sample import Sample
from ..preprocessing.training_data import SchemaDelta, TrainingData
from ..serialization.state_reader import StateReader
from .base import Attribution, BaseScorer, RowContext
from .candidates import MAX_CANDIDATES, CandidateMixture, clear_candidates, compute_mixture_weights, train_mixture
from .frequent_label_sets import MAX_TRACKED_LABEL_SETS, FrequentLabelSets
from .label_buffer import MAX_BUFFER_ROWS
from .missing_feature_discount import MissingFeatureDiscount, compute_ensemble_weights
from .scorer_registry import DISABLED_ADDRESS, SCORE_SLICES, SCORER_TYPES, explain_scorers, run_scorers, train_scorers
from .scorer_scheduler import ScorerScheduler, accumulate_gains
from .served_stacking import (
    ServedStacking,
    accumulate_derivatives,
    add_served_scores,
    claim_slot,
    observe_delay,
    record_answer,
    record_candidates,
    record_values,
    scale_factors,
    train_on_answer,
    train_on_candidates,
)
from .stacking_weights import (
    SCORE_COUNT,
    StackingWeights,
    add_weighted_scores,
    get_score_weight,
    set_factor_exponents,
    train_factor_exponents,
    train_score_weights,
)

ScorerT = TypeVar("ScorerT", bound=BaseScorer)


class StackedEnsemble(Struct):
    """The active scorers, and the learned weights that combine them with the network."""

    is_enabled: int
    scorer_addresses: I64  # by scorer type: the address of its instance, or DISABLED_ADDRESS
    scheduler: ScorerScheduler
    weights: StackingWeights
    mixture: CandidateMixture
    served: ServedStacking
    missing_feature_discount: MissingFeatureDiscount
    label_counts: F64  # by class value: the exponentially decayed weight of its rows
    decay_rate: float
    # For the current row:
    context: RowContext
    scores: F64x2  # by score and class value
    ensemble_weights: F64  # by class: 1, unless features that the class depends on are missing
    mean_ensemble_weight: float

    def __init__(self, training_data: TrainingData, is_enabled: bool, seed: int = 0) -> None:
        self.is_enabled = is_enabled
        self.scheduler = ScorerScheduler()
        self.served = ServedStacking()
        self._set_active_scorers([cls(training_data) for cls in self._select_scorer_types()])
        self.set_seed(seed)
        self.weights = StackingWeights()
        self.mixture = CandidateMixture()
        self.missing_feature_discount = MissingFeatureDiscount(training_data.schema)
        self.decay_rate = 1 - 1 / min(training_data.window.capacity, MAX_BUFFER_ROWS)
        self.context = RowContext()
        self.context.training_data = training_data
        self.apply_schema_delta(SchemaDelta.from_schema(training_data.schema))

    def set_seed(self, seed: int) -> None:
        """Seed the active scorers, and those that are enabled later."""
        self.seed = seed
        for scorer in self.scorers:
            scorer.set_seed(seed)

    def apply_schema_delta(self, delta: SchemaDelta) -> None:
        schema = self.context.training_data.schema
        if delta.has_new_class:
            self._allocate_candidates()
        if not self.is_enabled:
            return
        if delta.is_resized or delta.has_new_class:
            self.weights.ensure_capacity(len(schema.class_ids), schema.capacity)
        if delta.has_new_class:
            self.ensemble_weights = np.ones(len(schema.class_ids))
            self.context.labels = np.zeros(len(schema.class_ids), np.int32)
        if delta.has_new_class_value:
            self._resize_value_arrays(delta.is_old_value)
            self.served.add_class_values(schema, delta.is_old_value)
        if delta.reset:
            self.weights.node_exponents[delta.reset] = 0
            self.missing_feature_discount.reset_variables(delta.reset)
        for scorer in self.scorers:
            scorer.apply_schema_delta(delta)

    def ensure_capacity(self) -> None:
        if self.mixture.capacity < self._compute_candidate_capacity():
            self._allocate_candidates()
        if self.context.needs_resize:
            self.context.needs_resize = False
            for scorer in self.scorers:
                scorer.ensure_capacity()

    def update_scorers_if_due(self, build_sample: Callable[[], Sample]) -> None:
        """Disable the scorers whose gain is too low, and re-enable those whose backoff has expired.

        A re-enabled scorer is a new instance, which is fitted on the result of `build_sample`.
        """
        was_late = self.served.is_active
        if self.served.is_obsolete:
            self.served = ServedStacking()
        self.served.run_maintenance(self.context.training_data.schema, self.weights, self.mixture)
        if self.scheduler.row_count >= self.scheduler.next_evaluation_row:
            self.scheduler.update_active_scorers(are_labels_late=bool(self.served.is_active))
        elif self.served.is_active == was_late:
            return
        active_types = self._select_scorer_types()
        scorer_by_type = {type(scorer): scorer for scorer in self.scorers}
        if active_types == list(scorer_by_type):
            return
        if new_types := [cls for cls in active_types if cls not in scorer_by_type]:
            sample = build_sample()
            scorer_by_type |= {cls: self._create_fitted_scorer(cls, sample) for cls in new_types}
        self._set_active_scorers([scorer_by_type[cls] for cls in active_types])

    def relabel_row(self, row: int) -> None:
        for scorer in self.scorers:
            scorer.relabel_row(row)

    def refit(self, sample: Sample) -> None:
        """Refit the batch-trained components on `sample`, after the whole structure has been re-learned."""
        for scorer in self.scorers:
            scorer.refit(sample)
        if self.is_enabled:
            self.missing_feature_discount.refit(sample)

    def rotate_values(self, class_index: int, cycle: I64) -> None:
        """Give each code in `cycle` what the scorers have learned about the next one."""
        value_indices = self.context.class_offsets[class_index] + cycle
        sources = np.arange(len(self.label_counts))
        sources[value_indices] = np.roll(value_indices, -1)
        self.label_counts = self.label_counts[sources]
        for scorer in self.scorers:
            scorer.permute_values(sources)

    def restart_class(self, class_index: int, weight_scale: float) -> None:
        for scorer in self.scorers:
            scorer.restart_values(self.get_value_slice(class_index), weight_scale)

    def get_scorer(self, scorer_type: type[ScorerT]) -> ScorerT:
        return next(scorer for scorer in self.scorers if isinstance(scorer, scorer_type))

    def get_value_slice(self, class_index: int) -> slice:
        return slice(*self.context.class_offsets[class_index : class_index + 2].tolist())

    def reset_to_network(self) -> None:
        """Set the shared weights so that the predictions start from those of the network alone."""
        self.weights.reset_to_network()
        self.mixture.reset_to_network()

    def iter_extra_importances(self) -> Iterator[tuple[int, float]]:
        """Yield variable ids, each with its mean contribution in nats from values that the window does not store."""
        for scorer in self.scorers:
            importances = scorer.get_extra_importances()
            if importances.any():
                weight = self.weights.compute_mean_absolute_weight(SCORE_SLICES[scorer.name].start)
                for variable_id in np.flatnonzero(importances).tolist():
                    yield variable_id, weight * importances[variable_id]

    def get_state(self) -> dict[str, Any]:
        if not self.is_enabled:
            return {}
        return {
            "seed": self.seed,
            "weights": self.weights.get_state(),
            "shortlist": self.mixture.get_state(),
            "roster": self.scheduler.get_state(),
            "served": self.served.get_state(),
            "frequencies": self.label_counts,
            "reliance": self.missing_feature_discount.get_state(),
            "sources": {scorer.name: scorer.get_state() for scorer in self.scorers},
        }

    def set_state(self, reader: StateReader, start_rows: I64) -> None:
        """Load the state from `reader`. A component that it lacks is fitted on the window, from `start_rows` on."""
        if not self.is_enabled:
            return
        self.set_seed(reader.read_int("seed"))
        self.weights.set_state(reader.read_section("weights"))
        self.mixture.set_state(reader.read_section("shortlist"))
        self.label_counts = reader.read_float_array("frequencies", [len(self.label_counts)], 0, 1e100)
        self.scheduler.set_state(reader.read_section("roster"))
        self.served.set_state(reader.read_section("served"), self.context.training_data.schema, self.mixture)
        scorer_by_type = {type(scorer): scorer for scorer in self.scorers}
        self._set_active_scorers(
            [scorer_by_type.get(cls) or self._create_scorer(cls) for cls in self._select_scorer_types()]
        )
        scorer_states = reader.read_section("sources")
        unknown_names = scorer_states.state.keys() - {scorer.name for scorer in self.scorers}
        reader.require(not unknown_names, f"has unknown scorers: {unknown_names}")
        for scorer in self.scorers:
            self._load_or_refit(scorer, scorer_states, scorer.name, start_rows)
        self._load_or_refit(self.missing_feature_discount, reader, "reliance", start_rows)

    def _load_or_refit(
        self, component: BaseScorer | MissingFeatureDiscount, reader: StateReader, key: str, start_rows: I64
    ) -> None:
        training_data = self.context.training_data
        if key in reader:
            component.set_state(reader.read_section(key))
        elif len(training_data.schema.class_ids) and training_data.window.row_count:
            component.refit(training_data.build_sample(start_rows))

    def _select_scorer_types(self) -> list[type[BaseScorer]]:
        """Return the types of the scorers that should be active.

        The served weights weaken the factors between classes too, so `FrequentLabelSets` must then supply the joint.
        """
        if not self.is_enabled:
            return []
        scheduled_types = list(itertools.compress(SCORER_TYPES, self.scheduler.is_active))
        if self.served.is_active:
            return [cls for cls in SCORER_TYPES if cls in scheduled_types or cls is FrequentLabelSets]
        return [cls for cls in scheduled_types if not cls.requires_late_labels]

    def _create_fitted_scorer(self, scorer_type: type[BaseScorer], sample: Sample) -> BaseScorer:
        scorer = self._create_scorer(scorer_type)
        scorer.refit(sample)
        return scorer

    def _create_scorer(self, scorer_type: type[BaseScorer]) -> BaseScorer:
        training_data = self.context.training_data
        scorer = scorer_type(training_data)
        scorer.set_seed(self.seed)
        scorer.apply_schema_delta(SchemaDelta.from_schema(training_data.schema))
        return scorer

    def _set_active_scorers(self, scorers: list[BaseScorer]) -> None:
        self.scorers = scorers
        address_by_type = {type(scorer): get_address(scorer) for scorer in scorers}
        self.scorer_addresses = np.array([address_by_type.get(cls, DISABLED_ADDRESS) for cls in SCORER_TYPES])
        self.scores[:] = 0

    def _compute_candidate_capacity(self) -> int:
        """Return a bound on the candidates of a row. Each has the labels of a window's row or of a frequent set."""
        return min(MAX_CANDIDATES, len(self.context.training_data.window.weights) + MAX_TRACKED_LABEL_SETS)

    def _allocate_candidates(self) -> None:
        class_count = len(self.context.training_data.schema.class_ids)
        self.mixture.allocate_candidates(self._compute_candidate_capacity(), class_count)
        self.context.candidates = self.mixture.candidates

    def _resize_value_arrays(self, is_old_value: Mask) -> None:
        schema = self.context.training_data.schema
        self.label_counts = expand_array(self.label_counts, is_old_value)
        value_count = len(self.label_counts)
        self.scores = np.zeros((SCORE_COUNT, value_count))
        self.context.class_offsets = compute_offsets(schema.class_cardinalities)
        self.context.priors = np.zeros(value_count)
        self.context.errors = np.zeros(value_count)


def get_max_word_features(has_ensemble: bool) -> int:
    """Return how many words of a text column may become features of the network.

    Each one slows down every row, and the ensemble uses all words anyway.
    """
    return 12 if has_ensemble else 256


@inline
def apply_factor_exponents(ensemble: StackedEnsemble, factors: Factors, states: I32, is_served: bool) -> None:
    """Set the exponents of `factors` for the row that is encoded in `states`."""
    if not ensemble.is_enabled:
        return
    ensemble.mean_ensemble_weight = compute_ensemble_weights(
        ensemble.missing_feature_discount, ensemble.context, states, ensemble.ensemble_weights
    )
    set_factor_exponents(ensemble.weights, factors, ensemble.ensemble_weights, ensemble.mean_ensemble_weight < 1)
    if is_served:
        scale_factors(ensemble.served, factors)


@kernel
def add_ensemble_scores(ensemble: StackedEnsemble, factors: Factors, is_served: bool) -> None:
    """Run the scorers, and add their weighted scores to the single-class log-potentials of `factors`."""
    if not ensemble.is_enabled:
        return
    context = ensemble.context
    _compute_priors(ensemble)
    clear_candidates(context.candidates)
    run_scorers(ensemble.scorer_addresses, context, ensemble.scores)
    log_values = factors.potentials.log_values
    if is_served:
        add_served_scores(
            ensemble.served, ensemble.scores, context.class_offsets, ensemble.ensemble_weights, log_values
        )
    else:
        add_weighted_scores(
            ensemble.weights, ensemble.scores, context.class_offsets, ensemble.ensemble_weights, log_values
        )


@inline
def mix_candidates(ensemble: StackedEnsemble, tree: JunctionTree, is_served: bool) -> None:
    """Mix the candidates with the distribution in `tree`, after `run_sum_product`."""
    exponents = ensemble.served.mixture_exponents if is_served else ensemble.mixture.exponents
    compute_mixture_weights(ensemble.mixture, exponents, tree, ensemble.mean_ensemble_weight)


@inline
def has_served_weights(ensemble: StackedEnsemble) -> bool:
    """Return whether answers use other weights than training does."""
    return ensemble.served.is_active != 0


@kernel
def record_served_scores(
    ensemble: StackedEnsemble, factors: Factors, arrival: int, decision: I32, probability: float
) -> int:
    """Record the scores of the row that was just predicted, if it is sampled. Return the slot of the record, or -1."""
    served = ensemble.served
    slot = claim_slot(served, arrival) if served.is_active else -1
    if slot >= 0:
        beliefs = factors.potentials.beliefs
        record_values(served, slot, ensemble.context, ensemble.scores, ensemble.ensemble_weights, beliefs)
        record_candidates(served, slot, ensemble.mixture)
        record_answer(served, slot, decision, probability)
    return slot


@inline
def count_label_delay(ensemble: StackedEnsemble, learned_row_count: int, prediction_count: int) -> None:
    """Count a label that came this many learned rows and predictions after the prediction of its row."""
    if ensemble.is_enabled:
        ensemble.context.needs_resize |= observe_delay(ensemble.served, learned_row_count, prediction_count)


@kernel
def train_served_weights(ensemble: StackedEnsemble, slot: int, arrival: int, row_weight: float) -> None:
    """Learn the parsed labels from the record in `slot`, unless another prediction has overwritten it."""
    served = ensemble.served
    if slot >= len(served.arrivals) or served.arrivals[slot] != arrival:
        return
    served.arrivals[slot] = -1
    ensemble.context.row_weight = row_weight
    read_labels(ensemble.context)
    accumulate_derivatives(served, slot, ensemble.context)
    ensemble.context.needs_resize |= served.record_count >= served.next_step_count
    train_on_answer(served, slot, ensemble.context)
    train_on_candidates(served, slot, ensemble.context, ensemble.mixture)


@inline
def explain_ensemble_scores(ensemble: StackedEnsemble, class_index: int, attribution: Attribution) -> None:
    """Add to `attribution` what the scorers contribute to its log-odds in the current row."""
    if not ensemble.is_enabled:
        return
    for score_index in range(SCORE_COUNT):
        if has_served_weights(ensemble):
            score_weight = ensemble.served.coefficients[class_index, score_index]
        else:
            score_weight = get_score_weight(ensemble.weights, class_index, score_index)
        attribution.score_weights[score_index] = ensemble.ensemble_weights[class_index] * score_weight
    explain_scorers(ensemble.scorer_addresses, ensemble.context, ensemble.scores, attribution)


@kernel
def train_ensemble(
    ensemble: StackedEnsemble, factors: Factors, tree: JunctionTree, row_weight: float, is_relabel: bool
) -> None:
    """Learn from the labels of the row whose marginals are in `tree`. This may overwrite those marginals."""
    context = ensemble.context
    scheduler = ensemble.scheduler
    potentials = factors.potentials
    context.row_weight = row_weight
    is_complete = read_labels(context)
    if is_complete:
        train_mixture(
            ensemble.mixture, context.labels, row_weight, ensemble.mean_ensemble_weight, scheduler.candidate_gains
        )
    if not is_relabel:
        accumulate_gains(scheduler, ensemble.weights, ensemble.scores, context.class_offsets, potentials.beliefs)
        context.needs_resize |= scheduler.row_count >= scheduler.next_evaluation_row
    compute_gradients(tree, potentials, context.labels, is_complete)
    _compute_errors(ensemble, potentials.gradients)
    train_factor_exponents(ensemble.weights, factors, row_weight)
    train_score_weights(ensemble.weights, ensemble.scores, context.class_offsets, context.errors)
    train_scorers(ensemble.scorer_addresses, context, is_relabel)
    _update_label_counts(ensemble)


@inline
def _compute_priors(ensemble: StackedEnsemble) -> None:
    class_offsets = ensemble.context.class_offsets
    for class_index in range(len(class_offsets) - 1):
        total = 0.0
        for value_index in range(class_offsets[class_index], class_offsets[class_index + 1]):
            total += ensemble.label_counts[value_index] + 0.5
        for value_index in range(class_offsets[class_index], class_offsets[class_index + 1]):
            ensemble.context.priors[value_index] = (ensemble.label_counts[value_index] + 0.5) / total


@inline
def read_labels(context: RowContext) -> bool:
    """Fill `context.labels` from the parser, and return whether every class has a label."""
    entries = get_label_entries(context.training_data.input_pipeline.parser)
    for class_index in range(len(context.labels)):
        context.labels[class_index] = -1
    label_count = 0
    for i in range(len(entries)):
        class_index = context.training_data.schema.class_index[entries[i]["variable"]]
        context.labels[class_index] = max(entries[i]["code"], -1)
        label_count += entries[i]["code"] >= 0
    return label_count == len(context.labels)


@inline
def _compute_errors(ensemble: StackedEnsemble, gradients: F64) -> None:
    """Fill `context.errors` from the `gradients` of the log-likelihood with respect to the log-potentials."""
    context = ensemble.context
    for class_index in range(len(context.labels)):
        weight = ensemble.ensemble_weights[class_index] * context.row_weight
        for value_index in range(context.class_offsets[class_index], context.class_offsets[class_index + 1]):
            context.errors[value_index] = weight * gradients[value_index]


@inline
def _update_label_counts(ensemble: StackedEnsemble) -> None:
    context = ensemble.context
    label_counts = ensemble.label_counts
    decay_rate = ensemble.decay_rate
    for value_index in range(len(label_counts)):
        label_counts[value_index] *= decay_rate
    for class_index in range(len(context.labels)):
        if context.labels[class_index] >= 0:
            label_counts[context.class_offsets[class_index] + context.labels[class_index]] += context.row_weight
