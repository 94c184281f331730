"""A session that is deleted on the hub goes from its host too, but for unmerged work."""

import subprocess

import pytest

from support.model import call
from support.server import until

pytestmark = pytest.mark.slow

GIT = "git -c user.name=a -c user.email=a"
CLONED = {"id": "w", "cwd": "repo", "workspace": "clone", "permissionMode": "bypassPermissions"}


def test_a_deleted_session_leaves_only_unmerged_work_on_its_host(hub, join):
    host = join(CLONED)

    def shell(script):
        subprocess.run(["sh", "-ec", script], cwd=host.folder, check=True)

    def clone_after(command):
        session = hub.run("w", call("Bash", command=command))["sessionId"]
        clone = host.home / "joined" / "clones" / session
        assert clone.is_dir()
        return clone

    def delete(clone, query=""):
        assert hub.request("DELETE", f"/v1/sessions/{clone.name}{query}").status == 200

    shell(f"git init -q repo; {GIT} -C repo commit -q --allow-empty -m first")
    host.start()
    clean, later, discarded = clone_after("true"), clone_after("true"), clone_after("touch new")
    unmerged = clone_after("touch made; git add made; git commit -qm work")
    fresh = hub.post(f"/v1/sessions/{unmerged.name}/commands", {"text": "/fresh"})
    assert "no other session can take it over" in str(fresh.body)
    delete(clean)
    delete(discarded, "?discard=true")
    refusal = hub.request("DELETE", f"/v1/sessions/{unmerged.name}")
    assert (refusal.status, refusal.body["code"]) == (409, "unmerged_work")
    assert str(host.home) not in refusal.body["error"]
    assert hub.request("GET", f"/v1/sessions/{unmerged.name}").status == 200
    until(lambda: not clean.exists() and not discarded.exists())
    until(lambda: "commits or a stash that exist nowhere else" in host.output)
    assert (unmerged / "made").exists() and later.exists()

    host.process.terminate()
    host.process.wait()
    until(lambda: not any(one["online"] for one in hub.get("/v1/hosts")))
    delete(unmerged)
    delete(later)
    host.start()
    until(lambda: not later.exists() and "and kept here" in host.output)
    assert (unmerged / "made").exists()

    host.process.terminate()
    host.process.wait()
    shell(f"git -C repo pull -q --ff-only {unmerged} HEAD")
    host.start()
    until(lambda: not unmerged.exists())
    until(lambda: not hub.sql("SELECT host FROM host_deletions"))
