"""The examples of reference pages, each run from its page's own text."""

import re
import shlex
import shutil
import textwrap
from pathlib import Path

import pytest

from roost.config.loading.load import load
from support.command import roost
from support.system import need

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]


def blocks(page, language):
    text = (ROOT / "docs/reference" / page).read_text()
    found = re.findall(rf"```{language}\n(.*?) *```", text, re.DOTALL)
    return [textwrap.dedent(block) for block in found]


def follow(commands):
    """Runs each line as it is typed, and gives what the last one prints."""
    for line in commands.splitlines():
        program, *arguments = shlex.split(line)
        assert program == "roost"
        printed = roost(*arguments, trusting=False).stdout
    return printed


def test_the_runtime_of_your_own_shouts(capsys):
    [program] = [block for block in blocks("python.md", "python") if "class Shouter" in block]
    exec(program, {})
    assert capsys.readouterr().out == "HELLO\n"


def test_the_packages_run_as_an_agent_and_from_python(tmp_path, model, monkeypatch, capsys):
    need("bwrap")
    folder = tmp_path / "roost"
    shutil.copytree(ROOT / "examples/packages", folder / "examples/packages")
    monkeypatch.chdir(folder)
    monkeypatch.setenv("ANTHROPIC_BASE_URL", model.url)
    monkeypatch.setenv("ANTHROPIC_API_KEY", "sk-test-key")
    page = "package-runtime.md"
    (install, run), [config], [program] = (blocks(page, kind) for kind in ("sh", "yaml", "python"))

    follow(install)
    (folder / "agents.yaml").write_text(config)
    assert "rewritten: 1" in follow(run)
    exec(program, {})
    report, counts = capsys.readouterr().out.splitlines()
    assert "Words: 3. Sentences: 2" in report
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
