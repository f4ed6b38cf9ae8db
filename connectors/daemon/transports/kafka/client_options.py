"""Validates `client_options` and `topic_configs`. An option that would break a delivery guarantee is rejected."""

from __future__ import annotations

import pkgutil
from collections.abc import Mapping
from typing import Any

import msgspec
from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer
from kafka.net.sasl.oauth import AbstractTokenProvider

from mbc_stream.preprocessing.values import make_unknown_name_error

MAX_REQUEST_BYTES = 1 << 20  # Kafka's default, for which results and checkpoint chunks are sized.

_CLIENT_DEFAULTS = KafkaAdminClient.DEFAULT_CONFIG | KafkaProducer.DEFAULT_CONFIG | KafkaConsumer.DEFAULT_CONFIG
_TOKEN_PROVIDER_OPTION = "sasl_oauth_token_provider"
_CODECS = ("gzip", "snappy", "lz4", "zstd")

# The allowed values of each restricted option, and the consequence of any other value.
_RESTRICTED_OPTIONS = {
    "acks": (("all", "-1"), "results and checkpoints could be lost"),
    "allow_auto_create_topics": (("false",), "a topic of checkpoints could be created without compaction"),
    "auto_offset_reset": (("none",), "deleted records would be skipped silently. Use start or skip_lost"),
    "check_crcs": (("true",), "corrupt records would be learned"),
    "enable_auto_commit": (("false",), "offsets would be committed before their results"),
    "enable_idempotence": (("true",), "transactions need it"),
    "isolation_level": (("read_committed",), "aborted records and checkpoints would be read"),
    "max_in_flight_requests_per_connection": (("1", "2", "3", "4", "5"), "transactions allow at most 5"),
    "ssl_check_hostname": (("true",), "any server with a certificate could impersonate a broker"),
}
_MIN_OPTION_VALUES = {"max_request_size": MAX_REQUEST_BYTES, "retries": 1}

# Options that must be given through a daemon setting.
_OPTION_TO_SETTING = {
    "bootstrap_servers": "brokers",
    "group_id": "group",
    "transactional_id": "exactly_once",
    "session_timeout_ms": "session_timeout",
    "sasl_plain_username": "sasl_username",
    "sasl_plain_password": "sasl_password, as MBC_SERVE_SASL_PASSWORD",
    "ssl_password": "ssl_password, as MBC_SERVE_SSL_PASSWORD",
} | {name: name for name in ("security_protocol", "sasl_mechanism", "ssl_cafile", "ssl_certfile", "ssl_keyfile")}

# Options that take Python objects, or that the daemon's own objects would override.
_RESERVED_OPTIONS = {
    "api_version",
    "default_offset_commit_callback",
    "kafka_client",
    "key_deserializer",
    "key_serializer",
    "metric_reporters",
    "partition_assignment_strategy",
    "partitioner",
    "selector",
    "socket_options",
    "socks5_proxy",
    "ssl_ciphers",
    "ssl_context",
    "ssl_crlfile",
    "value_deserializer",
    "value_serializer",
}


CONSUMER_OPTIONS = {
    # Offsets are committed explicitly, and an out-of-range offset raises an error.
    "enable_auto_commit": False,
    "auto_offset_reset": "none",
    "isolation_level": "read_committed",
    "allow_auto_create_topics": False,
    # Throughput tuning.
    "max_poll_records": 1000,
    "fetch_max_wait_ms": 100,
    "fetch_max_bytes": 1 << 23,
    "metrics_enabled": False,
}
PRODUCER_OPTIONS = {
    "allow_auto_create_topics": False,
    "metrics_enabled": False,
    "linger_ms": 10,
    "batch_size": 1 << 17,
    "transaction_timeout_ms": 300_000,  # A large checkpoint is one transaction.
    "retry_backoff_ms": 20,  # A transaction that begins immediately after another gets a retriable error.
}


def parse_client_options(raw_options: Mapping[str, str]) -> dict[str, Any]:
    """Validate `raw_options` and convert them to the types that kafka-python expects.

    A ValueError never quotes the option's value, which may be a secret.
    """
    options = {}
    for name, text in raw_options.items():
        try:
            _check_option(name, text)
            if name not in _RESTRICTED_OPTIONS or name == "max_in_flight_requests_per_connection":
                options[name] = _convert_option(name, text)
        except ValueError as error:
            raise ValueError(f"Invalid {name} in client_options: {str(error).rstrip('.')}.") from None
    return options


def check_topic_configs(configs: Mapping[str, str]) -> None:
    """Raise ValueError if `configs` could lose or reject a checkpoint. The brokers validate the other configs."""
    if "cleanup.policy" in configs:
        raise ValueError("topic_configs must not set cleanup.policy: checkpoints need compaction.")
    if configs.get("unclean.leader.election.enable", "").lower() == "true":
        raise ValueError("topic_configs must not set unclean.leader.election.enable=true: it can lose checkpoints.")
    max_message_bytes = configs.get("max.message.bytes", "")
    if max_message_bytes.isdecimal() and int(max_message_bytes) < MAX_REQUEST_BYTES:
        raise ValueError(
            f"topic_configs has max.message.bytes={max_message_bytes}. Set it to at least {MAX_REQUEST_BYTES}."
        )


def _check_option(name: str, text: str) -> None:
    if name not in _CLIENT_DEFAULTS:
        raise ValueError(make_unknown_name_error("option of kafka-python", name, list(_CLIENT_DEFAULTS)))
    if name in _OPTION_TO_SETTING:
        raise ValueError(f"use the setting {_OPTION_TO_SETTING[name]}")
    if name in _RESERVED_OPTIONS:
        raise ValueError("the daemon sets it")
    if name in _RESTRICTED_OPTIONS:
        allowed, reason = _RESTRICTED_OPTIONS[name]
        if text.lower() not in allowed:
            raise ValueError(reason)
    if name in _MIN_OPTION_VALUES and _convert_option(name, text) < _MIN_OPTION_VALUES[name]:
        raise ValueError(f"it must be at least {_MIN_OPTION_VALUES[name]}")
    if name == "compression_type" and text not in (*_CODECS, "none"):
        raise ValueError(f"choose from {', '.join(_CODECS)}, none")


def _convert_option(name: str, text: str) -> Any:
    if name == _TOKEN_PROVIDER_OPTION:
        return _load_token_provider(text)
    if name == "compression_type" and text == "none":
        return None
    default = _CLIENT_DEFAULTS[name]
    if name.endswith(("_ms", "_bytes")) or name == "retries":
        return msgspec.convert(text, int, strict=False)
    return text if default is None else msgspec.convert(text, type(default), strict=False)


def _load_token_provider(name: str) -> Any:
    try:
        provider_class = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError):
        provider_class = None
    if not isinstance(provider_class, type) or not issubclass(provider_class, AbstractTokenProvider):
        raise ValueError("give MODULE:CLASS, for an AbstractTokenProvider that Python can import")
    return provider_class()
