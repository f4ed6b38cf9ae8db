import contextlib
import fcntl
import shutil
import subprocess
import uuid
from pathlib import Path

import pytest

import mbc_stream
from simulations.kafka.broker import Broker, fetch_jars, find_missing_tools
from simulations.kafka.daemon import DaemonProcess
from tests.daemon_helpers import InProcessDaemon
from tests.helpers import require_tools


@pytest.fixture(scope="session")
def jars():
    require_tools(find_missing_tools())
    with Path(__file__).open() as lock:  # Parallel workers share the jars, so only one may fetch them.
        fcntl.flock(lock, fcntl.LOCK_EX)
        fetch_jars()


@pytest.fixture(scope="session")
def broker(jars, tmp_path_factory):
    """Start a broker that also offers mutual TLS, and SASL over TLS. Both sides share one certificate."""
    require_tools([] if shutil.which("openssl") else ["openssl"])
    directory = tmp_path_factory.mktemp("kafka")
    request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*request.split(), "-keyout", "key.pem", "-out", "cert.pem"], cwd=directory, check=True)
    (directory / "both.pem").write_text((directory / "key.pem").read_text() + (directory / "cert.pem").read_text())
    modules = "org.apache.kafka.common.security"
    properties = {
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": directory / "both.pem",
        "ssl.truststore.type": "PEM",
        "ssl.truststore.location": directory / "cert.pem",
        "ssl.client.auth": "required",
        "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-512,OAUTHBEARER",
        "listener.name.sasl_ssl.plain.sasl.jaas.config": f'{modules}.plain.PlainLoginModule required user_me="s3cret";',
        "listener.name.sasl_ssl.scram-sha-512.sasl.jaas.config": f"{modules}.scram.ScramLoginModule required;",
        # The broker accepts unsigned tokens.
        "listener.name.sasl_ssl.oauthbearer.sasl.jaas.config": (
            f'{modules}.oauthbearer.OAuthBearerLoginModule required unsecuredLoginStringClaim_sub="broker";'
        ),
    }
    with contextlib.closing(Broker(directory, ["SSL", "SASL_SSL"], properties)) as broker:
        yield broker


@pytest.fixture
def start_daemon(tmp_path):
    """Return a function that starts a daemon process. Teardown kills those that are still running."""
    mbc_stream.compile_kernels()  # A daemon that had to compile would exceed the tests' timeouts.
    daemons = []

    def start(**settings):
        daemons.append(DaemonProcess(tmp_path, **settings))
        return daemons[-1]

    yield start
    for daemon in daemons:
        daemon.close()
        print(daemon.log_path.read_text()[-3000:])


@pytest.fixture
def topic():
    return f"t{uuid.uuid4().hex[:8]}"


@pytest.fixture
def start_member(start_daemon, broker, topic):
    """Return a function that starts a daemon on `topic`, with short intervals."""
    short_intervals = {"session_timeout": 2, "checkpoint_interval": 0.5, "commit_interval": 0.2, "window": 300}
    return lambda **settings: start_daemon(**{"brokers": broker.address, "topic": topic} | short_intervals | settings)


@pytest.fixture
def daemon_settings():
    return {}


@pytest.fixture
def address(tmp_path, daemon_settings):
    """Run an in-process HTTP daemon, and return its address."""
    with InProcessDaemon(tmp_path, **daemon_settings).run() as address:
        yield address
