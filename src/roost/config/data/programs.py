"""Lists the coding agents' programs that Roost installs, and finds them on this machine."""

import os
import re
import shutil
import subprocess
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from roost.config.loading.faults import Unavailable
from roost.core.settings.agent import Launch
from roost.core.settings.kinds import kind_of

Version = tuple[int, ...]

# A service manager gives a short PATH, so these are searched too.
USUAL_FOLDERS = (
    "~/.local/bin",
    "~/.grok/bin",
    "~/.opencode/bin",
    "~/.npm-global/bin",
    "~/.volta/bin",
    "~/.bun/bin",
    "/usr/local/bin",
    "/opt/homebrew/bin",
)
VERSION_SECONDS = 5


class Program(NamedTuple):
    packages: dict[str, str]
    """npm packages and their pinned versions. The first one holds `command`."""
    command: str
    args: tuple[str, ...] = ()
    node: Version = (20,)
    """The oldest Node that runs it, or its launcher."""
    needs: Mapping[str, str] = {}
    """Other commands that it starts, each with the variable that tells it which file to run."""


class ProgramFiles(NamedTuple):
    launch: Launch
    """The command line, with a `PATH` for it in `env`."""
    command: str
    """The program. In the command line, a Node script comes after its Node."""
    files: list[str]
    """The programs that it cannot run without."""
    node: Path | None
    """The Node that it runs on."""
    others: dict[str, list[str]]
    """The command line of each other command that it starts, by its variable in `needs`."""


PROGRAMS = {
    "claude": Program(
        {"@agentclientprotocol/claude-agent-acp": "0.101.0"}, "claude-agent-acp", node=(22,)
    ),
    "codex": Program({"@agentclientprotocol/codex-acp": "2.13.0"}, "codex-acp"),
    "grok": Program({"@xai-official/grok": "1.0.41"}, "grok", ("agent", "stdio")),
    "pi": Program(
        {"pi-acp": "0.0.34", "@earendil-works/pi-coding-agent": "1.10.0"},
        "pi-acp",
        node=(22, 19),
        needs={"pi": "PI_ACP_PI_COMMAND"},
    ),
    "opencode": Program({"opencode-ai": "1.19.5"}, "opencode", ("acp",)),
    "gemini": Program({"@google/gemini-cli": "0.72.0"}, "gemini", ("--acp",)),
}


def program_of(runtime: str) -> str:
    return kind_of(runtime).coding_agent or runtime


def installed_in(home: Path, name: str) -> Path:
    return home / "runtimes" / name


def find(home: Path, runtime: str, launch: Launch | None) -> ProgramFiles:
    """Finds a runtime's program and what it needs, or raises `Unavailable`."""
    name = program_of(runtime)
    program = PROGRAMS.get(name)
    folders = search_folders(launch.env.get("PATH") if launch else None)
    if program:
        folders.insert(0, str(installed_in(home, name) / "node_modules" / ".bin"))
    install = f"Run `roost runtimes install {name}`."
    if launch:
        wanted, advice = launch, "Install it or give its full path; its arguments go in `args`."
    elif program:
        args = program.args if name == runtime else ()
        wanted, advice = Launch(command=program.command, args=list(args)), install
    else:
        raise Unavailable(f"Runtime {runtime} has no command. Give it one under `runtimes`.")
    command = _which(wanted.command, folders)
    if command is None:
        raise Unavailable(f"Runtime {runtime} needs {wanted.command}, which is missing. {advice}")
    needed = {}
    for other, variable in program.needs.items() if program else ():
        if file := _which(other, folders):
            needed[variable] = file
        elif not launch:
            raise Unavailable(f"Runtime {runtime} needs {other}, which is missing. {install}")
    if name == "grok" and not launch:
        command = _unpacked_grok(command)
    files, node = [command, *needed.values()], None
    if any(map(_runs_on_node, files)):
        near = [*folders, os.path.dirname(command)]
        if program:
            node = find_node(program.node, [own_node_folder(home), *near], runtime, install)
        else:  # The user's own script gets the user's Node, as it would in a shell.
            node = find_node((), [*near, own_node_folder(home)], runtime, "Install Node.")
            folders.append(str(node.parent))
    # A Node that PATH does not give is named in the command line. On PATH, it would take the place
    # of the project's Node in the agent's commands.
    named = node if node and str(node) != _which("node", folders) else None
    first, *before = _command_line(command, named)
    path = os.pathsep.join(folder for folder in dict.fromkeys(folders) if os.path.isdir(folder))
    return ProgramFiles(
        Launch(command=first, args=[*before, *wanted.args], env={**wanted.env, "PATH": path}),
        command,
        [*files, str(node)] if node else files,
        node,
        {variable: _command_line(file, named) for variable, file in needed.items()},
    )


def own_node_folder(home: Path) -> str:
    return str(installed_in(home, "node") / "bin")


def find_node(oldest: Version, folders: list[str], runtime: str, advice: str) -> Path:
    """Finds the first Node that is new enough, or raises `Unavailable`."""
    seen = []
    for folder in dict.fromkeys(folders):
        if (node := _which("node", [folder])) and (version := node_version(node)):
            if version >= oldest:
                return Path(node)
            seen.append(f"{node} is {dotted(version)}")
    wanted = f"Node {dotted(oldest)} or newer" if oldest else "Node"
    found = seen[0] if seen else "there is none"
    raise Unavailable(f"Runtime {runtime} needs {wanted}, and {found}. {advice}")


def node_version(node: str) -> Version | None:
    try:
        status = os.stat(node)
        return _ask_version(node, (status.st_ino, status.st_ctime_ns))
    except (OSError, subprocess.SubprocessError):
        return None


def dotted(version: Version) -> str:
    return ".".join(map(str, version))


@lru_cache(maxsize=32)
def _ask_version(node: str, stamp: Version) -> Version | None:
    """Asks Node its version. `stamp` is a cache key, so that an upgrade in place is asked again."""
    said = subprocess.run(
        [node, "--version"],
        cwd="/",  # A version manager would run what a file in the working directory names.
        stdin=subprocess.DEVNULL,
        capture_output=True,
        timeout=VERSION_SECONDS,
    )
    found = re.match(rb"v(\d+)\.(\d+)\.(\d+)", said.stdout)
    return tuple(map(int, found.groups())) if found else None


def search_folders(path: str | None) -> list[str]:
    """Gives the folders to search. A relative one would find the agent's own files, so none is."""
    named = (os.environ.get("PATH", os.defpath) if path is None else path).split(os.pathsep)
    return list(filter(os.path.isabs, [*named, *map(os.path.expanduser, USUAL_FOLDERS)]))


def _which(command: str, folders: list[str]) -> str | None:
    return shutil.which(command, path=os.pathsep.join(folders))


def _runs_on_node(command: str) -> bool:
    return _node_options(command) is not None


def _node_options(command: str) -> list[str] | None:
    """Gives the options in a script's `#!/usr/bin/env node` line, or None if it has none."""
    try:
        with open(command, "rb") as file:
            found = re.match(rb"#!\S*env .*?\bnode\b(.*)", file.readline(200))
    except OSError:  # a binary may be runnable and not readable
        return None
    return os.fsdecode(found[1]).split() if found else None


def _command_line(command: str, node: Path | None) -> list[str]:
    options = _node_options(command)
    return [str(node), *options, command] if node and options is not None else [command]


def _unpacked_grok(command: str) -> str:
    """Prefers Grok's 166 MB binary to npm's launcher, which unpacks it into each agent's home."""
    unpacked = _which("grok", [os.path.expanduser("~/.grok/bin")])
    return unpacked if unpacked and _runs_on_node(command) else command
