"""Puts a node together. It is the one place that knows every feature."""

import asyncio
import os
import time
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, suppress
from functools import cached_property, partial
from inspect import signature
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, TypeVar

from roost.core.errors import RoostError
from roost.core.extras import install_command
from roost.core.settings.config import ResolvedConfig
from roost.engine.access.principals import Principals
from roost.engine.agents.catalog import Catalog
from roost.engine.agents.loading import ConfigLoader, warm_up
from roost.engine.agents.status import AgentStatuses
from roost.engine.coordinator import Coordinator
from roost.engine.engine import Engine
from roost.engine.feature import Feature
from roost.engine.operations.credentials import Credentials
from roost.engine.operations.people import PeopleOperations
from roost.engine.operations.sessions import SessionOperations
from roost.engine.runs.event_log import LogWriter
from roost.engine.runs.finish import Finisher
from roost.engine.runs.prepare import Preparer
from roost.engine.runs.queue import Queue
from roost.engine.runs.recovery import StoredAttempts
from roost.engine.runs.runtimes import InServer, OnLocalHost, Runtimes
from roost.engine.runs.submit import Submitter
from roost.engine.sessions.erase import SessionEraser
from roost.engine.sessions.follow import SessionFollower
from roost.engine.sessions.workspace_git import WorkspaceGit
from roost.engine.sessions.workspaces import Workspaces
from roost.engine.signals import Clock, Signals, Wakeup
from roost.features.a2a_tasks.pushes import Pushes
from roost.features.changes.operations import ChangeOperations
from roost.features.channels import pairing
from roost.features.chat.changes import ChangeCommands
from roost.features.chat.commands import Commands
from roost.features.chat.sessions import ChatSessions
from roost.features.delegation.tasks import Delegation
from roost.features.inbox.inboxes import Inboxes
from roost.features.inbox.leader import Leader
from roost.features.inbox.operations import InboxOperations
from roost.features.mcp_oauth import store as mcp_tokens
from roost.features.mcp_oauth.operations import McpSignIns
from roost.features.memory import notes
from roost.features.outbox.sender import Outbox
from roost.features.packages.agents import PackageAgents
from roost.features.remote_hosts import queries as host_queries
from roost.features.remote_hosts.clone_checks import CloneChecks
from roost.features.remote_hosts.host import LinkDirectory
from roost.features.remote_hosts.registry import RemoteHosts
from roost.features.retention.sweep import RetentionSweep
from roost.features.root_agent.tools import RootAgent
from roost.features.schedules import queries as schedule_queries
from roost.features.schedules.definitions import Schedules
from roost.features.schedules.notifier import Notifier
from roost.features.schedules.scheduler import Scheduler
from roost.features.search import index as search_index
from roost.features.search.feature import Search
from roost.features.webhooks.deliveries import Webhooks
from roost.host.server.local_hosts import LocalHosts
from roost.identity.credentials import new_token, owner_token
from roost.identity.home_lock import HomeLock, ServerInfo, find_server_info
from roost.identity.key import NodeKey
from roost.providers.client import ModelClient
from roost.runtimes.local import open_runtimes
from roost.sandbox import backends, placeholders, toolchains
from roost.sandbox.git import last_sweep
from roost.sandbox.launcher import Launcher
from roost.store import spend
from roost.store.admin import backup_places
from roost.store.checkpoints import Checkpoints
from roost.store.db import reserve
from roost.store.db.database import Database
from roost.store.db.opening import open_database

if TYPE_CHECKING:
    from fastapi import FastAPI

    from roost.features.telemetry.tracing import Tracer


F = TypeVar("F", bound=Feature)
# Each is handed the parts, and the features before it, whose types its constructor names.
FEATURES = [
    "roost.engine.operations.agents:AgentOperations",
    "roost.engine.operations.secrets:SecretOperations",
    "roost.engine.operations.runs:RunOperations",
    "roost.engine.operations.records:RecordOperations",
    "roost.engine.operations.usage:UsageOperations",
    "roost.engine.operations.sign_ins:SignIns",
    "roost.engine.operations.onboarding:Onboarding",
    "roost.features.agent_editor.operations:AgentEditor",
    "roost.features.namespaces.removal:NamespaceRemoval",
    "roost.features.attachments.tools:Attachments",
    "roost.features.memory.tools:MemoryTools",
    "roost.features.memory.operations:MemoryOperations",
    "roost.features.github.tools:GitHubTools",
    "roost.features.delegation.traffic:Traffic",
    "roost.features.workflows.feature:Workflows",
    "roost.features.remote_hosts.connection:HostLinks",
    "roost.features.remote_hosts.operations:HostOperations",
    "roost.features.telemetry.metrics:Metrics",
    "roost.features.a2a_agents.runtime:A2AAgents",
    "roost.features.packages.feature:Packages",
    "roost.features.packages.installing:PackageInstalls",
    "roost.features.runtime_installs.operations:RuntimeInstalls",
    "roost.features.mcp_oauth.tools:McpOAuthTools",
    "roost.features.schedules.editing:ScheduleEditing",
    "roost.features.schedules.tools:ScheduleTools",
    "roost.features.ids.lookup:IdLookup",
    "roost.features.chat.conversation:Chat",
    "roost.features.channels.pairing:Pairings",
    "roost.features.channels.feature:ChatChannels",
    "roost.features.a2a_tasks.tasks:A2ATasks",
    "roost.features.completions.sessions:Completions",
]


class Node:
    """Holds a configuration and a home, and the engine that runs between `start` and `stop`."""

    def __init__(
        self,
        resolved: ResolvedConfig,
        home: Path,
        needs_token: bool = True,
        clock: Clock = time.time,
    ) -> None:
        self.resolved = resolved
        self.home = home
        self.tokens: list[str] = []
        self._needs_token = needs_token
        self._clock = clock
        self._engine: Engine | None = None
        self._stack = AsyncExitStack()
        self._doors = ExitStack()

    @property
    def engine(self) -> Engine:
        if self._engine is None:
            raise RoostError("Roost is not started. Use it in `async with`.", "not_started", 503)
        return self._engine

    async def outdated(self) -> RoostError:
        """Waits until a newer release has migrated the database. The node then does no more."""
        return await self._coordinator.outdated()

    def feature(self, kind: type[F]) -> F:
        """Gives the started node's feature of that class."""
        return next(one for one in self._features if isinstance(one, kind))

    @cached_property
    def api(self) -> "FastAPI":
        """Gives the ASGI app. It serves the doors while the node is started."""
        from roost.api import create_api

        api = create_api(self.resolved.config, self._lifespan)
        if self._engine:
            self._open_doors(api)
        return api

    async def start(self, is_server: bool = True) -> None:
        """Starts the node. One that is no server serves one command, and leaves old runs alone."""
        if self.resolved.config.database and not is_server:
            advice = "Start `roost serve`, or set ROOST_URL and ROOST_TOKEN for one that runs."
            raise RoostError(f"With PostgreSQL, commands need a server. {advice}", "needs_server")
        async with AsyncExitStack() as stack:
            self._lock, self._is_server = HomeLock(self.home), is_server
            stack.callback(self._lock.release)
            reserve.release(self.home)
            engine = await self._assemble(stack)
            stack.callback(self._mark_stopped)
            stack.push_async_callback(engine.close)
            loader = ConfigLoader(self.catalog, self._principals, self._features)
            await loader.load(self.resolved)
            await self._coordinator.join()
            for feature in self._features:
                await feature.configured()
            if is_server:
                self.tokens.append(owner_token(self.home))
                await engine.recover()
                serving = [partial(feature.serve, engine) for feature in self._features]
                for work in (
                    *map(self._coordinator.lead, serving),
                    warm_up(self.catalog, self._models),
                    self._follow_edits(loader),
                ):
                    stack.push_async_callback(_cancel, asyncio.create_task(work))
            await asyncio.to_thread(reserve.fill, self.home)
            self._engine = engine
            if "api" in vars(self):
                self._open_doors(self.api)
            self._stack = stack.pop_all()

    async def _assemble(self, stack: AsyncExitStack) -> Engine:
        """Makes the engine and its parts, and hands each the parts that it uses."""
        home, config = self.home, self.resolved.config
        key = self._key = NodeKey.open(home)
        database = open_database(home, config.database, key.fingerprint)
        stack.callback(database.close)
        signals, coordinator, leader = Signals(), Coordinator(), Leader()
        directory = LinkDirectory()
        if config.database:  # A node on PostgreSQL is a replica, even when it is the only one.
            from roost.cluster.coordinator import ClusterCoordinator

            coordinator = cluster = ClusterCoordinator(config.database, home, database, key)
            signals, leader, directory = cluster.signals, cluster.leader_calls, cluster.links
        self._signals = signals
        database.on_change = signals.note_change
        writer = LogWriter(database, coordinator)
        stack.push_async_callback(writer.close)

        launcher = Launcher(f"{home.resolve()}/server")
        await launcher.end_survivors()
        await asyncio.to_thread(last_sweep.make_up, home / "sandbox")
        await asyncio.to_thread(placeholders.clear, self.resolved.hidden)
        if any(found.agent.sandbox_mode != "off" for found in self.resolved.agents.values()):
            await asyncio.to_thread(backends.working, config.sandbox)
        models = self._models = ModelClient(home)
        stack.push_async_callback(models.close)
        in_server = open_runtimes(home, launcher, models, lambda kind: not kind.is_program)
        local_runtimes = await stack.enter_async_context(in_server)
        local_hosts = LocalHosts(home, StoredAttempts(database), coordinator.host_lease)
        stack.push_async_callback(local_hosts.close)
        await local_hosts.start()

        queue = Queue(config.server.max_running, signals)
        checkpoints, workspaces = Checkpoints(key), Workspaces(home, launcher)
        workspaces.names.claim_for_past(await database.read(spend.past_agents))
        principals = self._principals = Principals(database, coordinator)
        hosts = RemoteHosts(database, coordinator, directory)
        await hosts.load()
        sources = [PackageAgents(home).complete, hosts.complete]
        prepare = partial(_put_in_force, home, queue, workspaces, signals)
        catalog = Catalog(self.resolved, home, database, key, coordinator, sources, prepare)
        self.catalog, self._coordinator = catalog, coordinator

        submitter = Submitter(database, catalog, principals, checkpoints, workspaces, coordinator)
        used = database, signals, queue, checkpoints, workspaces, launcher, submitter
        features = self._features = self._make_features(*used, hosts, leader)
        for feature in features:
            stack.push_async_callback(feature.close)
        brought = [runtime for feature in features for runtime in feature.runtimes()]
        runtimes = Runtimes([*brought, OnLocalHost(local_hosts), InServer(local_runtimes)])
        preparer = Preparer(catalog, principals, checkpoints, key, workspaces, features)
        for_runs = submitter, preparer, runtimes, Finisher(launcher, key, coordinator, features)
        engine = Engine(database, catalog, signals, coordinator, queue, writer, *for_runs, features)
        if config.database:
            inbox = self.feature(InboxOperations)
            cluster.attach(engine, catalog, queue, runtimes, local_hosts, inbox)
        return engine

    def _make_features(
        self,
        database: Database,
        signals: Signals,
        queue: Queue,
        checkpoints: Checkpoints,
        workspaces: Workspaces,
        launcher: Launcher,
        submitter: Submitter,
        remote_hosts: RemoteHosts,
        leader: Leader,
    ) -> list[Feature]:
        """Makes every feature, and hands it the parts that it uses."""
        catalog, principals, key, clock = self.catalog, self._principals, self._key, self._clock
        statuses = AgentStatuses(database, catalog)
        follower = SessionFollower(database, catalog, signals, checkpoints, statuses, workspaces)
        git = WorkspaceGit(catalog, workspaces, launcher)
        eraser = SessionEraser(database, signals, workspaces)
        clone_checks = CloneChecks(remote_hosts, signals)
        on_host = clone_checks.unmerged_work
        search = Search(database, signals, self._is_server)
        sessions = SessionOperations(
            database, catalog, principals, signals, git, eraser, search, on_host
        )
        outbox = Outbox(database, catalog, key, signals, self._coordinator, clock)
        notifier, firing = Notifier(catalog, key, outbox), asyncio.Lock()
        due = Wakeup(signals, "Schedules", clock)
        schedules = Schedules(database, catalog, key, notifier, due, firing, self._is_server)
        mcp = McpSignIns(database, catalog, key)
        changes = ChangeOperations(database, catalog, signals, workspaces, git, remote_hosts)
        in_chats = ChangeCommands(changes)
        commands = Commands(database, catalog, follower, statuses, sessions, in_chats, mcp)
        chat_sessions = ChatSessions(database, catalog, submitter, workspaces, sessions)
        delegation = Delegation(
            database, catalog, principals, key, signals, submitter, statuses, git
        )
        inboxes = Inboxes(catalog, checkpoints, queue, signals, leader)
        keep_for_users = pairing, schedule_queries, mcp_tokens, search_index, notes
        features: list[Feature] = [statuses, follower, search, sessions, outbox, schedules, mcp]
        features += [
            changes,
            PeopleOperations(database, principals, [one.remove_of for one in keep_for_users]),
            Credentials(database, principals, host_queries.ensure),
            RetentionSweep(database, catalog, git, eraser, schedules.sessions_in_use),
            delegation,  # Its runtime is first: it takes any message that only passes a task on.
            InboxOperations(database, catalog, checkpoints, key, signals, inboxes, delegation),
            Scheduler(database, catalog, principals, key, notifier, outbox, due, firing),
            Webhooks(database, catalog, self._is_server),
            Pushes(database, key, principals, outbox, Wakeup(signals, "Push notifications")),
        ]
        parts = [database, catalog, principals, key, signals, queue, checkpoints, workspaces, git]
        parts += [launcher, submitter, eraser, commands, chat_sessions, remote_hosts]
        parts += [self._coordinator, self._models, clone_checks]
        for name in FEATURES:
            features.append(_make_feature(resolve_name(name), [*parts, *features]))
        features.append(RootAgent(features))
        if tracing := self.resolved.config.tracing:
            features.append(load_tracer()(database, catalog, tracing.endpoint))
        return features

    async def stop(self) -> None:
        await self._stack.aclose()
        self.tokens.clear()

    def announce(self, url: str, is_server: bool) -> ServerInfo:
        """Lets the command line find this process."""
        info = ServerInfo.of_this_process(url, new_token(), is_server, self.catalog.loaded.path)
        self.tokens.append(info.token)
        reserve.release(self.home)
        self._lock.announce(info)
        return info

    def _open_doors(self, api: "FastAPI") -> None:
        from roost.api import open_doors

        access = self._key, self._principals, self._coordinator, self._accepted_tokens
        doors = open_doors(api, self.engine, self._features, self.catalog, self._signals, *access)
        self._doors.enter_context(doors)

    def _mark_stopped(self) -> None:
        self._doors.close()
        self.resolved = self.catalog.loaded  # A second start keeps the edits.
        self._engine = None

    def _accepted_tokens(self) -> list[str] | None:
        if not self._needs_token:
            return None
        configured = self.catalog.loaded.config.auth.api_key
        return [*self.tokens, configured] if configured else self.tokens

    async def _follow_edits(self, loader: ConfigLoader) -> None:
        if self.resolved.is_starter:
            await self.catalog.adopted.wait()
            if info := find_server_info(self.home):
                self.announce(info.url, info.is_server)
        await loader.follow_edits()

    @asynccontextmanager
    async def _lifespan(self, _: object) -> AsyncIterator[None]:
        """Starts and stops the node for an ASGI server that is given the app alone."""
        async with AsyncExitStack() as stack:
            if self._engine is None:
                await self.start()
                stack.push_async_callback(self.stop)
            yield


def _make_feature(kind: type[Feature], parts: list[object]) -> Feature:
    """Makes a feature. Each argument that has no default is the part of that argument's type."""
    arguments = signature(kind).parameters.values()
    types = [argument.annotation for argument in arguments if argument.default is argument.empty]
    found = {one: part for one in types for part in parts if isinstance(part, one)}
    if missing := [one.__name__ for one in types if one not in found]:
        raise TypeError(f"{kind.__name__} needs {missing}, which app.py does not make before it.")
    return kind(*(found[one] for one in types))


def load_tracer() -> "type[Tracer]":
    """Imports OpenTelemetry, which is optional and slow to load."""
    try:
        from roost.features.telemetry.tracing import Tracer
    except ModuleNotFoundError:
        message = f"`tracing` needs OpenTelemetry. Install it with: {install_command('otel')}"
        raise RoostError(message, "missing_extra") from None
    return Tracer


def _put_in_force(
    home: Path, queue: Queue, workspaces: Workspaces, signals: Signals, resolved: ResolvedConfig
) -> ResolvedConfig:
    """Applies a new configuration to the queue and the folders, and hides the backups in it."""
    queue.resize(resolved.config.server.max_running)
    signals.note_change()
    with suppress(OSError):  # Roost starts on a full disk too, and a run claims its own.
        for found in resolved.agents.values():
            workspaces.names.claim(found.agent)
    tools = [*toolchains.SYSTEM, *toolchains.on_path(os.environ.get("PATH", os.defpath))]
    backup_places.note_agent_folders(home, resolved, [*workspaces.folders, *tools])
    return backup_places.with_backups_hidden(resolved, home)


async def _cancel(task: asyncio.Task[None]) -> None:
    task.cancel()
    await asyncio.wait([task])
