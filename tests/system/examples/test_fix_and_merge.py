"""The guide and the example, as a new user follows them: no server, and real Claude Code."""

import json
import os
import re
import shutil
import subprocess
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
NODE_SHOP = {
    "package.json": json.dumps({"name": "shop", "scripts": {"test": "node test.js"}}),
    "package-lock.json": json.dumps({"name": "shop", "lockfileVersion": 3, "packages": {"": {}}}),
    "cart.js": "exports.total = (price, quantity) => price;\n",
    "test.js": "require('assert').equal(require('./cart').total(250, 2), 500);\n",
}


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


def test_the_guide_leads_from_a_repository_to_a_merged_and_proved_change(
    network, tmp_path, monkeypatch
):
    guide = (ROOT / "docs/guides/fix-and-merge.md").read_text()
    config, check, _, prove = re.findall(r"```\w+\n(.*?)```", guide, re.DOTALL)
    shop = Repository(tmp_path / "shop", NODE_SHOP)
    (shop.folder / "agents.yaml").write_text(config)
    monkeypatch.chdir(shop.folder)

    def follow(commands):
        done = subprocess.run([*network.enter, "bash", "-ec", commands], capture_output=True)
        assert done.returncode == 0, done
        return done.stdout.decode()

    follow(check.replace("roost runtimes install claude\n", ""))  # The fixture has done that.
    run_and_approve(network, "-a", "fix", mend="sed -i 's/price;/price * quantity;/' cart.js")
    assert "price * quantity" in shop.read("cart.js")
    assert shop.git("log", "--format=%s").split("\n") == ["The cart total is wrong", "By hand"]
    proof = follow(prove)
    assert "`npm test` passed" in proof and "approved by owner" in proof


def test_the_example_mends_its_shop(network, tmp_path):
    folder = shutil.copytree(ROOT / "examples/fix-and-merge", tmp_path / "fix-and-merge")
    shop = Repository(folder / "shop", {})
    mend = "sed -i 's/sum(price/sum(price * quantity/' cart.py"
    run_and_approve(network, "--config", str(folder), "--agent", "fix", mend=mend)
    assert shop.git("diff", "--name-only", shop.first) == "cart.py"
