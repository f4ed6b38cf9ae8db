"""Classification of Kafka errors as permanent or retriable."""

from __future__ import annotations

from kafka import errors


class RestartError(errors.RetriableError):
    """The in-memory state no longer matches the cluster, so the daemon must restore its checkpoints."""

    def __str__(self) -> str:
        return str(self.args[0])


# Errors that a retry cannot resolve.
PERMANENT_ERRORS = (
    errors.AuthorizationError,
    errors.FencedInstanceIdError,
    errors.InconsistentGroupProtocolError,
    errors.InvalidConfigurationError,
    errors.InvalidRecordError,
    errors.InvalidSessionTimeoutError,
    errors.InvalidTimestampError,
    errors.InvalidTopicError,
    errors.KafkaConfigurationError,
    errors.MessageSizeTooLargeError,
    errors.PolicyViolationError,
    errors.RecordListTooLargeError,
    errors.UnsupportedCodecError,
    errors.UnsupportedCompressionTypeError,
    errors.UnsupportedVersionError,
)

# Outages and ownership changes. BlockingIOError means that the previous owner still locks the state directory.
RETRIABLE_ERRORS = (errors.RetriableError, errors.CommitFailedError, errors.ProducerFencedError, BlockingIOError)

# Any other Kafka error is treated as permanent after this many consecutive failed attempts.
MAX_CONSECUTIVE_ERRORS = 5
