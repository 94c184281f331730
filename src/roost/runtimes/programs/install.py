"""Installs a coding agent's pinned version under ROOST_HOME."""

import json
import os
import re
import shutil
from pathlib import Path

from roost.config.data.programs import (
    PROGRAMS,
    find_node,
    installed_in,
    own_node_folder,
    program_of,
    search_folders,
)
from roost.config.loading.faults import Unavailable, printable, suggest
from roost.core.errors import RoostError
from roost.core.settings.kinds import kind_of
from roost.runtimes.programs.installing import (
    Report,
    Step,
    ignore,
    put_in_place,
    run_installer,
    scratch_folder,
)
from roost.runtimes.programs.node import install_node

# What npm needs to reach the user's registry. Install scripts see no provider key.
PASSED_ON = re.compile(
    r"npm_.*|.*_proxy|NODE_AUTH_TOKEN|NODE_EXTRA_CA_CERTS|SSL_CERT_(FILE|DIR)|LANG|LC_.*", re.I
)
NPM_OPTIONS = (
    "--no-audit --no-fund --no-update-notifier --loglevel=http --color=false "
    "--global=false --ignore-scripts=false --include=optional"
)


def installable(runtime: str) -> str:
    """Gives the name under which a runtime is installed, or raises `RoostError`."""
    name = program_of(runtime)
    if name not in PROGRAMS:
        raise RoostError(printable(f"Roost cannot install {runtime}. {suggest(name, PROGRAMS)}"))
    return name


async def install(home: Path, runtime: str, report: Report = ignore) -> Path:
    """Installs it whole or not at all, and gives its folder. Raises `RoostError`."""
    name = installable(runtime)
    node, target = await _node_for(home, name, report), installed_in(home, name)
    async with scratch_folder(home, name, report) as scratch:
        if not is_installed(home, name):
            put_in_place(await _build(name, node, scratch, report), target, scratch)
    return target


def is_installed(home: Path, name: str) -> bool:
    """Says whether the pinned versions are there."""
    modules, program = installed_in(home, name) / "node_modules", PROGRAMS[name]
    return (modules / ".bin" / program.command).exists() and all(
        package_version(modules / package) == version
        for package, version in program.packages.items()
    )


def package_version(folder: Path) -> str | None:
    try:
        return str(json.loads((folder / "package.json").read_bytes())["version"])
    except (OSError, ValueError, KeyError):
        return None


async def _node_for(home: Path, name: str, report: Report) -> Path:
    """Gives Roost's own Node. Where that cannot be had, one of the machine's may be new enough."""
    try:
        await install_node(home, report)
    except RoostError as error:
        folders = [own_node_folder(home), *search_folders(None)]
        try:
            return find_node(PROGRAMS[name].node, folders, name, "Roost could not get its own.")
        except Unavailable as lack:
            raise RoostError(f"{printable(str(lack))} {error}", "runtime_unavailable") from None
    return Path(own_node_folder(home), "node")


async def _build(name: str, node: Path, scratch: Path, report: Report) -> Path:
    program, prefix = PROGRAMS[name], scratch / "prefix"
    path = os.pathsep.join([str(node.parent), os.environ.get("PATH", os.defpath)])
    if not (npm := shutil.which("npm", path=path)):
        why = f"Installing {name} needs npm, and {node} came without it. Install npm."
        raise RoostError(printable(why), "runtime_unavailable")
    prefix.mkdir()
    # Newer npm runs the install scripts of named packages only. Grok's and OpenCode's put the
    # native binary in place.
    manifest = {
        "private": True,
        "dependencies": program.packages,
        "allowScripts": dict.fromkeys(program.packages, True),
    }
    (prefix / "package.json").write_text(json.dumps(manifest, indent=2))
    env = {key: value for key, value in os.environ.items() if PASSED_ON.fullmatch(key)}
    if "npm_config_userconfig" not in map(str.lower, env):
        env["npm_config_userconfig"] = str(Path.home() / ".npmrc")
    env |= {"PATH": path, "HOME": str(scratch)}  # install scripts write to HOME
    doing, downloads = f"Installing {kind_of(name).description}", 0

    def is_progress(line: str) -> bool:
        nonlocal downloads
        if line.startswith("npm http fetch GET 200"):
            downloads += 1
            report(Step(doing, detail=f"download {downloads}"))
        return line.startswith(("npm http", "npm warn"))

    report(Step(doing))
    places = [f"--prefix={prefix}", f"--cache={scratch / 'cache'}"]
    command = [npm, "install", *places, *NPM_OPTIONS.split()]
    said = await run_installer(command, prefix, env, is_progress)
    if said is not None or not (prefix / "node_modules" / ".bin" / program.command).exists():
        why = f"npm could not install {name}, so nothing changed."
        advice = "Check your network and npm's registry setting."
        raise RoostError("\n".join([f"{why} {advice}", *(said or [])[:20]]))
    return prefix
