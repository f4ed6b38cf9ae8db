"""Parses a record's value, and removes the values of ignored columns from it."""

from __future__ import annotations

import codecs
import json
from collections.abc import Collection
from typing import Any

import msgspec

from mbc_stream import MBC, InvalidRowError

from ..lenient_json import decode_leniently
from .config import Settings
from .records import MAX_RECORD_BYTES, FlatMessage, Labels, Message, encode_json

_REGISTRY_PREFIX_BYTES = 5  # a schema registry's prefix: a zero byte and the schema id
_VALUE_TYPES_HINT = "Values are numbers, strings, bools or null, and are not nested."

_decode_nested = msgspec.json.Decoder(Message).decode
_decode_object = msgspec.json.Decoder(dict[str, Any]).decode


class RecordParser:
    """Parses nested records and, with the setting `classes`, flat ones. Invalid input raises `InvalidRowError`."""

    def __init__(self, settings: Settings, initial_model: MBC) -> None:
        # A model that was trained on a file with the column `id_field` would otherwise report it as missing.
        model_columns = initial_model.features.keys() - list_ignored_columns(initial_model)
        self._is_id_a_feature = settings.id_field != "id" and settings.id_field in model_columns
        self._classes = dict.fromkeys(settings.classes)
        self._id_field = settings.id_field
        self._has_key_field = settings.serving_mode.is_keyed
        has_default_schema = not settings.classes and settings.id_field == "id"
        self._decode_json = _decode_nested if has_default_schema else self._decode_fields

    def parse(self, value: bytes | None) -> Message:
        """Decode and validate a record that has just arrived."""
        message = self.decode(value)
        if message.given is not None:
            message.given = self._validate_given(message)
        if message.x is None and message.y is None:
            raise InvalidRowError(
                'The record has neither "x" nor a label in "y". Flat records need the setting classes.'
            )
        return message

    def decode(self, value: bytes | None) -> Message:
        """Decode a record without validating `given`. `y` has no missing labels, and is None if that leaves none."""
        if value is None:
            raise InvalidRowError("The record has no value: it is a tombstone.")
        if len(value) > MAX_RECORD_BYTES:
            raise InvalidRowError(f"The record has more than {MAX_RECORD_BYTES:,} bytes.")
        if value[:1] != b"{":
            value = _strip_prefix(value)
        try:
            message = decode_leniently(self._decode_json, value)
        except RecursionError:
            raise InvalidRowError("The record is nested too deeply.") from None
        except msgspec.ValidationError as error:
            raise InvalidRowError(f"{error}. {_VALUE_TYPES_HINT}") from None
        except (msgspec.DecodeError, UnicodeError) as error:
            raise InvalidRowError(f"{error}. A record is one JSON object in UTF-8, and in a file one line.") from None
        if self._is_id_a_feature and message.x is not None:
            message.x.setdefault(self._id_field, message.id)
        if message.y and None in message.y.values():
            message.y = _drop_missing(message.y)
        if not message.y:
            message.y = None
        return message

    def redact_message(self, message: Message, ignored_columns: frozenset[str]) -> bytes:
        """Blank the `ignored_columns` of `message`, and return its JSON without the fields that are not read.

        The blank is "" rather than None, or the model would report that no row has had the column.
        """
        if message.x:
            message.x.update(dict.fromkeys(ignored_columns.intersection(message.x), ""))
        return self._encode(message)

    def _decode_fields(self, value: bytes) -> Message:
        fields = _decode_object(value)
        is_nested = isinstance(fields.get("x"), dict) or isinstance(fields.get("y"), dict)
        if self._classes and not is_nested:
            return self._convert_flat(fields)
        if self._id_field in fields:
            fields["id"] = fields[self._id_field]
        message = msgspec.convert(fields, Message)
        self._check_class_names(message.y or ())
        return message

    def _convert_flat(self, features: dict[str, Any]) -> FlatMessage:
        labels = {name: features.pop(name) for name in self._classes if name in features}
        fields = {"id": features.pop(self._id_field, None), "y": labels}
        if self._has_key_field:
            fields["key"] = features.pop("key", None)
        if isinstance(features.get("given"), dict):  # Any other value is a feature named "given".
            fields["given"] = features.pop("given")
        fields["x"] = features or None
        try:
            return msgspec.convert(fields, FlatMessage)
        except msgspec.ValidationError:
            if fields["id"] is None or not _drop_missing(labels):
                raise
        # The record may be a label, whose extra fields may hold anything.
        nested_fields = [name for name, value in features.items() if isinstance(value, dict | list)]
        features.update(dict.fromkeys(nested_fields))
        return msgspec.convert(fields | {"nested_fields": nested_fields}, FlatMessage)

    def _validate_given(self, message: Message) -> Labels | None:
        try:
            given = msgspec.convert(message.given, Labels)
        except msgspec.ValidationError as error:
            raise InvalidRowError(f'"given" must map class names to values: {error}. {_VALUE_TYPES_HINT}') from None
        self._check_class_names(given)
        given = _drop_missing(given)
        if given and message.x is None:
            raise InvalidRowError('"given" conditions a prediction, but the record has no features. Put labels in "y".')
        return given or None

    def _check_class_names(self, names: Collection[str]) -> None:
        for name in names:
            if self._classes and name not in self._classes:
                raise InvalidRowError(f"{name!r} is not among the setting classes.")

    def _encode(self, message: Message) -> bytes:
        fields = {self._id_field: message.id, "key": message.key, "given": message.given}
        if not isinstance(message, FlatMessage):
            return encode_json(_drop_missing(fields | {"x": message.x, "y": message.y, "time": message.time}))
        nested_fields: dict[str, Any] = {name: [] for name in message.nested_fields}
        return encode_json(_drop_missing(fields) | (message.x or {}) | nested_fields | (message.y or {}))


def list_ignored_columns(model: MBC) -> frozenset[str]:
    """Return the names of the columns that have the declared role "ignored" in `model`."""
    return frozenset(str(name) for name, role in (model.roles or {}).items() if role == "ignored")


def truncate_at_columns(value: bytes, column_names: frozenset[str]) -> bytes:
    """Return an unparseable record up to the first of `column_names`, so that it includes none of their values."""
    for name in sorted(column_names):
        for encoded_name in (name.encode(), json.dumps(name)[1:-1].encode()):
            prefix, found_name, _ = value.partition(encoded_name)
            value = prefix + found_name
    return value


def _drop_missing(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


def _strip_prefix(value: bytes) -> bytes:
    """Remove a byte order mark or a schema registry prefix from `value`."""
    if not value.startswith(b"\0"):
        return value.removeprefix(codecs.BOM_UTF8)
    payload = value[_REGISTRY_PREFIX_BYTES:].lstrip()
    if not payload.startswith(b"{"):
        raise InvalidRowError(
            "The record has a schema registry prefix, but is not JSON. Avro and Protobuf are not supported."
        )
    return payload
