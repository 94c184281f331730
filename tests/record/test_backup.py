"""`roost backup` beside a running server, and `roost restore`."""

import io
import os
import shutil
import tarfile
from pathlib import Path

import pytest

from support.command import roost
from support.model import call
from support.server import of_type, until

TRUSTED = {"id": "a", "permissionMode": "bypassPermissions"}


@pytest.fixture(autouse=True)
def in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def contents(folder):
    return {p.relative_to(folder): p.is_file() and p.read_bytes() for p in folder.rglob("*")}


def test_a_backup_of_a_running_server_brings_back_its_state_and_repeats_no_tool(serve, tmp_path):
    server = serve(TRUSTED, {"id": "asks", "cwd": "."})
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
    assert (tmp_path / "once").read_text() == "x\n"
    assert server.run("a", "[[count]]", sessionId=ended["sessionId"])["text"] == "count=2"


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
    assert contents(aside) | {Path("lock"): b""} == before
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
