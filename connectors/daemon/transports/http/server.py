"""Runs the aiohttp server and maps its paths to handlers."""

from __future__ import annotations

import contextlib
import ipaddress
import logging
import socket
from collections.abc import Awaitable, Callable, Iterator
from http import HTTPStatus

from aiohttp import hdrs, web
from aiohttp.http import HttpProcessingError
from prometheus_client.aiohttp import make_aiohttp_handler

from ...config import Settings
from ...metrics import Metrics
from ...runner import LoopCallQueue
from . import openapi
from .access import TOKEN_REQUIRED_MESSAGE, AccessPolicy
from .event_loop import SharedEventLoop
from .http_errors import HTTPError
from .model_resolver import ModelResolver
from .model_routes import ModelRoutes
from .records_route import RecordsRoute
from .request_queue import RequestQueue

logger = logging.getLogger(__name__)

_LISTEN_BACKLOG = 1024  # connections
_SHUTDOWN_TIMEOUT_SECONDS = 1  # for responses in flight

Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]


@contextlib.contextmanager
def run_http_server(settings: Settings, metrics: Metrics, call_queue: LoopCallQueue) -> Iterator[RequestQueue]:
    """Serve requests in the background, and yield the queue of the records that are to be learned."""
    with create_listener(settings.listen) as listener, contextlib.closing(SharedEventLoop()) as event_loop:
        request_queue = RequestQueue(event_loop)
        host, port, *_ = listener.getsockname()
        access_policy = AccessPolicy(settings.token, ipaddress.ip_address(host).is_loopback)
        if access_policy.is_always_denied and settings.http:
            raise ValueError(TOKEN_REQUIRED_MESSAGE)
        with run_application(
            _build_application(settings, metrics, call_queue, request_queue, access_policy), listener, event_loop
        ):
            address = f"http://{settings.listen.rpartition(':')[0]}:{port}"
            logger.info("Metrics are at %s/metrics", address)
            if access_policy.is_always_denied:
                logger.info("Only /metrics, /healthz and /readyz are served. %s", TOKEN_REQUIRED_MESSAGE)
            else:
                logger.info("POST records to %s/records. The report is at %s/report", address, address)
            yield request_queue


def create_listener(address: str) -> socket.socket:
    """Return a socket that listens on `address`, which is host:port with an IPv6 host in brackets."""
    host, _, port = address.rpartition(":")
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host.strip("[]"), int(port)), family=family, dualstack_ipv6=host == "[::]")
    except (OSError, OverflowError) as error:
        raise ValueError(f"Cannot listen on {address}: {error}. Change the setting listen.") from None


@contextlib.contextmanager
def run_application(
    application: web.Application, listener: socket.socket, event_loop: SharedEventLoop
) -> Iterator[None]:
    """Serve `application` on `listener`. The access log is disabled, because probes would fill it."""
    logging.getLogger("aiohttp.server").addFilter(_should_log_record)
    runner = web.AppRunner(
        application, access_log=None, auto_decompress=False, shutdown_timeout=_SHUTDOWN_TIMEOUT_SECONDS
    )
    event_loop.run_until_complete(runner.setup())
    event_loop.run_until_complete(web.SockSite(runner, listener, backlog=_LISTEN_BACKLOG).start())
    event_loop.run_in_background()
    try:
        yield
    finally:
        event_loop.run_until_complete(runner.cleanup())


def _build_application(
    settings: Settings,
    metrics: Metrics,
    call_queue: LoopCallQueue,
    request_queue: RequestQueue,
    access_policy: AccessPolicy,
) -> web.Application:
    def require_access(handler: Handler) -> Handler:
        async def handle(request: web.Request) -> web.StreamResponse:
            try:
                access_policy.authorize_request(request)
                return await handler(request)
            except HTTPError as error:
                metrics.record_rejection(error.status)
                return error.to_response()

        return handle

    def make_probe_handler(is_healthy: Callable[[], bool]) -> Handler:
        async def handle(request: web.Request) -> web.Response:
            return web.Response(status=HTTPStatus.OK if is_healthy() else HTTPStatus.SERVICE_UNAVAILABLE)

        return handle

    async def get_metrics(request: web.Request) -> web.StreamResponse:
        try:
            access_policy.authorize_request(request)
        except HTTPError:
            return await make_aiohttp_handler(metrics.registry)(request)
        return await make_aiohttp_handler(metrics.full_registry)(request)

    async def get_openapi_document(request: web.Request) -> web.Response:
        return web.json_response(openapi.build_openapi_document())

    async def redirect_to_report(request: web.Request) -> web.Response:
        raise web.HTTPFound("report")

    async def reject_unrouted(request: web.Request) -> web.Response:
        method = next((route.method for route in routes if route.path == request.path), None)
        if method is None:
            raise HTTPError(HTTPStatus.NOT_FOUND, "POST records to /records. GET /openapi.json lists the other paths.")
        reason = f"{request.path} does not accept {request.method}. Use {method}."
        allowed_methods = "GET, HEAD" if method == hdrs.METH_GET else method
        raise HTTPError(HTTPStatus.METHOD_NOT_ALLOWED, reason, {hdrs.ALLOW: allowed_methods})

    async def close_request_queue(application: web.Application) -> None:
        request_queue.close()

    resolver = ModelResolver(settings, call_queue)
    model_routes = ModelRoutes(settings, resolver)
    routes = [
        web.post("/records", require_access(RecordsRoute(settings, resolver, request_queue, metrics).post_records)),
        web.get("/events", require_access(model_routes.get_events)),
        web.get("/columns", require_access(model_routes.get_columns)),
        web.get("/report", require_access(model_routes.get_report)),
        web.get("/", redirect_to_report),
        web.get("/openapi.json", require_access(get_openapi_document)),
        web.get("/metrics", get_metrics),
        web.get("/healthz", make_probe_handler(lambda: metrics.health.is_alive)),
        web.get("/readyz", make_probe_handler(lambda: metrics.health.is_ready)),
    ]
    application = web.Application()
    application.add_routes([*routes, web.route("*", "/{other:.*}", require_access(reject_unrouted))])
    application.on_shutdown.append(close_request_queue)
    return application


def _should_log_record(record: logging.LogRecord) -> bool:
    """Filter out HTTP parse errors, which quote a header that may contain the token. The client still gets them."""
    return not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError))
