"""Reads what a package needs, as names and versions that cannot pass for more, and installs it."""

import json
import os
import platform
import re
import shutil
import tomllib
from dataclasses import dataclass, field
from pathlib import Path

from packaging.requirements import Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name

from roost.config.loading.faults import KeyPath, Source, printable
from roost.core.errors import RoostError
from roost.core.settings.agent import Agent
from roost.core.settings.config import Config, ResolvedConfig
from roost.packages.lockfile import ROOT
from roost.packages.manifest import SEMVER, Manifest, PackageMcpServer

MAX_DEPENDENCIES = 100
MAX_PYPROJECT_BYTES = 2**20
# pip and npm take a name that ends like this for a file.
LIKE_A_FILE = re.compile(r".*\.(whl|zip|tar|tgz|tbz|txz|tlz|gz|bz2|xz|lz|lzma)", re.IGNORECASE)
NPM_PINNED = re.compile(rf"(@[a-z0-9][\w.-]*/)?[a-z0-9][\w.-]*@{SEMVER}", re.ASCII)
PYPI_PINNED = re.compile(r"[\w.\[\],-]+==\d[\w.!+-]*", re.ASCII)
NAMES_ONLY = "must be a name and versions, such as httpx>=0.25: no URL, path or option."
# Roost stands in for upstream's SDK itself.
PROVIDED = ("agentnode-sdk",)


@dataclass
class Needs:
    python: list[str] = field(default_factory=list)
    npm: str | None = None
    """NAME@VERSION."""
    command: list[str] | None = None
    """An MCP server's, less any `npx` or `uvx`, which would fetch at every start."""


def read_needs(manifest: Manifest, source: Source, folder: Path) -> Needs:
    _check_python(manifest.compatibility.python, source)
    needs = _server(manifest.mcp_server, source) if manifest.mcp_server else Needs()
    listed = manifest.compatibility.dependencies
    needs.python += _requirements(listed, source, ("compatibility", "dependencies"))
    if source.path and (path := folder / "pyproject.toml").is_file():
        project = Source(source.path.with_name(path.name))
        needs.python += _requirements(_listed(path, project), project, ("project", "dependencies"))
    # On an index, the name of a package that it imports may be a stranger's.
    needs.python = [
        one
        for one in dict.fromkeys(needs.python)
        if canonicalize_name(Requirement(one).name) not in manifest.imports
    ]
    return needs


def build(
    home: Path, needs: Needs, env: Path, confined: bool, config: Path | ResolvedConfig | None
) -> None:
    """Installs what a package needs. Its own code is not built, but goes on `sys.path` as it is."""
    if not needs.python and not needs.npm:
        return
    from roost.packages.install import pip_npm

    target = pip_npm.InstallTarget(home, env, _settings(config) if confined else None)
    if needs.python:
        pip_npm.pip(needs.python, target)
    if needs.npm:
        pip_npm.npm(needs.npm, target)


def server_command(needs: Needs, root: Path) -> list[str] | None:
    """Gives an MCP server's command. First `integrity` must show that no link leaves `root`."""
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


def _check_python(wanted: str, source: Source) -> None:
    keys, version = ("compatibility", "python"), platform.python_version()
    try:
        fits = SpecifierSet(wanted).contains(version, prereleases=True)
    except InvalidSpecifier:
        raise source.error_at(keys, "must be versions such as >=3.10.") from None
    if not fits:
        raise source.error_at(keys, f"rules out Python {version}, which Roost runs on.")


def _listed(path: Path, source: Source) -> list[str]:
    if path.stat().st_size > MAX_PYPROJECT_BYTES:
        raise source.error_at((), "larger than 1 MiB.")
    try:
        project = tomllib.loads(path.read_text("utf-8-sig")).get("project", {})
    except (ValueError, RecursionError) as error:
        raise source.error_at((), f"not valid TOML in UTF-8: {error}.") from None
    listed = project.get("dependencies", []) if isinstance(project, dict) else None
    if not isinstance(listed, list) or not all(isinstance(one, str) for one in listed):
        raise source.error_at(("project", "dependencies"), "must be a list of text.")
    return listed


def _requirements(listed: list[str], source: Source, keys: KeyPath) -> list[str]:
    if len(listed) > MAX_DEPENDENCIES:
        raise source.error_at(keys, f"more than {MAX_DEPENDENCIES}.")
    wanted = []
    for index, text in enumerate(listed):
        try:
            one = Requirement(text if len(text) <= 300 else "")
            applies = not one.marker or one.marker.evaluate()
        except (ValueError, LookupError):
            raise source.error_at((*keys, index), NAMES_ONLY) from None
        one.marker = None
        bare = re.sub(r"\[.*\]", "", str(one))
        if one.url or LIKE_A_FILE.fullmatch(bare) or re.search(r"[/\\]", bare):
            raise source.error_at((*keys, index), NAMES_ONLY)
        if applies and canonicalize_name(one.name) not in PROVIDED:
            wanted.append(str(one))
    return wanted


def _server(server: PackageMcpServer, source: Source) -> Needs:
    keys = ("mcp_server", "command")
    program, *rest = server.command
    manager, wanted, command = None, "", server.command
    if program in ("npx", "uvx"):
        manager = "npm" if program == "npx" else "pypi"
        rest = rest[1:] if rest[:1] in (["-y"], ["--yes"]) else rest
        if rest[:1] in (["--from"], ["--package"], ["-p"]) and len(rest) > 2:
            wanted, command = rest[1], rest[2:]
        elif rest and not rest[0].startswith("-"):
            wanted = rest[0]
            command = [re.split(r"[@=\[]", wanted.rpartition("/")[2])[0], *rest[1:]]
        else:
            raise source.error_at(keys, f"must be `{program} PACKAGE@VERSION ARGUMENTS`.")
    if server.install:
        keys, manager = ("mcp_server", "install"), server.install.manager
        wanted = f"{server.install.package}@{server.install.version}"
    if manager == "npm" and NPM_PINNED.fullmatch(wanted) and not LIKE_A_FILE.fullmatch(wanted):
        return Needs(npm=wanted, command=command)
    if manager == "pypi" and PYPI_PINNED.fullmatch(pinned := wanted.replace("@", "==")):
        return Needs(python=_requirements([pinned], source, keys), command=command)
    if manager:
        why = "must name a package and one version, such as server@1.2.3: no URL, path or range."
        raise source.error_at(keys, why)
    return Needs(command=command)


def _settings(config: Path | ResolvedConfig | None) -> ResolvedConfig:
    """Loads only a named configuration: the working folder may be the package's, with its own."""
    from roost.config.loading.load import load

    if isinstance(config, ResolvedConfig):
        return config
    return load(config) if config else ResolvedConfig(Config(agents=[Agent(id="none")]), {})


def _own_file(root: Path, word: str) -> str:
    """Gives a package's file its whole path, since a server does not start in that folder."""
    is_inside = not word.startswith("/") and ".." not in word.split("/")
    is_own = is_inside and os.path.isfile(root / "content" / word)
    return f"{ROOT}content/{word}" if is_own else word


def _npm_program(root: Path, pinned: str, named: str) -> str:
    """Chooses a program as npx does, which takes a package's only one, whatever it is called."""
    about = root / "env" / "node_modules" / pinned.rpartition("@")[0] / "package.json"
    programs = json.loads(about.read_text("utf-8-sig")).get("bin")
    is_sole = isinstance(programs, dict) and len(programs) == 1
    return Path(next(iter(programs)) if is_sole else named).name
