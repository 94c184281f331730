"""`roost backup` beside a running server, and `roost restore`."""

import io
import os
import re
import shutil
import subprocess
import tarfile
from pathlib import Path

import pytest

from support.command import roost
from support.databases import on_both, on_sqlite
from support.model import call
from support.server import ROOST, of_type, tool_results, until

PAGE = Path(__file__).parents[2] / "docs" / "operate" / "backup.md"
TRUSTED = {"id": "a", "permissionMode": "bypassPermissions"}


@pytest.fixture(autouse=True)
def in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def contents(folder):
    return {p.relative_to(folder): p.is_file() and p.read_bytes() for p in folder.rglob("*")}


@on_sqlite
def test_the_manuals_commands_bring_back_the_state_of_the_backup(serve):
    back_up, restore = re.findall("```sh\n(.*?)```", PAGE.read_text(), re.DOTALL)
    env = os.environ | {"PATH": f"{Path(ROOST).parent}:{os.defpath}"}
    server = serve(TRUSTED)
    earlier = server.run("a", "before the backup")
    subprocess.run(["sh", "-ec", back_up], env=env, check=True)
    later = server.run("a", "after the backup")
    subprocess.run(["sh", "-ec", restore], env=env, check=True)
    server.start()
    assert server.wait(earlier) == earlier
    assert server.request("GET", f"/v1/runs/{later['runId']}").status == 404


def test_a_backup_of_a_running_server_brings_back_its_state_and_repeats_no_tool(serve, tmp_path):
    (tmp_path / "project").mkdir()
    server = serve(TRUSTED, {"id": "asks", "cwd": "project"})
    (tmp_path / "outside").mkdir()
    (tmp_path / "outside/private").write_text("not the agent's")
    work = (
        f"echo x > tool; chmod 755 tool; mkfifo pipe; ln -s {tmp_path}/outside link; echo y > ~/h"
    )
    ended = server.run("a", call("Bash", command=work))
    did = server.get("/v1/agents/a")["did"]
    waiting = server.submit("asks", call("Bash", command="echo x >> once"))
    approval = server.approval(waiting)
    queued = server.submit("a", call("Bash", command=f"touch {tmp_path}/at-work; sleep 600"))
    until((tmp_path / "at-work").exists)
    working, queued = queued, server.submit("a", "hello", sessionId=queued["sessionId"])
    (server.home / "models").mkdir(exist_ok=True)

    roost("backup", "b.tar.gz")
    assert Path("b.tar.gz").stat().st_mode & 0o777 == 0o600
    with tarfile.open("b.tar.gz") as archive:
        names = {Path(name).name for name in archive.getnames()}
    assert not names & {"private", "pipe", "models", "presence.json"}
    assert "--force" in roost("backup", "b.tar.gz", code=1).stderr
    assert "inside" in roost("backup", str(server.home / "b.tar.gz"), code=1).stderr
    assert "roost stop" in roost("restore", "b.tar.gz", "--force", code=1).stderr

    server.decide(approval, "allow_once")
    server.wait(waiting)
    server.close()
    shutil.rmtree(server.home)
    assert "unfinished (3)" in roost("restore", "b.tar.gz").stdout
    server.start()
    assert server.get("/v1/agents/a")["did"] == did
    assert server.wait(ended) == ended
    workspace = server.home / "workspaces/default/owner/a"
    assert os.access(workspace / "tool", os.X_OK)
    assert (workspace / "link").readlink() == tmp_path / "outside"
    assert (server.home / "homes/default/owner/a/h").read_text() == "y\n"
    for run, started in ((waiting, 0), (working, 1), (queued, 0)):
        assert len(of_type(server.events(run), "tool_started")) == started
        run = server.wait(run)
        assert (run["state"], run["code"]) == ("cancelled", "restored")
        Path("record").write_text(roost("sessions", "export", run["sessionId"]).stdout)
        roost("verify", "record", "--receipt", run["receipt"])
    assert server.decide(approval, "allow_once").status == 409
    assert (tmp_path / "project/once").read_text() == "x\n"
    assert server.run("a", "[[count]]", sessionId=ended["sessionId"])["text"] == "count=2"


def test_no_agent_can_read_a_backup(serve, model, tmp_path):
    for name in ("project/deep", "later"):
        (tmp_path / name).mkdir(parents=True)
    (tmp_path / "link").symlink_to("project")
    server = serve(TRUSTED | {"cwd": "project"})
    for file in ("project/roost.tar.gz", "link/deep/roost.tar.gz"):
        assert "Agents can read" in roost("backup", file, code=1).stderr
    assert [path.name for path in (tmp_path / "project").rglob("*.gz")] == []

    roost("backup", "later/roost.tar.gz")
    server.stop()
    server.configure(model.config(TRUSTED | {"cwd": "later", "sandbox": "required"}))
    tries = call("Bash", command="ls; tar tzf roost.tar.gz") + call(
        "Read", file_path="roost.tar.gz"
    )
    listing, read = tool_results(server.events(server.start().run("a", tries)))
    assert "roost.tar.gz" in listing["output"] and "node.key" not in listing["output"]
    assert "off limits" in read["output"]
    with tarfile.open("later/roost.tar.gz") as archive:
        assert "node.key" in archive.getnames()


@on_both
def test_revocations_and_spend_outlive_a_restore_over_the_same_home(serve, model):
    owner = serve(TRUSTED)
    revoked, removed, demoted, kept = (
        owner.user(name, default="admin") for name in ("revoked", "removed", "demoted", "kept")
    )
    old = {"user": "kept", "password": "the old password"}
    owner.request("PUT", "/v1/users/kept/password", {"password": old["password"]})
    signed_in = owner.holding(owner.post("/v1/login", old).body["token"])
    owner.post("/v1/tokens", {"host": "box"})
    owner.request("PUT", "/v1/namespaces/default/secrets/KEY", {"value": "a leaked value"})
    owner.sql("""INSERT INTO pairings (account, name, "user") VALUES ('telegram:1', '', 'kept')""")
    schedule = {"agentId": "a", "message": "hi", "runAt": "2999-01-01"}
    assert removed.post("/v1/schedules", schedule).status == 201
    before = owner.run("a", "hi")
    (owner.home / "logins").mkdir()
    (owner.home / "logins/signed-out").touch()
    (owner.home / "owner-token").write_text("leaked")
    roost("backup", "b.tar.gz")

    for path in (
        f"tokens/{revoked.get('/v1/me')['tokenId']}",
        "users/removed",
        "hosts/box",
        "pairings/telegram:1",
        "namespaces/default/secrets/KEY",
    ):
        assert owner.request("DELETE", f"/v1/{path}").status == 200
    owner.request("PUT", "/v1/namespaces/default/members/demoted", {"role": "viewer"})
    owner.request("PUT", "/v1/users/kept/password", {"password": "the new password"})
    owner.run("a", "hi")
    (owner.home / "logins/signed-out").unlink()
    (owner.home / "owner-token").write_text("changed")
    lists = ("tokens", "users", "hosts", "pairings", "schedules", "audit", "usage")
    paths = [f"/v1/{name}" for name in (*lists, "namespaces/default/secrets")]
    expected = [owner.get(path) for path in paths]
    owner.stop()

    roost("restore", "b.tar.gz", "--force")
    owner.database = None
    owner.configure(model.config(TRUSTED))
    owner.start()
    for gone in (revoked, removed, signed_in):
        assert gone.request("GET", "/v1/me").status == 401
    assert owner.post("/v1/login", old).status == 401
    assert demoted.get("/v1/me")["roles"] == {"default": "viewer"}
    assert kept.get("/v1/me")["roles"] == {"default": "admin"}
    assert [owner.get(path) for path in paths] == expected
    assert [run["runId"] for run in owner.get("/v1/runs")] == [before["runId"]]
    assert not (owner.home / "logins/signed-out").exists()
    assert (owner.home / "owner-token").read_text() == "changed"


@on_sqlite
def test_a_restore_does_not_take_its_people_from_a_lost_database(serve):
    owner = serve(TRUSTED)
    alice = owner.user("alice", default="member")
    roost("backup", "b.tar.gz")
    owner.stop()
    (owner.home / "roost.db").write_text("damaged" * 1000)
    assert "Revoke any again" in roost("restore", "b.tar.gz", "--force").stdout
    (owner.home / "roost.db").unlink()
    owner.start().stop()
    assert "Revoke any again" in roost("restore", "b.tar.gz", "--force").stdout
    owner.start()
    assert alice.get("/v1/me")["roles"] == {"default": "member"}


@pytest.fixture
def home(serve):
    """A home that is not in use, and has changed since its backup."""
    server = serve(TRUSTED)
    server.run("a", "hello")
    roost("backup", "b.tar.gz")
    server.run("a", call("Bash", command="echo later > later"))
    server.stop()
    return server.home


def test_a_forced_restore_sets_the_old_state_aside(home):
    before = contents(home)
    assert "--force" in roost("restore", "b.tar.gz", code=1).stderr
    assert contents(home) == before
    said = roost("restore", "b.tar.gz", "--force").stdout
    [aside] = home.glob("before-restore-*")
    assert str(aside) in said
    stayed = {Path(name) for name in ("lock", "reserve", "backups.json", "agent-folders.json")}
    assert contents(aside) == {path: data for path, data in before.items() if path not in stayed}
    assert not (home / "workspaces/default/owner/a/later").exists()


def amended(*extra, without=None):
    """The backup, with more entries of (name, type, link or content)."""
    made = io.BytesIO()
    with tarfile.open("b.tar.gz") as good, tarfile.open("", "w:gz", made) as bad:
        for entry in good:
            if entry.name != without:
                bad.addfile(entry, good.extractfile(entry))
        for name, kind, text in extra:
            entry = tarfile.TarInfo(name)
            entry.type, entry.linkname = kind, text
            entry.size = len(text) if entry.isreg() else 0
            bad.addfile(entry, io.BytesIO(text.encode()))
    return made.getvalue()


def test_a_bad_archive_is_refused_and_changes_nothing(home, tmp_path):
    good, before = Path("b.tar.gz").read_bytes(), contents(home)
    file, link = tarfile.REGTYPE, tarfile.SYMTYPE
    archives = [
        (b"junk", "no backup"),
        (good[:-4], "damaged"),
        (good[:-8] + bytes(4) + good[-4:], "damaged"),
        (amended(("../escaped", file, "x")), "no place"),
        (amended((f"{tmp_path}/escaped", file, "x")), "no place"),
        (amended(("homes/l", link, str(tmp_path)), ("homes/l/escaped", file, "x")), "no place"),
        (amended(("homes/l", link, f"{tmp_path}/escaped"), ("homes/l", file, "x")), "no place"),
        (amended(("homes/l", tarfile.LNKTYPE, "node.key")), "no place"),
        (amended(("lock", file, "")), "no place"),
        (amended(without="roost.db"), "no roost.db"),
        (amended(("node.key", file, "00" * 32), without="node.key"), "another node.key"),
    ]
    for data, cause in archives:
        Path("bad").write_bytes(data)
        assert cause in roost("restore", "bad", "--force", code=1).stderr
        assert contents(home) == before
    assert not (tmp_path / "escaped").exists()
