"""A processor's models by key. The least recently used ones are evicted to the checkpoint store."""

from __future__ import annotations

import collections
import io
import logging
import resource
from pathlib import Path
from typing import Any

from mbc_stream import MBC, Drift, InvalidRowError, ModelFileError, RowNotInWindowError
from mbc_stream.classifier import Forecast

from .config import Settings
from .model_factory import ModelCosts, list_differing_options
from .modes import DEFAULT_MODEL_KEY
from .record_parser import list_ignored_columns
from .state.checkpoint_format import BlobReference
from .state.checkpoints import CheckpointState

logger = logging.getLogger(__name__)

MAX_MODELS = 100_000  # for each partition, in memory or stored
MIN_CACHED_MODELS = 256  # for each partition, regardless of max_memory_mb
_SHRINK_FACTOR = 0.9
# A process rarely returns freed memory to the system, so only further growth shows that too little was freed.
_GROWTH_TOLERANCE = 1.005
_MODEL_IMPORT_HINT = "To replace the model, stop the daemon and run: mbc-stream state import"


class ModelCache:
    """An LRU cache of models, backed by the checkpoint store. Eviction has no effect on any result."""

    def __init__(self, initial_model: MBC, state: CheckpointState, settings: Settings) -> None:
        self.in_memory: collections.OrderedDict[str, MBC] = collections.OrderedDict()  # least recently used first
        self.stored: dict[str, BlobReference] = state.tables["models"].entries
        self.keys = set(self.stored)  # of all models, in memory or stored
        self.costs = ModelCosts(settings, initial_model)
        self._initial_model = initial_model
        self._initial_model_bytes = _serialize_model(initial_model) if initial_model.rows else None
        self._state = state
        self._settings = settings
        self._mode = settings.serving_mode
        self._snapshot: MBC | None = None
        self._capacity = CacheCapacity(settings)
        self._dirty_keys: set[str] = set()  # of the models that have changed since they were stored
        self._reported_drift_counts: dict[str, int] = {}  # by key in memory
        self._evicted_relearning_seconds = 0.0
        self._should_compare_options = self._mode.learns
        self._initial_ignored_columns = list_ignored_columns(initial_model)
        self._all_ignored_columns = self._initial_ignored_columns.union(state.manifest.ignored_columns)
        self._ignored_columns: dict[str, frozenset[str]] = {}  # by key, for each model that has been in memory
        if settings.model and self.stored and self._mode.learns:
            message = "The setting model applies only to new models, not to those restored from %s. %s %s"
            logger.warning(message, state.store, _MODEL_IMPORT_HINT, settings.model)

    @property
    def relearning_seconds(self) -> float:
        cached_seconds = sum(model.vitals.relearning_seconds for model in self.in_memory.values())
        return self._evicted_relearning_seconds + cached_seconds

    @property
    def monitoring_models(self) -> list[MBC]:
        """The models in memory that watch this processor's rows. A snapshot has watched the learner's rows instead."""
        return [model for model in list(self.in_memory.values()) if model is not self._snapshot]

    def get(self, key: str) -> MBC:
        """Return the model of `key`. A key without one gets the initial model, which the caller must not modify."""
        model = self.in_memory.get(key)
        if model is not None:
            self.in_memory.move_to_end(key)
            return model
        if key not in self.stored:
            return self._initial_model
        model = self._load_model(self.stored[key].name)
        self._cache_model(key, model)
        return model

    def get_ignored_columns(self, key: str) -> frozenset[str]:
        """Return the columns that the settings or the model of `key` ignore. A restored model has its own roles."""
        if key not in self._ignored_columns and key in self.stored:
            self.get(key)
        return self._ignored_columns.get(key, self._initial_ignored_columns)

    def get_all_ignored_columns(self) -> frozenset[str]:
        """Return the columns that the settings or any model ignore, for a record whose key is unknown."""
        if self.stored and not self._ignored_columns:  # The manifest lists only the models that have been in memory.
            self.get(next(iter(self.stored)))
        return self._all_ignored_columns

    def put(self, key: str, model: MBC) -> None:
        self.keys.add(key)
        self._dirty_keys.add(key)
        self._cache_model(key, model)

    def discard_new_model(self, key: str) -> None:
        """Remove the model, if any, that the current record has created for `key`."""
        self.keys.discard(key)
        self._dirty_keys.discard(key)
        self.in_memory.pop(key, None)
        self._reported_drift_counts.pop(key, None)
        self._ignored_columns.pop(key, None)

    def set_snapshot(self, model: MBC) -> None:
        """Predict with the learner's `model` from now on. It is never written to a checkpoint."""
        if model is not self._snapshot:
            self.costs.apply_to_model(model)
            self._register_ignored_columns(DEFAULT_MODEL_KEY, model)
        self._snapshot = model
        self.in_memory[DEFAULT_MODEL_KEY] = model
        self.keys.add(DEFAULT_MODEL_KEY)

    def watch_row(self, key: str, x: Any, time: float) -> None:
        """Pass the features `x` to the input monitor of `key`, if the mode watches that model."""
        monitor_key = self._mode.get_monitor_key(key)
        model = self.get(monitor_key)
        is_new = model is self._initial_model
        if not self._mode.should_watch(None if is_new else model.rows):
            return
        if is_new:
            model = self._snapshot.clone() if self._snapshot else self._create_model()
            self.put(monitor_key, model)
        self._dirty_keys.add(monitor_key)
        model.watch_one(x, time or None)

    def predict_row(self, key: str, x: Any, given: Any, may_be_learned: bool) -> Forecast:
        """Predict a row. If it `may_be_learned`, the model of `key` logs it, and may first learn buffered rows."""
        if may_be_learned and (key in self.keys or len(self.keys) < MAX_MODELS):
            return self._get_writable_model(key).forecast_one(x, given=given)
        return self.get(key).forecast_one(x, given=given, log=False)

    def learn_row(self, key: str, x: Any, y: Any, previous: Any, time: float) -> int:
        """Learn a row and return its row number. An invalid row raises `InvalidRowError` and is not learned."""
        model = self._get_writable_model(key)
        model.learn_one(x, y, 1.0, previous, time or None)
        self.costs.apply_to_model(model)
        return model.rows - 1

    def relabel_row(self, key: str, row_number: int, y: Any, x: Any, previous: Any) -> bool:
        """Set the labels `y` of a learned row. Return False, and change nothing, if it has left the window."""
        model = self.get(key)
        try:
            model.relabel(row_number, y, x, previous)
        except RowNotInWindowError:
            return False
        self.costs.apply_to_model(model)
        self._dirty_keys.add(key)
        return True

    def pop_drift_events(self, key: str) -> list[tuple[Drift, bool]]:
        """Return the events that the last record of `key` raised or updated, each with whether it is an update."""
        monitor_key = self._mode.get_monitor_key(key)
        model = self.in_memory.get(monitor_key)
        events = None if model is None else model.take_drifts()
        if not events:
            return []
        reported_count = self._reported_drift_counts[monitor_key]
        self._reported_drift_counts[monitor_key] = max(reported_count, events[-1].number)
        return [(event, event.number <= reported_count) for event in events]

    def evict_over_capacity(self) -> None:
        """Evict the least recently used models until `max_models` and `max_memory_mb` are met."""
        if not self._mode.is_keyed:
            return
        self._capacity.shrink_to_memory_limit(len(self.in_memory))
        while len(self.in_memory) > self._capacity.model_count:
            oldest_key = next(iter(self.in_memory))
            if oldest_key in self._dirty_keys:
                self._save_model(oldest_key)
            evicted_model = self.in_memory.pop(oldest_key)
            del self._reported_drift_counts[oldest_key]
            self._evicted_relearning_seconds += evicted_model.vitals.relearning_seconds

    def save_all(self) -> None:
        """Write each modified model to the store, and list the ignored columns in the manifest."""
        for key in sorted(self._dirty_keys):
            self._save_model(key)
        self._state.manifest.ignored_columns = sorted(self._all_ignored_columns)

    def _get_writable_model(self, key: str) -> MBC:
        """Return the model of `key`, which is created if it has none, and mark it as modified."""
        if key not in self.keys:
            self.put(key, self._create_model())
        model = self.get(key)
        self._dirty_keys.add(key)
        return model

    def _create_model(self) -> MBC:
        if len(self.keys) >= MAX_MODELS:
            raise InvalidRowError(f"The partition has models for {MAX_MODELS:,} keys, which is the limit.")
        if self._initial_model_bytes is None:
            return self._initial_model.clone()
        return MBC.load(io.BytesIO(self._initial_model_bytes))

    def _cache_model(self, key: str, model: MBC) -> None:
        self.in_memory[key] = model
        self.in_memory.move_to_end(key)
        self._reported_drift_counts[key] = model.drift_count
        self._register_ignored_columns(key, model)
        self.evict_over_capacity()

    def _register_ignored_columns(self, key: str, model: MBC) -> None:
        columns = self._initial_ignored_columns  # Keys with the same roles share this set.
        extra_columns = list_ignored_columns(model) - columns
        if extra_columns:
            columns |= extra_columns
            self._all_ignored_columns |= extra_columns
        self._ignored_columns[key] = columns

    def _load_model(self, blob_name: str) -> MBC:
        store = self._state.store
        try:
            model = MBC.load(io.BytesIO(store.read(blob_name)))
        except ModelFileError as error:
            # An OSError stops the daemon at once, since restoring the checkpoint again cannot help.
            raise OSError(f"The checkpoint's {blob_name} in {store} cannot be read: {error}") from None
        if self._should_compare_options:
            self._should_compare_options = False
            self._warn_if_options_differ(model)
        self.costs.apply_to_model(model)
        return model

    def _warn_if_options_differ(self, restored_model: MBC) -> None:
        names = list_differing_options(restored_model, self._initial_model)
        if self._settings.costs and "loss" in names:
            names.remove("loss")
        if names:
            message = "The model in %s keeps the %s that it was created with, regardless of the settings. %s FILE"
            logger.warning(message, self._state.store, " and the ".join(names), _MODEL_IMPORT_HINT)

    def _save_model(self, key: str) -> None:
        self._state.write_model(key, _serialize_model(self.in_memory[key]))
        self._dirty_keys.remove(key)


class CacheCapacity:
    """The number of a processor's models that may stay in memory. It shrinks as the process grows."""

    def __init__(self, settings: Settings) -> None:
        self.model_count = settings.max_models
        self._max_bytes = 1e6 * settings.max_memory_mb

    def shrink_to_memory_limit(self, cached_count: int) -> None:
        """Lower `model_count` below `cached_count` if the resident memory exceeds `max_memory_mb`."""
        if cached_count <= MIN_CACHED_MODELS:
            return
        resident_bytes = get_resident_bytes()
        if resident_bytes <= self._max_bytes:
            return
        self._max_bytes = _GROWTH_TOLERANCE * resident_bytes
        reduced_count = max(MIN_CACHED_MODELS, int(_SHRINK_FACTOR * cached_count))
        self.model_count = min(self.model_count, reduced_count)
        logger.warning(
            "The process uses %.0f MB, which exceeds max_memory_mb. A partition now keeps %d models in memory, "
            "and loads the others from its checkpoint on demand, which is slow.",
            resident_bytes / 1e6,
            self.model_count,
        )


def get_resident_bytes() -> int:
    """Return the resident set size of this process."""
    try:
        return int(Path("/proc/self/statm").read_bytes().split()[1]) * resource.getpagesize()
    except FileNotFoundError:  # macOS reports only the peak.
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def _serialize_model(model: MBC) -> bytes:
    file = io.BytesIO()
    model.save(file)
    return file.getvalue()
