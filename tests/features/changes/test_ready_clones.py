"""A clone is ready to work in, and stays so through a backup, an upgrade and a handover."""

import json
import shutil
import tarfile

import pytest

from support.model import call
from support.repositories import CODER, SANDBOXED, Repository, Work, shop
from support.server import notices, tool_results

SETUP = "mkdir -p build ~/.cache; cat .env.test > build/env; echo x >> ~/.cache/runs"
READY = CODER | {"setup": SETUP, "copy": [".env.test", "fixtures"]}


@pytest.fixture
def repo(tmp_path):
    repo = shop(tmp_path)
    repo("echo KEY=1 > .env.test; mkdir fixtures; echo big > fixtures/data")
    return repo


def test_copy_and_setup_run_once_and_are_no_work(serve, repo, tmp_path):
    failing = CODER | {
        "id": "failing",
        "setup": f"echo no such package; cat {tmp_path}/agents.yaml",
    }
    missing = CODER | {"id": "missing", "copy": ["gone"]}
    server = serve(READY, READY | {"namespace": "other"}, failing, missing)
    look = "cat build/env fixtures/data; wc -l < ~/.cache/runs"
    work = Work(server, look)
    assert work.output.split() == work.run(look).split() == ["KEY=1", "big", "1"]
    assert work.files() == {}
    assert Work(server, look).output.split()[-1] == "2"
    assert Work(server, look, "other:coder").output.split()[-1] == "1"

    work.run("echo 2 > price; git add -f .env.test price; git commit -qm oops")
    assert work.files() == {"price": "modified"}
    work.merge()
    assert repo("git log --all --format=%h -- .env.test") == ""

    failed = server.run("failing", "hi")
    assert failed["code"] == "setup_failed" and "no such package" in failed["error"]
    assert "No such file" in failed["error"]  # It ran in the sandbox.
    assert server.run("failing", "hi", sessionId=failed["sessionId"])["code"] == "setup_failed"
    assert "gone could not be copied" in server.run("missing", "hi")["error"]


def test_what_ignore_names_is_no_work_unless_the_repository_tracks_it(serve, repo):
    repo("echo 1 > kept.out; git add kept.out; git commit -qm log")
    setup = "mkdir deps; echo x > deps/one"
    server = serve(CODER | {"setup": setup, "ignore": ["/deps/", "*.out"]})
    work = Work(server, "echo x > new.out; echo 2 > price")
    assert work.files() == {"price": "modified"}
    work.run("echo 2 > kept.out; git add -A; git commit -qm all")
    assert work.files() == {"kept.out": "modified", "price": "modified"}
    work.merge()
    assert repo("git ls-files deps '*.out'") == "kept.out"


def test_submodules_are_there_or_the_run_says_why_not(serve, repo, tmp_path):
    Repository(tmp_path / "deep", "echo deep > file")
    add = "git -c protocol.file.allow=always submodule -q"
    Repository(tmp_path / "lib", f"echo lib > file; {add} add ../deep deep")
    repo(f"{add} add ../lib lib; {add} add ../deep absent; {add} update --init --recursive")
    repo("git commit -qm modules; git submodule -q deinit absent")
    server = serve(CODER)
    events = server.stream(
        "coder", call("Bash", command="cat lib/file lib/deep/file; git status -s")
    )
    assert tool_results(events)[0]["output"].split() == ["lib", "deep"]
    [warning] = notices(events)
    assert "absent" in warning and "git submodule update" in warning

    work = Work(server, "echo 2 > price; echo more >> lib/file")
    assert work.files() == {"price": "modified"} and "lib" in work.changes()["leftOut"][0]
    work.run("git -C lib commit -qam more")
    assert work.refusal() == ("submodule_work", ["lib"])
    work.run("git -C lib reset -q --hard HEAD~")
    assert work.merge()["leftOut"] == [] and repo("cat price lib/file") == "2\nlib"


def test_a_backup_leaves_out_what_git_ignores_and_restores_the_work(serve, repo, tmp_path):
    server, archive = serve(READY), tmp_path / "backup.tgz"
    work = Work(server, "echo 2 > price; git commit -qam two; echo new > new; echo x > debug.log")
    tree = work.changes()["tree"]
    assert server.roost("backup", str(archive)).returncode == 0
    with tarfile.open(archive) as packed:
        names = {name.removeprefix(f"clones/{work.id}/") for name in packed.getnames()}
    assert "new" in names and not names & {"build", "build/env", "debug.log"}
    server.stop()
    shutil.rmtree(server.home)
    server.home = server.home.with_name("elsewhere")
    server.env["ROOST_HOME"] = str(server.home)
    assert server.roost("restore", str(archive)).returncode == 0
    server.start()
    output = work.run("git fetch -q origin; git fsck; cat build/env; git log -1 --format=%s")
    assert output.split() == ["KEY=1", "two"] and work.merge()["tree"] == tree


def test_a_clone_of_the_first_release_is_shown_and_merged(serve, repo):
    server = serve(CODER)
    work = Work(server, "true")
    server.stop()
    shutil.rmtree(server.home / "clones")
    # As that release made it.
    repo(f"""git clone -q --no-hardlinks -- "$PWD" {work.clone}; cd {work.clone}
        git checkout -qb {work.branch}; echo 2 > price; git commit -qam two; echo new > new""")
    repo("echo later > notes; git commit -qam later; git checkout -qb other")
    server.start()
    assert work.files() == {"new": "added", "price": "modified"}
    assert work.run("git fetch -q origin; git show origin/main:notes").strip() == "later"
    fresh = work.command("/fresh")["sessionId"]
    assert server.post(f"/v1/sessions/{fresh}/take", {"merge": True}).body["mergedInto"] == "main"
    assert repo("git show main:price main:new main:notes") == "2\nnew\nlater"


def test_a_lead_has_work_reviewed_and_sends_it_back(serve, repo, tmp_path):
    (tmp_path / "elsewhere").mkdir()
    reviewer = SANDBOXED | {"id": "reviewer"}
    lead = reviewer | {"id": "lead", "delegates": "*"}
    server = serve(lead, CODER, reviewer, reviewer | {"id": "stranger", "cwd": "elsewhere"})
    session = {"sessionId": server.run("lead", "hi")["sessionId"]}

    def send(alias, script, **more):
        message = call("send_task", alias=alias, task=call("Bash", command=script), **more)
        [result] = tool_results(server.stream("lead", message, **session))
        return result["output"] if result["is_error"] else json.loads(result["output"])

    task = send("coder", "echo 2 > price")
    assert task["files"] == ["price"]
    review = send("reviewer", "git diff origin/main; rm notes", from_task=task["task_id"])
    assert "+2" in review["text"] and review["branch"] != task["branch"]
    again = send("coder", "cat notes price > both", continue_task=task["task_id"])
    assert (again["branch"], again["files"]) == (task["branch"], ["both", "price"])

    reading = send("reviewer", "cat both", from_task=again["task_id"])

    assert "was for coder" in send("reviewer", "true", continue_task=task["task_id"])
    assert "another folder" in send("stranger", "true", from_task=task["task_id"])
    session = {}  # Another conversation knows none of these tasks.
    assert "not found" in send("reviewer", "true", from_task=task["task_id"])
    path = "/v1/sessions/" + task["branch"].removeprefix("roost/")
    assert server.post(f"{path}/take", {"merge": True}).status == 200
    assert repo("cat both") == "old\n2"
    # A copy that was only read goes with the work, and one with a change of its own stays.
    clones = [server.home / "clones" / one["branch"][len("roost/") :] for one in (reading, review)]
    assert [clone.exists() for clone in clones] == [False, True]
