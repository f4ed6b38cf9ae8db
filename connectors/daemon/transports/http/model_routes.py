"""The handlers of GET /events, /columns and /report."""

from __future__ import annotations

import asyncio
import copy
from collections.abc import Callable
from http import HTTPStatus
from typing import Annotated, TypeVar

import msgspec
from aiohttp import web

from mbc_stream import MBC

from ....column_summary import columns_to_json
from ....report import LabelledPrediction, RecentLabels, render_key_index, render_live_report
from ...accuracy_window import MAX_RETAINED_ROWS
from ...config import Settings
from ...gauges import STALE_ACCURACY_ROWS
from ...modes import DEFAULT_MODEL_KEY
from ...processor import PartitionProcessor
from ...records import encode_json
from .http_errors import HTTPError
from .model_resolver import ModelResolver
from .request_parser import (
    JSON_MEDIA_TYPE,
    parse_query,
)

MAX_EVENTS_PER_RESPONSE = 1000
MAX_PENDING_INSPECTIONS = 8  # requests to /columns and /report
_PAGE_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "frame-ancestors 'none'",  # The page itself forbids scripts.
}

ResultT = TypeVar("ResultT")


class ModelQuery(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The query parameters that select a model."""

    partition: Annotated[int | None, msgspec.Meta(description="Only this partition.")] = None
    key: Annotated[str | None, msgspec.Meta(description="The model's key, in mode key.")] = None


class EventsQuery(ModelQuery, frozen=True):
    limit: Annotated[int, msgspec.Meta(ge=1, le=MAX_EVENTS_PER_RESPONSE, description="The maximum count.")] = 100


class ModelRoutes:
    def __init__(self, settings: Settings, resolver: ModelResolver) -> None:
        self._settings = settings
        self._resolver = resolver
        self._inspection_lock = asyncio.Lock()
        self._pending_inspection_count = 0

    async def get_events(self, request: web.Request) -> web.Response:
        """Return the newest events of the selected model, or of every model in memory."""
        query = parse_query(request, EventsQuery)
        if query.key is not None:
            models = [await self._resolve_model(query)]
        else:
            models = [
                each
                for processor in self._resolver.get_processors(query.partition)
                for each in await self._list_event_models(processor)
            ]
        # Each model counts its own rows, so interleave their events, starting with the newest of each.
        ranked_events = [
            (recency_rank, event, processor, key)
            for processor, key, model in models
            for recency_rank, event in enumerate(model.drifts[::-1])
        ]
        ranked_events.sort(key=lambda each: each[0])
        events = [
            event.to_json() | self._resolver.get_model_identifier(processor, key)
            for _, event, processor, key in ranked_events[: query.limit]
        ]
        return web.Response(body=encode_json({"events": events}), content_type=JSON_MEDIA_TYPE)

    async def get_columns(self, request: web.Request) -> web.Response:
        processor, key, model = await self._resolve_model(parse_query(request, ModelQuery))
        body = await self._run_on_model_copy(model, lambda model: {"rows": model.rows} | columns_to_json(model.columns))
        body |= self._resolver.get_model_identifier(processor, key)
        return web.Response(body=encode_json(body), content_type=JSON_MEDIA_TYPE)

    async def get_report(self, request: web.Request) -> web.Response:
        query = parse_query(request, ModelQuery)
        if self._settings.serving_mode.is_keyed and query.key is None:
            keys: set[str] = set().union(
                *(processor.models.keys for processor in self._resolver.get_processors(query.partition))
            )
            page = render_key_index("mbc-stream", keys)
        else:
            processor, key, model = await self._resolve_model(query)
            identifier = self._resolver.get_model_identifier(processor, key)
            title = ", ".join(["mbc-stream", *(f"{part} {name}" for part, name in identifier.items())])
            page = await self._run_on_model_copy(
                model, lambda model: render_live_report(title, model, self._get_recent_labels(processor, key))
            )
        return web.Response(body=page, content_type="text/html", charset="utf-8", headers=_PAGE_HEADERS)

    def _get_recent_labels(self, processor: PartitionProcessor, key: str) -> RecentLabels:
        if not self._settings.serving_mode.learns:
            return RecentLabels([], "A replica receives no labels. The learner's report shows the accuracy.")
        stale_row_count = processor.rows_since_label if processor.rows_since_label >= STALE_ACCURACY_ROWS else 0
        recent, provisional_row_count = processor.accuracy_window.select_predictions(key)
        predictions = [
            LabelledPrediction(each.row_number, each.y, each.predicted, each.probability, each.time or None)
            for each in recent
        ]
        reason = f"None of the last {MAX_RETAINED_ROWS:,} labelled rows of this partition was predicted by this model."
        return RecentLabels(predictions, reason, stale_row_count, provisional_row_count)

    async def _resolve_model(self, query: ModelQuery) -> tuple[PartitionProcessor, str, MBC]:
        if (query.key is not None) != self._settings.serving_mode.is_keyed:
            raise HTTPError(HTTPStatus.BAD_REQUEST, "The query needs key in mode key, and takes none in other modes.")
        processors = self._resolver.get_processors(query.partition)
        if query.key is None:
            return processors[0], DEFAULT_MODEL_KEY, await self._resolver.load_model(processors[0], DEFAULT_MODEL_KEY)
        for processor in processors:
            if query.key in processor.models.keys:
                return processor, query.key, await self._resolver.load_model(processor, query.key)
        raise HTTPError(HTTPStatus.NOT_FOUND, f"This process has no model for the key {query.key!r}.")

    async def _list_event_models(self, processor: PartitionProcessor) -> list[tuple[PartitionProcessor, str, MBC]]:
        if self._settings.serving_mode.is_keyed:
            return [(processor, key, model) for key, model in list(processor.models.in_memory.items())]
        key = self._settings.serving_mode.get_monitor_key(DEFAULT_MODEL_KEY)
        return [(processor, key, await self._resolver.load_model(processor, key))]

    async def _run_on_model_copy(self, model: MBC, function: Callable[[MBC], ResultT]) -> ResultT:
        """Call `function` on a copy of `model` in a worker thread, one call at a time, so that predictions continue."""
        if self._pending_inspection_count >= MAX_PENDING_INSPECTIONS:
            raise HTTPError(
                HTTPStatus.TOO_MANY_REQUESTS,
                f"At most {MAX_PENDING_INSPECTIONS} such requests may be queued. Retry later.",
            )
        self._pending_inspection_count += 1
        try:
            async with self._inspection_lock:
                return await asyncio.to_thread(lambda: function(copy.deepcopy(model)))
        finally:
            self._pending_inspection_count -= 1
