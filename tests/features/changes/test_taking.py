"""An agent's work is shown, taken, merged and discarded, and the user's checkout is not harmed."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.model import call
from support.repositories import CODER, SANDBOXED, Repository, Work, shop
from support.server import until

MIXED = r"""
sed -i 's/^2$/two/' cart; git commit -qam 'Spell two'
git mv notes 'read me'; rm price; printf 'a\r\n\xff\n' > latin; printf '\0\1\2' > logo.png
echo 'echo hi' > run; chmod +x run; ln -s cart link; echo x > debug.log; echo kept > forced.log
git add -f forced.log; git init -q lib; echo inner > lib/code
"""


@pytest.fixture
def repo(tmp_path):
    return shop(tmp_path)


def test_all_work_counts_and_comes_home_as_a_patch_a_branch_and_a_merge(serve, repo):
    server = serve(CODER)
    work = Work(server, MIXED)
    index = (work.clone / ".git/index").read_bytes()
    changes = work.changes()
    added = dict.fromkeys(["forced.log", "latin", "lib/code", "link", "logo.png", "run"], "added")
    assert work.files() == added | {"cart": "modified", "price": "deleted", "read me": "renamed"}
    assert (changes["base"], changes["baseBranch"]) == (repo("git rev-parse main"), "main")
    assert (work.clone / ".git/index").read_bytes() == index
    summary = {"files": 9, "added": 7, "removed": 2, "taken": False, "merged": False}
    assert server.get("/v1/sessions")[0]["work"] == summary

    patch = server.get(f"{work.path}/diff")
    applied = "git clone -q . ../other; cd ../other; git apply --index; git write-tree"
    assert repo(applied, patch) == changes["tree"]
    one = server.get(f"{work.path}/diff?tree={changes['tree']}&path=cart&context=0")
    assert one.count(b"diff --git") == 1 and one.endswith(b"@@ -2 +2 @@\n-2\n+two\n")
    assert server.request("GET", f"{work.path}/diff?tree={'0' * 40}").status == 404

    checkout = repo("git rev-parse HEAD; git status --porcelain; ls")
    assert work.take(tree="0" * 40).body["code"] == "work_changed"
    taken = work.take(tree=changes["tree"]).body
    assert repo(f"git rev-parse {taken['branch']} {work.branch}^{{tree}}").split() == [
        taken["commit"],
        changes["tree"],
    ]
    assert repo(f"git log -1 --format=%an:%s {work.branch}~") == "coder:Spell two"
    assert repo("git rev-parse HEAD; git status --porcelain; ls") == checkout
    assert not work.clone.exists() and work.changes()["taken"]
    assert work.take().body == taken and server.get(f"{work.path}/diff") == patch

    assert work.merge() == work.merge() == taken | {"mergedInto": "main"}
    assert repo("git rev-parse main; git status --porcelain; git fsck --strict") == taken["commit"]
    assert repo("./run") == "hi"
    actions = [one["action"] for one in server.get("/v1/audit") if one["subject"] == work.id]
    assert sorted(actions) == ["merge_changes", "take_changes"]


def test_a_merge_leaves_the_users_edits_and_a_refused_one_changes_nothing(serve, repo):
    server = serve(CODER)
    work = Work(server, "sed -i 1s/1/one/ cart; echo new > new; echo a > a.log; git add -f a.log")
    for edit, undo, file in (
        ("echo mine >> cart", "git checkout -q cart", "cart"),
        ("echo mine >> cart; git add cart", "git reset -q --hard", "cart"),
        ("mkdir new; echo mine > new/file", "rm -r new", "new"),
        ("echo ignored > a.log", "rm a.log", "a.log"),
    ):
        repo(edit)
        before = repo.picture()
        code, files = work.refusal()
        assert code == "checkout_dirty" and file in files and repo.picture() == before, edit
        repo(undo)

    repo("sed -i 1s/1/uno/ cart; git commit -qam mine")
    before = repo.picture()
    assert work.refusal() == ("merge_conflict", ["cart"]) and repo.picture() == before
    work.run("git commit -qam one; git fetch -q origin; git merge -q -X ours origin/main")
    assert work.changes()["base"] == repo("git rev-parse main")

    repo("sed -i 30s/30/end/ cart; git commit -qam later")
    repo("echo 2 > price; git add price; echo 3 > price; echo mine > notes; touch untracked cart")
    work.merge()
    assert repo("git status --porcelain") == " M notes\nMM price\n?? untracked"
    assert repo("sed -n '1p;30p' cart; cat new price; git show :price") == "one\nend\nnew\n3\n2"


def test_the_next_message_starts_from_the_right_base(serve, repo):
    server = serve(CODER)
    work = Work(server, "echo 1 > first")
    work.take()
    assert server.post(f"{work.path}/discard").body["code"] == "work_taken"
    repo(f"git checkout -q {work.branch}; echo 1 > mine; git add mine; git commit -qm mine")
    assert work.run("ls first mine; echo 2 > second").split() == ["first", "mine"]
    assert not work.changes()["taken"] and work.take().status == 200
    assert repo("cat second; git status --porcelain") == "2"  # The branch was checked out.

    work.run("echo 3 > third")
    assert server.post(f"{work.path}/discard").status == 200 and not work.clone.exists()
    assert set(work.files()) == {"first", "mine", "second"}
    work.merge()  # Into main, which is not checked out.
    repo("git checkout -q main; echo 2 > price; git commit -qam dearer")
    assert work.run("test ! -e third; cat second price").split() == ["2", "2"]
    assert work.files() == {} and server.get(work.path)["metadata"]["work"] is None

    # What the user has taken out of the history does not come back with the work.
    work.run("echo 4 > fourth")
    repo("git reset -q --hard HEAD~")
    work.merge()
    assert repo("cat price fourth") == "1\n4" and "dearer" not in repo("git log --format=%s")

    # The same files as in an earlier merge are new work once the user has undone that.
    assert work.run("cat price; echo 5 > fifth").strip() == "1"
    work.merge()
    repo("git revert --no-edit HEAD")
    work.run("echo 5 > fifth")
    assert not work.changes()["taken"]
    work.merge()
    assert repo("cat fifth") == "5"


def test_work_that_a_take_cannot_carry_keeps_its_clone(serve, repo):
    work = Work(serve(CODER), "echo 2 > price; git stash -q; echo new > new")
    assert "stash" in work.merge()["leftOut"][0]
    assert work.run("git stash pop -q; cat price").strip() == "2"
    assert work.merge()["leftOut"] == [] and not work.clone.exists()
    assert repo("cat new price") == "new\n2"


def test_the_work_of_a_cancelled_run_is_listed(serve, repo):
    server = serve(CODER)
    run = server.submit("coder", call("Bash", command="echo 2 > price; touch begun; sleep 600"))
    until((server.home / "clones" / run["sessionId"] / "begun").exists)
    server.post(f"/v1/runs/{run['runId']}/cancel")
    server.events(run)
    assert server.get("/v1/sessions")[0]["work"]["files"] == 2


def test_who_may_take_and_merge(serve, repo):
    agents = CODER | {"approvers": ["lead"]}, {"id": "plain"}, CODER | {"id": "asks"}
    agents[2]["permissionMode"] = "default"
    server = serve(*agents)
    roles = {"ann": "member", "bob": "member", "root": "admin", "lead": "admin"}
    ann, bob, admin, lead = (server.user(name, default=role) for name, role in roles.items())
    work = Work(ann, "echo 2 > price")
    for verb in ("take", "discard"):
        assert bob.post(f"{work.path}/{verb}").status == 404
    assert bob.request("GET", f"{work.path}/diff").status == 404
    for user in (ann, admin):
        assert user.post(f"{work.path}/take", {"merge": True}).status == 403
    assert [work.changes()[right] for right in ("canTake", "canMerge")] == [True, False]
    assert work.take().status == 200 and repo("cat price") == "1"
    assert lead.post(f"{work.path}/take", {"merge": True}).status == 200
    assert repo("cat price") == "2"

    plain = server.run("plain", "hi")["sessionId"]
    assert server.post(f"/v1/sessions/{plain}/take").body["code"] == "no_clone"
    waiting = server.submit("asks", call("Bash", command="touch new"))
    approval, path = server.approval(waiting), f"/v1/sessions/{waiting['sessionId']}"
    for verb in ("take", "discard"):
        assert server.post(f"{path}/{verb}").body["code"] == "session_busy"
    server.decide(approval, "deny")
    server.events(waiting)
    assert server.post(f"{path}/take").body["code"] == "no_changes"


def test_the_command_line_and_the_chat(serve, repo):
    server = serve(CODER)
    ran = server.roost("run", call("Bash", command="echo 2 > price"))
    session = server.get("/v1/sessions")[0]["id"]
    assert f"roost sessions take {session}" in ran.stderr
    assert "1 file +1 -1" in server.roost("sessions").stdout
    assert "-1\n+2\n" in server.roost("sessions", "diff", session).stdout
    assert (
        "modified  +1 -1        price" in server.roost("sessions", "diff", session, "--stat").stdout
    )
    repo("echo mine > price")
    refused = server.roost("sessions", "take", session, "--merge")
    assert refused.returncode and "price" in refused.stderr
    repo("git checkout -q price")
    assert "Merged into main" in server.roost("sessions", "take", session, "--merge").stdout

    work = Work(server, "echo 3 > price")
    stale = work.command("/diff")["choices"][0]["command"]
    work.run("echo 4 > price")
    assert work.command(stale)["code"] == "work_changed"
    assert "Merged" in work.command(work.command("/diff")["choices"][0]["command"])["text"]
    assert repo("cat price") == "4"
    work.run("echo 5 > price")
    [confirm] = work.command("/discard")["choices"]
    assert work.files() and "thrown away" in work.command(confirm["command"])["text"]
    assert work.files() == {}
    work.run("echo 6 > price")
    assert server.roost("sessions", "discard", work.id).returncode == 0 and work.files() == {}


@pytest.mark.parametrize("moment", ["read-tree -m", "update-ref -m roost: take refs/heads/main"])
def test_a_take_that_a_crash_cuts_short_is_finished_at_the_next_start(
    serve, repo, tmp_path, moment
):
    git, reached = repo("command -v git"), tmp_path / "reached"
    (tmp_path / "bin").mkdir()
    # At that moment it stops the take for good, as a power cut would.
    stop = f"[ -e {reached} ] || {{ touch {reached}; exec sleep 600; }}"
    script = f'#!/bin/sh\ncase "$*" in "{moment}"*) {stop} ;; esac\nexec {git} "$@"\n'
    (tmp_path / "bin/git").write_text(script)
    (tmp_path / "bin/git").chmod(0o755)
    server = serve(CODER, env={"PATH": f"{tmp_path}/bin:{os.environ['PATH']}"})
    work = Work(server, "echo 2 > price; rm notes; echo new > new")
    repo("echo mine >> cart")
    with ThreadPoolExecutor() as background:
        background.submit(work.take, merge=True)
        until(reached.exists)
        server.close()
    server.start()
    until(lambda: work.changes()["merged"])
    assert repo("git status --porcelain; git show main:price; cat new") == " M cart\n2\nnew"
    work.merge()
    assert repo("git rev-list --count main") == "2"


@pytest.mark.parametrize("kind", ["empty", "bare", "shallow", "sha256", "detached", "shared"])
def test_other_kinds_of_repository(serve, tmp_path, kind):
    origin = Repository(tmp_path / "origin", "echo 1 > price")
    origin("git commit -q --allow-empty -m second")
    making = {
        "empty": "git init -q -b main ../shop",
        "bare": "git clone -q --bare . ../shop",
        "shallow": "git clone -q --depth 1 file://$PWD ../shop",
        "sha256": "git init -q -b main --object-format=sha256 ../shop; cd ../shop; "
        "git commit -q --allow-empty -m first",
        "detached": "git clone -q . ../shop; git -C ../shop checkout -q --detach",
        "shared": "git clone -q . ../shop",
    }
    origin(making[kind])
    # A repository that a sandboxed agent can write is itself touched only in a sandbox.
    others = [SANDBOXED | {"id": "writer", "cwd": "shop"}] if kind == "shared" else []
    work = Work(
        serve(CODER, *others), "echo 2 > price; git add price; git commit -qm two; echo > b"
    )
    if kind == "detached":
        assert work.refusal() == ("no_branch", None)
    branch = work.take().body["branch"] if kind == "detached" else work.merge()["mergedInto"]
    assert origin(f"cd ../shop; git fsck; git show {branch}:price {branch}:b") == "2"
