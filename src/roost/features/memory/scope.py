"""Works out from a run whose notes and sessions its agent may have."""

from collections.abc import Iterator
from typing import NamedTuple

from sqlalchemy import Connection

from roost.core.access import EVERYONE, SYSTEM, is_shared
from roost.core.errors import NotFound
from roost.core.rows import RunRow
from roost.engine.agents.catalog import Catalog
from roost.store import run_tree, runs

DEFINED, HOST = "api", "host:"


class Scope(NamedTuple):
    """Says whose a note is. Those who read one session of a scope may read them all."""

    namespace: str
    agent_id: str
    owner: str
    """It is the owner of the sessions: a user, everyone, or a chat group."""
    definer: str
    """It tells apart agents that have had one id: the node's own, the API's, and a host's."""


def scope_of(catalog: Catalog, run: RunRow) -> Scope | None:
    """Gives the scope of the agent that was asked. A fallback needs `memory` too to share it."""
    asked, performer = catalog.get(run.agent_id), catalog.get(run.performer)
    if not (asked and performer and asked.agent.memory and performer.agent.memory):
        return None
    host = asked.agent.host_name
    if performer.agent.host_name != host:
        return None
    definer = HOST + host if host else DEFINED if run.own_key else ""
    return Scope(run.namespace, run.agent_id, run.session_owner, definer)


def why_closed(connection: Connection, catalog: Catalog, run: RunRow) -> str | None:
    """Says why a run may not read its scope: someone outside it would get, or steer, the answer."""
    if run.session_owner == EVERYONE:  # Its one session holds all of that anyway.
        return None
    if not is_shared(run.session_owner) and run.owner != run.session_owner:
        return "this is another person's session"
    for each in causes(connection, run):
        if (each.origin or "").startswith("webhook:"):
            return "a webhook started this work"
        if each.chain:
            return "an agent on another node sent this work"
    for above in run_tree.ancestors(connection, run):
        is_alike = (above.namespace, above.session_owner) == (run.namespace, run.session_owner)
        if not (is_alike or above.namespace == SYSTEM):
            return "the answer goes to a session that others can read"
    own = catalog.agent(run.agent_id).agent
    for address in run_tree.steps(run.via):
        sender = found.agent if (found := catalog.get(address)) else None
        if not sender or sender.kind.is_external or sender.host_name not in ("", own.host_name):
            return "the answer goes to an agent outside this node"
        if sender.shared_session and not sender.root:  # It may have sent this by a schedule.
            return "the answer goes to a session that others can read"
    return None


def causes(connection: Connection, run: RunRow) -> Iterator[RunRow]:
    """Yields the run, the runs above it, and those whose message any of them sends again."""
    waiting, seen = [run, *run_tree.ancestors(connection, run)], set[str]()
    while waiting:
        yield (each := waiting.pop())
        if each.retry_of and each.retry_of not in seen:
            seen.add(each.retry_of)
            try:
                first = runs.find(connection, each.retry_of)
            except NotFound:
                continue
            waiting += [first, *run_tree.ancestors(connection, first)]
