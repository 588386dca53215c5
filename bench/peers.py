"""What Handoff is compared with, each as a child process on loopback. Each yields its port."""

import json
import socket
import subprocess
import sys
from contextlib import contextmanager

from tests.support.server import Server, free_port, until


@contextmanager
def _serving(directory, port, *command, **options):
    log = directory / f"{command[0]}.log"

    def listening():
        assert process.poll() is None, log.read_text()
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with log.open("w") as output:
        process = subprocess.Popen(command, cwd=directory, stdout=output, stderr=output, **options)
    try:
        until(listening, timeout=60)
        yield port
    finally:
        process.kill()
        process.wait()


def redis(directory):
    """As it is usually run: a write is acknowledged before it is on the disk."""
    port = free_port()
    return _serving(directory, port, "redis-server", "--bind", "127.0.0.1", "--port", str(port))


def webdis(directory, redis_port):
    port = free_port()
    settings = {
        "redis_host": "127.0.0.1",
        "redis_port": redis_port,
        "http_host": "127.0.0.1",
        "http_port": port,
        "threads": 2,
        "daemonize": False,
        "verbosity": 0,
        "logfile": "webdis.log",
    }
    (directory / "webdis.json").write_text(json.dumps(settings))
    return _serving(directory, port, "webdis", "webdis.json")


def etcd(directory):
    port = free_port()
    clients, members = f"http://127.0.0.1:{port}", f"http://127.0.0.1:{free_port()}"
    return _serving(
        directory,
        port,
        "etcd",
        f"--listen-client-urls={clients}",
        f"--advertise-client-urls={clients}",
        f"--listen-peer-urls={members}",
        f"--initial-advertise-peer-urls={members}",
        f"--initial-cluster=default={members}",
        env={"PATH": "/usr/bin", "ETCD_UNSUPPORTED_ARCH": "arm64"},
    )


@contextmanager
def flask(directory, redis_port):
    server = Server(directory / "flask")
    server.start([sys.executable, "-m", "bench.baseline", str(redis_port)])
    try:
        yield server.port
    finally:
        server.kill()
