"""Runs a joined host, for `roost join`, as its flags, its files and the environment say."""

import asyncio
import contextlib
import hashlib
import logging
import os
import signal
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import psutil
from pydantic.alias_generators import to_camel

from roost.cli.logs import log_to_stderr
from roost.cli.runtime_installs import offer_for_agents
from roost.cli.signals import first_signal
from roost.cli.ui.output import one_line, out, say
from roost.config.agent_node import AgentNodeFile, Reference, Written, read_node, resolve_node
from roost.config.home import roost_home
from roost.config.loading.load import load
from roost.config.loading.variables import variable
from roost.config.loading.watch import watch
from roost.core.base import Json
from roost.core.errors import ConfigError, RoostError
from roost.core.settings.config import ResolvedConfig
from roost.engine.sessions.workspaces import Workspaces
from roost.features.changes.host_work import answer_there
from roost.features.remote_hosts.deletions import delete_there, work_there
from roost.host.folders import running_pid, vacancy
from roost.host.worker.assignments import Assignments
from roost.host.worker.host import Host, host_runtimes
from roost.host.worker.offers import offered, offers_of, problem_of
from roost.host.worker.remote_client import Dismissed, RemoteClient, link_url
from roost.identity.key import NodeKey
from roost.runtimes.confinement import sandbox_caveats
from roost.sandbox.launcher import Launcher
from roost.store.admin.backup_places import with_backups_hidden

logger = logging.getLogger(__name__)
# A service manager must not start it again, or two copies would take turns for ever.
DISMISSED = 3
SERVERS_OWN = (
    "server",
    "database",
    "tracing",
    "retention",
    "schedules",
    "webhooks",
    "channels",
    "timezone",
)
REPLACED = "A newer `roost join` with this token has started on this machine, so this one stops."


class OneAgent(NamedTuple):
    """Holds the flags of the one-line form. They override a node's config.json."""

    alias: str | None
    runtime: str | None
    model: str | None
    tools: str | None
    max_turns: int | None
    session: str | None


@dataclass(frozen=True)
class Joining:
    hub: str
    url: str
    token: str = field(repr=False)
    resolved: ResolvedConfig
    is_reloadable: bool
    conversation: str | None
    variables: list[str]
    """Those that a node's config.json refers to."""


def joining_of(hub: str | None, config: Path | None, insecure: bool, one: OneAgent) -> Joining:
    given = {name: value for name, value in one._asdict().items() if value is not None}
    written = read_node(config.expanduser()) if config else None
    if given and not written:
        if config or "alias" not in given:
            flag = "--" + next(iter(given)).replace("_", "-")
            advice = "Write it in the file instead." if config else "Add --alias."
            raise RoostError(f"{flag} describes one agent, in place of an agents.yaml. {advice}")
        written = Written(AgentNodeFile())
    node = _with_flags(written.node, given) if written else AgentNodeFile()
    if not (hub := hub or node.hub or variable("ROOST_URL")):
        raise RoostError("Name the server to join, as in --hub https://agents.example.com.")
    url = link_url(hub, insecure)
    token = variable("ROOST_TOKEN") or node.token
    if not (token and token.isascii() and token.isprintable()):
        advice = "Make one on the hub with `roost tokens create --host NAME`."
        raise RoostError(f"Set ROOST_TOKEN to a host token. {advice}")
    resolved = resolve_node(Written(node, written.path)) if written else load(config)
    variables = [value.variable for value in node.env.values() if isinstance(value, Reference)]
    return Joining(hub, url, token, resolved, written is None, node.session or None, variables)


def _with_flags(node: AgentNodeFile, given: Json) -> AgentNodeFile:
    flags = node.flags.model_copy(
        update={"max_turns": given.pop("max_turns", node.flags.max_turns)}
    )
    return AgentNodeFile.model_validate(dict(node) | given | {"flags": flags})


async def join(joining: Joining) -> int:
    """Serves the hub until it is stopped or dismissed, and gives the exit code."""
    resolved, home = joining.resolved, roost_home().resolve()
    log_to_stderr(resolved.config.logging.level, resolved.config.logging.format)
    offers = offers_of(home, resolved)
    home.mkdir(mode=0o700, parents=True, exist_ok=True)
    folder = home / "joined" / hashlib.sha256(joining.token.encode()).hexdigest()[:16]
    replaced = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGUSR1, replaced.set)
    async with _sole_use(folder), _assignments(joining, home, folder) as assignments:
        stop = first_signal()
        host = Host(home, folder)
        workspaces = Workspaces(folder.parent, assignments.launcher)
        delete = partial(delete_there, assignments, workspaces)
        work_in_clone = partial(work_there, assignments, workspaces)
        answer_work = partial(answer_there, assignments, workspaces)
        client = RemoteClient(host, assignments, offers, delete, work_in_clone, answer_work)
        out(f"Joining {joining.hub}", "bold")
        _describe(home, resolved)
        serving = asyncio.create_task(client.serve(joining.url, joining.token))
        tasks = [serving, asyncio.create_task(replaced.wait())]
        following = asyncio.create_task(_follow_edits(joining, assignments, client))
        installing = asyncio.create_task(_offer_installs(assignments, client))
        ends: list[asyncio.Future[Any]] = [*tasks, stop]
        await asyncio.wait(ends, return_when=asyncio.FIRST_COMPLETED)
        for task in (*tasks, following, installing):
            task.cancel()
        await asyncio.wait([*tasks, following, installing])
        await host.interrupt("stopped")
    if replaced.is_set():
        say(REPLACED, "red")
    elif serving.cancelled():
        say("Stopped. Unfinished runs carry on when this host is back.")
        return 0
    elif isinstance(error := serving.exception(), Dismissed):
        say(one_line(str(error)), "red")
    else:
        serving.result()
    return DISMISSED


@contextlib.asynccontextmanager
async def _sole_use(folder: Path) -> AsyncIterator[None]:
    """Holds the folder's lock. An older process that has it is asked to leave."""
    folder.parent.mkdir(mode=0o700, exist_ok=True)
    asked = None
    while True:
        with vacancy(folder) as lock:
            if lock:
                (folder / "lock").write_text(str(os.getpid()))
                yield
                return
        if (pid := running_pid(folder)) and pid != asked:
            with contextlib.suppress(psutil.Error):
                older = psutil.Process(pid)
                # For a moment the file can hold the id of a dead host, which is now another's.
                if any(file.path == str(folder / "lock") for file in older.open_files()):
                    older.send_signal(signal.SIGUSR1)
                    asked = pid
        await asyncio.sleep(0.2)


@contextlib.asynccontextmanager
async def _assignments(joining: Joining, home: Path, folder: Path) -> AsyncIterator[Assignments]:
    launcher = Launcher(str(folder))
    async with host_runtimes(home, launcher, lambda kind: True) as runtime:
        key = NodeKey(NodeKey.open(home).derive("checkpoints on a hub"))
        # Apart from those of a server that may share this home.
        workspaces = Workspaces(folder.parent, launcher)
        resolved = with_backups_hidden(joining.resolved, home)
        yield Assignments(resolved, home, key, launcher, workspaces, runtime, joining.conversation)


async def _offer_installs(assignments: Assignments, client: RemoteClient) -> None:
    await client.has_joined.wait()  # Or the log would write over the question.
    if await offer_for_agents(assignments.resolved):
        await client.offer(offers_of(assignments.home, assignments.resolved))


async def _follow_edits(joining: Joining, assignments: Assignments, client: RemoteClient) -> None:
    def refuse(why: str) -> None:
        logger.error("The edit was not loaded, and the old configuration stays.\n%s", why)

    def apply(resolved: ResolvedConfig) -> None:
        try:
            offers = offers_of(assignments.home, resolved)
        except ConfigError as error:
            return refuse(str(error))
        assignments.resolved = with_backups_hidden(resolved, assignments.home)
        logger.info("Reloaded %s", resolved.path)
        group.create_task(client.offer(offers))

    if joining.is_reloadable:
        async with asyncio.TaskGroup() as group:
            await watch(joining.resolved, apply, refuse)


def _describe(home: Path, resolved: ResolvedConfig) -> None:
    out(f"Configuration: {resolved.path or 'none'}")
    for name, found in offered(resolved).items():
        agent = found.agent
        if problem := problem_of(home, found):
            out(f"  {name}: unavailable: {one_line(problem)}", "red")
            continue
        provider = found.endpoint.name if found.endpoint else None
        facts = filter(None, (agent.runtime_name, provider, agent.model, agent.permission_mode))
        out(f"  {name}: {', '.join(facts)}")
        for caveat in (*agent.kind.caveats(found), *sandbox_caveats(resolved, agent)):
            out(f"    {caveat}", "yellow")
        if not agent.kind.is_sandboxed(agent):
            out("    Not sandboxed: what the hub allows it, it does as your user.", "yellow")
    unused = [key for key in SERVERS_OWN if key in resolved.config.model_fields_set]
    for key in ("may_schedule", "may_attach", "public", "card"):
        if any(key in agent.model_fields_set for agent in resolved.config.agents):
            unused.append(to_camel(key))
    if unused:
        out(f"These settings work only on a server: {', '.join(unused)}.", "yellow")
    for note in resolved.notes:
        out(note, "yellow")
