"""The examples of reference pages, each run from its page's own text."""

import re
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from roost.config.loading.load import load
from support.server import ROOST
from support.system import need

ROOT = Path(__file__).parents[3]


def blocks(page, language):
    text = (ROOT / "docs/reference" / page).read_text()
    found = re.findall(rf"```{language}\n(.*?) *```", text, re.DOTALL)
    return [textwrap.dedent(block) for block in found]


def output_of(*command):
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_runtime_of_your_own_shouts():
    [program] = [block for block in blocks("python.md", "python") if "class Shouter" in block]
    assert output_of(sys.executable, "-c", program) == "HELLO\n"


def test_the_packages_run_as_an_agent_and_from_python(tmp_path, model, monkeypatch):
    need("bwrap")
    folder = tmp_path / "roost"
    folder.mkdir()
    (folder / "examples").symlink_to(ROOT / "examples")
    monkeypatch.chdir(folder)
    monkeypatch.setenv("PATH", str(Path(ROOST).parent), prepend=":")
    monkeypatch.setenv("ANTHROPIC_BASE_URL", model.url)
    monkeypatch.setenv("ANTHROPIC_API_KEY", "sk-test-key")
    page = "package-runtime.md"
    (install, run), [config], [program] = (blocks(page, kind) for kind in ("sh", "yaml", "python"))

    output_of("bash", "-ec", install)
    (folder / "agents.yaml").write_text(config)
    assert "rewritten: 1" in output_of("bash", "-ec", run)
    report, counts = output_of(sys.executable, "-c", program).splitlines()
    assert "3 words" in report
    assert counts == "{'words': 2, 'sentences': 1}"


@pytest.mark.parametrize("page", ["a2a.md", "channels.md", "inbox.md"])
def test_the_configurations_load(page, tmp_path):
    configs = blocks(page, "yaml")
    assert configs
    for config in configs:
        # A channel is added to a file that has agents.
        agents = "" if "agents:" in config else "agents: [{id: helper}]\n"
        (tmp_path / "agents.yaml").write_text(agents + config)
        assert load(tmp_path / "agents.yaml").config.agents
