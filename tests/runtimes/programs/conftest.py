import subprocess

import pytest

from roost.config.home import roost_home
from support.npm_registry import gemini_registry
from support.runtimes import forget_own_agents
from support.server import ROOST


@pytest.fixture
def home(monkeypatch):
    """ROOST_HOME, on a machine with no coding agent."""
    forget_own_agents(monkeypatch)
    return roost_home()


@pytest.fixture
def registry(home, tmp_path, monkeypatch):
    with gemini_registry(tmp_path / "registry", monkeypatch) as publish:
        yield publish


@pytest.fixture
def runtimes(home, tmp_path):
    def runtimes(*arguments):
        command = [ROOST, "runtimes", *arguments]
        return subprocess.run(
            command, cwd=tmp_path, stdin=subprocess.DEVNULL, capture_output=True, text=True
        )

    return runtimes
