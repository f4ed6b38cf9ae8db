"""Exports a model from the state, and imports one into it."""

from __future__ import annotations

from typing import Any, NamedTuple

import msgspec

from mbc_stream import MBC

from ..model_factory import make_initial_model
from ..modes import DEFAULT_MODEL_KEY
from ..processor import PartitionProcessor
from .locator import DaemonState
from .summary import list_positions


class LocatedModel(NamedTuple):
    partition: int
    model: MBC
    positions: list[dict[str, Any]]  # of the first records that the model has not seen


class ModelReplacement(NamedTuple):
    partition: int
    old_model: MBC | None  # None if there was no model
    new_model: MBC


def find_model(state: DaemonState, partition: int | None, key: str | None) -> LocatedModel:
    """Return the one model that `partition` and `key` select."""
    model_key = _resolve_model_key(state, key)

    def locate_model(processor: PartitionProcessor) -> LocatedModel | None:
        if model_key not in processor.models.keys:
            return None
        return LocatedModel(processor.partition, processor.models.get(model_key), list_positions(state, processor))

    candidates = [
        state.read_partition(processor_id, locate_model) for processor_id in state.select_partitions(partition)
    ]
    matches = [candidate for candidate in candidates if candidate is not None]
    if not matches:
        raise ValueError(f"There is no such model in {state}. `mbc-stream state show` lists those that it has.")
    if len(matches) > 1:
        raise ValueError(
            f"The partitions {[match.partition for match in matches]} have a model each. Give --partition."
        )
    return matches[0]


def import_model(state: DaemonState, path: str, partition: int | None, key: str | None) -> list[ModelReplacement]:
    """Import the model file `path` into the selected partitions, or into the partition that has `key`.

    The offsets and the buffered records are unchanged.
    """
    model_key = _resolve_model_key(state, key)
    settings = msgspec.structs.replace(state.settings, model=path)
    processors = [state.restore_processor(processor_id) for processor_id in state.select_partitions(partition)]
    if all(processor.next_checkpoint_number == 1 for processor in processors):
        raise ValueError(f"There is no checkpoint in {state}. A new daemon starts from a model with serve --model.")
    if key is not None and len(processors) > 1:
        processors = [processor for processor in processors if key in processor.models.keys]
        if len(processors) != 1:
            raise ValueError(f"Give --partition: the one to which the records with the key {key!r} go.")
    replacements = []
    for processor in processors:
        model = make_initial_model(settings)
        old_model = processor.models.get(model_key) if model_key in processor.models.keys else None
        processor.replace_model(model_key, model)
        state.commit(processor)
        replacements.append(ModelReplacement(processor.partition, old_model, model))
    return replacements


def _resolve_model_key(state: DaemonState, key: str | None) -> str:
    mode = state.settings.serving_mode
    if mode.consumes_snapshots:
        raise ValueError("Replicas have the learner's model. Give the learner's settings.")
    if (key is not None) != mode.is_keyed:
        raise ValueError(
            f"The state is of mode {mode.name}. --key is required in mode key, and invalid in other modes."
        )
    return DEFAULT_MODEL_KEY if key is None else key
