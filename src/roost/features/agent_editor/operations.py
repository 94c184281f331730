"""Adds, edits and removes agents, and says whether the configuration on disk is in force."""

import asyncio
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Annotated, Literal

from pydantic import Field

from roost.config.loading.load import load
from roost.config.loading.watch import has_yaml
from roost.core.access import SYSTEM
from roost.core.base import CamelRecord, Json
from roost.core.errors import Forbidden, RoostError
from roost.core.settings.agent import DEFAULT_NAMESPACE, address_of
from roost.core.settings.config import ResolvedAgent
from roost.engine.access import authorize
from roost.engine.agents.catalog import Catalog
from roost.engine.coordinator import Coordinator
from roost.engine.engine import Caller
from roost.engine.feature import Feature
from roost.engine.operation import operation
from roost.engine.operations.agents import AgentOperations, Id
from roost.features.agent_editor import hiding, rules, schema, stored
from roost.features.agent_editor.changes import check_text, merged, placed, unmasked
from roost.features.agent_editor.file import ConfigFile, changed_meanwhile
from roost.identity.key import NodeKey
from roost.store import audit
from roost.store.db.database import Database

Source = Literal["file", "stored"]
Changes = Annotated[Json, Field(max_length=100)]
ELSEWHERE = {
    "python": "It is defined in Python, and is changed there.",
    "starter": "It is the starter agent. `roost init` writes a file, whose agents can be edited.",
    "package": "It comes with a package.",
    "host": "It is set up in the file of its host.",
}
REPLICAS = "Each replica reads its own file. Unless they share this one, give them the edit too."


class ConfigStatus(CamelRecord):
    path: str | None
    loaded_at: datetime
    problems: list[str]
    """Why the file on disk is not the one in use. Each starts with its file and line."""
    differences: list[str]
    """In a cluster, a sentence for each replica that has another configuration."""
    editable: bool
    """Whether it is a YAML file, whose agents can be changed through the API."""


class AgentSettings(CamelRecord):
    source: Source
    path: str | None = None
    version: str
    """Give it with a change, which is refused if there has been another since."""
    settings: Json
    """As they are written, with each secret hidden."""
    editable: list[str]
    """The settings that can be changed. Others are set only in the file."""


class Edit(CamelRecord):
    id: str
    saved: bool
    version: str | None = None
    """For the file: the version that the edit was made on."""
    diff: str | None = None
    notes: list[str] = []


@dataclass(frozen=True)
class AgentEditor(Feature):
    database: Database
    catalog: Catalog
    key: NodeKey
    coordinator: Coordinator
    agents: AgentOperations
    _editing: asyncio.Lock = field(default_factory=asyncio.Lock, init=False)

    @operation("owner", "GET /v1/config")
    async def get_config(self, caller: Caller) -> ConfigStatus:
        """Say which configuration is in use, and why the file on disk is not, if it is not."""
        catalog, path = self.catalog, self.catalog.loaded.path
        facts: Json = {"path": path and str(path), "loaded_at": catalog.loaded_at}
        facts |= {"problems": catalog.problems, "editable": has_yaml(catalog.loaded)}
        facts["differences"] = self.coordinator.differences()
        return ConfigStatus.model_validate(facts)

    @operation("anyone", "GET /v1/agent-schema")
    async def get_agent_schema(self, caller: Caller, source: Source = "stored") -> Json:
        """Give the JSON Schema of the settings that can be changed through the API."""
        if source == "stored":
            return await asyncio.to_thread(schema.for_stored)
        _check_owner(caller)
        return await asyncio.to_thread(schema.for_file, self.catalog.config)

    @operation("anyone", "GET /v1/agents/{agent_id}/settings")
    async def get_agent_settings(self, caller: Caller, agent_id: str) -> AgentSettings:
        """Show an agent's settings as they are written, with no secret."""
        found = self._editable(caller, agent_id)
        address, redactor = found.agent.address, self.catalog.secrets.redactor
        if found.is_defined:
            definition = self.catalog.definitions[address]
            return AgentSettings(
                source="stored",
                version=stored.version_of(definition, self.key),
                settings=hiding.hidden(
                    stored.settings_of(definition), redactor(found.agent.namespace)
                ),
                editable=list((await asyncio.to_thread(schema.for_stored))["properties"]),
            )
        file = await self._read(None)
        return AgentSettings(
            source="file",
            path=str(file.path),
            version=file.version,
            settings=hiding.hidden(file.settings_of(address), redactor(SYSTEM)),
            editable=list(rules.open_keys(file.loaded.agents[address].agent)),
        )

    @operation("anyone", "POST /v1/agents")
    async def add_agent(
        self,
        caller: Caller,
        id: Id,
        settings: Changes,
        namespace: str = DEFAULT_NAMESPACE,
        source: Source = "stored",
        version: str | None = None,
        preview: bool = False,
    ) -> Edit:
        """Add an agent to the store or, as the owner, to the file. `preview` only checks it.

        `settings` has the agent's keys, as in agents.yaml. An id that exists gives `name_taken`.
        """
        await caller.engine.check_namespace(caller.principal, namespace, "admin")
        address = address_of(namespace, id)
        check_text(settings)
        async with self._editing:
            taken = {*self.catalog.resolved.agents, *self.catalog.definitions}
            if address.casefold() in map(str.casefold, taken):
                why = "Another agent has this id (case does not count). Choose another."
                raise RoostError(why, "name_taken", 409).at("id")
            if source == "stored":
                return await self._store(caller, namespace, id, merged({}, settings), preview)
            _check_owner(caller)
            rules.check_changes(None, settings)
            named = {"id": id, "namespace": None if namespace == DEFAULT_NAMESPACE else namespace}
            file = await self._read(version)
            after = await asyncio.to_thread(file.with_agent, None, merged({}, named | settings))
            return await self._write(caller, address, file, after, list(settings), preview)

    @operation("anyone", "PATCH /v1/agents/{agent_id}/settings")
    async def change_agent(
        self,
        caller: Caller,
        agent_id: str,
        changes: Changes,
        version: str | None = None,
        preview: bool = False,
    ) -> Edit:
        """Change settings by a JSON merge patch, where null removes one. `preview` only checks.

        `outputSchema` and `extraBody` are replaced whole. Send the `version` that you read, so that
        a newer edit gives `changed_meanwhile`. For an agent of the file, the answer has the diff.
        """
        async with self._editing:
            found = self._editable(caller, agent_id)
            agent = found.agent
            if found.is_defined:
                now = await self.get_agent_settings(caller, agent_id=agent_id)
                if version not in (None, now.version):
                    raise changed_meanwhile(agent.address)
                saved = stored.settings_of(self.catalog.definitions[agent.address])
                settings = _changed(saved, changes)
                stored.check_addresses(now.settings, changes)
                return await self._store(caller, agent.namespace, agent.id, settings, preview)
            file = await self._read(version)
            settings = _changed(file.settings_of(agent.address), changes)
            rules.check_changes(file.loaded.agents[agent.address].agent, changes)
            after = await asyncio.to_thread(file.with_agent, agent.address, settings)
            return await self._write(caller, agent.address, file, after, list(changes), preview)

    @operation("anyone", "DELETE /v1/agents/{agent_id}")
    async def delete_agent(
        self, caller: Caller, agent_id: str, version: str | None = None, preview: bool = False
    ) -> Edit:
        """Remove an agent and cancel its runs. Its sessions stay. `preview` only checks."""
        async with self._editing:
            found = self._editable(caller, agent_id)
            agent, address = found.agent, found.agent.address
            notes = self._named_by(address)
            if found.is_defined:
                if not preview:
                    await self.agents.remove_agent(
                        caller, namespace=agent.namespace, agent_id=agent.id
                    )
                return Edit(id=address, saved=not preview, notes=notes)
            file = await self._read(version)
            after = await asyncio.to_thread(file.with_agent, address, None)
            edit = await self._write(caller, address, file, after, [], preview)
        if edit.saved:
            await caller.engine.cancel_all(agent_id=address)
            await caller.engine.cancel_all(performer=address)
        return edit.model_copy(update={"notes": [*notes, *edit.notes]})

    def _editable(self, caller: Caller, agent_id: str) -> ResolvedAgent:
        found = authorize.agent(self.catalog, caller.principal, agent_id, "admin")
        source = self.agents.statuses.source_of(found)
        if source in ELSEWHERE:
            raise RoostError(ELSEWHERE[source], "not_editable", 409)
        if source == "file":
            _check_owner(caller)
        return found

    def _named_by(self, address: str) -> list[str]:
        agents = [one.agent for one in self.catalog.resolved.agents.values()]
        own = next(agent.namespace for agent in agents if agent.address == address)
        return [
            f"{agent.address} names it, and can no longer pass work to it."
            for agent in agents
            if agent.namespace == own
            if address in map(agent.neighbour, filter(None, [*agent.delegates, agent.fallback]))
        ]

    async def _store(
        self, caller: Caller, namespace: str, agent_id: str, settings: Json, preview: bool
    ) -> Edit:
        definition, address = stored.definition_of(settings), address_of(namespace, agent_id)
        if preview:
            return Edit(id=address, saved=False)
        try:
            status = await self.agents.set_agent(
                caller, namespace=namespace, agent_id=agent_id, definition=definition
            )
        except RoostError as error:
            raise placed(error) from None
        return Edit(id=address, saved=True, notes=_unavailable(status.problem))

    async def _read(self, version: str | None) -> ConfigFile:
        file = await asyncio.to_thread(ConfigFile.read, self.catalog.loaded)
        if version not in (None, file.version):
            raise changed_meanwhile(str(file.path))
        return file

    async def _write(
        self,
        caller: Caller,
        address: str,
        before: ConfigFile,
        after: ConfigFile,
        keys: list[str],
        preview: bool,
    ) -> Edit:
        """Checks an edit as a reload would. Unless it is a preview, writes it and loads it."""
        catalog = self.catalog
        edited = await asyncio.to_thread(catalog.with_secrets, after.loaded)
        if found := edited.agents.get(address):
            rules.check_provider(found, before.loaded)
        for name, now in catalog.configured.agents.items():
            problem = edited.agents[name].problem if name in edited.agents else None
            if problem and not now.problem:
                raise placed(RoostError(f"The agent {name} would stop working. {problem}"))
        redactor = catalog.secrets.redactor(SYSTEM)
        diff = await asyncio.to_thread(hiding.diff, before.text, after.text, redactor)
        notes = _unavailable(_problem(catalog, found)) if found else []
        notes += [REPLICAS] if catalog.config.database else []
        if not preview and after.text != before.text:
            agent = (found or before.loaded.agents[address]).agent
            act = ("set_agent" if found else "remove_agent", address, agent.namespace)
            await asyncio.shield(self._commit(caller, before, after, act, keys))
        return Edit(id=address, saved=not preview, version=before.version, diff=diff, notes=notes)

    async def _commit(
        self,
        caller: Caller,
        before: ConfigFile,
        after: ConfigFile,
        act: tuple[str, str, str],
        keys: list[str],
    ) -> None:
        await asyncio.to_thread(after.write_over, before)
        actor = caller.principal.name
        facts: Json = {"file": after.path.name, "settings": keys or None}
        await self.database.write(lambda c: audit.add(c, actor, *act, **facts))
        loaded = await asyncio.to_thread(load, after.path)
        await self.catalog.load(replace(loaded, was_found=before.loaded.was_found))


def _changed(saved: Json, changes: Json) -> Json:
    changes = unmasked(changes, saved)
    check_text(changes)
    return merged(saved, changes)


def _check_owner(caller: Caller) -> None:
    if not caller.principal.is_owner:
        raise Forbidden("Only the node's owner changes the agents of the configuration's file.")


def _problem(catalog: Catalog, found: ResolvedAgent) -> str | None:
    return found.problem or found.agent.kind.problem(catalog.home, found)


def _unavailable(problem: str | None) -> list[str]:
    return [f"It cannot run yet. {problem}"] if problem else []
