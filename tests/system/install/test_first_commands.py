"""A first command prints its result and no log, whether it makes the state or upgrades it."""

import json
import os
import tarfile
from pathlib import Path

import pytest

from support.command import roost

RELEASED = Path(__file__).parents[2] / "store/revision-0002/home.tar.gz"


@pytest.mark.parametrize("is_upgrade", [False, True])
def test_doctor_prints_only_findings_and_a_run_only_its_answer(is_upgrade, model, monkeypatch):
    if is_upgrade:
        with tarfile.open(RELEASED) as archive:
            archive.extractall(os.environ["ROOST_HOME"], filter="data")
        os.chmod(os.environ["ROOST_HOME"], 0o700)
    monkeypatch.setenv("ANTHROPIC_BASE_URL", model.url)
    monkeypatch.setenv("ANTHROPIC_API_KEY", "sk-test-key")
    Path("agents.yaml").write_text(json.dumps({"server": {"port": 0}, "agents": [{"id": "a"}]}))

    checked = roost("doctor")
    *findings, gap, verdict = checked.stdout.splitlines()
    assert (checked.stderr, gap, verdict) == ("", "", "All is well.")
    notes = [line for line in findings if not line.startswith("ok ")]
    assert all(line.startswith("note  Sandbox") for line in notes), notes
    assert "limits" not in checked.stdout and "extra" not in checked.stdout  # Neither is used.

    ran = roost("run", "--json", "[[say Hello]]")
    assert (json.loads(ran.stdout)["text"], ran.stderr) == ("Hello", "")
