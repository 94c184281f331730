"""Keeps the folders of an admin's agent and of the file's apart, even under one id.

The kind of agent that had an id first has the folders of that name, and an empty file says so.
"""

from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from roost.core.settings.agent import Agent
from roost.core.settings.definition import DefinedAgent
from roost.store.spend import PastAgent


class FolderNames:
    def __init__(self, homes: Path) -> None:
        self._homes = homes

    def of(self, agent: Agent) -> str:
        _, other = _claims(self._homes, agent.namespace, agent.id, isinstance(agent, DefinedAgent))
        return f".second-{agent.id}" if other.exists() else agent.id

    def claim(self, agent: Agent) -> None:
        """Makes the folders named by its id its own, unless the other kind of agent has them."""
        self._claim(agent.namespace, agent.id, isinstance(agent, DefinedAgent))

    def claim_for_past(self, agents: Iterable[PastAgent]) -> None:
        """Claims for agents that ran when no claims were made, and may have been removed since."""
        with suppress(OSError):  # Roost starts on a full disk too.
            for namespace, address, is_defined in agents:
                self._claim(namespace, address.rpartition(":")[2], is_defined)

    def _claim(self, namespace: str, agent_id: str, is_defined: bool) -> None:
        own, other = _claims(self._homes, namespace, agent_id, is_defined)
        if not (own.exists() or other.exists()):
            self._homes.mkdir(mode=0o700, parents=True, exist_ok=True)
            own.parent.mkdir(parents=True, exist_ok=True)
            own.touch()


@lru_cache(maxsize=1024)
def _claims(homes: Path, namespace: str, agent_id: str, is_defined: bool) -> tuple[Path, Path]:
    """Gives the files that say who had the id first: that of its kind, and the other's."""
    api, node = (homes / namespace / ".first" / f"{who}-{agent_id}" for who in ("api", "node"))
    return (api, node) if is_defined else (node, api)
