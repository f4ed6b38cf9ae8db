"""Harnesses that run parts of the daemon in the test's own process."""

import concurrent.futures
import contextlib
import http.client
import json

from mbc_connectors.daemon.config import Settings
from mbc_connectors.daemon.health import Health
from mbc_connectors.daemon.metrics import Metrics
from mbc_connectors.daemon.model_factory import make_initial_model
from mbc_connectors.daemon.modes import DEFAULT_MODEL_KEY
from mbc_connectors.daemon.processor import PartitionProcessor
from mbc_connectors.daemon.records import Record
from mbc_connectors.daemon.runner import LoopCallQueue, StopFlag
from mbc_connectors.daemon.state.directory_store import DirectoryStore
from mbc_connectors.daemon.transports.file.file_transport import serve_file
from mbc_connectors.daemon.transports.http.http_transport import serve_http
from mbc_connectors.daemon.transports.http.server import run_http_server

from mbc_stream import MBC
from simulations.kafka.broker import find_free_port
from simulations.kafka.daemon import wait_until


class MemoryStore(dict):
    """A `BlobStore` in a dict."""

    def list_names(self):
        return list(self)

    def read(self, name):
        return self.get(name, b"")

    def write(self, name, data):
        self[name] = data

    def remove(self, name):
        del self[name]


class ProcessorHarness:
    """Feeds a `PartitionProcessor` one record at a time, from partition 0 of the topic "t"."""

    def __init__(self, store=None, **settings):
        self.settings = Settings(**settings)
        self.store = MemoryStore() if store is None else store
        self.offset = 0
        self.restart()

    @property
    def model(self):
        return self.processor.models.get(DEFAULT_MODEL_KEY)

    def send(self, value=None, seconds=0, **fields):
        """Process the record with these JSON `fields`, or with the raw `value`. Return its decoded results."""
        if fields:
            value = json.dumps(fields).encode()
        timestamp = None if seconds is None else 1000 * seconds
        record = Record("t", 0, self.offset, timestamp, None, value)
        self.offset += 1
        return [json.loads(result.body) for result in self.processor.process_batch([record])]

    def send_all(self, *records):
        """Process each dict of fields, and return the outcomes."""
        outcomes = []
        for record in records:
            self.send(**record)
            outcomes += self.processor.outcomes
        return outcomes

    def restart(self):
        """Discard the state in memory, as a crash does, and restore the last checkpoint."""
        self.processor = PartitionProcessor(0, self.settings, make_initial_model(self.settings), self.store)

    def save_and_restart(self):
        self.processor.write_checkpoint()
        self.restart()


class InProcessDaemon:
    """Runs the HTTP server and the processing loop in threads, so that a test can patch them."""

    def __init__(self, state_directory, host="127.0.0.1", **settings):
        port = find_free_port()
        self.address = f"127.0.0.1:{port}"
        self.settings = Settings(**{"http": True, "listen": f"{host}:{port}", "state": str(state_directory)} | settings)
        self.metrics = Metrics(Health(300))
        self.call_queue = LoopCallQueue()

    @contextlib.contextmanager
    def run_server_only(self):
        with run_http_server(self.settings, self.metrics, self.call_queue) as self.request_queue:
            yield self.address

    @contextlib.contextmanager
    def run(self):
        stop = StopFlag()
        with self.run_server_only(), concurrent.futures.ThreadPoolExecutor(1) as pool:
            model = make_initial_model(self.settings)
            loop = pool.submit(
                serve_http, self.settings, model, self.metrics, stop, self.call_queue, self.request_queue
            )
            try:
                wait_until(lambda: self.metrics.health.is_ready or loop.done(), interval=0.005)
                yield self.address
            finally:
                stop.set()
                loop.result()

    def get_metric(self, name, **labels):
        return self.metrics.registry.get_sample_value(name, labels)


def call_endpoint(address, path, body=None, headers=None):
    """Send a POST, or a GET if `body` is None. Return the status and the response body, decoded if it is JSON."""
    data = json.dumps(body) if isinstance(body, dict | list) else body
    with contextlib.closing(http.client.HTTPConnection(address, timeout=60)) as connection:
        connection.request("GET" if body is None else "POST", path, data, headers or {})
        response = connection.getresponse()
        content = response.read()
    is_json = response.getheader("Content-Type", "").startswith("application/json")
    return response.status, json.loads(content) if is_json else content


def post_records(address, body, query="", headers=None):
    status, response = call_endpoint(address, f"/records{query}", body, headers)
    assert status == 200, response
    return response


def get_outcomes(responses):
    return [response["outcome"] for response in responses]


def load_stored_model(state_directory, key=DEFAULT_MODEL_KEY, **settings):
    with contextlib.closing(DirectoryStore(state_directory)) as store:
        return PartitionProcessor(0, Settings(**settings), MBC(), store).models.get(key)


def run_file_daemon(output_path, **settings):
    """Process the input `file` to its end, and return the decoded results, which pass through `output_path`."""
    settings = Settings(**settings)
    with output_path.open("w") as output, contextlib.redirect_stdout(output):
        serve_file(settings, make_initial_model(settings), Metrics(), StopFlag())
    return [json.loads(line) for line in output_path.read_text().splitlines()]


def get_class_tables(model):
    """Return the model's row count and the probability tables of its classes."""
    return model.rows, {name: model.network.tables[name].round(9).tolist() for name in model.classes}
