"""SQLite in WAL mode. The home's lock keeps other writers away."""

from pathlib import Path
from typing import Any

from sqlalchemy import URL, Connection, create_engine, event
from sqlalchemy.exc import OperationalError

from roost.store.backend import Job, StorageUnavailable, T

FILE = "roost.db"


class SQLite:
    def __init__(self, path: Path) -> None:
        if not path.exists():
            path.touch(mode=0o600)  # SQLite gives its side files the mode of this one.
        self.name = str(path)
        self._engine = create_engine(URL.create("sqlite", database=str(path)))
        event.listen(self._engine, "connect", _configure)
        self._writer: Connection | None = None

    def read(self, job: Job[T]) -> T:
        with self._engine.connect() as connection:
            connection.exec_driver_sql("BEGIN")
            return job(connection)

    def write(self, job: Job[T], alone: bool = True) -> T:
        try:
            connection = self._writer = self._writer or self._engine.connect()
            with connection.begin():
                connection.exec_driver_sql("BEGIN IMMEDIATE")
                return job(connection)
        except OperationalError as error:
            hint = " Is the disk full?" if "disk" in str(error.orig) else ""
            message = f"The database cannot be written ({error.orig}).{hint}"
            raise StorageUnavailable(message) from error

    def close(self) -> None:
        if self._writer:
            self._writer.close()
        self._engine.dispose()


def _configure(connection: Any, _: object) -> None:
    for pragma in ("journal_mode = WAL", "synchronous = NORMAL", "foreign_keys = ON"):
        connection.execute(f"PRAGMA {pragma}")
