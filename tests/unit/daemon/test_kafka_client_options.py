"""Validation of the options that are passed to Kafka's clients and topics."""

import pytest
from mbc_connectors.daemon.config import read_settings
from mbc_connectors.daemon.transports.kafka.client_options import parse_client_options

KAFKA_FLAGS = {"brokers": "b:1", "topic": "t"}
OAUTH_FLAGS = {"security_protocol": "SASL_SSL", "sasl_mechanism": "OAUTHBEARER"}


def test_options_from_file_environment_and_flag_are_merged(tmp_path):
    (tmp_path / "a.toml").write_text(
        "[client_options]\nlinger.ms = 1\nclient_id = 'file'\nmetrics_enabled = true\n"
        "[topic_configs]\nretention.ms = 5\n'compression.type' = 'lz4'\n"
    )
    environment = {"MBC_SERVE_CLIENT_OPTIONS": "client.id=7, linger_ms=2"}
    flags = KAFKA_FLAGS | {"client_options": "linger_ms=3,compression_type=none,acks=all"}
    settings = read_settings(flags, environment, str(tmp_path / "a.toml"))
    assert settings.topic_configs == {"retention.ms": "5", "compression.type": "lz4"}
    assert parse_client_options(settings.client_options) == {
        "linger_ms": 3,
        "client_id": "7",
        "metrics_enabled": True,
        "compression_type": None,
    }


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"client_options": "linger_ms"}, "Expected NAME=VALUE"),
        ({"client_options": "linger_sm=1"}, "Did you mean 'linger_ms'"),
        ({"client_options": "linger_ms=hunter2"}, "linger_ms in client_options: Expected `int`"),
        ({"client_options": "acks=1"}, "could be lost"),
        ({"client_options": "enable.auto.commit=true"}, "before their results"),
        ({"client_options": "max_request_size=1000"}, "at least 1048576"),
        ({"client_options": "compression_type=brotli"}, "choose from gzip"),
        ({"client_options": "value_deserializer=x"}, "the daemon sets it"),
        ({"client_options": "sasl_plain_password=hunter2"}, "MBC_SERVE_SASL_PASSWORD"),
        ({"client_options": "proxy_url=socks5://me:hunter2@127.0.0.1:1"}, "MBC_SERVE_CLIENT_OPTIONS"),
        (OAUTH_FLAGS, "goes with sasl_oauth_token_provider"),
        (OAUTH_FLAGS | {"client_options": "sasl_oauth_token_provider=nowhere:Tokens"}, "give MODULE:CLASS"),
        (OAUTH_FLAGS | {"client_options": "sasl_oauth_token_provider=builtins:dict"}, "give MODULE:CLASS"),
        ({"topic_configs": "cleanup.policy=delete"}, "checkpoints need compaction"),
        ({"topic_configs": "unclean.leader.election.enable=TRUE"}, "lose checkpoints"),
        ({"topic_configs": "max.message.bytes=1000"}, "at least 1048576"),
    ],
)
def test_invalid_or_unsafe_option_is_rejected_without_exposing_secrets(flags, message):
    with pytest.raises(ValueError, match=message) as caught:
        read_settings(KAFKA_FLAGS | flags, {}, None)
    assert "hunter2" not in str(caught.value)
