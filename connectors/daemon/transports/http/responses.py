"""The result of a record in a response. Building one does not modify the model."""

from __future__ import annotations

from typing import Annotated, Any, Literal

import msgspec
from msgspec import UNSET, Meta, UnsetType

from mbc_stream import MBC

from ...outbox import OUTCOMES
from ...records import MAX_REASON_LENGTH, Message, encode_json, stringify_bool_keys
from .request_parser import RecordsQuery

Scalar = str | int | float | bool | None


class ClassVector(msgspec.Struct, gc=False):
    y: dict[Any, Scalar]
    probability: float


class Evidence(msgspec.Struct, gc=False):
    name: str
    nats: float


class ClassExplanation(msgspec.Struct, gc=False):
    value: Scalar
    rival: Scalar
    score: float | None
    evidence: list[Evidence]


class Details(msgspec.Struct, kw_only=True, gc=False):
    """The fields that the query parameters k and explain add to a result."""

    best: list[ClassVector] | UnsetType = UNSET
    explanation: dict[str, ClassExplanation] | UnsetType = UNSET


class RecordResult(Details, gc=False):
    """The result of one record. Its kind determines which fields are present."""

    kind: Literal["prediction", "label", "dead_letter"]
    key: str | UnsetType = UNSET
    id: str | int | UnsetType | None = UNSET
    y: dict[str, Scalar] | UnsetType = UNSET
    probability: float | UnsetType | None = UNSET
    marginals: dict[str, dict[str, float]] | UnsetType = UNSET
    reason: str | UnsetType = UNSET
    # Unset in a result that the write-ahead log may store. `append_outcome` adds it to the response.
    outcome: Annotated[str, Meta(extra_json_schema={"enum": list(OUTCOMES)})] | UnsetType = UNSET
    note: str | UnsetType = UNSET
    partition: int | UnsetType = UNSET
    model: str | UnsetType = UNSET


def build_prediction(model: MBC, message: Message) -> RecordResult:
    y, probability, marginals = model.forecast_one(message.x or {}, given=message.given, log=False)
    marginals = stringify_bool_keys(marginals)
    return RecordResult("prediction", id=message.id, y=y, probability=probability, marginals=marginals)


def build_details(model: MBC, message: Message, query: RecordsQuery) -> Details:
    """Return the most probable class vectors and the explanation, each only if `query` requests it."""
    x = message.x or {}
    details = Details()
    if query.k:
        best = model.most_probable(x, query.k, given=message.given)
        details.best = [ClassVector(y, probability) for y, probability in best]
    if query.explain:
        explanations = model.explain_one(x, given=message.given)
        details.explanation = {str(name): _convert_explanation(each) for name, each in explanations.items()}
    return details


def build_rejected_result(reason: str) -> RecordResult:
    return RecordResult("dead_letter", reason=reason[:MAX_REASON_LENGTH])


def append_outcome(result: bytes, outcome: str, details: Details | None) -> bytes:
    """Add `outcome` and `details`, which must have a field set, to the JSON object `result` without decoding it."""
    if details is not None:
        result = result[:-1] + b"," + encode_json(details)[1:]
    return result[:-1] + b',"outcome":"%s"}' % outcome.encode()


def _convert_explanation(explanation: Any) -> ClassExplanation:
    evidence = [Evidence(str(name), float(nats)) for name, nats in explanation.items()]
    return ClassExplanation(explanation.value, explanation.rival, explanation.score, evidence)
