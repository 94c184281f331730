"""The real coding agents, installed once into .cache/ by Roost's own installer."""

import asyncio
import fcntl
import os
from pathlib import Path

import pytest

from roost.config.data.programs import PROGRAMS, installed_in
from roost.core.errors import RoostError
from roost.runtimes.programs.install import install, is_installed
from roost.runtimes.programs.node import install_node
from support.needs import CACHE, check_mark

REASON = CACHE / "runtimes" / "not-installed.txt"


def share_runtimes(roost_home, *names):
    """Link Node and the named agents (default: all) into `roost_home`, or skip the test."""
    check_mark("agents")
    names = names or PROGRAMS
    if missing := [name for name in names if not is_installed(CACHE, name)]:
        why = REASON.read_text() if REASON.exists() else "Run it with scripts/test."
        pytest.skip(f"Not installed: {', '.join(missing)}. {why}")
    home = Path(roost_home)
    home.mkdir(0o700, parents=True, exist_ok=True)
    (home / "runtimes").mkdir(0o700, exist_ok=True)
    for name in ("node", *names):
        if not installed_in(home, name).exists():
            installed_in(home, name).symlink_to(installed_in(CACHE, name))


def script(path, text):
    """Write an executable file, and give its path."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)
    return path


def sign_in(path, content='{"refresh": "first"}'):
    """Write a credentials file under HOME, as a coding agent's own sign-in would."""
    path = Path.home() / path
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content)
    return path


def forget_own_agents(monkeypatch):
    """Hide the coding agents and sign-ins of whoever runs the tests."""
    for name in ("CLAUDE_CODE_OAUTH_TOKEN", "CLAUDE_CONFIG_DIR", "CODEX_HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("PATH", os.defpath)


def install_all():
    """Give what went wrong, if anything."""
    REASON.parent.mkdir(parents=True, exist_ok=True)
    with open(REASON.with_name(".lock"), "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        REASON.unlink(missing_ok=True)
        try:
            asyncio.run(_install_all())
        except RoostError as error:
            REASON.write_text(str(error))
            return str(error)


async def _install_all():
    await install_node(CACHE)
    await asyncio.gather(*(install(CACHE, name) for name in PROGRAMS))
