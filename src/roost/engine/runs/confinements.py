"""Lets the runs of a burst share the description of their sandbox."""

import time
from pathlib import Path

from roost.core.settings.config import ResolvedAgent, ResolvedConfig
from roost.core.settings.sandbox import Confinement
from roost.runtimes.confinement import confinement_of

# A description also follows from the disk, such as where links lead, so it is soon made anew.
FRESH_SECONDS = 1


class Confinements:
    """Remembers what `confinement_of` gave within the last second, for the same configuration."""

    def __init__(self, home: Path) -> None:
        self._home = home
        self._node: ResolvedConfig | None = None
        self._stale_at = 0.0
        self._known: dict[
            tuple[str, Path, Path, str], tuple[ResolvedAgent, Confinement | None]
        ] = {}

    def of(
        self, node: ResolvedConfig, found: ResolvedAgent, workspace: Path, home: Path, owner: str
    ) -> Confinement | None:
        if node is not self._node or time.monotonic() > self._stale_at:
            self._node, self._known = node, {}
            self._stale_at = time.monotonic() + FRESH_SECONDS
        key = found.agent.address, workspace, home, owner
        made_for, confinement = self._known.get(key, (None, None))
        if made_for is not found:  # A session's changes make another agent of the same address.
            confinement = confinement_of(node, self._home, found, workspace, home, owner)
            self._known[key] = found, confinement
        return confinement
