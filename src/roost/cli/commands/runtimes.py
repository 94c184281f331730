"""Implements `roost runtimes`, which lists, installs and signs in this machine's coding agents."""

import asyncio
import os
import re
import subprocess
import tempfile
from pathlib import Path

from roost.cli.runtime_installs import install_with_progress, offer_to_install
from roost.cli.ui.output import out, print_json, print_table, say
from roost.config.data import signins
from roost.config.data.programs import PROGRAMS, ProgramFiles, installed_in, program_of
from roost.config.home import roost_home
from roost.config.loading import files
from roost.config.loading.faults import Unavailable, suggest
from roost.config.loading.load import load
from roost.config.resolving.resolve import launch_of
from roost.core.base import Json
from roost.core.errors import RoostError, RunFailed
from roost.core.settings.agent import Agent
from roost.core.settings.config import ResolvedConfig
from roost.core.settings.kinds import unaliased
from roost.runtimes.programs import locate
from roost.runtimes.programs.install import package_version

VERSION_SECONDS = 20
# What a sign-in needs to reach its service, the terminal and a browser. A key would replace it.
PASSED_ON = re.compile(
    r".*_proxy|NODE_EXTRA_CA_CERTS|SSL_CERT_(FILE|DIR)|LANG|LC_.*|TERM.*|COLORTERM|NO_COLOR|USER"
    r"|(WAYLAND_)?DISPLAY|XAUTHORITY|XDG_RUNTIME_DIR|DBUS_SESSION_BUS_ADDRESS|(NO_)?BROWSER|SSH_TTY"
    r"|SSH_CONNECTION|WSL.*",
    re.IGNORECASE,
)
# These two sign in from their terminal interface.
HINTS = {
    "pi": "In Pi, type /login, and /quit when it is done.",
    "gemini": "In Gemini CLI, choose to sign in with Google, and type /quit when it is done.",
}


def print_runtimes(config: Path | None, as_json: bool) -> None:
    resolved = load(config)
    added = map(unaliased, resolved.config.runtimes)
    found = [_describe(name, resolved) for name in dict.fromkeys([*PROGRAMS, *added])]
    if as_json:
        print_json(found)
        return
    print_table(("RUNTIME", "USABLE", "VERSION", "SIGNED IN", "FROM"), map(_row, found))
    for one in found:
        if one["problem"]:
            say(one["problem"], "dim")


def install_runtime(name: str) -> None:
    folder = asyncio.run(install_with_progress(name))
    out(f"{folder.name} is installed in {folder}.")


def log_in(config: Path | None, agent: str, options: list[str]) -> None:
    home, name = roost_home(), _coding_agent(config, agent)
    asyncio.run(offer_to_install([name]))
    program, own_home = locate.files_of(home, name, None), signins.login_home(home, name)
    for folder in (home, own_home.parent, own_home):
        folder.mkdir(0o700, parents=True, exist_ok=True)
    made = signins.file_under(own_home, name)
    before = files.stamp(made)
    if name in HINTS:
        say(HINTS[name])
    env = {key: value for key, value in os.environ.items() if PASSED_ON.fullmatch(key)}
    subprocess.run(
        [program.command, *signins.SIGN_INS[name].args, *options],
        cwd=own_home,
        env={**env, **_with_its_node(program), "HOME": str(own_home)},
    )
    if signins.credentials(home, name) != made or files.stamp(made) == before:
        raise RoostError(f"{name} saved no new sign-in in {made}. Try again, to the end.")
    out(f"{name} is signed in, for agents with `provider: login`. To sign out, delete {own_home}.")


def _with_its_node(program: ProgramFiles) -> dict[str, str]:
    """Puts the program's Node first on PATH, for a use in which it runs no project's commands."""
    env = program.launch.env
    return env | {"PATH": f"{program.node.parent}:{env['PATH']}"} if program.node else env


def _coding_agent(config: Path | None, agent: str) -> str:
    name = program_of(agent)
    if name in PROGRAMS:
        return name
    runtimes = {key: program_of(one.agent.runtime_name) for key, one in load(config).agents.items()}
    if runtimes.get(agent) in PROGRAMS:
        return runtimes[agent]
    raise RoostError(f"{agent} is not a coding agent with a sign-in. {suggest(agent, PROGRAMS)}")


def _describe(name: str, resolved: ResolvedConfig) -> Json:
    home, program = roost_home(), PROGRAMS.get(name)
    command = source = version = problem = None
    try:
        written = launch_of(Agent(id="any", runtime=name), resolved.config, resolved.folder)
        found = locate.files_of(home, name, written)
        command, source = found.command, "configuration"
        if not written:
            source = "roost" if Path(command).is_relative_to(installed_in(home, name)) else "path"
            version = _version(found)
    except (Unavailable, RunFailed) as error:
        problem = str(error)
    return {
        "name": name,
        "usable": problem is None,
        "problem": problem,
        "version": version,
        "pinnedVersion": next(iter(program.packages.values())) if program else None,
        "source": source,
        "command": command,
        "signedIn": bool(signins.source(home, name)) if program else None,
    }


def _row(one: Json) -> list[object]:
    words = {True: "yes", False: "no", None: None}
    source = "ROOST_HOME" if one["source"] == "roost" else one["command"]
    return [one["name"], words[one["usable"]], one["version"], words[one["signedIn"]], source]


def _version(program: ProgramFiles) -> str | None:
    """Gives the version of the npm package that holds the program, or else what it says."""
    real = Path(program.command).resolve()
    if "node_modules" in real.parts:
        return next(filter(None, map(package_version, real.parents)), None)
    with tempfile.TemporaryDirectory() as scratch:
        try:
            said = subprocess.run(
                [program.command, "--version"],
                cwd=scratch,
                env={**_with_its_node(program), "HOME": scratch},
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=VERSION_SECONDS,
            )
        except (OSError, subprocess.TimeoutExpired):
            return None
    found = re.search(rb"\d+\.\d+\.\d+", said.stdout)
    return found[0].decode() if found else None
