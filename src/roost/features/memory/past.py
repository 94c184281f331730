"""Searches and reads the sessions of a scope, for an agent's tools."""

from datetime import UTC, datetime

from sqlalchemy import ColumnElement, Connection, select

from roost.core.base import Record
from roost.core.errors import NotFound
from roost.core.messages import clip
from roost.core.rows import RunRow
from roost.core.settings.remote import ON_HOST
from roost.features.memory.scope import DEFINED, HOST, Scope
from roost.features.search.excerpts import Excerpts
from roost.features.search.finding import Finder
from roost.features.search.index import label
from roost.features.search.matching import Query
from roost.features.search.said import said_in
from roost.features.search.words import terms_of
from roost.store.sessions import DELETED, views
from roost.store.tables.work import runs, sessions

MAX_SESSIONS = 10
EXCERPT_CHARACTERS = 300
NEIGHBOURS = 2
# For all the messages of the run that is asked for, and of each of its neighbours.
RUN_CHARACTERS, NEIGHBOUR_CHARACTERS = 16_000, 2000


class Found(Record):
    id: str
    title: str
    last_used: str
    around: str | None
    excerpt: str


class PastRun(Record):
    id: str
    at: str
    said: str


class Part(Record):
    runs: list[PastRun]
    earlier: str | None
    later: str | None
    """Each is the `around` that reads on, or None at that end of the session."""


def search(connection: Connection, scope: Scope, asking: RunRow, words: str) -> list[Found]:
    if not (terms := terms_of(words)):
        return []
    labels = [[label("owner", scope.namespace, scope.owner)], [label("agent", scope.agent_id)]]
    # The question itself has the words, and would always be the first result.
    query = Query(terms, labels, [*_within(scope), runs.c.number != asking.number])
    finder = Finder(connection, query)
    hits = finder.sessions(MAX_SESSIONS)
    found = views(connection, [hit.session_id for hit in hits])
    matches = finder.matches(hits, Excerpts(terms, EXCERPT_CHARACTERS))
    return [
        Found(
            id=hit.session_id,
            title=found[hit.session_id].summary,
            last_used=f"{found[hit.session_id].updated_at:%Y-%m-%d}",
            around=match.run_id,
            excerpt=match.excerpt,
        )
        for hit, match in zip(hits, matches, strict=True)
    ]


def read(connection: Connection, scope: Scope, session_id: str, around: str | None) -> Part:
    """Gives a run and its neighbours. Without `around`, that run is the session's last."""
    query = select(*runs.c["id", "number", "created_at"]).join(sessions).order_by(runs.c.number)
    query = query.where(sessions.c.id == session_id, sessions.c.updated_at != DELETED)
    rows = connection.execute(query.where(*_within(scope))).all()
    ids = [row.id for row in rows]
    if not ids or (around and around not in ids):
        raise NotFound("run" if ids else "session")
    middle = ids.index(around or ids[-1])
    start, end = max(0, middle - NEIGHBOURS), middle + NEIGHBOURS + 1
    said = said_in(connection, [row.number for row in rows[start:end]])
    shown = []
    for run_id, number, created_at in rows[start:end]:
        text = "\n".join(f"{one.sender or 'you'}: {one.text}" for one in said[number])
        limit = RUN_CHARACTERS if run_id == ids[middle] else NEIGHBOUR_CHARACTERS
        at = datetime.fromtimestamp(created_at, UTC).isoformat(timespec="minutes")
        shown.append(PastRun(id=run_id, at=at, said=clip(text, limit)))
    earlier, later = ids[start - 1] if start else None, ids[end] if end < len(ids) else None
    return Part(runs=shown, earlier=earlier, later=later)


def _within(scope: Scope) -> list[ColumnElement[bool]]:
    place: ColumnElement[bool] = ~sessions.c.cwd.startswith(ON_HOST)
    if scope.definer.startswith(HOST):
        place = sessions.c.cwd == ON_HOST + scope.definer.removeprefix(HOST)
    return [
        runs.c.namespace == scope.namespace,
        runs.c.agent_id == scope.agent_id,
        runs.c.session_owner == scope.owner,
        runs.c.own_key == (scope.definer == DEFINED),
        place,
    ]
