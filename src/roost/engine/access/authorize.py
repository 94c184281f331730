"""Checks what a principal may do. What it cannot see is not found, like a made-up id."""

from contextlib import suppress

from sqlalchemy import Connection

from roost.core.access import OWNER, Principal, Role
from roost.core.base import Json
from roost.core.errors import Forbidden, NotFound, RoostError
from roost.core.permissions.policy import Mode, is_stricter
from roost.core.rows import ApprovalRow, RunRow, SessionRow
from roost.core.settings.agent import Agent
from roost.core.settings.config import ResolvedAgent
from roost.engine.agents.catalog import Catalog
from roost.store import approvals, run_tree, runs, sessions

MAX_DEPTH = 5


def namespace(principal: Principal, name: str, role: Role) -> None:
    if not principal.has("viewer", name):
        raise NotFound("namespace")
    if not principal.has(role, name):
        raise Forbidden(f"This needs the role {role} in the namespace {name}.")


def user(principal: Principal, name: str) -> None:
    if not principal.is_owner and name != principal.name:
        raise NotFound("user")


def agent(catalog: Catalog, principal: Principal, address: str, role: Role) -> ResolvedAgent:
    found = catalog.agent(address)
    if not principal.has("viewer", found.agent.namespace):
        raise NotFound("agent")
    namespace(principal, found.agent.namespace, role)
    return found


def group_agent(principal: Principal, agent: Agent) -> None:
    """Keeps a chat group from an agent whose one session holds what was said elsewhere."""
    if principal.group and agent.has_one_session:
        raise Forbidden(f"{agent.address} has one lasting session, which a group may not read.")


def tenant(catalog: Catalog, principal: Principal, name: str, role: Role) -> ResolvedAgent:
    """Gives the agent at this address, or else the first shared agent of that namespace."""
    with suppress(NotFound):
        return agent(catalog, principal, name, role)
    for address, found in catalog.resolved.agents.items():
        if found.agent.namespace == name and found.agent.shared_session:
            return agent(catalog, principal, address, role)
    raise NotFound("agent")


def card(catalog: Catalog, principal: Principal, name: str) -> ResolvedAgent:
    """Gives an agent whose card the principal may read."""
    with suppress(NotFound):
        return tenant(catalog, principal, name, "viewer")
    if not (found := catalog.agent(name)).agent.public:
        raise NotFound("agent")
    return found


def session(connection: Connection, principal: Principal, session_id: str) -> SessionRow:
    row = sessions.find(connection, session_id)
    if not principal.sees(row.namespace, row.owner):
        raise NotFound("session")
    return row


def own_session(connection: Connection, principal: Principal, session_id: str) -> SessionRow:
    row = session(connection, principal, session_id)
    if not principal.steers(row.namespace, row.owner):
        raise Forbidden("Only the session's owner or an admin of its namespace may do this.")
    return row


def run(connection: Connection, principal: Principal, run_id: str, noun: str = "run") -> RunRow:
    row = runs.find(connection, run_id)
    if principal.group or not principal.is_owner:
        parent = sessions.find(connection, row.session_id)
        if not principal.sees(parent.namespace, parent.owner):
            raise NotFound(noun)
    return row


def own_run(connection: Connection, principal: Principal, run_id: str, noun: str = "run") -> RunRow:
    row = run(connection, principal, run_id, noun)
    session_owner = sessions.find(connection, row.session_id).owner
    if not principal.steers(row.namespace, row.owner, session_owner):
        raise Forbidden("Only whoever started the run, or an admin of its namespace, may do this.")
    return row


def approval(
    connection: Connection, catalog: Catalog, principal: Principal, approval_id: str
) -> ApprovalRow:
    """Gives an approval that the principal may decide."""
    row = approvals.find(connection, approval_id)
    asker = run(connection, principal, row.run_id, "approval")
    if principal.kind != "user":
        raise Forbidden("A person decides an approval, never an agent.")
    found = catalog.get(asker.performer)
    named = found.agent.approvers if found else []
    is_only_theirs = found and found.agent.steps and named
    if is_only_theirs and not (principal.is_owner or principal.name in named):
        raise Forbidden(f"Only the owner, or one of {', '.join(named)}, may approve this change.")
    if principal.name not in named:
        own_run(connection, principal, row.run_id, "approval")
    if row.kind == "tool" and not principal.is_owner:
        if found is None:
            raise Forbidden("The agent is gone, so only the node's owner may decide this.")
        _check_widening(principal, found.agent)
    return row


def mode(principal: Principal, agent: Agent, given: Mode, asked: Mode | None) -> None:
    """Checks a request for another permission mode. Anyone may tighten the `given` one."""
    if asked and agent.kind.is_remote and is_stricter(agent.permission_mode, asked):
        raise Forbidden(f"Only its host's file can loosen this agent's {agent.permission_mode}.")
    if asked and is_stricter(given, asked):
        if principal.group:
            raise Forbidden("A looser mode would hold for everyone's messages in this group.")
        if not principal.has("admin", agent.namespace):
            raise Forbidden(f"Only an admin may loosen the permission mode from {given}.")
        _check_widening(principal, agent)


def may_widen(name: str | None, agent: Agent) -> bool:
    """Says whether a user may give an agent more rights. Unsandboxed, they cover the machine."""
    return name == OWNER or name in agent.approvers or agent.kind.is_sandboxed(agent)


def session_mode(agent: Agent, changes: Json) -> Mode:
    """Gives a session's mode. A looser one holds only while whoever set it may still do so."""
    chosen: Mode = changes.get("permission_mode", agent.permission_mode)
    is_looser = is_stricter(agent.permission_mode, chosen)
    if is_looser and not may_widen(changes.get("permission_mode_by"), agent):
        return agent.permission_mode
    return chosen


def _check_widening(principal: Principal, agent: Agent) -> None:
    if not (principal.is_owner or may_widen(principal.name, agent)):
        raise Forbidden(
            f"{agent.address} is not sandboxed, so only the node's owner, or a user in its "
            "`approvers`, may let it do more."
        )


def call_chain(catalog: Catalog, agent: Agent, chain: str, via: str) -> None:
    """Refuses a cycle or too long a chain. `chain` and `via` are those of the new run's row."""
    callers = run_tree.steps(chain)
    if callers and catalog.did(agent) in callers:
        why = f"That would go round in a circle: {agent.address} sent this task to another node."
        raise RoostError(why, "delegation_cycle")
    if len(callers) + len(run_tree.steps(via)) > MAX_DEPTH:
        raise RoostError(f"Tasks may be passed on {MAX_DEPTH} times at most.", "too_deep")


def onward_chain(catalog: Catalog, run: RunRow) -> list[str]:
    """Gives the chain that goes with a run's task to another node, with agents as DIDs."""
    agents, addresses = catalog.resolved.agents, [*run_tree.steps(run.via), run.performer]
    own = [catalog.did(agents[one].agent) for one in addresses if one in agents]
    return [*run_tree.steps(run.chain), *own]
