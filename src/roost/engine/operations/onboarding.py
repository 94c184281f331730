"""Gives a node that has no configuration its first provider."""

import asyncio
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from pydantic import StringConstraints

from roost.config import template
from roost.config.data.presets import PRESETS
from roost.config.loading import files
from roost.config.loading.faults import Unavailable
from roost.config.loading.load import STARTER_ID, load
from roost.config.loading.variables import Scope
from roost.config.resolving import endpoints
from roost.core.base import CamelRecord
from roost.core.errors import RoostError, RunFailed
from roost.core.messages import Text
from roost.core.settings.agent import DEFAULT_NAMESPACE
from roost.core.settings.provider import LOCAL, Api, Provider
from roost.engine.agents.catalog import Catalog
from roost.engine.engine import Caller
from roost.engine.feature import Feature
from roost.engine.operation import operation
from roost.engine.operations.secrets import SecretOperations
from roost.providers.calls import HistoryMessage, ModelCall
from roost.providers.client import ModelClient
from roost.store import audit
from roost.store.db.database import Database

TEST_SECONDS = 60
SECRET = "PROVIDER_KEY"
Ascii = Annotated[
    str, StringConstraints(strip_whitespace=True, pattern="^[ -~]*$", max_length=4096)
]


class PresetChoice(CamelRecord):
    name: str
    model: str
    needs_key: bool


class SetupStatus(CamelRecord):
    needed: bool
    """There is no configuration, and the starter agent has only the local model."""
    path: str | None
    """The configuration file, or where it would be written."""
    presets: list[PresetChoice]
    apis: list[Api]


@dataclass(frozen=True)
class Onboarding(Feature):
    database: Database
    catalog: Catalog
    secrets: SecretOperations

    @operation("owner", "GET /v1/setup")
    async def get_setup(self, caller: Caller) -> SetupStatus:
        """Say whether the node still lacks a provider, and which ones it knows."""
        return self._status()

    @operation("owner", "POST /v1/setup")
    async def set_up_provider(
        self,
        caller: Caller,
        provider: Ascii,
        model: Ascii,
        key: Ascii = "",
        api: Api | None = None,
        base_url: Ascii = "",
    ) -> SetupStatus:
        """Test a preset or `custom` with one short message, then write and load an agents.yaml.

        With the provider `custom`, give `api` and `baseUrl` too. No budget counts the message, and
        nothing is saved unless it works. The key is stored as the secret `PROVIDER_KEY`, and the
        file goes into the user's config folder. Once there is a configuration, this gives 409.
        """
        path = await asyncio.to_thread(self._free_path)
        if provider == template.CUSTOM and api and template.is_plain_url(base_url):
            settings = template.address(api, base_url)
        elif provider in PRESETS and not (api or base_url):
            settings = []
        else:
            known = ", ".join(PRESETS)
            custom = "custom with api and an http(s) baseUrl that holds no key"
            raise RoostError(f"Invalid request: provider is one of {known}, or {custom}")
        if not model:
            raise RoostError("Invalid request: model is required")
        given = Provider(api=api, base_url=base_url or None, api_key=key or None)
        await _test(self.catalog.home, provider, given, model)
        if key:
            await self.secrets.set_secret(
                caller, namespace=DEFAULT_NAMESPACE, name=SECRET, value=key
            )
            settings.append(f"apiKey: ${{secret:{SECRET}}}")
        text = template.first_file("builtin", provider, settings, model)
        await asyncio.to_thread(_write, path, text)
        await self.catalog.adopt(await asyncio.to_thread(load, path))
        actor = caller.principal.name
        await self.database.write(lambda c: audit.add(c, actor, "set_up_provider", provider))
        return self._status()

    def _status(self) -> SetupStatus:
        loaded = self.catalog.loaded
        needed = loaded.is_starter and loaded.agents[STARTER_ID].agent.provider == LOCAL
        path = files.user_folder() / "agents.yaml" if needed else loaded.path
        presets = [
            PresetChoice(name=name, model=preset.model, needs_key=not preset.free)
            for name, preset in PRESETS.items()
        ]
        return SetupStatus(
            needed=needed, path=path and str(path), presets=presets, apis=template.APIS
        )

    def _free_path(self) -> Path:
        status = self._status()
        if not status.needed or not status.path:
            raise RoostError("A provider is set up already. Edit the configuration.", "set_up", 409)
        if found := files.discover(None):
            raise RoostError(f"{found} exists by now. Restart Roost to use it.", "set_up", 409)
        return Path(status.path)


async def _test(home: Path, name: str, provider: Provider, model: str) -> None:
    hello = HistoryMessage(role="user", content=[Text(text="Say OK.")])
    call, client = ModelCall(model, "", [hello], max_output_tokens=16), ModelClient(home)
    try:
        endpoint, _ = endpoints.choose(name, model, {name: provider}, home, Scope.of({}))
        async with asyncio.timeout(TEST_SECONDS):
            async for _event in client.stream(endpoint, call):
                pass
    except (Unavailable, RunFailed, TimeoutError) as error:
        why = str(error) or f"No answer came in {TEST_SECONDS} seconds."
        why = why.replace(provider.api_key, "[key]") if provider.api_key else why
        raise RoostError(f"The test failed, so nothing was saved. {why}", "test_failed") from None
    finally:
        await client.close()


def _write(path: Path, text: str) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    except OSError as error:
        raise RoostError(f"{path} cannot be written: {error.strerror}.", "set_up", 409) from None
