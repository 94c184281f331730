"""Deletes from a joined host the files of a session that was deleted on its hub."""

import logging

from roost.config.resolving import secret_values
from roost.engine.sessions.workspace_git import AgentGit
from roost.engine.sessions.workspaces import Workspaces
from roost.host.remote_protocol import CheckClone, DeleteSession
from roost.host.worker.assignments import Assignments
from roost.host.worker.attempt import redactor_of
from roost.host.worker.offers import offered

logger = logging.getLogger(__name__)


async def work_there(
    host: Assignments, workspaces: Workspaces, order: CheckClone | DeleteSession
) -> str | None:
    """Says what work only the session's clone has."""
    node = host.resolved
    found = offered(node).get(order.agent_id)
    address, source = (found.agent.address, found.agent.cwd) if found else ("", None)
    redactor = redactor_of(*filter(None, secret_values.of_node(node)))
    git = AgentGit(node, host.home, workspaces, host.launcher, redactor, address)
    return await git.work_in_clone(order.session_id, source)


async def delete_there(host: Assignments, workspaces: Workspaces, order: DeleteSession) -> bool:
    """Gives False, and deletes nothing, if the clone holds work that exists nowhere else."""
    if not order.discard and (work := await work_there(host, workspaces, order)):
        kept = "Session %s is deleted on the hub, and kept here. %s"
        logger.warning(kept, order.session_id, work)
        return False
    await workspaces.remove(order.session_owner, order.session_id)
    return True
