"""`roost init NAME` and `roost doctor` ask the service itself."""

import asyncio
import json
from pathlib import Path

import pytest

from roost.cli.doctor.channels import check_channels
from roost.config.loading.load import load
from roost.features.channels.kind import kind_of
from support.command import roost

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def findings(channels):
    Path("agents.yaml").write_text(json.dumps({"agents": [{"id": "a"}], "channels": channels}))
    return asyncio.run(check_channels(load(None)))


def test_doctor_names_the_bot_or_the_setting_to_mend(service):
    right = findings({service.name: service.settings})
    assert right[0].level == "ok" and "fail" not in [level for level, _ in right]
    [wrong] = [
        text for level, text in findings({service.name: service.wrong_settings}) if level == "fail"
    ]
    assert f"channels.{service.name}" in wrong


def test_init_prints_the_steps_and_changes_nothing_without_answers(service):
    assert kind_of(service.name).first_steps in roost("init", service.name).stdout
    assert not Path("agents.yaml").exists()


def test_init_stores_the_secrets_that_the_file_names_and_checks_them(service):
    asked = [question for question in kind_of(service.name).questions if question.secret]
    named = {question.setting: f"${{secret:{question.secret}}}" for question in asked}
    config = {"agents": [{"id": "a"}], "channels": {service.name: service.settings | named}}
    Path("agents.yaml").write_text(json.dumps(config))
    answers = "".join(f"{service.settings[question.setting]}\n" for question in asked)
    printed = roost("init", service.name, stdin=answers).stdout
    assert "knows the bot as" in printed and "roost pair approve" in printed
    assert not [secret for secret in service.secrets if secret in printed]
    assert json.loads(Path("agents.yaml").read_text()) == config
