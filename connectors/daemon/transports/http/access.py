"""Authorizes access to the records and the models."""

from __future__ import annotations

import base64
import functools
import hmac
import ipaddress
import urllib.parse
from http import HTTPStatus

from aiohttp import hdrs, web

from ...config import ENVIRONMENT_PREFIX
from .http_errors import HTTPError

TOKEN_REQUIRED_MESSAGE = (
    f"On an address other than loopback, records and models need a token. Set {ENVIRONMENT_PREFIX}TOKEN."
)


class AccessPolicy:
    """Authorizes requests that carry `token`. If no token is set, it authorizes only local clients."""

    def __init__(self, token: str, is_on_loopback: bool) -> None:
        self._token = token.encode(errors="surrogateescape")
        self.is_always_denied = not token and not is_on_loopback

    def authorize_request(self, request: web.Request) -> None:
        if self.is_always_denied:
            raise HTTPError(HTTPStatus.FORBIDDEN, TOKEN_REQUIRED_MESSAGE)
        headers = request.headers
        host = headers.get(hdrs.HOST, "localhost")
        # A browser lets any site's page send a POST, and adds the password that it remembers.
        if hdrs.ORIGIN in headers and headers[hdrs.ORIGIN].partition("://")[2] != host:
            raise HTTPError(HTTPStatus.FORBIDDEN, "A page of another site may not call this server.")
        if self._token:
            if not hmac.compare_digest(_parse_token(headers.get(hdrs.AUTHORIZATION, "")), self._token):
                raise HTTPError(HTTPStatus.UNAUTHORIZED, "Send the token in the header Authorization: Bearer TOKEN.")
        elif not _is_loopback_host(host):  # The request came through a proxy or by DNS rebinding.
            raise HTTPError(HTTPStatus.FORBIDDEN, TOKEN_REQUIRED_MESSAGE)


def _parse_token(authorization: str) -> bytes:
    """Return the bearer token or the basic authentication password in `authorization`."""
    scheme, _, credentials = authorization.partition(" ")
    if scheme.lower() == "bearer":
        return credentials.strip().encode(errors="surrogateescape")
    if scheme.lower() != "basic":
        return b""
    try:
        return base64.b64decode(credentials).partition(b":")[2]
    except ValueError:
        return b""


@functools.lru_cache(maxsize=16)
def _is_loopback_host(host: str) -> bool:
    try:
        name = urllib.parse.urlsplit(f"//{host}").hostname or ""
        return name == "localhost" or ipaddress.ip_address(name).is_loopback
    except ValueError:
        return False
