"""The daemon's modes, which determine the model that each record goes to and what is done with it.

Other modules query `Settings.serving_mode`, and never compare mode names.
"""

from __future__ import annotations

import sys

from mbc_stream.exceptions import InvalidRowError

from .records import MAX_TEXT_LENGTH, Message

DEFAULT_MODEL_KEY = ""  # The key of a processor's only model, in every mode except "key".
INPUT_MONITOR_KEY = "(inputs)"  # The key of the model that watches a replica's rows. It never learns.
MIN_ROWS_BEFORE_WATCHING = 100  # The input monitor would dominate the memory of a model with fewer rows.


class Mode:
    """The behaviour that the modes share: one model for each processor, which learns and predicts."""

    name: str
    is_keyed = False  # Whether each record key has its own model.
    has_global_model = False  # Whether one model serves all partitions.
    has_single_processor = False  # Whether one processor, in one process, consumes all partitions.
    learns = True
    emits_predictions = True
    publishes_snapshots = False
    consumes_snapshots = False

    def get_model_key(self, message: Message, record_key: bytes | None = None) -> str:
        """Return the key of the model that predicts and learns `message`."""
        return DEFAULT_MODEL_KEY

    def get_monitor_key(self, model_key: str) -> str:
        """Return the key of the model that watches the rows of `model_key`, and holds their drift events."""
        return model_key

    def should_watch(self, learned_row_count: int | None) -> bool:
        """Return whether a model watches its inputs. `learned_row_count` is None if the model does not exist yet."""
        return True

    def get_processor_id(self, partition: int) -> int:
        """Return the id of the processor that consumes the input `partition`."""
        return 0 if self.has_single_processor else partition

    def get_default_group(self, topic: str) -> str:
        """Return the consumer group for `topic`. A learner and its replicas read it in separate groups."""
        return f"mbc-stream.{topic}.{self.name}" if self.has_global_model else f"mbc-stream.{topic}"


class PartitionMode(Mode):
    """Each partition has its own model."""

    name = "partition"


class KeyMode(Mode):
    """Each record key has its own model, which is created by the key's first row that has an id or labels."""

    name = "key"
    is_keyed = True

    def get_model_key(self, message: Message, record_key: bytes | None = None) -> str:
        key = message.key if record_key is None else record_key.decode(errors="backslashreplace")
        if key is None or len(str(key)) > MAX_TEXT_LENGTH:
            raise InvalidRowError(f"In mode key, a record needs a key of at most {MAX_TEXT_LENGTH} characters.")
        return sys.intern(str(key))  # Each buffered row of the key references this string.

    def should_watch(self, learned_row_count: int | None) -> bool:
        return learned_row_count is not None and learned_row_count >= MIN_ROWS_BEFORE_WATCHING


class LearnerMode(Mode):
    """One model learns from all partitions, and is published as snapshots for the replicas."""

    name = "learner"
    has_global_model = True
    has_single_processor = True
    emits_predictions = False
    publishes_snapshots = True


class ReplicaMode(Mode):
    """The learner's latest snapshot predicts, and labels are ignored."""

    name = "replica"
    has_global_model = True
    learns = False
    consumes_snapshots = True

    def get_monitor_key(self, model_key: str) -> str:
        """Return the key of a separate model, so that the drift events outlive each snapshot."""
        return INPUT_MONITOR_KEY


MODES: dict[str, Mode] = {mode.name: mode for mode in (PartitionMode(), KeyMode(), LearnerMode(), ReplicaMode())}
