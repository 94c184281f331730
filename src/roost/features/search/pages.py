"""Makes the pages of sessions and of runs that a search gives."""

from sqlalchemy import Connection

from roost.core.access import Principal
from roost.core.rows import Page, RunFilter, page
from roost.core.run import Match, Run, Session
from roost.features.search.excerpts import Excerpts
from roost.features.search.finding import Finder, query_of
from roost.features.search.words import terms_of
from roost.store import runs, sessions


def of_sessions(
    connection: Connection,
    principal: Principal,
    words: str,
    agent_id: str | None,
    limit: int,
    skipped: int,
) -> Page[Session]:
    """Gives those whose title matches, and then the others by their newest match."""
    if not (terms := terms_of(words)):
        return Page([], None)
    equal: RunFilter = {"agent_id": agent_id} if agent_id else {}
    finder, excerpts = Finder(connection, query_of(principal, terms, equal)), Excerpts(terms)
    end = skipped + limit
    titles = finder.titled(principal, agent_id, end + 1)
    hits = finder.sessions(end + 1 - len(titles), without=titles)
    found: dict[str, Match] = {}
    for session_id, title in list(titles.items())[skipped:end]:
        excerpt, spans = excerpts.cut(title)
        found[session_id] = Match(run_id=None, entry_id=None, excerpt=excerpt, spans=spans)
    shown = hits[max(0, skipped - len(titles)) : max(0, end - len(titles))]
    for hit, match in zip(shown, finder.matches(shown, excerpts), strict=True):
        found[hit.session_id] = match
    views = sessions.views(connection, found)
    items = [views[one].model_copy(update={"match": match}) for one, match in found.items()]
    return Page(items, str(end) if len(titles) + len(hits) > end else None)


def of_runs(
    connection: Connection,
    principal: Principal,
    words: str,
    equal: RunFilter,
    limit: int,
    below: int | None,
) -> Page[Run]:
    if not (terms := terms_of(words)):
        return Page([], None)
    finder = Finder(connection, query_of(principal, terms, equal))
    hits = page(finder.runs(words, below, limit + 1), limit, lambda h: h, lambda h: h.number)
    rows = runs.with_numbers(connection, [hit.number for hit in hits.items])
    items = [
        runs.view(connection, row).model_copy(update={"match": match})
        for row, match in zip(rows, finder.matches(hits.items, Excerpts(terms)), strict=True)
    ]
    return Page(items, hits.cursor)
