"""Implements `roost status` and `roost stop`."""

import os
import signal
import time
from collections import Counter
from collections.abc import Callable
from contextlib import aclosing, suppress
from functools import partial
from typing import Any

from roost.cli.base import each_item
from roost.cli.ui.output import (
    duration,
    out,
    print_fields,
    print_json,
    say,
)
from roost.config.home import remote_url, roost_home
from roost.core.errors import RoostError
from roost.host.folders import running_hosts
from roost.identity.home_lock import ServerInfo, find_server_info

STOP_SECONDS = 60


async def status(as_json: bool) -> None:
    remote = remote_url()
    local = None if remote else find_server_info(roost_home())
    hosts = [] if remote else running_hosts(roost_home())
    if not (remote or (local and local.is_server)):
        if as_json:
            return print_json({"running": False, "hosts": hosts})
        _print_no_server(local)
        for pid in hosts if local is None else ():
            out(f"A host carries on with its runs, as process {pid}. `roost stop` ends it.")
        return
    where = {"url": local.url, "pid": local.pid, "config": local.config} if local else {}
    facts: dict[str, Any] = {"running": True, "url": remote, "pid": None, "config": None, **where}
    facts |= await _ask() | {"hosts": hosts, "database": _database() if local else None}
    if as_json:
        print_json(facts)
        return
    unsandboxed = ", ".join(facts["unsandboxed"])
    print_fields(
        {
            "Server": facts["url"],
            "Process": facts["pid"],
            "Configuration": facts["config"],
            "Database": facts["database"],
            "Up for": duration(facts["uptime"]),
            "Agents": ", ".join(f"{count} {state}" for state, count in facts["agents"].items()),
            "Runs": ", ".join(f"{count} {state}" for state, count in facts["runs"].items()),
            "Host process": ", ".join(map(str, hosts)) or None,
            "Sandbox": f"off for {unsandboxed}" if unsandboxed else "on",
        }
    )
    if facts["configProblems"]:
        out("The configuration on disk is not the one in use:", "red")
        for problem in facts["configProblems"]:
            out(f"  {problem}", "red")
    for difference in facts["configDifferences"]:
        out(difference, "yellow")
    for agent_id, caveats in facts["caveats"].items():
        out(f"{agent_id}: {' '.join(caveats)}", "yellow")


def stop() -> None:
    local, remote = find_server_info(roost_home()), remote_url()
    if remote and not (local and local.url == remote.rstrip("/")):
        raise RoostError("`roost stop` stops only the local server. Unset ROOST_URL to do that.")
    if not (local.is_server if local else running_hosts(roost_home())):
        _print_no_server(local)
        return
    if local:
        say(f"Stopping the server at {local.url}. Runs get a few seconds.", "dim")
        _end("server", local.pid, lambda: local.is_alive)
    for pid in running_hosts(roost_home()):
        _end("host", pid, partial(_is_host, pid))
    out("Stopped.")


def _database() -> str:
    from roost.store.db.opening import postgres_of

    return postgres_of(roost_home()) or "SQLite"


def _is_host(pid: int) -> bool:
    return pid in running_hosts(roost_home())


def _end(what: str, pid: int, is_alive: Callable[[], bool]) -> None:
    with suppress(ProcessLookupError):
        os.kill(pid, signal.SIGTERM)
    deadline = time.monotonic() + STOP_SECONDS
    while is_alive():
        if time.monotonic() > deadline:
            raise RoostError(f"The {what} has not stopped. End it with `kill -9 {pid}`.")
        time.sleep(0.05)


async def _ask() -> dict[str, Any]:
    from roost.core.access import OWNER
    from roost.core.run import UNFINISHED
    from roost.transport import Transport, find_server

    async with aclosing(Transport(find_server)) as transport:
        agents = await transport.request("GET", "/v1/agents?all=true")
        runs: dict[str, int] = dict.fromkeys(UNFINISHED, 0)
        for state in runs:
            async for _ in each_item(transport, f"/v1/runs?state={state}&limit=1000"):
                runs[state] += 1
        states = Counter(
            "offline" if (one["status"], one["presence"]) == ("ready", "offline") else one["status"]
            for one in agents
        )
        is_owner = (await transport.request("GET", "/v1/me"))["name"] == OWNER
        config = await transport.request("GET", "/v1/config") if is_owner else {}
        return {
            "configProblems": config.get("problems", []),
            "configDifferences": config.get("differences", []),
            "uptime": (await transport.request("GET", "/v1/health"))["uptime"],
            "agents": {"ready": 0, "unavailable": 0, **states},
            "runs": runs,
            "sandboxed": all(agent["sandboxed"] for agent in agents),
            "unsandboxed": [agent["id"] for agent in agents if not agent["sandboxed"]],
            "caveats": {agent["id"]: agent["caveats"] for agent in agents if agent["caveats"]},
        }


def _print_no_server(holder: ServerInfo | None) -> None:
    out("No server is running. Start one with `roost serve`.")
    if holder:
        out(f"A command is working in-process, as process {holder.pid}.")
