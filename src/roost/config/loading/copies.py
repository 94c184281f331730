"""Decides what an agent sees of the configuration's files where they lie in its workspace.

Git has to read the files of a repository, so there the agent gets a copy of each as it was loaded.
A file that holds a secret is refused where an agent could read it.
"""

import os
import subprocess
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from pydantic import BaseModel
from pydantic.alias_generators import to_camel

from roost.config.loading import changed_files, files
from roost.config.loading.faults import ConfigProblem, KeyPath, Source
from roost.config.loading.variables import with_fallbacks
from roost.config.resolving.secret_values import SCHEME, SECRET_NAME, URL_PASSWORD
from roost.core.settings.config import Config
from roost.core.settings.sandbox import Copy

# Shorter ones are the stand-ins that local servers take for a key.
MIN_SECRET = 10
GIT_SECONDS = 30
INLINE = (
    "is a secret written in a file that agent {} can read. Write "
    "${{VARIABLE}} or ${{secret:NAME}} in its place, and change the secret if it was committed."
)


def copies_of(
    config: Config, source: Source, contents: Mapping[Path, bytes], modules: list[Path]
) -> list[Copy]:
    """Makes the copies for a `config` as written. A readable secret raises `ConfigError`."""
    assert source.path
    secrets, copies = dict(_inline_secrets(config, ())), []
    for path, content in contents.items():
        is_yaml = path == source.path and path.suffix != ".py"
        held = [keys for keys, value in secrets.items() if is_yaml or value.encode() in content]
        real = Path(os.path.realpath(path))
        if held and (reader := next(_readers(config, source.path.parent, real), None)):
            where = source if path == source.path else Source(path)
            raise where.error(ConfigProblem(keys, INLINE.format(reader)) for keys in held)
        is_shown = not held and (
            path in modules or (_is_tracked(real) if secrets else _in_repository(real))
        )
        text, note = content.decode("latin-1") if is_shown else None, changed_files.note_of(real)
        copies.append(Copy(path=real, text=text, note=note))
    return copies


def _inline_secrets(value: Any, keys: KeyPath) -> Iterator[tuple[KeyPath, str]]:
    if isinstance(value, BaseModel):
        value = {to_camel(name): item for name, item in value}
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _inline_secrets(item, (*keys, key))
    elif isinstance(value, str) and (secret := _secret_in(str(keys[-1]), value)):
        yield keys, secret


def _secret_in(name: str, value: str) -> str | None:
    value = with_fallbacks(value)
    if SECRET_NAME.search(name) or name.endswith("Key"):
        secret = SCHEME.sub("", value, count=1).strip()
        return secret if len(secret) >= MIN_SECRET and "${" not in secret else None
    password = None if "\n" in value else URL_PASSWORD.search(value)
    return password[0] if password and "${" not in password[0] else None


def _readers(config: Config, folder: Path, path: Path) -> Iterator[str]:
    """Gives the agents from which the file cannot be hidden."""

    def is_in(places: list[str]) -> bool:
        given = (files.relative_to(folder, place) for place in places)
        return any(path.is_relative_to(os.path.realpath(one)) for one in given)

    for agent in config.agents:
        cwd = [agent.cwd] if agent.cwd else []
        mounted = agent.mounts if agent.workspace == "clone" else [*cwd, *agent.mounts]
        # An editor that replaces the file uncovers it in a sandbox, and git's history shows it.
        is_uncovered = agent.sandbox_mode != "off" and is_in(mounted)
        if is_uncovered or (is_in([*cwd, *agent.mounts]) and _is_tracked(path)):
            yield agent.address


def _in_repository(path: Path) -> bool:
    return any(os.path.lexists(above / ".git") for above in path.parents)


def _is_tracked(path: Path) -> bool:
    if not _in_repository(path):
        return False
    # Reading the index would start the repository's file monitor.
    options = ["-c", "core.fsmonitor=", "-c", "safe.directory=*", "--literal-pathspecs"]
    command = ["git", "-C", str(path.parent), *options, "ls-files", "--error-unmatch", "--"]
    try:
        done = subprocess.run([*command, path.name], capture_output=True, timeout=GIT_SECONDS)
    except (FileNotFoundError, subprocess.TimeoutExpired):
        return False
    return done.returncode == 0
