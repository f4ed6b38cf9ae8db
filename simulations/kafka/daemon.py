"""`mbc-stream serve` as a child process."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import time
import urllib.error
import urllib.request
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from prometheus_client.parser import text_string_to_metric_families

from .broker import TIMEOUT_SECONDS, find_free_port

_open_url = urllib.request.build_opener(urllib.request.ProxyHandler({})).open


def wait_until(condition: Callable[[], Any], timeout: float = TIMEOUT_SECONDS, interval: float = 0.1) -> Any:
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"The condition was not met within timeout={timeout} s.")
        time.sleep(interval)
    return result


class DaemonProcess:
    def __init__(
        self, directory: Path, environment: Mapping[str, str] = {}, stdin: Any = None, **settings: Any
    ) -> None:
        self.address = f"127.0.0.1:{find_free_port()}"
        file_stem = time.monotonic_ns()
        self.log_path = directory / f"{file_stem}.log"
        self.output_path = directory / f"{file_stem}.jsonl"
        flags = [
            f"--{key.replace('_', '-')}" + ("" if value is True else f"={value}")
            for key, value in (settings | {"listen": self.address}).items()
            if value is not False
        ]
        command = [sys.executable, "-m", "mbc_connectors", "serve", *flags]
        with self.log_path.open("wb") as log, self.output_path.open("wb") as output:
            self.process = subprocess.Popen(
                command, stdin=stdin, stdout=output, stderr=log, cwd=directory, env=os.environ | environment
            )

    def get(self, path: str) -> tuple[int, str]:
        """Return the status and the body for `path`. The status is 0 if the connection fails."""
        try:
            with _open_url(f"http://{self.address}{path}", timeout=30) as response:
                return response.status, response.read().decode()
        except urllib.error.HTTPError as error:
            return error.code, ""
        except OSError:
            return 0, ""

    def post(self, path: str, body: Any) -> Any:
        with _open_url(f"http://{self.address}{path}", json.dumps(body).encode(), timeout=30) as response:
            return json.load(response)

    def get_metric(self, name: str, **labels: str) -> float:
        """Return the sum of the samples of the metric `name` that have `labels`."""
        if self.process.poll() is not None:
            raise RuntimeError(f"The daemon has stopped: {self.log_path.read_text()}")
        _, text = self.get("/metrics")
        lines = [line for line in text.splitlines() if line.startswith(name)]  # The parser is slow.
        samples = (sample for family in text_string_to_metric_families("\n".join(lines)) for sample in family.samples)
        return sum(
            sample.value for sample in samples if sample.name == name and labels.items() <= sample.labels.items()
        )

    def wait_until_ready(self) -> DaemonProcess:
        wait_until(lambda: self.get_metric("mbc_ready"))
        return self

    def wait_until_processing(self) -> DaemonProcess:
        wait_until(lambda: self.get_metric("mbc_ready") and self.get_metric("mbc_records_total"))
        return self

    def stop(self) -> int:
        self.process.terminate()
        return self.wait_for_exit()

    def wait_for_exit(self) -> int:
        return self.process.wait(TIMEOUT_SECONDS)

    def close(self) -> None:
        self.process.kill()
        self.process.wait()
