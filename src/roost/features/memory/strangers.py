"""Finds out from a session's log whether it has read text that strangers may have written.

What a note says cannot show that someone planted it, so only its origin decides.
"""

import json
import re

from sqlalchemy import Connection, insert, select

from roost.core.access import is_shared
from roost.core.rows import RunRow
from roost.core.settings.kinds import kind_of
from roost.engine.agents.catalog import Catalog
from roost.features.memory.scope import causes
from roost.store.db.statements import fetch_all
from roost.store.tables.memory import exposed_sessions
from roost.store.tables.work import events, messages, runs

AGENT = "agent:"
QUOTE = "This replies to the message:"
"""A chat puts this before a message that it quotes, which anyone may have written."""
UNSEEN = "whatever its program fetched, which Roost cannot see"
PASSED_ON = "a part of a session that had read strangers' text"
# Any other tool counts as reading strangers' text, so that a new one is safe until it is listed.
OWN_TOOLS = {
    *("Read", "Write", "Edit", "Glob", "Grep", "Bash", "TodoWrite", "AskUserQuestion", "Skill"),
    *("remember", "forget", "search_sessions", "read_session"),
    *("attach_file", "attach_data", "report_status", "send_message"),
    *("create_schedule", "delete_schedule"),
}
FETCHES = re.compile(r"://|\b(curl|wget|gh|glab|ssh|nc|lynx|w3m)\b")
# An agent, and not a person, is the client at these doors.
AGENTS_ORIGINS = ("task", "a2a", "mcp")


def why_exposed(connection: Connection, catalog: Catalog, session_id: str) -> str | None:
    """Says what of strangers the session has read, as words that follow "has read"."""
    if source_id := _source_of(connection, session_id):
        return UNSEEN if source_id == session_id else PASSED_ON
    in_session = runs.c.session_id == session_id
    for run in fetch_all(connection, RunRow, select(runs).where(in_session)):
        if why := _in_message(connection, run) or _unseen(catalog, run):
            return why
    left = select(messages.c.sender).join(runs).where(in_session)
    if connection.scalar(left.where(messages.c.sender != runs.c.session_owner).limit(1)):
        return "a message that another agent left"
    logged = select(events.c.data).join(runs).where(in_session)
    quotes = logged.where(events.c.type == "user", events.c.data.contains(QUOTE))
    if connection.scalar(quotes.limit(1)):
        return "a message that was quoted in a chat"
    started = logged.where(events.c.type == "tool_started")
    with connection.execute(started) as rows:
        return next(filter(None, (_in_result(stored) for (stored,) in rows)), None)


def mark_exposed(connection: Connection, session_id: str, source_id: str) -> None:
    """Stores what no log shows. The source is the session itself if its own program read it."""
    if not _source_of(connection, session_id):
        connection.execute(
            insert(exposed_sessions).values(session_id=session_id, source_id=source_id)
        )


def _source_of(connection: Connection, session_id: str) -> str | None:
    query = select(exposed_sessions.c.source_id).filter_by(session_id=session_id)
    source_id: str | None = connection.scalar(query)
    return source_id


def _in_message(connection: Connection, run: RunRow) -> str | None:
    if run.owner != run.session_owner and not is_shared(run.session_owner):
        return "another person's message"
    for each in causes(connection, run):
        if (each.origin or "").startswith("webhook:"):
            return "a webhook's payload"
        if each.sender.startswith(AGENT) or each.chain or each.origin in AGENTS_ORIGINS:
            return "another agent's words"
        if each.owner != run.owner:
            return "another person's message"
    return None


def _unseen(catalog: Catalog, run: RunRow) -> str | None:
    """Counts a program that does not report its tool calls, also before it had `memory`."""
    found = catalog.get(run.performer)
    if found is None or not kind_of(found.agent.runtime_name).reports_tools:
        return UNSEEN
    return None


def _in_result(stored: str) -> str | None:
    started = json.loads(stored)
    name = started["tool_name"]
    if name not in OWN_TOOLS:
        return f"what {name[:100]} returned"
    if name == "Bash" and FETCHES.search(str(started["input"])):
        return "the output of a command that goes online"
    return None
