"""Reads the events of a session, whose runs count in the order of their numbers."""

import json
from collections.abc import Generator
from contextlib import closing

from sqlalchemy import Connection, or_, select

from roost.core.rows import EventRow, RunRow
from roost.core.run import UNFINISHED, Position, TranscriptEntry, TranscriptPage
from roost.store.db.statements import fetch_all
from roost.store.events import PAGE_CHARACTERS, last_id
from roost.store.tables.work import events, runs

DELTA = "partial_message"
_ENDS_TEXT = or_(
    events.c.type == "assistant",
    (events.c.type == "system") & events.c.data.contains('"subtype":"resumed"'),
)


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
    pieces: list[list[str]] = []
    older, oldest, size = None, end, 0
    with closing(_backwards(connection, session_id, end)) as found:
        for run_id, sent_at, row in found:
            data = json.loads(row.data)
            if not (entries and _is_same_text(entries[-1], run_id, data)):
                if len(entries) == limit or size > PAGE_CHARACTERS:
                    older = str(oldest)
                    break
                at = str(Position(row.run, row.id))
                entry = TranscriptEntry(id=at, run_id=run_id, type=row.type, data=data)
                entries.append(entry.sent(sent_at) if row.type == "user" else entry)
                pieces.append([])
            if row.type == DELTA and "text" in data["partial"]:
                pieces[-1].append(data["partial"]["text"])
            oldest, size = Position(row.run, row.id), size + len(row.data)
    for entry, texts in zip(entries, pieces, strict=True):
        if texts:
            entry.data["partial"]["text"] = "".join(reversed(texts))
    return TranscriptPage(entries=entries, older=older, after=str(max(end, Position(end.run))))


def _end(connection: Connection, session_id: str) -> Position:
    """Gives the latest position. Events of a run cancelled in the queue wait their turn."""
    numbers = select(runs.c.number).filter_by(session_id=session_id).limit(1)
    first = connection.scalar(numbers.where(runs.c.state.in_(UNFINISHED)).order_by(runs.c.number))
    number = first or connection.scalar(numbers.order_by(runs.c.number.desc())) or 0
    return Position(number, last_id(connection, number))


def _backwards(
    connection: Connection, session_id: str, end: Position
) -> Generator[tuple[str, float, EventRow], None, None]:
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
        with connection.execute(log.execution_options(yield_per=200)) as rows:
            yield from ((run.id, run.created_at, EventRow._make(row)) for row in rows)


def _is_same_text(later: TranscriptEntry, run_id: str, data: dict[str, dict[str, str]]) -> bool:
    if later.type != DELTA or later.run_id != run_id or "text" not in data.get("partial", ()):
        return False
    return bool(later.data["partial"]["type"] == data["partial"]["type"])
