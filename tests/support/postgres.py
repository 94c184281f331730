"""A real PostgreSQL on loopback, which the tests start themselves."""

import itertools
import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import psycopg

from support.server import free_port, until
from support.system import need

PASSWORD = "pg-test-password"
# No test cuts the power, and a killed process loses nothing that the kernel has.
SETTINGS = {
    "fsync": "off",
    "listen_addresses": "127.0.0.1",
    "unix_socket_directories": "",
    "shared_buffers": "32MB",
    "max_connections": "200",
}


class Postgres:
    def __init__(self):
        need("pg_ctlcluster")
        versions = Path("/usr/lib/postgresql").glob("*/bin/initdb")
        self.bin = max(versions, key=lambda path: float(path.parts[-3])).parent
        self.port = free_port()
        self._names = (f"test_{number}" for number in itertools.count())
        # PostgreSQL refuses to run as root, and no other user can enter pytest's folders.
        self.folder = Path(tempfile.mkdtemp(prefix="roost-postgres-"))
        self._as = {"cwd": self.folder, "stdin": subprocess.DEVNULL}
        if os.geteuid() == 0:
            shutil.chown(self.folder, "postgres")
            self._as |= {"user": "postgres", "group": "postgres", "extra_groups": []}
        (self.folder / "password").write_text(PASSWORD)
        options = ["--username=roost", "--pwfile=password", "--auth=password", "--no-sync"]
        # A locale that does not order by bytes, as most real databases have.
        options += ["--encoding=UTF8", "--locale=C", "--locale-provider=icu", "--icu-locale=en"]
        command = [self.bin / "initdb", "data", *options]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL, **self._as)
        self.start()

    def url(self, name):
        return f"postgresql://roost:{PASSWORD}@127.0.0.1:{self.port}/{name}"

    def create(self, like="template1"):
        """The URL of a new database, which is empty or a copy of the one at the URL `like`."""
        name, template = next(self._names), like.rpartition("/")[2]
        execute(self.url("postgres"), f"CREATE DATABASE {name} TEMPLATE {template}")
        return self.url(name)

    def drop(self, url):
        execute(self.url("postgres"), f"DROP DATABASE {url.rpartition('/')[2]} WITH (FORCE)")

    def start(self):
        settings = [f"--{name}={value}" for name, value in SETTINGS.items()]
        command = [self.bin / "postgres", "-D", "data", "-p", str(self.port), *settings]
        with (self.folder / "log").open("a") as log:
            self.process = subprocess.Popen(command, stdout=log, stderr=log, **self._as)
        until(self._is_up)

    def stop(self, crash=False):
        """With `crash` it writes nothing more, and must recover at its next start."""
        self.process.send_signal(signal.SIGQUIT if crash else signal.SIGINT)
        self.process.wait()

    def restart(self, crash=False):
        self.stop(crash)
        self.start()

    def close(self):
        self.stop(crash=True)
        shutil.rmtree(self.folder)

    def _is_up(self):
        assert self.process.poll() is None, (self.folder / "log").read_text()
        try:
            return execute(self.url("postgres"), "SELECT 1")
        except psycopg.OperationalError:
            return False


def execute(url, statement):
    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(statement)
        return cursor.fetchall() if cursor.description else []
