"""Puts a configuration in force, at start-up and after each edit of its files."""

import asyncio
import logging
from collections.abc import Sequence
from dataclasses import dataclass

from roost.config.data.prices import price
from roost.config.loading.watch import is_current, watch
from roost.core.budget import Usage
from roost.core.errors import RoostError
from roost.core.settings.config import ResolvedConfig
from roost.engine.access.principals import Principals
from roost.engine.agents.catalog import Catalog
from roost.engine.feature import Feature
from roost.providers.client import ModelClient

logger = logging.getLogger(__name__)


@dataclass
class ConfigLoader:
    catalog: Catalog
    principals: Principals
    features: Sequence[Feature]

    async def load(self, resolved: ResolvedConfig) -> None:
        await self.principals.load({one.agent.namespace for one in resolved.agents.values()})
        await self.catalog.load(resolved)

    async def follow_edits(self) -> None:
        """Reloads after each good edit, until cancelled."""
        catalog = self.catalog
        await watch(catalog.loaded, self._start_reload, self._refuse, catalog.with_secrets)

    def _refuse(self, why: str) -> None:
        logger.error("The edit was not loaded, and the old configuration stays.\n%s", why)
        self.catalog.refuse(why.splitlines())

    def _start_reload(self, resolved: ResolvedConfig) -> None:
        self._reloading = asyncio.create_task(self._reload(resolved))

    async def _reload(self, edited: ResolvedConfig) -> None:
        if is_current(self.catalog.loaded) and not is_current(edited):
            return  # The page has written and loaded a newer one meanwhile.
        await self.load(edited)
        for feature in self.features:
            await feature.configured()
        resolved = self.catalog.resolved
        logger.info("Reloaded %s", resolved.path)
        for note in resolved.notes:
            logger.warning("%s", note)
        for agent_id, found in resolved.agents.items():
            if found.problem:
                logger.warning("Agent %s is unavailable: %s", agent_id, found.problem)


async def warm_up(catalog: Catalog, models: ModelClient) -> None:
    """Loads prices and local models now, so that the first run does not wait for them."""
    for found in catalog.resolved.agents.values():
        calls_from_here = not (found.agent.kind.is_remote or found.agent.kind.is_program)
        if found.endpoint and found.agent.model and calls_from_here and not found.problem:
            await asyncio.to_thread(price, found.endpoint, found.agent.model, Usage())
            try:
                await models.prepare(found.endpoint, found.agent.model)
            except RoostError as error:
                logger.warning("The model of %s is not ready: %s", found.agent.id, error)
