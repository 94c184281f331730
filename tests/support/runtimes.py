"""The real coding agents, installed once into .cache/ by Roost's own installer."""

import fcntl
import os
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from roost.config.data.programs import PROGRAMS, dotted, find_node, installed_in
from roost.config.loading.faults import Unavailable
from roost.core.errors import RoostError
from roost.runtimes.programs.install import install, is_installed
from support.needs import CACHE, check_mark

NODE = max(program.node for program in PROGRAMS.values())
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
            link_node()
            with ThreadPoolExecutor(3) as pool:
                list(pool.map(lambda name: install(CACHE, name), PROGRAMS))
        except (RoostError, OSError, subprocess.CalledProcessError) as error:
            REASON.write_text(str(error))
            return str(error)


def link_node():
    """Tests change HOME and PATH, so the Node that they use always has a place in the cache."""
    own = installed_in(CACHE, "node")
    own.parent.mkdir(parents=True, exist_ok=True)
    try:
        node = find_node(CACHE, NODE, "The test suite")
    except Unavailable as error:
        if not shutil.which("micromamba"):
            raise RoostError(f"{error} With micromamba on PATH, it is fetched for you.") from None
        create = ["micromamba", "create", "-yq", "-p", CACHE / "node", "--override-channels"]
        subprocess.run([*create, "-c", "conda-forge", f"nodejs>={dotted(NODE)}"], check=True)
        node = CACHE / "node" / "bin" / "node"
    if node.parent.parent != own:
        own.unlink(missing_ok=True)
        own.symlink_to(node.parent.parent)
