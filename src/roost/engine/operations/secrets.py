"""Stores, lists and removes secrets. No operation gives a value back."""

from dataclasses import dataclass
from typing import Annotated

from pydantic import Field
from sqlalchemy import Connection

from roost.config.loading.variables import NAME
from roost.config.resolving.secret_values import named_by_node
from roost.core.base import Json
from roost.core.errors import Forbidden, NotFound, RoostError
from roost.core.logs import SHORTEST_SECRET
from roost.core.settings.agent import DEFAULT_NAMESPACE
from roost.engine.agents.catalog import Catalog
from roost.engine.engine import Caller
from roost.engine.feature import Feature
from roost.engine.operation import operation
from roost.identity.key import NodeKey
from roost.store import audit, secrets
from roost.store.db.database import Database
from roost.store.secrets import Secret

MAX_SECRETS = 200
MAX_CHARACTERS = 16_384
Name = Annotated[str, Field(pattern=f"^{NAME}$", max_length=128)]


@dataclass(frozen=True)
class SecretOperations(Feature):
    database: Database
    catalog: Catalog
    key: NodeKey

    @operation("admin", "GET /v1/namespaces/{namespace}/secrets")
    async def list_secrets(self, caller: Caller, namespace: str) -> list[Secret]:
        """List the names of a namespace's secrets."""
        return await self.database.read(lambda c: secrets.listed(c, namespace))

    @operation("admin", "PUT /v1/namespaces/{namespace}/secrets/{name}")
    async def set_secret(
        self, caller: Caller, namespace: str, name: Name, value: str, replace: bool = True
    ) -> Secret:
        """Store a secret, which settings name as ${secret:NAME}. It cannot be read back.

        The value has 8 to 16,384 characters, and white space around it is dropped. A namespace
        holds up to 200 secrets. With `replace` false, a name that exists gives 409 `name_taken`.
        """
        self._may_change(caller, namespace, name)
        value = value.strip()
        if not SHORTEST_SECRET <= len(value) <= MAX_CHARACTERS or "\0" in value:
            raise RoostError(
                f"A secret is text of {SHORTEST_SECRET} to {MAX_CHARACTERS:,} characters, with no "
                "NUL. A shorter one could not be told from ordinary text, and so not be redacted."
            ).at("value")

        def store(connection: Connection) -> Secret:
            if not replace and any(
                one.name == name for one in secrets.listed(connection, namespace)
            ):
                message = f"The namespace {namespace} has a secret named {name} already."
                raise RoostError(message, "name_taken", 409).at("name")
            secret = secrets.put(connection, self.key, namespace, name, value)
            if len(secrets.listed(connection, namespace)) > MAX_SECRETS:
                message = f"A namespace holds {MAX_SECRETS} secrets at most. Remove one."
                raise RoostError(message, "too_many", 409)
            audit.add(connection, caller.principal.name, "set_secret", name, namespace)
            return secret

        return await self.catalog.change(store)

    @operation("admin", "DELETE /v1/namespaces/{namespace}/secrets/{name}")
    async def remove_secret(self, caller: Caller, namespace: str, name: str) -> Json:
        """Remove a secret. Agents that name it become unavailable."""
        self._may_change(caller, namespace, name)

        def remove(connection: Connection) -> None:
            if not secrets.remove(connection, namespace, name):
                raise NotFound("secret")
            audit.add(connection, caller.principal.name, "remove_secret", name, namespace)

        await self.catalog.change(remove)
        return {"ok": True}

    def _may_change(self, caller: Caller, namespace: str, name: str) -> None:
        """Guards the node's secrets, since a provider's address or key exposes all model calls."""
        is_the_nodes = name in named_by_node(self.catalog.config)
        if namespace == DEFAULT_NAMESPACE and is_the_nodes and not caller.principal.is_owner:
            raise Forbidden(f"The node's own settings use {name}, so only its owner may change it.")
