"""A package's own dependencies, and the command that starts its MCP server from them."""

import json
import os
import shutil
from pathlib import Path

from roost.config.faults import printable
from roost.core.agent import Agent
from roost.core.config import Config, ResolvedConfig
from roost.core.errors import RoostError
from roost.packages.lockfile import ROOT
from roost.packages.needs import Needs


def build(home: Path, needs: Needs, env: Path, confined: bool, config: Path | None) -> None:
    """The package's own code is never built: its folder goes on `sys.path` as it is."""
    if not needs.python and not needs.npm:
        return
    from roost.packages import installers

    place = installers.Place(home, env, _settings(config) if confined else None)
    if needs.python:
        installers.pip(needs.python, place)
    if needs.npm:
        installers.npm(needs.npm, place)


def _settings(config: Path | None) -> ResolvedConfig:
    """Never searched for: the working folder may be the package's, with an agent_config.py."""
    from roost.config.load import load

    return load(config) if config else ResolvedConfig(Config(agents=[Agent(id="none")]), {})


def server_command(needs: Needs, root: Path) -> list[str] | None:
    """Call it once the seal has shown that no link leads out of `root`."""
    if needs.command is None:
        return None
    program, *arguments = needs.command
    if program in ("python", "python3", "node"):
        return [program.removesuffix("3"), *(_own_file(root, word) for word in arguments)]
    if needs.npm:
        script = f"env/node_modules/.bin/{_npm_program(root, needs.npm, program)}"
    elif "/" in program:
        return [_own_file(root, program), *arguments]
    else:
        script = f"env/python/bin/{program}"
    if not os.path.isfile(root / script):
        if not needs.npm and shutil.which(program):
            return needs.command
        why = f"`mcp_server.command` names {program}, which the package does not bring."
        raise RoostError(printable(f"{why} Nothing was installed."), "bad_package")
    with (root / script).open("rb") as file:
        head = file.read(512)
    is_python = not needs.npm and head.startswith(b"#!") and b"python" in head
    return [*(["python"] if is_python else []), ROOT + script, *arguments]


def _own_file(root: Path, word: str) -> str:
    """A server does not start in its package's folder, so its files need their whole path."""
    is_inside = not word.startswith("/") and ".." not in word.split("/")
    is_own = is_inside and os.path.isfile(root / "content" / word)
    return f"{ROOT}content/{word}" if is_own else word


def _npm_program(root: Path, pinned: str, named: str) -> str:
    """As npx chooses: a package's only program, whatever it is called."""
    about = root / "env" / "node_modules" / pinned.rpartition("@")[0] / "package.json"
    programs = json.loads(about.read_text("utf-8-sig")).get("bin")
    is_sole = isinstance(programs, dict) and len(programs) == 1
    return Path(next(iter(programs)) if is_sole else named).name
