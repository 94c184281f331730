"""`roost status` and `roost stop`."""

import os
import signal
import time
from contextlib import aclosing, suppress
from typing import Any

from roost.cli.output import duration, out, print_fields, print_json, say
from roost.config.home import roost_home
from roost.core.errors import RoostError
from roost.identity.presence import Presence, find_presence

STOP_SECONDS = 60


async def status(as_json: bool) -> None:
    remote = os.environ.get("ROOST_URL", "").strip()
    local = None if remote else find_presence(roost_home())
    if not (remote or (local and local.is_server)):
        if as_json:
            print_json({"running": False})
        else:
            _print_no_server(local)
        return
    where = {"url": local.url, "pid": local.pid, "config": local.config} if local else {}
    facts: dict[str, Any] = {"running": True, "url": remote, "pid": None, "config": None, **where}
    facts |= await _ask()
    if as_json:
        print_json(facts)
        return
    print_fields(
        {
            "Server": facts["url"],
            "Process": facts["pid"],
            "Configuration": facts["config"],
            "Up for": duration(facts["uptime"]),
            "Agents": ", ".join(f"{count} {state}" for state, count in facts["agents"].items()),
            "Runs": ", ".join(f"{count} {state}" for state, count in facts["runs"].items()),
            "Sandbox": None if facts["sandboxed"] else "off",
        }
    )


def stop() -> None:
    local, remote = find_presence(roost_home()), os.environ.get("ROOST_URL", "").strip()
    if remote and not (local and local.url == remote.rstrip("/")):
        raise RoostError("`roost stop` stops only the local server. Unset ROOST_URL to do that.")
    if not (local and local.is_server):
        _print_no_server(local)
        return
    say(f"Stopping the server at {local.url}. Runs get a few seconds.", "dim")
    with suppress(ProcessLookupError):
        os.kill(local.pid, signal.SIGTERM)
    deadline = time.monotonic() + STOP_SECONDS
    while local.is_alive:
        if time.monotonic() > deadline:
            raise RoostError(f"The server has not stopped. End it with `kill -9 {local.pid}`.")
        time.sleep(0.05)
    out("Stopped.")


async def _ask() -> dict[str, Any]:
    from roost.core.run import UNFINISHED
    from roost.transport import Transport, find_server

    async with aclosing(Transport(find_server)) as transport:
        agents = await transport.request("GET", "/v1/agents?all=true")
        runs: dict[str, int] = dict.fromkeys(UNFINISHED, 0)
        for state in runs:
            path: str | None = f"/v1/runs?state={state}&limit=1000"
            while path:
                page, path = await transport.page(path)
                runs[state] += len(page)
        ready = sum(agent["status"] == "ready" for agent in agents)
        return {
            "uptime": (await transport.request("GET", "/v1/health"))["uptime"],
            "agents": {"ready": ready, "unavailable": len(agents) - ready},
            "runs": runs,
            "sandboxed": all(agent["sandboxed"] for agent in agents),
        }


def _print_no_server(holder: Presence | None) -> None:
    out("No server is running. Start one with `roost serve`.")
    if holder:
        out(f"A command is working in-process, as process {holder.pid}.")
