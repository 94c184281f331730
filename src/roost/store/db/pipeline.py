"""Saves round trips to PostgreSQL: a statement waits until the result of a later one is needed."""

import re
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, Self

import psycopg

from roost.store.db.backend import UNMET, Unmet

# A requirement that is not met fails as a text that is no number.
_UNMET = re.compile(f"{UNMET}([a-z ]+)")
_NO_NUMBER = "22P02"


class PipelinedConnection(psycopg.Connection[Any]):
    """Sends the statements that it holds back in one round trip with the next that is executed."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._unsent: list[Callable[[], object]] = []

    def hold_back(self, sql: str, values: Any = None) -> psycopg.Cursor[Any]:
        """Gives a cursor, which has the result once the statement is sent."""
        cursor = psycopg.Cursor(self)
        self._unsent.append(partial(cursor.execute, sql, values))
        return cursor

    def drop_unsent(self) -> None:
        self._unsent = []

    def send(self, *more: Callable[[], object]) -> None:
        """Sends all that is held back, and then `more`. Raises the first error."""
        steps, self._unsent = [*self._unsent, *more], []
        try:
            if len(steps) == 1:
                steps[0]()
            elif steps:
                self._send_together(steps)
        except psycopg.Error as error:
            if error.sqlstate == _NO_NUMBER and (found := _UNMET.search(str(error))):
                raise Unmet(found[1]) from None
            raise

    def _send_together(self, steps: list[Callable[[], object]]) -> None:
        errors = []
        try:
            with self.pipeline():
                try:
                    for step in steps:
                        step()
                except psycopg.Error as error:  # If it left the block, the next would be logged.
                    errors.append(error)
        except psycopg.Error as error:
            errors.append(error)
        if errors:
            raise errors[0]


class PipelinedCursor(psycopg.Cursor[Any]):
    """Executes a statement after those that are held back. An empty one only sends those."""

    connection: PipelinedConnection

    def execute(self, query: Any, params: Any = None, **options: Any) -> Self:
        step = partial(super().execute, query, params, **options)
        if not query:
            self.connection.send()
        elif ";" in query:  # A pipeline takes no script.
            self.connection.send()
            step()
        else:
            self.connection.send(step)
        return self

    def executemany(self, query: Any, params_seq: Iterable[Any], **options: Any) -> None:
        self.connection.send(partial(super().executemany, query, params_seq, **options))
