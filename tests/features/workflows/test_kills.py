"""A server that is killed in each step in turn, and in the middle of the landing."""

import json
import os
import shutil

from support.databases import on_both
from support.runtimes import script
from support.server import of_type, until
from support.workflows import (
    BUILD,
    FIX,
    MERGE,
    SIGN_OFF,
    bash,
    ends,
    review,
    standing,
    verdict,
    verify,
    workflow,
)

HOLD = "touch held.local; sleep 602"
# It holds git up just before, and then just after, the branch moves.
GIT = """#!/bin/sh
case "$*" in update-ref*refs/heads/main*) ;; *) exec {git} "$@";; esac
[ -e {folder}/before ] || {{ touch {folder}/before; kill -9 $PPID $(cat {folder}/pid); exit 1; }}
{git} "$@" && echo moved >> {folder}/after && kill -9 $(cat {folder}/pid)
"""


@on_both
def test_a_kill_at_any_point_resumes_at_that_step_and_lands_once(start, shop, tmp_path):
    script(tmp_path / "bin/git", GIT.format(git=shutil.which("git"), folder=tmp_path))
    (tmp_path / "flags").mkdir()
    check = f"[ -e {tmp_path}/flags/go ] || {{ {HOLD}; }}; scripts/test"
    steps = BUILD | {"until": check}, review(bash(HOLD), verdict(True)), SIGN_OFF, MERGE
    env = {"PATH": f"{tmp_path}/bin:{os.environ['PATH']}", "ROOST_TAKEOVER_SECONDS": "1"}
    server = start(workflow(*steps, mounts=["flags"]), env=env)
    run = server.submit("fix", bash(f"{FIX}; {HOLD}"))

    def kill_when_held_in(folder):
        until(lambda: list((server.home / "clones").glob(f"{run['sessionId']}{folder}/held.local")))
        server.kill()

    kill_when_held_in("")
    # The run keeps the steps that it began with.
    file = tmp_path / "agents.yaml"
    edited = json.loads(file.read_text())
    edited["agents"][-1]["steps"] = [MERGE]
    file.write_text(json.dumps(edited))
    server.start()
    kill_when_held_in(".check*")
    (tmp_path / "flags/go").touch()
    server.start()
    kill_when_held_in(".review*")
    approval = server.start().approval(run)
    server.kill()
    assert server.start().approval(run) == approval and shop.is_untouched()

    (tmp_path / "pid").write_text(str(server.process.pid))
    server.decide(approval, "allow_once")
    server.process.wait(60)
    assert shop.tip == shop.first
    (tmp_path / "pid").unlink()
    os.mkfifo(tmp_path / "pid")  # Git waits there for the next server's id.
    server.start()
    (tmp_path / "pid").write_text(str(server.process.pid))
    server.process.wait(60)
    landed = shop.tip
    shop.commit({"later.txt": "The branch moves on.\n"})

    run = server.start().wait(run)
    assert run["state"] == "completed", run["error"]
    assert run["landed"]["commit"] == landed and (tmp_path / "after").read_text() == "moved\n"
    assert shop.git("rev-list", "--count", "main") == "3" and not shop.git("status", "--porcelain")
    assert set(standing(run).values()) == {("passed", 1)}
    assert ends(server, run) == ["build passed", "review passed", "sign-off passed", "land passed"]
    events = server.events(run)
    assert [len(of_type(events, name)) for name in ("approval", "landed", "assistant")] == [1] * 3
    assert len(server.sql("SELECT id FROM runs")) == 3
    assert verify(server, run, shop, landed).returncode == 0
