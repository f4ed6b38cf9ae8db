"""The daemon's settings: their declaration, parsing and validation.

A flag overrides an environment variable, which overrides the TOML file.
"""

from __future__ import annotations

import math
import re
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, get_args, get_origin, get_type_hints

import msgspec
from msgspec import Meta

from mbc_stream.config import OPTIONS, Option, Role
from mbc_stream.preprocessing.values import make_unknown_name_error

from ..column_summary import parse_roles
from .modes import MODES, Mode

ENVIRONMENT_PREFIX = "MBC_SERVE_"
# These have no flags, since anyone can read a process's command line.
SECRET_SETTINGS = ("sasl_password", "ssl_password", "token")
RESULT_KINDS = ("predictions", "drifts", "dead_letters")

Names = tuple[str, ...]
Roles = dict[str, Role]
Pairs = dict[str, str]
# The options of a model that have a representation as text. Each is a setting, which applies to new models.
MODEL_SETTINGS = tuple(name for name, option in OPTIONS.items() if option.plain_type)
_TOPIC_PATTERN = r"^[\w.-]{0,200}$"
_ADDRESS_PATTERN = r"^.+:\d{1,5}$"


def _describe(description: str, **constraints: Any) -> Meta:
    return Meta(description=description, **constraints)


def _declare_model_setting(name: str, option: Option) -> tuple[str, Any, Any]:
    """Return the field for a model option. A default of None becomes the empty value of its type."""
    field_type = Annotated[option.plain_type, _describe(option.description)]  # type: ignore[name-defined]
    return name, field_type, option.plain_type() if option.default is None else option.default


if TYPE_CHECKING:
    _ModelSettings = msgspec.Struct
else:
    _ModelSettings = msgspec.defstruct(
        "_ModelSettings",
        [_declare_model_setting(name, OPTIONS[name]) for name in MODEL_SETTINGS],
        frozen=True,
        kw_only=True,
    )


class Settings(_ModelSettings, frozen=True, kw_only=True):
    """Each field is a flag, an environment variable and a key of the TOML file. Its description is the flag's help."""

    file: Annotated[str, _describe("Without brokers: a JSON Lines file, or - for standard input.")] = "-"
    follow: Annotated[bool, _describe("At the end of the file, wait for more lines.")] = False
    http: Annotated[bool, _describe("Without brokers: accept records by POST, instead of a file.")] = False
    state: Annotated[str, _describe("A directory for checkpoints. Default: a topic, or mbc-state without brokers.")] = (
        ""
    )
    mode: Annotated[
        Literal["partition", "key", "learner", "replica"],
        _describe("A model for each partition, or for each key; or one learner's model, served by each replica."),
    ] = "partition"
    classes: Annotated[Names, _describe("The class names. With them, records may be flat.")] = ()
    id_field: Annotated[str, _describe("The field that joins a row with its labels.", min_length=1)] = "id"
    listen: Annotated[str, _describe("The address of the HTTP server.", pattern=_ADDRESS_PATTERN)] = "127.0.0.1:9464"
    token: str = ""  # the bearer token that the HTTP server requires
    watch: Annotated[bool, _describe("Watch the inputs for drift, without waiting for labels.")] = True
    costs: Annotated[str, _describe("A file of cost matrices. Predictions then minimise the expected cost.")] = ""
    model: Annotated[str, _describe("A saved model, from which each new one starts.")] = ""

    # Bounds and intervals
    expiry: Annotated[float, _describe("Seconds of record time that a row or an early label waits.", gt=0)] = math.inf
    max_waiting: Annotated[int, _describe("Rows that wait in a partition, and likewise labels.", ge=1)] = 100_000
    max_waiting_mb: Annotated[float, _describe("Megabytes of those rows, and likewise of labels.", gt=0)] = 128
    max_models: Annotated[int, _describe("In mode key: models in memory for each partition.", ge=1)] = 100_000
    max_memory_mb: Annotated[float, _describe("In mode key: megabytes above which models are evicted.", gt=0)] = 1000
    commit_interval: Annotated[float, _describe("Seconds between commits of results and offsets.", gt=0, le=30)] = 1
    checkpoint_interval: Annotated[float, _describe("Seconds between checkpoints.", gt=0)] = 30
    stall_timeout: Annotated[float, _describe("Seconds without progress until /healthz fails.", ge=2)] = 300

    # Kafka. Each setting from `topic` to the end needs `brokers`.
    brokers: Annotated[Names, _describe("Kafka's bootstrap servers, as host:port.")] = ()
    topic: Annotated[str, _describe("The topic of the records.", pattern=_TOPIC_PATTERN)] = ""
    labels_topic: Annotated[str, _describe("A topic of labels, partitioned like it.", pattern=_TOPIC_PATTERN)] = ""
    predictions_topic: Annotated[str, _describe("Default: TOPIC.predictions.", pattern=_TOPIC_PATTERN)] = ""
    drifts_topic: Annotated[str, _describe("Default: TOPIC.drifts.", pattern=_TOPIC_PATTERN)] = ""
    dead_letters_topic: Annotated[str, _describe("Default: TOPIC.dead-letters.", pattern=_TOPIC_PATTERN)] = ""
    snapshots_topic: Annotated[
        str, _describe("From learner to replicas. Default: TOPIC.snapshots.", pattern=_TOPIC_PATTERN)
    ] = ""
    group: Annotated[
        str, _describe("The consumer group. Its checkpoints are in GROUP.state.", pattern=_TOPIC_PATTERN)
    ] = ""
    start: Annotated[Literal["earliest", "latest"], _describe("Where a new group starts.")] = "earliest"
    skip_lost: Annotated[bool, _describe("Resume even if records after the checkpoint have been deleted.")] = False
    exactly_once: Annotated[bool, _describe("Write the results in transactions.")] = False
    merge_wait: Annotated[float, _describe("Seconds that a record waits for earlier ones elsewhere.", ge=0)] = 0.2
    session_timeout: Annotated[
        float, _describe("Seconds until an unresponsive member loses its partitions.", ge=1, le=120)
    ] = 10
    replication_factor: Annotated[
        int, _describe("Of new topics. Default: 3, or as many as there are brokers.", ge=0)
    ] = 0
    topic_configs: Annotated[Pairs, _describe("Of new topics, as in retention.ms=86400000.")] = msgspec.field(
        default_factory=dict
    )
    client_options: Annotated[Pairs, _describe("For kafka-python, as in compression_type=lz4.")] = msgspec.field(
        default_factory=dict
    )

    # Kafka's security
    security_protocol: Annotated[
        Literal["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"],
        _describe("The protocol for connections to the brokers."),
    ] = "PLAINTEXT"
    ssl_cafile: Annotated[str, _describe("The CA certificates, as PEM. Default: the system's.")] = ""
    ssl_certfile: Annotated[str, _describe("The client's certificate, as PEM.")] = ""
    ssl_keyfile: Annotated[str, _describe("Its key, as PEM.")] = ""
    ssl_password: str = ""
    sasl_mechanism: Annotated[
        Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER", "GSSAPI", "AWS_MSK_IAM"],
        _describe("The authentication mechanism."),
    ] = "PLAIN"
    sasl_username: Annotated[
        str, _describe(f"The user. The password comes from {ENVIRONMENT_PREFIX}SASL_PASSWORD.")
    ] = ""
    sasl_password: str = ""

    def __repr__(self) -> str:
        """Omit the fields, so that no password reaches a log or a traceback."""
        return f"<Settings of {self.group_id if self.brokers else self.file}>"

    __rich_repr__ = None  # type: ignore[assignment]

    @property
    def serving_mode(self) -> Mode:
        """The object that implements the setting `mode`."""
        return MODES[self.mode]

    @property
    def model_settings(self) -> dict[str, Any]:
        """The value of each of `MODEL_SETTINGS`."""
        return {name: getattr(self, name) for name in MODEL_SETTINGS}

    @property
    def group_id(self) -> str:
        return self.group or self.serving_mode.get_default_group(self.topic)

    @property
    def input_topics(self) -> list[str]:
        if self.labels_topic and self.serving_mode.learns:
            return [self.topic, self.labels_topic]
        return [self.topic]

    @property
    def state_topic(self) -> str:
        return f"{self.group_id}.state"

    @property
    def state_directory(self) -> Path:
        return Path(self.state or "mbc-state")

    def get_topic(self, kind: str) -> str:
        """Return the topic for `kind`, which is one of `RESULT_KINDS` or "snapshots"."""
        topic = getattr(self, f"{kind}_topic")
        return topic or f"{self.topic}.{kind.replace('_', '-')}"


def format_flag(key: str) -> str:
    return "--" + key.replace("_", "-")


_TYPES = get_type_hints(Settings)
_CONSTRAINED_TYPES = get_type_hints(Settings, include_extras=True)
_KEYS = list(_TYPES)
_KAFKA_KEYS = _KEYS[_KEYS.index("topic") :]
_SSL_KEYS = [key for key in _KEYS if key.startswith("ssl_")]
_SASL_KEYS = [key for key in _KEYS if key.startswith("sasl_")]
_FILE_KEYS = ["model", "costs", "ssl_cafile", "ssl_certfile", "ssl_keyfile"]


def read_settings(flags: Mapping[str, Any], environment: Mapping[str, str], toml_path: str | None) -> Settings:
    """Merge and validate the settings. A flag that is None was not given.

    Raises a ValueError that names the invalid setting, but never includes a secret.
    """
    values: dict[str, Any] = {}
    for name, value in _read_toml(toml_path).items():
        key = name.replace("-", "_")
        if key == "token":
            raise ValueError(f"{toml_path} may not hold the token. Set {ENVIRONMENT_PREFIX}TOKEN.")
        _set_value(values, key, value, origin=f"{name} in {toml_path}")
    for name, value in environment.items():
        if name.startswith(ENVIRONMENT_PREFIX):
            key = name.removeprefix(ENVIRONMENT_PREFIX).lower()
            _set_value(values, key, value, origin=name)
    for key, value in flags.items():
        if value is not None:
            _set_value(values, key, value, origin=format_flag(key))
    _reject_secrets_in_flag(flags.get("client_options") or "")
    settings = Settings(**values)
    _check_combinations(settings)
    _check_security(settings)
    _check_files(settings)
    if settings.brokers:
        _check_topics_differ(settings)
        _check_kafka_options(settings)
    return settings


def _read_toml(path: str | None) -> dict[str, Any]:
    if not path:
        return {}
    try:
        return tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise ValueError(f"{path} is not TOML in UTF-8: {error}") from None


def _set_value(values: dict[str, Any], key: str, value: Any, origin: str) -> None:
    """Set `values[key]`. Pairs merge with those from earlier sources, so that a secret can be given separately."""
    if _TYPES.get(key) != Pairs:
        values[key] = _convert_value(key, value, origin)
        return
    pairs = _parse_pairs(value, origin)
    if key == "client_options":  # Kafka's documentation writes the names with dots.
        pairs = {name.replace(".", "_"): text for name, text in pairs.items()}
    values[key] = values.get(key, {}) | pairs


def _parse_pairs(value: Any, origin: str) -> Pairs:
    if isinstance(value, dict):
        return dict(_flatten_table(value))
    if not isinstance(value, str) or not all("=" in item for item in _split_items(value)):
        raise ValueError(f"{origin}: Expected NAME=VALUE, with commas between.")
    items = [item.partition("=") for item in _split_items(value)]
    return {name.strip(): text.strip() for name, _, text in items}


def _flatten_table(table: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    """Yield the entries of `table` under dotted names, which TOML parses as nested tables."""
    for name, value in table.items():
        if isinstance(value, dict):
            yield from _flatten_table(value, f"{prefix}{name}.")
        else:
            yield prefix + name, str(value).lower() if isinstance(value, bool) else str(value)


def _reject_secrets_in_flag(flag: str) -> None:
    if re.search(r"://[^,]*@", flag):
        raise ValueError(
            "--client-options has an address with a password, and anyone can read a command line. "
            f"Give that option in {ENVIRONMENT_PREFIX}CLIENT_OPTIONS."
        )


def _convert_value(key: str, value: Any, origin: str) -> Any:
    """Convert `value` to the type of the setting `key`. `origin` is its name as the user wrote it."""
    if key not in _TYPES:
        raise ValueError(f"{origin}: {make_unknown_name_error('setting', key, _KEYS)}")
    if _TYPES[key] == Names and isinstance(value, str):
        value = _split_items(value)
    if _TYPES[key] == Roles and isinstance(value, str | dict):
        pairs = _split_items(value) if isinstance(value, str) else [f"{name}={role}" for name, role in value.items()]
        try:
            value = parse_roles(pairs)
        except ValueError as error:
            raise ValueError(f"{origin}: {error}") from None
    try:
        return msgspec.convert(value, _CONSTRAINED_TYPES[key], strict=False)
    except msgspec.ValidationError as error:
        message = f"{origin}: {error}."
        if get_origin(_TYPES[key]) is Literal:
            message += f" Choose from {', '.join(get_args(_TYPES[key]))}."
        raise ValueError(message) from None


def _split_items(text: str) -> list[str]:
    return [item.strip() for item in text.split(",") if item.strip()]


def _check_combinations(settings: Settings) -> None:
    for name in settings.model_settings["roles"]:
        if name in settings.classes:
            raise ValueError(f"The setting roles names {name!r}, which is a class. Only features have roles.")
    if settings.id_field in ("x", "y", "given", *settings.classes):
        raise ValueError(f"id_field={settings.id_field!r} is a class or a reserved field. Name the record's id field.")
    if settings.brokers:
        if not settings.topic:
            raise ValueError("The setting brokers requires topic. Set --topic.")
        _require_defaults(settings, ["file", "follow", "http"], "brokers to be unset")
    else:
        _require_defaults(settings, _KAFKA_KEYS, "brokers")
        if settings.serving_mode.has_global_model:
            raise ValueError(
                f"mode={settings.mode!r} requires brokers. Set --brokers, or use mode 'partition' or 'key'."
            )
    if settings.http:
        _require_defaults(settings, ["file", "follow"], "http to be unset")
    if settings.model:
        _require_defaults(settings, MODEL_SETTINGS, "model to be unset: a saved model has its own options")
    if settings.serving_mode.has_global_model:
        _require_defaults(settings, ["lag"], "mode partition or key: replicas do not see the labels")


def _check_security(settings: Settings) -> None:
    uses_sasl = "SASL" in settings.security_protocol
    if "SSL" not in settings.security_protocol:
        _require_defaults(settings, _SSL_KEYS, "security_protocol SSL or SASL_SSL")
    if not uses_sasl:
        _require_defaults(settings, _SASL_KEYS, "security_protocol SASL_SSL")
    if not settings.ssl_certfile:
        _require_defaults(settings, ["ssl_keyfile", "ssl_password"], "ssl_certfile")
    if not settings.sasl_mechanism.startswith(("PLAIN", "SCRAM")):
        _require_defaults(settings, ["sasl_username", "sasl_password"], "sasl_mechanism PLAIN or SCRAM")
    elif uses_sasl and not (settings.sasl_username and settings.sasl_password):
        raise ValueError("The setting security_protocol requires sasl_username and sasl_password.")
    if (settings.sasl_mechanism == "OAUTHBEARER") != ("sasl_oauth_token_provider" in settings.client_options):
        raise ValueError(
            "The setting sasl_mechanism OAUTHBEARER goes with sasl_oauth_token_provider in client_options."
        )


def _check_kafka_options(settings: Settings) -> None:
    if not settings.client_options and not settings.topic_configs:
        return
    # The Kafka client is slow to import.
    from .transports.kafka.client_options import check_topic_configs, parse_client_options

    parse_client_options(settings.client_options)
    check_topic_configs(settings.topic_configs)


def _require_defaults(settings: Settings, keys: Sequence[str], requirement: str) -> None:
    """Reject any of `keys` that is set, since it would have no effect without `requirement`."""
    defaults = Settings()
    for key in keys:
        if getattr(settings, key) != getattr(defaults, key):
            raise ValueError(f"The setting {key} requires {requirement}.")


def _check_files(settings: Settings) -> None:
    for key in _FILE_KEYS:
        path = getattr(settings, key)
        if path and not Path(path).is_file():
            raise ValueError(f"The setting {key} names {path}, which is not a file.")


def _check_topics_differ(settings: Settings) -> None:
    """Reject a consumed topic that has a second use. Results may share a topic with each other."""
    consumed_topics = {
        "topic": settings.topic,
        "labels_topic": settings.labels_topic,
        "group": settings.state_topic,
        "snapshots_topic": settings.get_topic("snapshots"),
    }
    result_topics = {f"{kind}_topic": settings.get_topic(kind) for kind in RESULT_KINDS}
    for key, topic in (consumed_topics | result_topics).items():
        for other_key, other_topic in consumed_topics.items():
            if key != other_key and topic == other_topic:
                raise ValueError(
                    f"The settings {key} and {other_key} both resolve to the topic {topic}. Change one of them."
                )
