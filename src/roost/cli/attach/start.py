"""Finds the session to attach to, and says how to return to it on leaving."""

import shlex
import sys

from roost.cli.base import each_item, find_id, route
from roost.cli.connection import passed_over
from roost.cli.runtime_installs import offer_on_node
from roost.cli.ui.output import is_terminal, say
from roost.config.home import remote_url, roost_home
from roost.core.access import EVERYONE
from roost.core.base import Json
from roost.core.errors import RoostError
from roost.identity.home_lock import find_server_info
from roost.transport import Transport, find_server


async def attach(target: str) -> None:
    if not (sys.stdin.isatty() and is_terminal(sys.stdout) and is_terminal(sys.stderr)):
        raise RoostError("`roost attach` needs a terminal. In a pipe or a script, use `roost run`.")
    transport = Transport(find_server, is_command=True)
    try:
        me = (await transport.request("GET", "/v1/me"))["name"]
        session_id = await _session_of(transport, target, me)
        listed = await transport.request("GET", "/v1/commands")

        from roost.cli.attach.app import Attached

        app = Attached(transport, session_id, me, {c["name"]: c["description"] for c in listed})
        if refusal := await app.run_async():
            raise refusal
    except RoostError as error:
        if error.code == "unauthorized":
            raise RoostError(f"{error}. Set ROOST_TOKEN to a token of that server.") from None
        raise
    finally:
        await transport.aclose()
    if app.return_code:
        sys.exit(app.return_code)
    is_busy = app.feed.status and app.feed.status.runs
    url = remote_url()
    where = f"ROOST_URL={shlex.quote(url)} " if url else ""
    say(f"Detached.{' The work goes on.' if is_busy else ''} To attach again:")
    say(f"  {where}roost attach {app.feed.session_id}", "bold")


async def _session_of(transport: Transport, target: str, me: str) -> str:
    agents = {one["id"]: one for one in await transport.request("GET", "/v1/agents?all=true")}
    if agent := agents.get(target.removeprefix("default:")):
        if not (agent["root"] or remote_url()):
            _check_project()
        await offer_on_node(transport, agent["id"])
        return await _latest(transport, agent, me)
    target = await find_id(transport, target, "session")
    try:
        session = await transport.request("GET", route("/v1/sessions/{}", target, messages=False))
    except RoostError as error:
        if error.status != 404:
            raise
        known = f"The agents are: {', '.join(agents)}." if agents else "You reach no agent."
        raise RoostError(f"There is no agent or session {target}. {known}") from None
    await offer_on_node(transport, session["metadata"]["agentId"])
    return target


def _check_project() -> None:
    """Refuses a server whose agent would work in another project than this folder's."""
    server = find_server_info(roost_home())
    if server and (found := passed_over(server)):
        raise RoostError(
            f"The running Roost uses {server.config or 'the starter agent'}, not {found}. "
            "To use this folder's agents, run `roost stop` and then `roost serve` here. "
            "To use the server's, name a session, or leave this folder.",
            "other_config",
        )


async def _latest(transport: Transport, agent: Json, me: str) -> str:
    """Gives the agent's shared session, or else the person's own latest, or else a new one."""
    owner = EVERYONE if agent["sharedSession"] else me
    async for session in each_item(transport, route("/v1/sessions", agentId=agent["id"])):
        if session["owner"] == owner:
            return str(session["id"])
    try:
        created = await transport.request("POST", "/v1/sessions", {"agentId": agent["id"]})
        return str(created["id"])
    except RoostError as error:
        if error.status != 403:
            raise
        problem = f"{agent['id']} has no session for you to watch, and a viewer cannot start one."
        raise RoostError(f"{problem} {error}") from None
