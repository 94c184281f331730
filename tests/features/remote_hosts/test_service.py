"""`roost service install`."""

import json
import os
import plistlib
import shutil
import subprocess
from pathlib import Path

import pytest

from support.hosts import host_token
from support.server import ROOST, until
from support.trust import trust

pytestmark = pytest.mark.slow

ODD = "50% \"off\" $HOME 'x' `id` <é&> \\"


@pytest.fixture
def folder(tmp_path, model):
    (folder := tmp_path / ODD).mkdir()
    config = model.config({"id": "served"})
    config["providers"]["scripted"]["apiKey"] = "${WORK_KEY}"
    (folder / "agents.yaml").write_text(json.dumps(config))
    trust(folder)
    return folder


def install(folder, *arguments, **env):
    env = os.environ | {"WORK_KEY": ODD.replace("é", "e"), "UNRELATED": "1"} | env
    command = [ROOST, "service", "install", *arguments]
    done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_unit_for_the_server_spares_its_host_and_holds_no_key(folder):
    config = json.loads((folder / "agents.yaml").read_text())
    config |= {"database": "${DATABASE_URL}", "auth": {"apiKey": "${SECOND_TOKEN}"}}
    (folder / "agents.yaml").write_text(json.dumps(config))
    needed = {
        "DATABASE_URL": "postgresql://127.0.0.1/roost",
        "SECOND_TOKEN": "a-second-token-for-the-owner",
        "ROOST_TAKEOVER_SECONDS": "9",
        "OTEL_SERVICE_NAME": "shop",
        "AWS_REGION": "eu-west-1",
        "HTTP_PROXY": "http://proxy.invalid:3128",
        "all_proxy": "http://proxy.invalid:3128",
        "CURL_CA_BUNDLE": "/etc/company.pem",
    }
    said = install(folder, "serve", "--port", "3100", "--manager", "systemd", **needed)
    kept = (Path(os.environ["ROOST_HOME"]) / "services" / "roost-serve.env").read_text()
    assert [name for name in needed if name not in kept] == []
    assert "systemctl --user enable --now roost-serve" in said
    unit = Path.home() / ".config/systemd/user/roost-serve.service"
    lines = unit.read_text().splitlines()
    assert {"KillMode=process", "OOMPolicy=continue"} <= set(lines)
    start = next(line for line in lines if line.startswith("ExecStart="))
    assert start.endswith(
        r"""50%% \"off\" $$HOME 'x' `id` <é&> \\/agents.yaml" "--port=3100" """[:-1]
    )
    assert "WORK_KEY" not in unit.read_text()
    if analyze := shutil.which("systemd-analyze"):
        checked = subprocess.run([analyze, "verify", unit], capture_output=True, text=True)
        assert (checked.returncode, unit.name in checked.stderr) == (0, False), checked.stderr


def test_the_command_of_a_launchd_job_joins_with_nothing_from_the_shell(hub, folder, model):
    token = host_token(hub, "mac")
    said = install(folder, "join", "--hub", hub.url, "--manager", "launchd", ROOST_TOKEN=token)
    written = (Path.home() / "Library/LaunchAgents/roost-join.plist").read_bytes()
    kept = Path(os.environ["ROOST_HOME"]) / "services" / "roost-join.env"
    assert "launchctl bootstrap" in said
    assert token not in written.decode() + said
    assert (kept.stat().st_mode & 0o777, "UNRELATED" in kept.read_text()) == (0o600, False)
    job = plistlib.loads(written)
    env = {"HOME": os.environ["HOME"]}
    with subprocess.Popen(job["ProgramArguments"], cwd=job["WorkingDirectory"], env=env) as host:
        try:
            until(lambda: hub.get("/v1/hosts")[0]["online"])
            assert hub.run("served", "[[say up]]")["text"] == "up"
            assert ODD.replace("é", "e") in str(model.requests()[-1]["auth"]).replace("\\'", "'")
        finally:
            host.terminate()
    assert host.returncode == 0
