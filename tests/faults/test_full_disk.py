"""A server whose ROOST_HOME is a small tmpfs, in a mount namespace of its own."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

from support.databases import execute
from support.fake_agent import launch, script
from support.model import call
from support.server import Server, assert_whole, until

MOUNT = 'mount -t tmpfs -o size=6m,mode=700 tmpfs "$ROOST_HOME" && exec "$@"'


def test_a_full_disk_refuses_new_work_and_loses_none(tmp_path, model, request):
    server = Server(tmp_path, os.environ["ROOST_HOME"], database=None)
    server.home.mkdir()
    server.command = ["unshare", "-Urm", "sh", "-c", MOUNT, "sh", *server.command]
    trusted = {"cwd": ".", "permissionMode": "bypassPermissions", "sandbox": "off"}
    config = model.config({"id": "a", **trusted}, runtimes={"fake": launch()})
    config["agents"].append({"id": "acp", "runtime": "fake", **trusted})
    server.configure(config)
    request.addfinalizer(server.close)
    server.start()
    disk = Path(f"/proc/{server.process.pid}/root{server.home}")
    effects = tmp_path / "effects"
    wait = "echo tool $$ >> effects; until [ -e go ]; do sleep 0.05; done"
    steps = [["note", "effects", "acp"], ["until", "go"], ["long", 100_000], ["note", "said", ""]]
    at_work = [
        server.submit("a", call("Bash", command=wait) + "[[stream 300]]"),
        server.submit("acp", script(*steps)),
    ]
    until(lambda: effects.exists() and len(effects.read_text().splitlines()) == 2)

    with suppress(OSError), (disk / "filler").open("wb", buffering=0) as filler:
        while True:
            filler.write(bytes(4096))
    body = {"message": "x" * 500_000, "background": True}
    refusal = server.post("/v1/agents/a/runs", body)
    assert (refusal.status, refusal.body["code"]) == (503, "storage_unavailable")
    assert "disk is full" in refusal.body["error"]
    (tmp_path / "go").touch()
    until((tmp_path / "said").exists)
    until(lambda: server.get("/v1/health")["status"] == "degraded")
    assert len(server.get("/v1/runs")) == 2

    (disk / "filler").unlink()
    for run, length in zip(at_work, (1390, 100_000), strict=True):
        assert_whole(server, run, server.events(run))
        ended = server.wait(run)
        assert (ended["state"], len(ended["text"])) == ("completed", length), ended["error"]
        assert server.get(f"/v1/sessions/{run['sessionId']}/verification")["intact"]
    assert server.run("a", "[[say again]]")["text"] == "again"
    assert len(effects.read_text().splitlines()) == 2
    assert "Traceback" not in server.output
    for path in disk.glob("roost.db*"):
        shutil.copy(path, tmp_path)
    assert execute(tmp_path, None, "PRAGMA integrity_check") == [("ok",)]
