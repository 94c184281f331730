"""Reads the events of a session, whose runs count in the order of their numbers."""

import json
from collections.abc import Generator
from contextlib import closing
from itertools import groupby
from typing import NamedTuple

from pydantic_core import to_json
from sqlalchemy import Connection, or_, select

from roost.core.base import Json
from roost.core.rows import EventRow, RunRow
from roost.core.run import UNFINISHED, Position, TranscriptEntry, TranscriptPage
from roost.store.db.statements import fetch_all
from roost.store.events import last_id
from roost.store.tables.work import events, runs

DELTA = "partial_message"
PAGE_BYTES = 2**18
"""No page's JSON is longer, unless it holds only one entry."""
_FRAME_BYTES = 128  # What a page's JSON holds beside its entries.
_BATCH_ROWS = 25
_ENDS_TEXT = or_(
    events.c.type == "assistant",
    (events.c.type == "system") & events.c.data.contains('"subtype":"resumed"'),
)


class _Found(NamedTuple):
    run_id: str
    sent_at: float
    row: EventRow
    data: Json


def next_run(connection: Connection, session_id: str, after: Position) -> RunRow | None:
    """Gives the run that the next event will come from."""
    query = select(runs).filter_by(session_id=session_id).where(runs.c.number >= after.run)
    for run in fetch_all(connection, RunRow, query.order_by(runs.c.number).limit(2)):
        is_open = run.number > after.run or run.state in UNFINISHED
        if is_open or last_id(connection, run.number) > after.event:
            return run
    return None


def page(
    connection: Connection, session_id: str, before: Position | None, limit: int
) -> TranscriptPage:
    end = Position(before.run, before.event - 1) if before else _end(connection, session_id)
    entries: list[TranscriptEntry] = []
    older, oldest, size = None, end, _FRAME_BYTES
    with closing(_entries(connection, session_id, end)) as found:
        for entry, start in found:
            size += len(to_json(entry)) + 1
            if len(entries) == limit or (entries and size > PAGE_BYTES):
                older = str(oldest)
                break
            entries.append(entry)
            oldest = start
    return TranscriptPage(entries=entries, older=older, after=str(max(end, Position(end.run))))


def _entries(
    connection: Connection, session_id: str, end: Position
) -> Generator[tuple[TranscriptEntry, Position], None, None]:
    """Yields entries from `end` back, each with the position of the first event that it holds."""
    with closing(_backwards(connection, session_id, end)) as found:
        for _, group in groupby(found, _entry_key):
            (run_id, sent_at, row, data), *earlier = group
            at = start = Position(row.run, row.id)
            if earlier:
                texts = [one.data["partial"]["text"] for one in reversed(earlier)]
                data["partial"]["text"] = "".join([*texts, data["partial"]["text"]])
                start = Position(row.run, earlier[-1].row.id)
            entry = TranscriptEntry(id=str(at), run_id=run_id, type=row.type, data=data)
            yield entry.sent(sent_at) if row.type == "user" else entry, start


def _entry_key(event: _Found) -> tuple[int, int | str]:
    """Is the same for deltas of one text, which are joined, and differs for all other events."""
    is_text = event.row.type == DELTA and "text" in event.data["partial"]
    return event.row.run, event.data["partial"]["type"] if is_text else event.row.id


def _end(connection: Connection, session_id: str) -> Position:
    """Gives the latest position. Events of a run cancelled in the queue wait their turn."""
    numbers = select(runs.c.number).filter_by(session_id=session_id).limit(1)
    first = connection.scalar(numbers.where(runs.c.state.in_(UNFINISHED)).order_by(runs.c.number))
    number = first or connection.scalar(numbers.order_by(runs.c.number.desc())) or 0
    return Position(number, last_id(connection, number))


def _backwards(
    connection: Connection, session_id: str, end: Position
) -> Generator[_Found, None, None]:
    """Yields events from `end` back, without the deltas that a later event makes whole."""
    earlier = select(runs.c.number, runs.c.id, runs.c.created_at).filter_by(session_id=session_id)
    earlier = earlier.where(runs.c.number <= end.run).order_by(runs.c.number.desc())
    for run in connection.execute(earlier).all():
        log = select(events.c.id).where(events.c.run == run.number).order_by(events.c.id.desc())
        whole = connection.scalar(log.where(_ENDS_TEXT).limit(1)) or 0
        log = log.with_only_columns(events)
        log = log.where((events.c.type != DELTA) | (events.c.id > whole))
        if run.number == end.run:
            log = log.where(events.c.id <= end.event)
        with connection.execute(log.execution_options(yield_per=_BATCH_ROWS)) as rows:
            for row in map(EventRow._make, rows):
                yield _Found(run.id, run.created_at, row, json.loads(row.data))
