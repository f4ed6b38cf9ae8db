"""Creates kafka-python clients, and overrides their defaults that could lose records."""

from __future__ import annotations

import concurrent.futures
import contextlib
import ssl
from collections.abc import Iterator
from typing import Any

from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer
from kafka.errors import KafkaTimeoutError

from ...config import Settings
from .client_options import CONSUMER_OPTIONS, PRODUCER_OPTIONS, parse_client_options
from .threads import start_thread


class ClientFactory:
    """Opens clients with the configured brokers, credentials and options, and tracks them for `close_all`."""

    def __init__(self, settings: Settings) -> None:
        self._connection_options = _build_connection_options(settings)
        self._user_options = parse_client_options(settings.client_options)
        self._open_clients: list[Any] = []
        # The timeout of every request. The default is longer than a partition leader election.
        self.timeout_ms: int = self._user_options.get("request_timeout_ms", 30_000)
        self.timeout_seconds = self.timeout_ms / 1000

    @contextlib.contextmanager
    def open_admin(self) -> Iterator[Any]:
        admin = self._open_client(KafkaAdminClient, {})
        try:
            yield admin
        finally:
            self.close_client(admin)

    def open_consumer(self, **options: Any) -> Any:
        return self._open_client(KafkaConsumer, CONSUMER_OPTIONS | options)

    def open_producer(self, transactional_id: str | None = None) -> Any:
        timeouts = {"max_block_ms": self.timeout_ms, "delivery_timeout_ms": 2 * self.timeout_ms}
        return self._open_client(KafkaProducer, PRODUCER_OPTIONS | timeouts | {"transactional_id": transactional_id})

    def close_client(self, client: Any) -> None:
        self._open_clients = [other for other in self._open_clients if other is not client]
        start_thread(client.close)

    def close_all(self, timeout: float = 0) -> None:
        """Close all clients, waiting up to `timeout` seconds.

        Without a reachable broker, closing blocks or fails. Both outcomes are ignored.
        """
        clients = self._open_clients
        self._open_clients = []
        concurrent.futures.wait([start_thread(client.close) for client in clients], timeout)

    def _open_client(self, client_class: Any, options: dict[str, Any]) -> Any:
        user_options = {
            name: value for name, value in self._user_options.items() if name in client_class.DEFAULT_CONFIG
        }
        if "group_id" not in options:
            user_options.pop("group_instance_id", None)
        try:
            client = client_class(**self._connection_options | options | user_options)
        except KafkaTimeoutError as error:  # The client reports an authentication failure as a closed connection.
            setting_names = "brokers, security_protocol"
            if "sasl_mechanism" in self._connection_options:
                setting_names += ", sasl_username and sasl_password"
            raise KafkaTimeoutError(f"{error.args[0]}. Check {setting_names}.") from None
        self._open_clients.append(client)
        return client


def _build_connection_options(settings: Settings) -> dict[str, Any]:
    options: dict[str, Any] = {
        "bootstrap_servers": list(settings.brokers),
        "client_id": "mbc-stream",
        "security_protocol": settings.security_protocol,
        "bootstrap_timeout_ms": 5000,
        "reconnect_backoff_ms": 200,
        "reconnect_backoff_max_ms": 5000,
    }
    if "SSL" in settings.security_protocol:
        options["ssl_context"] = _create_ssl_context(settings)
    if "SASL" in settings.security_protocol:
        options["sasl_mechanism"] = settings.sasl_mechanism
        options["sasl_plain_username"] = settings.sasl_username
        options["sasl_plain_password"] = settings.sasl_password
    return options


def _create_ssl_context(settings: Settings) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=settings.ssl_cafile or None)
        if settings.ssl_certfile:
            context.load_cert_chain(settings.ssl_certfile, settings.ssl_keyfile or None, settings.ssl_password)
    except ssl.SSLError as error:
        raise ValueError(f"Check ssl_cafile, ssl_certfile, ssl_keyfile and ssl_password: {error}") from None
    return context
