"""A broker configured like a hosted one, with a slow coordinator, ACLs and a topic creation policy."""

import contextlib
import os
import subprocess
import threading
import time

import pytest
from kafka.admin import (
    ACL,
    ACLOperation,
    ACLPermissionType,
    ConfigResource,
    ConfigResourceType,
    ResourcePattern,
    ResourceType,
)
from mbc_connectors.daemon.config import Settings
from mbc_connectors.daemon.metrics import Metrics
from mbc_connectors.daemon.model_factory import make_initial_model
from mbc_connectors.daemon.runner import StopFlag
from mbc_connectors.daemon.transports.kafka.group_state import open_group_state
from mbc_connectors.daemon.transports.kafka.kafka_service import serve_topics

from simulations.kafka.broker import JAR_DIRECTORY, Broker
from simulations.kafka.daemon import wait_until
from tests.helpers import require_tools
from tests.integration.daemon.kafka_helpers import (
    ROWS,
    make_labelled_records,
    make_record,
    read_bodies,
    read_learned_row_count,
    stop_after_records,
)

pytestmark = pytest.mark.slow

COMPILER = ["java", "--module", "jdk.compiler/com.sun.tools.javac.Main"]  # Debian's runtime has this, but no javac.
POLICY = """
import org.apache.kafka.common.errors.PolicyViolationException;

public class Policy implements org.apache.kafka.server.policy.CreateTopicPolicy {
    public void validate(RequestMetadata request) {
        var configs = request.configs();
        long minBytes = request.topic().contains("strict") ? 1L << 30 : 52428800;
        if (configs.containsKey("segment.bytes") && Long.parseLong(configs.get("segment.bytes")) < minBytes)
            throw new PolicyViolationException("Segments are too small");
        if (configs.containsKey("min.cleanable.dirty.ratio"))
            throw new PolicyViolationException("The dirty ratio is fixed");
    }
    public void configure(java.util.Map<String, ?> configs) {}
    public void close() {}
}
"""


def has_compiler():
    return subprocess.run([*COMPILER, "--version"], capture_output=True, check=False).returncode == 0


@pytest.fixture(scope="module")
def broker(jars, tmp_path_factory):
    directory = tmp_path_factory.mktemp("hosted")
    properties = {
        "group.coordinator.append.linger.ms": 400,
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "allow.everyone.if.no.acl.found": "true",
    }
    if has_compiler():
        (directory / "Policy.java").write_text(POLICY)
        classes = os.pathsep.join(map(str, JAR_DIRECTORY.glob("*.jar")))
        subprocess.run([*COMPILER, "-cp", classes, "Policy.java"], cwd=directory, check=True)
        properties["create.topic.policy.class.name"] = "Policy"
    with contextlib.closing(Broker(directory, properties=properties)) as broker:
        yield broker


def deny_operation(broker, operation, resource):
    rules = {ACLOperation.ALL: ACLPermissionType.ALLOW, operation: ACLPermissionType.DENY}
    with broker.open_admin() as admin:
        admin.create_acls([ACL("User:ANONYMOUS", "*", *rule, resource) for rule in rules.items()])


def serve_in_process(broker, topic, **settings):
    """Run the daemon for at most 60 s in this process, which avoids the start-up time of a new one."""
    settings = Settings(brokers=(broker.address,), topic=topic, **settings)
    stop = StopFlag()
    timer = threading.Timer(60, stop.set)
    timer.start()
    try:
        serve_topics(settings, make_initial_model(settings), Metrics(), stop)
    finally:
        timer.cancel()


def test_new_partition_is_read_from_its_beginning_once_both_topics_have_it(broker, topic, start_member):
    labels = f"{topic}-labels"

    def write_rows(partition, ids):
        broker.write_records(topic, [make_record(partition, id=i, x=ROWS[i][0]) for i in ids])

    def write_labels(partition, ids):
        broker.write_records(labels, [make_record(partition, id=i, y=ROWS[i][1]) for i in ids])

    for name in (topic, labels):
        broker.create_topic(name, 2)
    write_rows(0, range(900, 910))
    settings = {"labels_topic": labels, "start": "latest", "client_options": "metadata_max_age_ms=500"}
    daemons = [start_member(**settings, stall_timeout=8, session_timeout=6) for _ in range(2)]
    wait_until(lambda: all("Reading partition" in daemon.log_path.read_text() for daemon in daemons))

    def sum_metric(name, **labels):
        return sum(daemon.get_metric(name, **labels) for daemon in daemons)

    reconnections = sum_metric("mbc_reconnections_total")
    broker.add_partitions(topic, 3)
    write_rows(2, range(100))
    wait_until(lambda: sum_metric("mbc_consumer_lag", partition="2") == 100)
    (waiting,) = [daemon for daemon in daemons if f"Not reading partition 2 of {topic}" in daemon.log_path.read_text()]
    write_rows(0, range(100, 110))
    write_labels(0, range(100, 110))
    wait_until(lambda: sum_metric("mbc_records_total", outcome="joined") == 10)
    assert sum_metric("mbc_reconnections_total") == reconnections
    wait_until(lambda: waiting.get("/healthz")[0] == 503)

    broker.add_partitions(labels, 3)
    write_labels(2, range(100))
    wait_until(lambda: read_learned_row_count(broker, topic, partition=2) == 100)
    assert [daemon.get("/healthz")[0] for daemon in daemons] == [200, 200]
    assert sorted(body["id"] for body in read_bodies(broker, f"{topic}.predictions")) == list(range(110))


@pytest.mark.parametrize("group", ["default", "strict"])
def test_topic_creation_complies_with_the_cluster_policy(broker, topic, start_member, group):
    require_tools([] if has_compiler() else ["a Java compiler"])
    broker.create_topic(topic)
    broker.write_records(topic, make_labelled_records(ROWS[:10]))
    stop_after_records(start_member(group=group), 10)
    with broker.open_admin() as admin:
        configs = admin.describe_configs([ConfigResource(ConfigResourceType.TOPIC, f"{group}.state")])
    assert ("segment.bytes" in configs["topic"][f"{group}.state"]) == (group == "default")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"replication_factor": 2}, "Kafka rejected the request to create the topic"),
        ({"topic_configs": {"no.such": "1"}}, "Unknown topic config name: no.such"),
        ({}, "allow the daemon's user to ALTER it"),
    ],
)
def test_rejected_topic_creation_or_expansion_raises_its_cause(broker, topic, settings, message):
    broker.create_topic(topic, 2)
    state = f"mbc-stream.{topic}.state"
    broker.create_topic(state, configs={"cleanup.policy": "compact"})
    resource = ResourcePattern(ResourceType.TOPIC, state)
    allowed = [ACLOperation.READ, ACLOperation.WRITE, ACLOperation.DESCRIBE_CONFIGS]
    with broker.open_admin() as admin:
        admin.create_acls(
            [ACL("User:ANONYMOUS", "*", operation, ACLPermissionType.ALLOW, resource) for operation in allowed]
        )
    with pytest.raises(ValueError, match=message):
        serve_in_process(broker, topic, **settings)


@pytest.mark.parametrize(
    ("resource_type", "name", "operation", "message"),
    [
        (ResourceType.TOPIC, "{}", ACLOperation.READ, "TopicAuthorizationFailedError"),
        (ResourceType.TOPIC, "{}.predictions", ACLOperation.WRITE, "TopicAuthorizationFailedError"),
        (ResourceType.TOPIC, "mbc-stream.{}.state", ACLOperation.WRITE, "TopicAuthorizationFailedError"),
        (ResourceType.TOPIC, "mbc-stream.{}.state", ACLOperation.READ, "TopicAuthorizationFailedError"),
        (ResourceType.TOPIC, "mbc-stream.{}.state", ACLOperation.DESCRIBE_CONFIGS, "DESCRIBE_CONFIGS"),
        (ResourceType.GROUP, "mbc-stream.{}", ACLOperation.READ, "GroupAuthorizationFailedError"),
        (ResourceType.TRANSACTIONAL_ID, "mbc-stream.{}.0", ACLOperation.WRITE, "TransactionalIdAuthorizationFailed"),
    ],
)
def test_missing_permission_raises_its_cause(broker, topic, resource_type, name, operation, message):
    state = f"mbc-stream.{topic}.state"
    broker.create_topic(topic)
    broker.create_topic(state, configs={"cleanup.policy": "compact"})
    broker.write_records(topic, make_labelled_records(ROWS[:10]))
    broker.write_records(state, [{"key": b"outdated/0", "value": None}])
    deny_operation(broker, operation, ResourcePattern(resource_type, name.format(topic)))
    with pytest.raises(ValueError, match=message):
        serve_in_process(broker, topic)


def test_group_authorization_error_is_not_treated_as_an_empty_group(broker, topic):
    broker.create_topic(topic)
    deny_operation(broker, ACLOperation.DESCRIBE, ResourcePattern(ResourceType.GROUP, f"mbc-stream.{topic}"))
    settings = Settings(brokers=(broker.address,), topic=topic)
    with pytest.raises(OSError, match="GroupAuthorizationFailedError"), open_group_state(settings, writable=True):
        pass


def test_outage_fails_liveness_and_prompt_shutdown_reports_unsaved_work(broker, topic, start_member):
    broker.create_topic(topic)
    broker.write_records(topic, make_labelled_records(ROWS[:30]))
    unsaved = start_member(checkpoint_interval=1000)
    saved = start_member(group=topic)
    short_timeout_daemon = start_member(group=f"{topic}-short-timeout", stall_timeout=5).wait_until_ready()
    wait_until(
        lambda: unsaved.get_metric("mbc_records_total") == 30 and read_learned_row_count(broker, group=topic) == 30
    )
    broker.close()
    start_time = time.monotonic()
    for daemon in (unsaved, saved):
        daemon.process.terminate()
    assert (unsaved.wait_for_exit(), saved.wait_for_exit()) == (1, 0)
    assert time.monotonic() - start_time < 20  # Any wait for the brokers takes 30 s.
    assert "Stopped without a final checkpoint" in unsaved.log_path.read_text()
    wait_until(
        lambda: (
            short_timeout_daemon.get("/healthz")[0] == 503
            and "so /healthz fails" in short_timeout_daemon.log_path.read_text()
        )
    )

    broker.start()
    stop_after_records(start_member(), 30)
    wait_until(lambda: short_timeout_daemon.get("/healthz")[0] == 200)
    assert read_learned_row_count(broker, topic) == 30
