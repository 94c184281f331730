"""`roost mcp`, here with no server running."""

import json
import os
import subprocess
import urllib.request
from contextlib import contextmanager

import pytest

from support import warm
from support.model import call

pytestmark = pytest.mark.slow


def roost(folder, *arguments):
    return warm.run([warm.ROOST, *arguments], cwd=folder)


@contextmanager
def logging_in(folder):
    """Gives the waiting command, and the link that it has printed."""
    command = [warm.ROOST, "mcp", "login", "tracker", "--no-browser"]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, cwd=folder, env=os.environ, text=True, **pipes) as process:
        try:
            yield process, process.stdout.readline().strip()
        finally:
            process.kill()


def test_a_person_signs_in_by_browser_or_by_pasting_and_signs_out(tmp_path, model, tracker):
    agent = {"id": "a", "mcpServers": {"tracker": tracker.entry()}, "allowedTools": ["mcp__*"]}
    (tmp_path / "agents.yaml").write_text(json.dumps(model.config(agent)))
    assert "See `roost mcp`" in roost(tmp_path, "mcp", "login", "nothing").stderr

    with logging_in(tmp_path) as (process, link):
        with urllib.request.urlopen(tracker.answer(link, "Ada")) as page:
            assert b"Close this tab" in page.read()
        assert process.wait() == 0 and "Signed in to tracker." in process.stderr.read()
    [listed] = json.loads(roost(tmp_path, "mcp", "--json").stdout)
    assert (listed["state"], listed["host"]) == ("signed_in", tracker.host)

    with logging_in(tmp_path) as (process, link):
        _, said = process.communicate(f"{link}\n\n {tracker.answer(link, 'Grace')} ")
        assert "Copy the whole address" in said and "not finished yet" in said
        assert process.returncode == 0 and not tracker.leaked(said)
    assert "account Grace" in roost(tmp_path, "run", call("mcp__tracker__whoami")).stdout

    assert "Its tokens are revoked" in roost(tmp_path, "mcp", "logout", "tracker").stderr
    assert "signed out" in roost(tmp_path, "mcp").stdout
