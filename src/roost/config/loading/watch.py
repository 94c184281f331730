"""Reloads the YAML and its prompt files when they change."""

import asyncio
import math
from collections.abc import Callable, Iterable
from dataclasses import replace
from operator import attrgetter
from pathlib import Path

from roost.config.loading import files, trust
from roost.config.loading.load import load
from roost.core.errors import ConfigError
from roost.core.settings.config import Config, ResolvedConfig

POLL_SECONDS = 0.5
READ_AT_START = ("server.host", "server.port", "cors", "database", "logging", "tracing")


async def watch(
    current: ResolvedConfig,
    apply: Callable[[ResolvedConfig], None],
    refuse: Callable[[str], None],
    complete: Callable[[ResolvedConfig], ResolvedConfig] = replace,
) -> None:
    """Calls `apply` for each good edit and `refuse` once for each broken one, until cancelled.

    An edit is judged with what `complete` adds to it, such as the secrets.
    """
    path, started_with = current.path, current.config
    if path is None or path.suffix == ".py":
        return
    handled = seen = current.stamps
    needs_trust = current.was_found
    while True:
        await asyncio.sleep(POLL_SECONDS)
        earlier, seen = seen, await asyncio.to_thread(_stamps, [path, *handled])
        # A file that is still changing may be half written, so it must hold for one poll.
        if seen == handled or seen != earlier:
            continue
        try:
            if needs_trust:
                trust.check(path)
            fresh = await asyncio.to_thread(load, path)
        except ConfigError as error:
            handled = seen
            refuse(str(error))
            continue
        if any(fresh.stamps.get(file, stamp) != stamp for file, stamp in seen.items()):
            continue
        handled = fresh.stamps
        old, new = [await asyncio.to_thread(complete, one) for one in (current, fresh)]
        if broken := _newly_unavailable(old, new):
            refuse("\n".join(broken))
        else:
            current = fresh
            notes = [*fresh.notes, *_restart_notes(started_with, fresh.config)]
            apply(replace(fresh, notes=notes, was_found=needs_trust))


def has_yaml(loaded: ResolvedConfig) -> bool:
    return loaded.path is not None and loaded.path.suffix != ".py"


def is_current(loaded: ResolvedConfig) -> bool:
    """Says whether its files are still as they were read."""
    return _stamps(loaded.stamps) == loaded.stamps


def _stamps(paths: Iterable[Path]) -> dict[Path, tuple[int, ...]]:
    return {path: files.stamp(path) for path in paths}


def _newly_unavailable(old: ResolvedConfig, new: ResolvedConfig) -> list[str]:
    return [
        f"{new.path}: agent {name} would stop working. {agent.problem}"
        for name, agent in new.agents.items()
        if agent.problem and name in old.agents and not old.agents[name].problem
    ]


def _restart_notes(old: Config, new: Config) -> list[str]:
    changed = [name for name in READ_AT_START if attrgetter(name)(old) != attrgetter(name)(new)]
    if (new.retention.sessions_days or math.inf) < (old.retention.sessions_days or math.inf):
        changed.append("retention.sessionsDays")
    return [f"The change to {name} takes effect when Roost restarts." for name in changed]
