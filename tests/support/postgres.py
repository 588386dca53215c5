"""A throwaway PostgreSQL cluster on loopback.

`python -m tests.support.postgres COMMAND...` runs a command with HANDOFF_TEST_POSTGRES naming one.
"""

import os
import secrets
import shutil
import signal
import subprocess
import sys
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import psycopg

from tests.support.server import free_port, until
from tests.support.stores import sql

PASSWORD = "throwaway-password"


def binaries():
    """Debian keeps them off the PATH, in a folder per version."""
    found = Path("/usr/lib/postgresql").glob("*/bin/initdb")
    return max(found, key=lambda path: int(path.parts[-3])).parent


def answers(url):
    with suppress(psycopg.OperationalError):
        return sql(url, "SELECT 1")


class Cluster:
    """Keyword arguments are server settings. `Cluster(fsync="off")` is faster, for tests.

    With `copy_of`, it starts with what that cluster holds: a standby that then falls behind.
    """

    def __init__(self, copy_of=None, **settings):
        self.copy_of = copy_of
        self.port = free_port()
        self.url = self.url_of("postgres")
        self.settings = {
            "port": self.port,
            "listen_addresses": "127.0.0.1",
            "unix_socket_directories": "",
            **settings,
        }
        self.process = None

    def url_of(self, database):
        return f"postgresql://handoff:{PASSWORD}@127.0.0.1:{self.port}/{database}"

    def __enter__(self):
        self.directory = Path(tempfile.mkdtemp(prefix="handoff-postgres-"))
        (self.directory / "password").write_text(PASSWORD)
        self._options = {"cwd": self.directory}
        if os.getuid() == 0:  # PostgreSQL refuses to run as root
            self._options |= {"user": "postgres", "group": "postgres", "extra_groups": []}
            for path in (self.directory, self.directory / "password"):
                shutil.chown(path, "postgres")
        options = "-D data -U handoff --pwfile password -A password -E UTF8 --locale C --no-sync"
        # Not bytewise, as in most real databases.
        options += " --locale-provider icu --icu-locale en"
        command = [binaries() / "initdb", *options.split()]
        if self.copy_of:
            options = f"-D data --checkpoint fast --no-sync -d {self.copy_of.url}"
            command = [binaries() / "pg_basebackup", *options.split()]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL, **self._options)
        return self.start()

    def __exit__(self, *_):
        self.thaw()
        self.stop(crash=True)
        shutil.rmtree(self.directory)

    def start(self):
        settings = [f"--{name}={value}" for name, value in self.settings.items()]
        command = [binaries() / "postgres", "-D", "data", *settings]
        with (self.directory / "log").open("a") as log:
            self.process = subprocess.Popen(command, stdout=log, stderr=log, **self._options)
        until(self._ready, timeout=60)
        return self

    def _ready(self):
        assert self.process.poll() is None, (self.directory / "log").read_text()
        return answers(self.url)

    def stop(self, crash=False):
        """A crash writes nothing more, so the next start recovers from the log."""
        self.process.send_signal(signal.SIGQUIT if crash else signal.SIGINT)
        self.process.wait(timeout=60)

    def restart(self, crash=False):
        self.stop(crash)
        self.start()

    def freeze(self):
        """Connections stay open and nothing answers, as when the network drops packets."""
        self._signal_all(signal.SIGSTOP)

    def thaw(self):
        self._signal_all(signal.SIGCONT)

    def _signal_all(self, number):
        if self.process.poll() is None:
            self.process.send_signal(number)
            pid = self.process.pid
            children = subprocess.run(["pgrep", "-P", str(pid)], capture_output=True).stdout
            for child in children.split():
                with suppress(ProcessLookupError):
                    os.kill(int(child), number)

    def sql(self, statement):
        return sql(self.url, statement)

    def database(self):
        """The URL of a new, empty database."""
        name = f"handoff_{secrets.token_hex(6)}"
        self.sql(f"CREATE DATABASE {name}")
        return self.url_of(name)

    @contextmanager
    def pooler(self, url):
        """The URL of a PgBouncer that gives each transaction whichever connection is free."""
        port = free_port()
        (self.directory / "users").write_text(f'"handoff" "{PASSWORD}"\n')
        (self.directory / "pooler.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={self.port}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
            "auth_file = users\npool_mode = transaction\ndefault_pool_size = 3\n"
        )
        pooled = url.replace(f":{self.port}/", f":{port}/")
        with subprocess.Popen(["/usr/sbin/pgbouncer", "-q", "pooler.ini"], **self._options) as run:
            try:
                until(lambda: answers(pooled))
                yield pooled
            finally:
                run.kill()


if __name__ == "__main__":
    with Cluster(fsync="off", max_connections=200) as cluster:
        environ = os.environ | {"HANDOFF_TEST_POSTGRES": cluster.url}
        sys.exit(subprocess.run(sys.argv[1:], env=environ).returncode)
