import pytest
from mbc_connectors.daemon.transports.kafka.result_publisher import is_payload_header

PAYLOAD_HEADERS = {
    "Spring": "__TypeId__ __KeyTypeId__ __ContentTypeId__ contentType spring.kafka.serialization.selector",
    "Confluent": "__value_schema_id __key_schema_id",
    "CloudEvents": "ce_id ce_type ce_specversion ce_source ce_dataschema CE-Time cloudEvents_id",
    "Apicurio": "apicurio.value.globalId apicurio.key.encoding apicurio.value.contentHash",
    "HTTP": "content-type Content-Encoding CONTENT_LENGTH Content-MD5 contenttype Digest",
    ".NET": "NServiceBus.EnclosedMessageTypes MessageType cap-msg-type",
    "custom": "event_type eventtype avro.schema schemaVersion value.schema.version.id className X-Signature sha256",
}
CONTEXT_HEADERS = {
    "tracing": "traceparent tracestate baggage b3 X-B3-TraceId X-B3-Sampled uber-trace-id x-datadog-parent-id sw8",
    "tracing with a payload word": "ce_traceparent uberctx-user-type ot-baggage-class",
    "routing": "kafka_correlationId kafka_replyTopic X-Request-ID tenant data-classification shard device_id",
    "Spring": "spring_json_header_types",
}


@pytest.mark.parametrize("convention", PAYLOAD_HEADERS)
def test_payload_headers_are_recognized(convention):
    assert [name for name in PAYLOAD_HEADERS[convention].split() if not is_payload_header(name)] == []


@pytest.mark.parametrize("convention", CONTEXT_HEADERS)
def test_context_headers_are_not_payload_headers(convention):
    assert [name for name in CONTEXT_HEADERS[convention].split() if is_payload_header(name)] == []
