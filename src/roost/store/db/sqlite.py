"""Keeps a node's state in SQLite, in WAL mode. The home's lock keeps other writers away."""

import sqlite3
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Connection, create_engine, event
from sqlalchemy.exc import OperationalError

from roost.store.db import reserve
from roost.store.db.backend import Job, StorageUnavailable, T

FILE = "roost.db"
SHRINK_PAGES = 128
INCREMENTAL = 2  # A value of PRAGMA auto_vacuum.


class SQLite:
    revision: str | None = None
    readers = 2
    writers = 1

    def __init__(self, path: Path) -> None:
        if not path.exists():
            path.touch(mode=0o600)  # SQLite gives its side files the mode of this one.
        self.name = str(path)
        self._path = path
        self._engine = create_engine(URL.create("sqlite", database=str(path)))
        event.listen(self._engine, "connect", _configure)
        self._writer: Connection | None = None
        self._writing = threading.RLock()

    def read(self, job: Job[T], snapshot: bool = True) -> T:
        with self._engine.connect() as connection:
            connection.exec_driver_sql("BEGIN")
            return job(connection)

    def write(self, job: Job[T], exclusive: bool = True) -> T:
        try:
            with self._writing, (connection := self._connect()).begin():
                connection.connection.cursor().execute("BEGIN IMMEDIATE")
                return job(connection)
        except OperationalError as error:
            raise _unavailable(error.orig) from error
        except sqlite3.OperationalError as error:
            raise _unavailable(error) from error

    def write_from_reserve(self, job: Job[T]) -> T:
        """Writes on a full disk, with the space that the reserve holds back."""
        with self._writing, self._reserve_released():
            return self.write(job)

    def shrink(self) -> bool:
        """Gives some unused pages back to the file system, and says whether it could."""
        with self._writing, suppress(StorageUnavailable):
            if self._pragma("auto_vacuum") != INCREMENTAL or not self._pragma("freelist_count"):
                return False
            is_tight = reserve.free_bytes(self._path.parent) < reserve.SIZE_BYTES
            with self._reserve_released() if is_tight else nullcontext(), self._cursor() as cursor:
                # `execute` would stop after the first page.
                cursor.executescript(f"PRAGMA incremental_vacuum({SHRINK_PAGES})")
            if not self._pragma("freelist_count"):
                self._pragma("wal_checkpoint(PASSIVE)")
            return True
        return False

    def allow_shrinking(self) -> None:
        """Rewrites a database that was made unable to shrink, if there is room to do so."""
        with self._writing, suppress(StorageUnavailable):
            has_room = reserve.free_bytes(self._path.parent) > 3 * self._path.stat().st_size
            if has_room and self._pragma("auto_vacuum") != INCREMENTAL:
                with self._cursor() as cursor:
                    cursor.executescript("PRAGMA auto_vacuum = INCREMENTAL; VACUUM")
                self._pragma("wal_checkpoint(TRUNCATE)")

    @contextmanager
    def synced(self) -> Iterator[None]:
        """Makes each commit wait until it, and all before it, would outlast a power cut."""
        with self._writing:
            self._pragma("synchronous = FULL")
            try:
                yield
            finally:
                self._pragma("synchronous = NORMAL")

    def close(self) -> None:
        with self._writing:
            if self._writer:
                self._writer.close()
            self._engine.dispose()

    def _connect(self) -> Connection:
        self._writer = self._writer or self._engine.connect()
        return self._writer

    @contextmanager
    def _reserve_released(self) -> Iterator[None]:
        automatic, secure = self._pragma("wal_autocheckpoint"), self._pragma("secure_delete")
        # Either of these could use up the reserve and give nothing back.
        self._pragma("wal_autocheckpoint = 0")
        self._pragma("secure_delete = FAST")
        try:
            with reserve.lent(self._path.parent):
                self._empty_log()
                yield
                self._empty_log()
        finally:
            self._pragma(f"wal_autocheckpoint = {automatic}")
            self._pragma(f"secure_delete = {('OFF', 'ON', 'FAST')[secure]}")

    def _empty_log(self) -> None:
        """Moves the write-ahead log into the database, unless that would fill the disk."""
        size = self._pragma("page_count") * self._pragma("page_size")
        if size - self._path.stat().st_size < reserve.free_bytes(self._path.parent):
            with suppress(StorageUnavailable):
                self._pragma("wal_checkpoint(TRUNCATE)")

    def _pragma(self, text: str) -> int:
        with self._cursor() as cursor:
            row = cursor.execute(f"PRAGMA {text}").fetchone()
        return int(row[0]) if row else 0

    @contextmanager
    def _cursor(self) -> Iterator[Any]:
        """Gives the driver's own cursor, for statements that cannot be in a transaction."""
        try:
            with closing(self._connect().connection.cursor()) as cursor:
                yield cursor
        except sqlite3.OperationalError as error:
            raise _unavailable(error) from error


def _unavailable(cause: BaseException | None) -> StorageUnavailable:
    hint = " Is the disk full? Deleting sessions makes room." if "disk" in str(cause) else ""
    return StorageUnavailable(f"The database cannot be written ({cause}).{hint}")


def _configure(connection: Any, _: object) -> None:
    if not connection.execute("PRAGMA page_count").fetchone()[0]:
        connection.execute("PRAGMA auto_vacuum = INCREMENTAL")
    for pragma in ("journal_mode = WAL", "synchronous = NORMAL", "foreign_keys = ON"):
        connection.execute(f"PRAGMA {pragma}")
