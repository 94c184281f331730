"""Runs `roost serve`."""

import asyncio
import gc
import json
import os
import resource
import shlex
import socket
from pathlib import Path
from typing import Any
from urllib.parse import urljoin

from roost.app import Node
from roost.cli.connection import take_turn
from roost.cli.logs import log_to_stderr
from roost.cli.runtime_installs import offer_for_agents
from roost.cli.serving import is_loopback, listen, serving
from roost.cli.signals import first_signal
from roost.cli.ui.output import one_line, out, say
from roost.config.home import roost_home
from roost.config.loading.load import load
from roost.core.access import THE_OWNER
from roost.core.errors import RoostError
from roost.core.settings.config import Config, ResolvedConfig
from roost.engine.agents.catalog import Catalog
from roost.engine.engine import GRACE_SECONDS, Caller
from roost.engine.operations.sign_ins import SignIns
from roost.identity.credentials import owner_token, owner_token_file
from roost.runtimes.confinement import sandbox_caveats
from roost.sandbox import backends
from roost.store.db.backend import StorageUnavailable
from roost.transport import segment

OPEN_FILES = 10_240  # The most that every macOS grants.


async def serve(config: Path | None, host: str | None, port: int | None, auth: bool) -> None:
    resolved, home = load(config), roost_home()
    server = resolved.config.server
    log_to_stderr(resolved.config.logging.level, resolved.config.logging.format)
    _allow_many_connections()
    node = Node(resolved, home, needs_token=auth)
    # A log that is collected is no place for a token.
    shows_token = resolved.config.logging.format == "text" and not owner_token_file(home).exists()
    with listen(host or server.host, server.port if port is None else port) as listener:
        if not auth and not is_loopback(listener):
            raise RoostError("--no-auth works on loopback only. Drop it, or use --host 127.0.0.1.")
        if other := await take_turn(node.start, lambda holder: holder.is_server):
            raise RoostError(
                f"Another Roost is using {home}, at {other.url}. Stop it with `roost stop`, "
                "or set ROOST_HOME to another folder.",
                "home_in_use",
            )
        stop = first_signal()
        async with serving(node, listener, is_server=True) as info:
            out(f"Roost is serving at {info.url}", "bold")
            _describe(node.catalog)
            _warn(resolved.config, listener, auth)
            _invite(resolved, info.url, _credential(home, shows_token) if auth else None)
            await _offer_page(node, info.url, auth)
            # What start-up made lasts, so the collector need not look at it again and again.
            gc.freeze()
            outdated = asyncio.ensure_future(node.outdated())
            # Beside the serving, so that a terminal with nobody at it holds nothing up.
            offer = asyncio.create_task(offer_for_agents(node.catalog.resolved))
            either: list[asyncio.Future[Any]] = [stop, outdated]
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
            offer.cancel()
            await asyncio.wait([offer])
            if not outdated.cancel():
                raise outdated.result()
            say(f"Stopping. Runs get {GRACE_SECONDS} seconds, then carry on at the next start.")
            say("Press Ctrl-C again to exit at once.", "dim")


async def _offer_page(node: Node, url: str, auth: bool) -> None:
    if not auth:
        out(f"The web page: {url}/", "bold")
    elif node.resolved.config.logging.format == "text":
        try:
            link = await node.feature(SignIns).create_sign_in_link(Caller(node.engine, THE_OWNER))
        except StorageUnavailable as error:
            return say(str(error), "yellow")
        out(f"The web page: {urljoin(f'{url}/', link.url)}", "bold")
        out("That link signs you in once, within 15 minutes. `roost web` gives another.")


def _allow_many_connections() -> None:
    """Raises the limit on open files, often only 256 or 1,024, since a stream takes two."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, OPEN_FILES)), hard))


def _describe(catalog: Catalog) -> None:
    resolved = catalog.resolved
    out(f"Configuration: {resolved.path or 'none'}")
    out("Agents:")
    width = max(map(len, resolved.agents))
    for name in resolved.agents:
        found = catalog.agent(name)
        if found.problem:
            out(f"  {name:<{width}}  unavailable: {one_line(found.problem)}", "red")
        else:
            provider = found.endpoint.name if found.endpoint else None
            facts = filter(None, (found.agent.runtime_name, provider, found.agent.model))
            out(f"  {name:<{width}}  {', '.join(facts)}")
            for caveat in found.agent.kind.caveats(found) + sandbox_caveats(resolved, found.agent):
                out(f"  {'':<{width}}  {caveat}", "yellow")
    for note in resolved.notes:
        out(note, "yellow")
    _describe_sandbox(resolved)


def _describe_sandbox(resolved: ResolvedConfig) -> None:
    config = resolved.config
    agents = {
        name: found.agent
        for name, found in resolved.agents.items()
        if not found.agent.kind.calls_other_server
    }
    outside = [name for name, agent in agents.items() if not agent.kind.is_sandboxed(agent)]
    if len(outside) < len(agents):
        if why := backends.problem(config.sandbox):
            out(f"No sandbox works. {one_line(why)}", "yellow")
        else:
            out(f"Sandbox: {backends.working(config.sandbox)}")
    if unconfined := [name for name in outside if agents[name].sandbox_mode != "required"]:
        risk = "a command that one runs can do all that your user can"
        out(f"These agents are not sandboxed, so {risk}: {', '.join(unconfined)}", "yellow")


def _warn(config: Config, listener: socket.socket, auth: bool) -> None:
    if not auth and config.cors and "*" in config.cors.origins:
        say(
            'Warning: with --no-auth and cors.origins "*", any web page that you open can run '
            "your agents. Name the origins, or drop --no-auth.",
            "yellow",
        )
    if not is_loopback(listener):
        say(
            f"Warning: listening on {listener.getsockname()[0]} over plain HTTP, so tokens and "
            "messages cross the network unencrypted. Put an HTTPS proxy in front.",
            "yellow",
        )


def _credential(home: Path, shows_token: bool) -> str:
    """Says where the owner's token is, and gives the shell words that read it."""
    if os.environ.get("ROOST_OWNER_TOKEN", "").strip():
        out("The owner's token is the value of ROOST_OWNER_TOKEN.")
        return "$ROOST_OWNER_TOKEN"
    path = owner_token_file(home)
    if shows_token:
        out(f"The owner's token, shown only this once: {owner_token(home)}", "bold")
    out(f"The owner's token is kept in {path}")
    return f"$(cat {shlex.quote(str(path))})"


def _invite(resolved: ResolvedConfig, url: str, credential: str | None) -> None:
    if credential is None:
        out("No token is needed: every user of this machine can run your agents.")
    words = ["curl -N"]
    if credential:
        words.append(f'-H "Authorization: Bearer {credential}"')
    if ready := [name for name, found in resolved.agents.items() if not found.problem]:
        body = shlex.quote(json.dumps({"message": "Hello"}))
        words.append(f"-H 'Content-Type: application/json' -d {body}")
        words.append(shlex.quote(f"{url}/v1/agents/{segment(ready[0])}/runs"))
    else:
        words.append(shlex.quote(f"{url}/v1/agents?all=true"))
    out(f"\nTry it:\n  {' '.join(words)}\n")
