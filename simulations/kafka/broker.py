"""Apache Kafka on loopback, as a single broker or a cluster. It requires Java 17, and Maven for the first download."""

from __future__ import annotations

import contextlib
import shutil
import socket
import subprocess
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer, TopicPartition

JAR_DIRECTORY = Path(__file__).parents[2] / ".kafka_cache"
TIMEOUT_SECONDS = 180  # of any wait for a process. It is long, so that an overloaded machine fails no test.
_JAVA_COMMAND = ("java", "-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1")  # These options shorten the start.


def find_missing_tools() -> list[str]:
    return [tool for tool in (["java"] if JAR_DIRECTORY.exists() else ["java", "mvn"]) if not shutil.which(tool)]


def fetch_jars() -> None:
    if not JAR_DIRECTORY.exists():
        partial = JAR_DIRECTORY.with_name(".partial_kafka_cache")
        pom = Path(__file__).with_name("pom.xml")
        goal = ["dependency:copy-dependencies", f"-DoutputDirectory={partial}"]
        subprocess.run(["mvn", "--batch-mode", "--quiet", "--file", pom, *goal], check=True)
        partial.rename(JAR_DIRECTORY)


def find_free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


class Broker:
    """A broker process with its data in `directory`, which is also on its class path.

    `listeners` are additional security protocols, and `properties` are additional broker configs. The broker starts
    immediately, unless it is node `node_id` of a cluster with the given `controllers`.
    """

    def __init__(
        self,
        directory: Path,
        listeners: Iterable[str] = (),
        properties: Mapping[str, Any] = {},
        controllers: Sequence[str] = (),
        node_id: int = 0,
    ) -> None:
        fetch_jars()
        self.directory = directory
        self.addresses = {name: f"127.0.0.1:{find_free_port()}" for name in ("PLAINTEXT", "CONTROLLER", *listeners)}
        self.address = self.addresses["PLAINTEXT"]
        if controllers:
            self.addresses["CONTROLLER"] = controllers[node_id]
        voters = controllers or [self.addresses["CONTROLLER"]]
        settings = {
            "process.roles": "broker,controller",
            "node.id": node_id,
            "controller.listener.names": "CONTROLLER",
            "controller.quorum.voters": ",".join(f"{node}@{address}" for node, address in enumerate(voters)),
            "listeners": ",".join(f"{name}://{address}" for name, address in self.addresses.items()),
            "listener.security.protocol.map": "CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,SSL:SSL,SASL_SSL:SASL_SSL",
            "log.dirs": directory / "data",
            "auto.create.topics.enable": "false",
            "group.initial.rebalance.delay.ms": 0,
            "group.min.session.timeout.ms": 1000,
            "offsets.topic.num.partitions": 1,
            "offsets.topic.replication.factor": len(voters),
            "transaction.state.log.num.partitions": 1,
            "transaction.state.log.replication.factor": len(voters),
            "transaction.state.log.min.isr": len(voters) // 2 + 1,
            "log.cleaner.backoff.ms": 500,
            "log.cleaner.dedupe.buffer.size": 1 << 22,
            "log.retention.ms": -1,
            **properties,
        }
        (directory / "server.properties").write_text("".join(f"{key}={value}\n" for key, value in settings.items()))
        cluster = ["-t", "bWJjLXN0cmVhbS1sb2NhbA"]
        if self._start_java("kafka.tools.StorageTool", "format", *cluster, "-c").wait():
            raise RuntimeError((directory / "log").read_text()[-2000:])
        if not controllers:
            self.start()

    def start(self) -> None:
        self.launch()
        self.wait_until_ready()

    def launch(self) -> None:
        self.process = self._start_java("kafka.Kafka")

    def wait_until_ready(self) -> None:
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while self.process.poll() is None and time.monotonic() < deadline:
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", int(self.address.rpartition(":")[2]))) == 0:
                    return self.open_admin().close()
            time.sleep(0.1)
        self.close()
        raise RuntimeError((self.directory / "log").read_text()[-2000:])

    def close(self) -> None:
        self.process.kill()
        self.process.wait()

    def open_admin(self) -> Any:
        return KafkaAdminClient(bootstrap_servers=self.address)

    def create_topic(self, topic: str, partitions: int = 1, **options: Any) -> None:
        with self.open_admin() as admin:
            admin.create_topics({topic: {"num_partitions": partitions, **options}}, wait_for_metadata=True)

    def add_partitions(self, topic: str, partitions: int) -> None:
        with self.open_admin() as admin:
            admin.create_partitions({topic: partitions})

    def set_quota(self, client_id: str, quota: str) -> None:
        """Apply `quota`, such as "consumer_byte_rate=500000", to `client_id`."""
        tool = [
            *_JAVA_COMMAND,
            "-cp",
            f"{JAR_DIRECTORY}/*",
            "kafka.admin.ConfigCommand",
            "--bootstrap-server",
            self.address,
        ]
        subprocess.run(
            [*tool, "--alter", "--client", client_id, "--add-config", quota], check=True, capture_output=True
        )

    def write_records(self, topic: str, records: Iterable[Mapping[str, Any]], **options: Any) -> None:
        """Send `records`, each a mapping of arguments for `KafkaProducer.send`."""
        with KafkaProducer(bootstrap_servers=self.address, linger_ms=10, batch_size=1 << 17, **options) as producer:
            errors: list[Exception] = []
            for count, record in enumerate(records, 1):
                producer.send(topic, **record).add_errback(errors.append)
                if count % 20_000 == 0:
                    producer.flush()
        for error in errors:
            raise error

    def read_records(self, topic: str) -> list[Any]:
        """Return all committed records of `topic`."""
        options = {"isolation_level": "read_committed", "fetch_max_wait_ms": 20, "enable_auto_commit": False}
        with KafkaConsumer(bootstrap_servers=self.address, auto_offset_reset="earliest", **options) as consumer:
            partitions = [TopicPartition(topic, partition) for partition in consumer.partitions_for_topic(topic) or ()]
            records: list[Any] = []
            consumer.assign(partitions)
            end_offsets = consumer.end_offsets(partitions) if partitions else {}
            while any(consumer.position(partition) < end for partition, end in end_offsets.items()):
                records += [record for batch in consumer.poll(50).values() for record in batch]
            return records

    def _start_java(self, *arguments: str) -> subprocess.Popen[bytes]:
        classes = f"{JAR_DIRECTORY}/*:{self.directory}"
        command = [*_JAVA_COMMAND, "-cp", classes, *arguments]
        with (self.directory / "log").open("ab") as log:
            return subprocess.Popen([*command, self.directory / "server.properties"], stdout=log, stderr=log)


@contextlib.contextmanager
def run_cluster(directory: Path, broker_count: int = 3) -> Iterator[list[Broker]]:
    """Yield the brokers of a running cluster, indexed by node id."""
    controllers = [f"127.0.0.1:{find_free_port()}" for _ in range(broker_count)]
    with contextlib.ExitStack() as stack:
        brokers = []
        for node_id in range(broker_count):
            broker_directory = directory / f"broker-{node_id}"
            broker_directory.mkdir()
            broker = Broker(broker_directory, controllers=controllers, node_id=node_id)
            broker.launch()
            stack.callback(broker.close)
            brokers.append(broker)
        for broker in brokers:
            broker.wait_until_ready()
        yield brokers
