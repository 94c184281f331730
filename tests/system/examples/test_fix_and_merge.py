"""The example, as a new user follows it: no server, and real Claude Code."""

import os
import shutil
from contextlib import closing
from pathlib import Path

import pytest

from support.agents import KEY, offline, shell
from support.command import Terminal
from support.needs import CACHE
from support.runtimes import share_runtimes
from support.server import ROOST
from support.workflows import Repository, verdict

pytestmark = pytest.mark.agents

ROOT = Path(__file__).parents[3]


@pytest.fixture
def network(monkeypatch):
    share_runtimes(Path(os.environ["ROOST_HOME"]), "claude")
    with offline() as network:
        monkeypatch.setenv("ANTHROPIC_BASE_URL", network.model.url)
        monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
        programs = Path(ROOST).parent, (CACHE / "runtimes/node/bin").resolve(), os.defpath
        monkeypatch.setenv("PATH", os.pathsep.join(map(str, programs)))
        yield network


def run_and_approve(network, *arguments, mend):
    # The coder and the reviewer both read the task, and each has a use for one directive.
    task = f"The cart total is wrong\n{shell('claude', mend)}{verdict(True)}[[say Mended.]]"
    with closing(Terminal("run", *arguments, task, trusting=False, enter=network.enter)) as shown:
        for text in ("✓ build", "✓ review", "Approve?"):
            shown.expect(text)
        shown.type("y\n")
        assert "Merged into main" in shown.finish()


def test_the_example_mends_its_shop(network, tmp_path):
    folder = shutil.copytree(ROOT / "examples/fix-and-merge", tmp_path / "fix-and-merge")
    shop = Repository(folder / "shop", {})
    mend = "sed -i 's/sum(price/sum(price * quantity/' cart.py"
    run_and_approve(network, "--config", str(folder), "--agent", "fix", mend=mend)
    assert shop.git("diff", "--name-only", shop.first) == "cart.py"
