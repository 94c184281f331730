"""Finds the sessions and the runs that a search asks for, each with its excerpt."""

import heapq
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import groupby, islice

from sqlalchemy import ColumnElement, Connection, select

from roost.core.access import EVERYONE, Principal
from roost.core.rows import RunFilter
from roost.core.run import UNFINISHED, Match
from roost.features.search import matching
from roost.features.search.excerpts import Excerpts
from roost.features.search.index import label
from roost.features.search.matching import Hit, Query
from roost.features.search.said import said_in
from roost.features.search.words import Term, matches
from roost.store.runs import conditions
from roost.store.sessions import DELETED
from roost.store.tables.search import title_words
from roost.store.tables.work import runs, sessions
from roost.store.visibility import seen, seen_runs

START_OF_ID = re.compile(r"[0-9a-f][0-9a-f-]{3,35}")
READ_AT_ONCE = 25
_HITS = select(*runs.c["number", "id", "session_id"]).join(sessions)
_HITS = _HITS.where(sessions.c.updated_at != DELETED)


def query_of(principal: Principal, terms: Sequence[Term], equal: RunFilter) -> Query:
    """Makes the query for the runs that a principal sees, and that have those values."""
    labels = [] if principal.is_owner else [list(_reach(principal)) or [label("nothing")]]
    if "agent_id" in equal:
        labels.append([label("agent", equal["agent_id"])])
    if "session_id" in equal:
        labels.append([label("session", equal["session_id"])])
    filters = conditions(equal)
    return Query(terms, labels, [seen_runs(principal), *filters])


def _reach(principal: Principal) -> Iterator[str]:
    for namespace in principal.roles:
        if principal.has("admin", namespace):
            yield label("namespace", namespace)
        else:
            owners = [principal.group] if principal.group else [principal.name, EVERYONE]
            yield from (label("owner", namespace, owner) for owner in owners)


@dataclass(frozen=True)
class Finder:
    """Answers one query."""

    connection: Connection
    query: Query

    def runs(self, typed: str, below: int | None, limit: int) -> list[Hit]:
        """Gives the newest runs that match, or whose id starts with what was typed."""
        others = [*self._unfinished(), *self._with_id(typed.strip().lower())]
        others = sorted((hit for hit in others if not below or hit.number < below), reverse=True)
        with closing(self._indexed(below)) as indexed:
            merged = heapq.merge(others, indexed, reverse=True)
            return [hit for hit, _ in islice(groupby(merged), limit)]

    def sessions(self, limit: int, without: Iterable[str] = ()) -> list[Hit]:
        """Gives each session's newest run that matches, the newest first."""
        found: list[Hit] = []
        known = set(without)
        with closing(self._indexed(None)) as indexed:
            merged = heapq.merge(self._unfinished(), indexed, reverse=True)
            while len(found) < limit and (hit := next(merged, None)):
                if hit.session_id not in known:
                    known.add(hit.session_id)
                    found.append(hit)
        return found

    def titled(self, principal: Principal, agent_id: str | None, limit: int) -> dict[str, str]:
        """Gives the titles that match, by session, the latest first."""
        has_all = [title_words.c.words.contains(term.pattern) for term in self.query.terms]
        named = sessions.c.id.in_(select(title_words.c.session_id).where(*has_all))
        conditions = [named, sessions.c.updated_at != DELETED, seen(sessions, principal)]
        if agent_id:
            conditions.append(sessions.c.agent_id == agent_id)
        query = select(*sessions.c["updated_at", "id", "title"]).where(*conditions)
        # Sorted here, or the database may go through all sessions in their order.
        rows = sorted(map(tuple, self.connection.execute(query)), reverse=True)
        return {session_id: title for _, session_id, title in rows[:limit]}

    def matches(self, found: Sequence[Hit], excerpts: Excerpts) -> Iterator[Match]:
        """Gives each hit's excerpt, from the message that has the most of the words."""
        for start in range(0, len(found), READ_AT_ONCE):
            some = found[start : start + READ_AT_ONCE]
            said = said_in(self.connection, [hit.number for hit in some])
            for hit in some:
                if messages := said[hit.number]:
                    best = max(messages, key=lambda one: excerpts.count(one.text))
                    entry_id, text = str(best.position), best.text
                else:  # It has not started.
                    summary = select(runs.c.summary).filter_by(number=hit.number)
                    entry_id, text = None, self.connection.execute(summary).scalar_one()
                excerpt, spans = excerpts.cut(text)
                yield Match(run_id=hit.run_id, entry_id=entry_id, excerpt=excerpt, spans=spans)

    def _indexed(self, below: int | None) -> matching.Hits:
        return matching.hits(self.connection, self.query, below)

    def _unfinished(self) -> list[Hit]:
        """Gives the runs that are not in the index yet, by the start of their message."""
        rows = self._rows(runs.c.state.in_(UNFINISHED))
        return [hit for hit, summary in rows if matches(self.query.terms, summary)]

    def _with_id(self, start: str) -> list[Hit]:
        if not START_OF_ID.fullmatch(start):
            return []
        return [hit for hit, _ in self._rows(runs.c.id.between(start, f"{start}~"))]

    def _rows(self, narrow: ColumnElement[bool]) -> list[tuple[Hit, str]]:
        """Gives the few runs that an index finds for `narrow`, the newest first, with summaries."""
        query = _HITS.add_columns(runs.c.summary).where(narrow, *self.query.conditions)
        rows = self.connection.execute(query)
        return sorted(((Hit(*row[:3]), row[3]) for row in rows), reverse=True)
