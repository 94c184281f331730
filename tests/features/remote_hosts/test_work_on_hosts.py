"""The hub shows, takes and discards the work in a clone on a joined host, and merges none."""

import json

import pytest

from support.model import call
from support.repositories import CODER, Work, shop
from support.server import tool_results, until

pytestmark = pytest.mark.slow


def test_the_work_on_a_host_is_shown_taken_and_discarded(hub, join):
    secret = "host-secret-0123456789"
    settings = {"setup": "echo ready > setup.log", "env": {"SHOP_TOKEN": "${SHOP_TOKEN}"}}
    host = join(CODER | settings, env={"SHOP_TOKEN": secret})
    repo = shop(host.folder)
    host.start()
    work = Work(hub, "git fetch -q origin; cat setup.log > price; echo $SHOP_TOKEN > token")
    summary = {"files": 2, "added": 2, "removed": 1, "taken": False, "merged": False}
    assert hub.get("/v1/sessions")[0]["work"] == summary
    assert work.files() == {"price": "modified", "token": "added"}
    patch = hub.get(f"{work.path}/diff")
    assert b"-1\n+ready\n" in patch and secret.encode() not in patch
    assert work.refusal() == ("on_host", None) and not work.changes()["canMerge"]
    assert work.take(tree="0" * 40).body["code"] == "work_changed"
    assert work.take().body["branch"] == work.branch
    assert hub.get(work.path)["metadata"]["work"] == summary | {"taken": True}
    assert repo(f"git show {work.branch}:price; cat price") == "ready\n1"

    assert work.run("cat price; echo > more").strip() == "ready"
    assert hub.post(f"{work.path}/discard").status == 200
    assert set(work.files()) == {"price", "token"}
    assert not (host.home / "joined/clones" / work.id).exists()

    message = call("send_task", alias="coder", task=call("Bash", command="touch new"))
    [result] = tool_results(hub.stream("a", message))
    assert json.loads(result["output"])["files"] == ["new"]

    host.process.terminate()
    until(lambda: not hub.get("/v1/hosts")[0]["online"])
    assert "is offline" in work.take().body["error"]
