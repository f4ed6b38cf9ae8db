"""Decompresses request bodies. The decompression in aiohttp accepts a truncated gzip stream, so it is disabled."""

from __future__ import annotations

import io
import zlib
from http import HTTPStatus

from aiohttp import hdrs, web

from .http_errors import HTTPError, make_too_large_error

MAX_COMPRESSED_MEMBERS = 20_000  # per body. Empty members cost time, but add no decompressed bytes.
_SUPPORTED_ENCODINGS = ("gzip", "x-gzip", "deflate")
_DECOMPRESSION_CHUNK_BYTES = 1024  # bytes of input, which expand to about 1 MB at most


def get_content_encoding(request: web.Request) -> str | None:
    """Return the body's encoding, or None if it is not compressed. Raise `HTTPError` for an unsupported one."""
    encoding = ", ".join(request.headers.getall(hdrs.CONTENT_ENCODING, ())).lower()
    if encoding in ("", "identity"):
        return None
    if encoding not in _SUPPORTED_ENCODINGS:
        reason = f"Content-Encoding {encoding!r} is not supported. Use gzip or deflate, or send the body uncompressed."
        raise HTTPError(HTTPStatus.UNSUPPORTED_MEDIA_TYPE, reason, {hdrs.ACCEPT_ENCODING: "gzip, deflate"})
    return encoding


def decompress_body(body: bytes, encoding: str, max_size: int) -> bytes:
    """Decompress all members of `body`. Raise `HTTPError` if it is truncated, is corrupt or exceeds `max_size`."""
    window_bits = _get_window_bits(body, encoding)
    source = io.BytesIO(body)
    output = bytearray()
    for _ in range(MAX_COMPRESSED_MEMBERS):
        decompressor = zlib.decompressobj(window_bits)
        while not decompressor.eof:
            chunk = source.read(_DECOMPRESSION_CHUNK_BYTES)
            if not chunk:
                raise HTTPError(HTTPStatus.BAD_REQUEST, f"The {encoding} body is truncated. Send the request again.")
            try:
                output += decompressor.decompress(chunk)
            except zlib.error as error:
                raise HTTPError(HTTPStatus.BAD_REQUEST, f"The body is not valid {encoding} data: {error}.") from None
            if len(output) > max_size:
                raise make_too_large_error(f"{max_size:,} bytes")
        next_member_offset = source.seek(-len(decompressor.unused_data), io.SEEK_CUR)
        if next_member_offset == len(body):
            return bytes(output)
    raise make_too_large_error(f"{MAX_COMPRESSED_MEMBERS:,} {encoding} members")


def _get_window_bits(body: bytes, encoding: str) -> int:
    """Return zlib's `wbits`, which selects the container. Some clients send deflate without the zlib header."""
    if encoding != "deflate":
        return 16 + zlib.MAX_WBITS
    has_zlib_header = bool(body) and body[0] & 0x0F == zlib.DEFLATED
    return zlib.MAX_WBITS if has_zlib_header else -zlib.MAX_WBITS
