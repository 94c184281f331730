"""Keeps the index, which has a row for each ended run: its words, and labels of whose it is."""

import hashlib
from collections.abc import Sequence
from functools import lru_cache

from sqlalchemy import Connection, bindparam, delete, exists, insert, select, text

from roost.core.rows import RunRow
from roost.core.run import UNFINISHED
from roost.features.search.said import said_in
from roost.features.search.words import words_of
from roost.store.db.statements import ask, fetch_all, write
from roost.store.tables.base import facts
from roost.store.tables.people import users
from roost.store.tables.search import FTS, HAS_DELETED, run_words, title_words
from roost.store.tables.work import runs, sessions

BATCH_RUNS = 50
COMPACTED_PAGES = 100
_INSERT = insert(run_words).inline()
_REMOVED = select(users.c.name).where(users.c.removed)
_IS_REMOVED = _REMOVED.where(
    (users.c.name == bindparam("owner")) | (users.c.name == bindparam("session_owner"))
)
_MISSING = select(runs).where(
    ~exists().where(run_words.c.run == runs.c.number),
    runs.c.state.not_in(UNFINISHED),
    runs.c.owner.not_in(_REMOVED),
    runs.c.session_owner.not_in(_REMOVED),
)
_MERGE = text(f"INSERT INTO {FTS}({FTS}, rank) VALUES ('merge', :pages)")
_CHANGES = text("SELECT total_changes()")


@lru_cache(maxsize=256)
def label(*names: str) -> str:
    """Gives a word that no text has. A query names it, so that the index itself narrows by it."""
    return "_" + hashlib.blake2b("/".join(names).encode(), digest_size=5).hexdigest()


def add(connection: Connection, run: RunRow) -> None:
    """Indexes a run that has just ended, unless it is a removed user's."""
    names = {"owner": run.owner, "session_owner": run.session_owner}
    removed = ask(connection, _IS_REMOVED, names)
    words = _words(connection, run)
    if not removed():
        write(connection, _INSERT, {"run": run.number, "words": words})


def read_missing(connection: Connection, below: int) -> dict[int, str]:
    """Gives the words of the newest runs before that number which are not in the index."""
    query = _MISSING.where(runs.c.number < below).order_by(runs.c.number.desc()).limit(BATCH_RUNS)
    return {run.number: _words(connection, run) for run in fetch_all(connection, RunRow, query)}


def add_missing(connection: Connection, words: dict[int, str]) -> None:
    """Indexes those of the runs that still lack it. One may have been deleted since it was read."""
    numbers = _MISSING.with_only_columns(runs.c.number).where(runs.c.number.in_(words))
    if rows := [{"run": one, "words": words[one]} for one in sorted(connection.scalars(numbers))]:
        write(connection, _INSERT, *rows)


def set_title(connection: Connection, session_id: str, title: str | None) -> None:
    connection.execute(delete(title_words).filter_by(session_id=session_id))
    if title:
        row = {"session_id": session_id, "words": words_of([title])}
        connection.execute(insert(title_words), row)


def remove_of(connection: Connection, user: str) -> None:
    """Takes out a user's sessions, and their runs in the sessions of others."""
    theirs = select(runs.c.number).where((runs.c.owner == user) | (runs.c.session_owner == user))
    connection.execute(delete(run_words).where(run_words.c.run.in_(theirs)))
    named = select(sessions.c.id).filter_by(owner=user)
    connection.execute(delete(title_words).where(title_words.c.session_id.in_(named)))


def needs_compacting(connection: Connection) -> bool:
    """Says whether SQLite's index still holds deleted words, which it only marks as deleted."""
    is_marked = connection.scalar(select(facts.c.value).filter_by(name=HAS_DELETED))
    return connection.dialect.name == "sqlite" and is_marked is not None


def compact_some(connection: Connection, is_first: bool) -> bool:
    """Does a step of merging SQLite's index into one piece, and says whether more are needed."""
    marks = facts.c.name == HAS_DELETED
    if is_first:
        connection.execute(facts.update().where(marks).values(value="compacting"))
    before = connection.execute(_CHANGES).scalar_one()
    # A negative number starts a merge of everything, and a positive one carries it on.
    connection.execute(_MERGE, {"pages": -COMPACTED_PAGES if is_first else COMPACTED_PAGES})
    if connection.execute(_CHANGES).scalar_one() - before > 1:
        return True
    # A deletion since the first step has reset the value, and so gets a merge of its own.
    connection.execute(delete(facts).where(marks, facts.c.value == "compacting"))
    return False


def _words(connection: Connection, run: RunRow) -> str:
    labels: Sequence[tuple[str, ...]] = (
        ("namespace", run.namespace),
        ("owner", run.namespace, run.session_owner),
        ("agent", run.agent_id),
        ("session", run.session_id),
    )
    # The shortest first, so that a huge attachment does not crowd the answer out.
    texts = sorted((one.text for one in said_in(connection, [run.number])[run.number]), key=len)
    return "".join(f" {label(*names)}" for names in labels) + words_of(texts).rstrip() + " "
