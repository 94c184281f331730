"""Implements `roost run`, which sends an agent a message and shows the run."""

import sys
from contextlib import suppress
from pathlib import Path

from roost.cli.base import find_id
from roost.cli.commands import slash
from roost.cli.commands.changes import print_hint
from roost.cli.connection import NodeConnection
from roost.cli.ui.output import say
from roost.cli.ui.prompts import can_ask
from roost.cli.ui.watch import Watcher
from roost.core.base import Json
from roost.core.errors import RoostError
from roost.core.run import MAX_MESSAGE_CHARACTERS, UNFINISHED, RunRequest
from roost.core.settings.kinds import kind_of
from roost.features.workflows.kind import WORKFLOW
from roost.transport import segment


def read_message(argument: str) -> str:
    if argument != "-":
        return argument
    try:
        with open(sys.stdin.fileno(), encoding="utf-8-sig", closefd=False) as stdin:
            return stdin.read(MAX_MESSAGE_CHARACTERS + 1)
    except UnicodeDecodeError:
        raise RoostError("The message on stdin is not UTF-8 text. Save it as UTF-8.") from None


async def run(
    config: Path | None,
    agent_id: str | None,
    request: RunRequest,
    as_json: bool,
    is_typed: bool,
    root: bool = False,
) -> int:
    """Starts and shows a run, and gives the exit code. Text from stdin is never a command."""
    async with NodeConnection(config, starts_runs=True) as connection:
        command = await slash.command_in(connection, request.message) if is_typed else None
        if command == "help":
            await slash.print_help(connection, as_json)
            return 0
        if request.session_id is not None:
            session_id = await find_id(connection, request.session_id, "session")
            request = request.model_copy(update={"session_id": session_id})
            agent_id = await _agent_of_session(connection, session_id, agent_id)
            if not command:
                await _tell_of_earlier_runs(connection, session_id)
        elif connection.passed_over and not root:
            raise RoostError(
                f"Its agents are not those of this folder's {connection.passed_over.name}. "
                "To use this folder's, run `roost stop` or set ROOST_HOME to another folder. "
                "To use the server's, name its file with --config, or leave this folder.",
                "other_config",
            )
        agents = await connection.request("GET", "/v1/agents?all=true")
        agent = _choose_root(agents, agent_id) if root else _choose(agents, agent_id)
        if can_ask() and not command:
            from roost.cli.runtime_installs import offer_on_node

            await offer_on_node(connection, agent["id"])
        if (agent["status"], agent["presence"]) == ("ready", "offline") and not command:
            say(f"{agent['id']} is offline, so this waits for it. Ctrl-C cancels.", "yellow")
        attended = can_ask() and sys.stdout.isatty()
        approvals = request.approvals or agent["approvals"] or ("wait" if attended else None)
        if command:
            reply = await slash.send(connection, command, agent, request, approvals == "wait")
            if reply.run_id is None:
                slash.print_reply(reply, request.session_id, as_json)
                return 0
            submitting = _started_by(reply.text, reply.run_id)
        else:
            request = request.model_copy(update={"approvals": approvals})
            if agent["runtime"] == WORKFLOW and request.session_id is None and not as_json:
                say("Making a clone and setting it up.", "dim")  # No event comes until that ends.
            submitting = connection.submit(agent["id"], request)
        ended, code = await Watcher(connection, as_json).own(submitting)
        if not as_json:
            with suppress(RoostError):  # A hint never changes how the command ends.
                path = f"/v1/sessions/{segment(ended.session_id)}?messages=false"
                print_hint((await connection.request("GET", path))["metadata"])
    if ended.denied and approvals != "wait" and not as_json:
        say(
            "To allow such calls, pass --approvals wait or a looser --permission-mode, "
            "or change the agent's allowedTools and disallowedTools.",
            "yellow",
        )
    return code


async def _started_by(reply: str, run_id: str) -> str:
    if reply:
        say(reply, "dim")
    return run_id


async def _agent_of_session(connection: NodeConnection, session_id: str, named: str | None) -> str:
    session = await connection.request("GET", f"/v1/sessions/{segment(session_id)}?messages=false")
    agent_id: str = session["metadata"]["agentId"]
    if named not in (None, agent_id):
        raise RoostError(f"That session is with {agent_id}, not {named}. Drop --agent.")
    return agent_id


async def _tell_of_earlier_runs(connection: NodeConnection, session_id: str) -> None:
    for earlier in await connection.request("GET", f"/v1/runs?sessionId={segment(session_id)}"):
        if earlier["state"] in UNFINISHED:
            say(
                f"This waits for run {earlier['runId']}, which is {earlier['state']}. "
                "See `roost runs follow` and `roost runs cancel`.",
                "yellow",
            )


def _choose_root(agents: list[Json], named: str | None) -> Json:
    if not (roots := [agent for agent in agents if agent["root"]]):
        raise RoostError("You reach no root agent. It is one with `root: true`, for the owner.")
    return _choose(roots, named or roots[0]["id"])


def _choose(agents: list[Json], named: str | None) -> Json:
    if not agents:
        raise RoostError("You reach no agent. Ask for a role in a namespace that has one.")
    by_id = {agent["id"]: agent for agent in agents}
    if named in by_id:
        return by_id[named]
    # Installing a package adds an agent, which must not break a command that worked.
    own = [agent for agent in agents if not kind_of(agent["runtime"]).is_installed] or agents
    if named is None and len(own) == 1:
        return own[0]
    problem = "Name an agent with --agent." if named is None else f"There is no agent {named}."
    raise RoostError(f"{problem} The agents are: {', '.join(by_id)}.")
