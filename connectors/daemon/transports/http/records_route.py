"""The handler of POST /records."""

from __future__ import annotations

import asyncio
from http import HTTPStatus

from aiohttp import web

from mbc_stream import MBC, InvalidRowError

from ...config import Settings
from ...metrics import Metrics
from ...records import Message, encode_json
from . import responses
from .decompression import decompress_body, get_content_encoding
from .http_errors import HTTPError
from .model_resolver import ModelResolver
from .request_parser import (
    MAX_BODY_BYTES,
    AdmissionController,
    RecordsQuery,
    RecordsRequest,
    parse_query,
)
from .request_queue import RequestQueue


class RecordsRoute:
    """Queues records for the processing loop, or only predicts them without the setting http or with learn=false."""

    def __init__(
        self, settings: Settings, resolver: ModelResolver, request_queue: RequestQueue, metrics: Metrics
    ) -> None:
        self._settings = settings
        self._resolver = resolver
        self._request_queue = request_queue
        self._metrics = metrics
        self._admission_controller = AdmissionController()

    async def post_records(self, request: web.Request) -> web.Response:
        records_request = RecordsRequest(parse_query(request, RecordsQuery), request.headers)
        should_learn = self._should_learn(records_request.query)
        encoding = get_content_encoding(request)
        stream = request.content
        try:
            has_arrived = stream.is_eof() and stream.exception() is None  # A small body arrives with its headers.
            body = (
                stream.read_nowait()
                if has_arrived
                else await self._admission_controller.read_body(request, records_request)
            )
            if encoding is not None:
                body = decompress_body(body, encoding, MAX_BODY_BYTES)
            self._admission_controller.admit_request(body, records_request)
            await (
                self._request_queue.submit_request(records_request)
                if should_learn
                else self._predict_records(records_request)
            )
        finally:
            self._admission_controller.release_request(records_request)
        return records_request.build_response()

    def _should_learn(self, query: RecordsQuery) -> bool:
        if query.partition is not None:
            self._resolver.get_processors(query.partition)
        if query.learn is None:
            return self._settings.http
        if query.learn and not self._settings.http:
            raise HTTPError(HTTPStatus.BAD_REQUEST, "This daemon learns only from its topic or its file.")
        return query.learn

    async def _predict_records(self, records_request: RecordsRequest) -> None:
        """Predict each record, and yield to the event loop around it so that other requests progress.

        Requests that arrived together are then predicted consecutively, which keeps the model in the CPU cache.
        """
        await asyncio.sleep(0)
        processors = self._resolver.get_processors(records_request.query.partition)
        for value in records_request.raw_records:
            try:
                message = processors[0].parser.parse(value)
                key = self._settings.serving_mode.get_model_key(message)
                processor = self._resolver.find_processor(key, processors)
                model = processor.models.in_memory.get(key) or await self._resolver.load_model(processor, key)
                result = self._predict_record(message, model, records_request.query)
                for name, field in self._resolver.get_model_identifier(processor, key).items():
                    setattr(result, name, field)
                self._metrics.record_predict_only()
            except InvalidRowError as error:
                result = responses.build_rejected_result(str(error))
                result.outcome = "refused"
                records_request.has_rejected_record = True
            records_request.results.append(encode_json(result))
            await asyncio.sleep(0)

    @staticmethod
    def _predict_record(message: Message, model: MBC, query: RecordsQuery) -> responses.RecordResult:
        if message.x is None:
            raise InvalidRowError('The record has no "x" to predict from, and this request learns no labels.')
        result = responses.build_prediction(model, message)
        result.outcome = "predicted"
        if query.needs_details:
            details = responses.build_details(model, message, query)
            result.best = details.best
            result.explanation = details.explanation
        if message.y is not None:
            result.note = "The record's labels were not learned."
        return result
