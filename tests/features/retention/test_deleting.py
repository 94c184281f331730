"""Deleting a session loses neither work that exists only in its clone, nor the owner's proof."""

import subprocess

import pytest

from support.databases import on_both, on_sqlite
from support.model import call
from support.server import until

GIT = "git -c user.name=a -c user.email=a"
COMMIT = f"echo work > made; git add made; {GIT} commit -qm work"
CLONED = {"id": "a", "cwd": "repo", "workspace": "clone", "permissionMode": "bypassPermissions"}
SOON = 0.5 / 86400


def shell(script, folder):
    subprocess.run(["sh", "-ec", script], cwd=folder, check=True)


@pytest.fixture
def repo(tmp_path):
    (tmp_path / "repo").mkdir()
    script = "git init -q; echo one > old; echo built > .gitignore; git add ."
    shell(f"{script}; {GIT} commit -qm first", tmp_path / "repo")
    return tmp_path / "repo"


def session_after(server, script):
    """Gives the path of a new session, and its clone, in which `script` has run."""
    session = server.run("a", "hi")["sessionId"]
    shell(script, server.home / "clones" / session)
    return f"/v1/sessions/{session}", server.home / "clones" / session


def test_work_that_exists_nowhere_else_goes_only_on_discard(serve, repo):
    server = serve(CLONED)
    for script in (
        COMMIT,
        "echo two > old",
        "git config status.showUntrackedFiles no; touch new",
        f"echo two > old; {GIT} stash -q",
        f"git checkout -qb side; {COMMIT}; git checkout -q -",
        f"git checkout -q --detach; {COMMIT}",
        "rm -r .git",
    ):
        path, clone = session_after(server, script)
        refusal = server.request("DELETE", path)
        assert (refusal.status, refusal.body.get("code")) == (409, "unmerged_work"), script
        assert clone.is_dir() and server.get(path)
    assert server.request("DELETE", f"{path}?discard=true").status == 200
    assert not clone.exists()

    path, clone = session_after(server, COMMIT)
    fresh = server.post(f"{path}/commands", {"text": "/fresh"}).body["sessionId"]
    assert server.request("DELETE", path).status == 200
    assert "--discard" in server.roost("sessions", "delete", fresh).stderr
    assert clone.with_name(fresh).is_dir()
    assert server.roost("sessions", "delete", fresh, "--discard").returncode == 0
    assert not clone.with_name(fresh).exists()

    for script in (
        "touch built",
        f"{COMMIT}; git push -q origin HEAD",
        f'{COMMIT}; git -C {repo} pull -q --ff-only "$PWD" HEAD',
    ):
        path, clone = session_after(server, script)
        assert server.request("DELETE", path).status == 200, script
        assert not clone.exists()


def test_retention_keeps_a_session_until_its_work_is_merged(serve, repo):
    server = serve(CLONED, retention={"sessionsDays": 30, "deltasDays": SOON})
    path, clone = session_after(server, COMMIT)
    _, clean = session_after(server, "true")
    server.sql("UPDATE sessions SET updated_at = updated_at - 31 * 86400")
    until(lambda: not clean.exists())
    assert server.get(path) and (clone / "made").exists()

    server.stop()
    shell(f"git pull -q --ff-only {clone} HEAD", repo)
    server.start()
    until(lambda: not clone.exists())


@on_sqlite
def test_diff_works_after_a_restore_elsewhere_and_a_failed_one_is_an_error(serve, repo):
    server = serve(CLONED, {"id": "b", "permissionMode": "bypassPermissions"})
    path, clone = session_after(server, f"{COMMIT}; git remote remove origin; echo x > new")
    other = server.run("b", call("Bash", command="git init -q; echo y > note"))["sessionId"]
    assert server.roost("backup", "b.tar.gz").returncode == 0
    server.stop()
    (clone / "new").write_text("only in the old home\n")
    server.home = server.home.with_name("elsewhere")
    server.env["ROOST_HOME"] = str(server.home)
    assert server.roost("restore", "b.tar.gz").returncode == 0
    server.start()

    def diff(path):
        return server.post(f"{path}/commands", {"text": "/diff"})

    assert "+work" in diff(path).body["code"] and "+x" in diff(path).body["code"]
    assert "+y" in diff(f"/v1/sessions/{other}").body["code"]
    clone = server.home / "clones" / clone.name
    assert server.get(path)["metadata"]["cwd"] == str(clone)
    shell("rm -r .git", clone)
    assert "+work" in diff(path).body["code"]
    shell('rm -r "$PWD"', clone)
    assert (diff(path).status, diff(path).body["code"]) == (409, "git_failed")


@on_both
def test_the_owner_keeps_the_record_of_a_session_that_a_member_deletes(serve, tmp_path):
    owner = serve({"id": "a", "allowedTools": ["Bash"]})
    alice = owner.user("alice", default="admin")
    first = alice.run("a", call("Bash", command="echo proof"))
    session = first["sessionId"]
    last = alice.run("a", "x" * 300_000, sessionId=session)  # More than one page.
    path = f"/v1/sessions/{session}"
    record = owner.get(f"{path}/record")

    assert alice.request("DELETE", path).status == 200
    for gone in (path, f"{path}/record", f"{path}/verification", f"/v1/runs/{first['runId']}"):
        assert alice.request("GET", gone).status == 404
    assert owner.get("/v1/sessions") == owner.get("/v1/runs") == []
    assert owner.get(f"{path}/record") == record
    assert owner.get(f"{path}/verification")["intact"]
    [kept] = owner.get("/v1/records")
    assert (kept["sessionId"], kept["deletedBy"]) == (session, "alice")
    assert kept["receipt"] == last["receipt"]
    assert session in owner.roost("records").stdout
    (tmp_path / "record").write_text(owner.roost("sessions", "export", session).stdout)
    assert owner.roost("verify", "record", "--receipt", last["receipt"]).returncode == 0

    assert alice.request("DELETE", f"/v1/records/{session}").status == 403
    assert owner.roost("records", "delete", session).returncode == 0
    own = owner.run("a", "hi")["sessionId"]
    assert owner.request("DELETE", f"/v1/sessions/{own}").status == 200
    assert owner.get("/v1/records") == owner.sql("SELECT number FROM kept_pages") == []
