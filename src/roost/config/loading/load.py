"""Finds the configuration, reads it and makes it ready to use."""

import os
import sys
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from roost.config.data import programs, signins
from roost.config.home import roost_home
from roost.config.loading import changed_files, document, files, python_file, trust
from roost.config.loading.copies import copies_of
from roost.config.loading.faults import Source, Unavailable, printable
from roost.config.loading.validate import validate
from roost.config.resolving import endpoints
from roost.config.resolving.resolve import resolve
from roost.core.settings.agent import Agent
from roost.core.settings.config import Config, ResolvedConfig
from roost.core.settings.kinds import kind_of
from roost.core.settings.provider import LOCAL, LOGIN, STARTER_MODEL

STARTER_ID = "assistant"


def load(path: Path | None = None) -> ResolvedConfig:
    """Loads a file or a folder, or else searches, or else gives the starter agent.

    Raises `ConfigError`, with a line for each fault. That is `Untrusted` for a file that the
    search finds in a working directory which the user has not trusted.
    """
    try:
        found = files.discover(path)
        if found is None:
            return _starter()
        if path is None:
            trust.check(found)
        return replace(_read(found), was_found=path is None)
    except OSError as error:
        why = f"cannot be read: {error.strerror}. Check the path and its permissions."
        raise Source(error.filename or path).error_at((), why) from None


def load_edited(path: Path, content: bytes) -> ResolvedConfig:
    """Gives what a YAML file would load as, if it held this. Raises `ConfigError`."""
    changed_files.check(path, content)
    data, source = document.parse(path, content)
    return _resolve(validate(data, source), source, {path: content})


def unconfigured() -> ResolvedConfig:
    """Gives what a node needs to read its stored state, made without any file."""
    config = Config(agents=[Agent(id=STARTER_ID, runtime="inbox")])
    return replace(resolve(config, Path.cwd()), path=Path(os.devnull))


def _read(found: Path) -> ResolvedConfig:
    stamps = {found: files.stamp(found)}
    contents = {found: _content(found)}
    if found.suffix == ".py":
        return _run(found, contents[found])
    data, source = document.read(found)
    resolved = _resolve(validate(data, source), source, contents)
    if files.stamp(found) != stamps[found]:
        raise source.error_at((), "changed while it was being read. Try again.")
    return replace(resolved, stamps=resolved.stamps | stamps)


def _run(found: Path, code: bytes) -> ResolvedConfig:
    imported, before = python_file.find_imports(found.parent, code), set(sys.path)
    for path, content in imported.modules.items():
        changed_files.check(path, content)
    config = python_file.run(found, code, imported)
    resolved = _resolve(config, Source(found), {found: code} | imported.modules, imported.modules)
    added = {Path(os.path.realpath(entry)) for entry in set(sys.path) - before}
    added.discard(Path(os.path.realpath(found.parent)))
    hidden = files.hidden(found.parent, [*resolved.hidden, *imported.modules, *imported.reserved])
    code_paths = [*imported.packages, *imported.elsewhere, *sorted(added)]
    return replace(resolved, hidden=hidden, code=code_paths)


def _resolve(
    config: Config, source: Source, contents: dict[Path, bytes], modules: Iterable[Path] = ()
) -> ResolvedConfig:
    assert source.path
    folder = source.path.parent
    resolved = resolve(config, folder, source)
    named = filter(None, (agent.system_prompt_file for agent in config.agents))
    for path in (files.relative_to(folder, name) for name in named):
        with suppress(OSError):  # Its agent is unavailable, and says why.
            contents |= {path: _content(path)} if path.is_file() else {}
    return replace(resolved, copies=copies_of(config, source, contents, list(modules)))


def _content(path: Path) -> bytes:
    """Reads a file. One that is too large to load is cut, and refused later."""
    with path.open("rb") as file:
        content = file.read(-1 if path.suffix == ".py" else document.MAX_BYTES + 1)
    changed_files.check(path, content)
    return content


def starter_runtime() -> str:
    """Gives `builtin`, or with no key the first coding agent that is installed and signed in."""
    if endpoints.environment_names_a_provider():
        return "builtin"
    home = roost_home()
    for name in programs.PROGRAMS:
        if signins.source(home, name):
            with suppress(Unavailable):
                programs.find(home, name, None)
                return name
    return "builtin"


def _starter() -> ResolvedConfig:
    runtime, provider = starter_runtime(), None
    if not endpoints.environment_names_a_provider():
        provider = LOGIN if kind_of(runtime).coding_agent else LOCAL
    agent = Agent(id=STARTER_ID, runtime=runtime, provider=provider)
    resolved = resolve(Config(agents=[agent]), Path.cwd())
    starter = resolved.agents[STARTER_ID]
    if provider == LOCAL:
        state = (
            f"uses {STARTER_MODEL}, a tiny model that runs on this machine. It only chats: it has "
            "no tools and is often wrong. For a real model, set a key such as ANTHROPIC_API_KEY "
            "or OPENAI_API_KEY, or run `roost init`."
        )
    elif provider == LOGIN:
        state = (
            f"is {agent.kind.description}, with the sign-in from "
            f"{signins.source(roost_home(), runtime)}. "
            "Its runs draw on that plan, and Roost does not meter them."
        )
    elif starter.endpoint:
        state = f"uses {starter.agent.model} from {starter.endpoint.name}, set in the environment."
    else:
        state = f"is unavailable. {starter.problem}"
    note = f"No configuration was found, so the starter agent `{STARTER_ID}` {state}"
    return replace(resolved, notes=[printable(note)], is_starter=True)
