"""A base that moves, conflicts, a checkout with edits, and pull requests."""

import pytest

from support.github import GitHub
from support.server import of_type, until
from support.workflows import (
    BUILD,
    FIX,
    MERGE,
    SIGN_OFF,
    bash,
    ends,
    program,
    standing,
    verify,
    workflow,
)

# It does as its prompt's first line says, and resolves a conflict by keeping both sides.
CODER = """case $prompt in
*conflict*) sed -i '/^[<=>]\\{7\\}/d' notes.txt;; *) eval "$(head -1 <<<"$prompt")";; esac"""


def test_three_workflows_at_once_all_land_each_checked_on_the_tree_that_landed(start, shop):
    check = BUILD | {"until": "git write-tree"}
    server = start(workflow(check, SIGN_OFF, MERGE), program("coder", CODER))
    tasks = "sed -i s/two/ann/ notes.txt", "sed -i s/two/bob/ notes.txt", FIX
    runs = [server.submit("fix", task) for task in tasks]
    for approval in [server.approval(run) for run in runs]:  # All three are on the first commit.
        server.decide(approval, "allow_once")
    while waiting := [one for run in runs for one in server.wait(run)["approvals"]]:
        server.decide(waiting[0], "allow_once")

    runs = list(map(server.wait, runs))
    assert [run["error"] for run in runs] == [None] * 3
    commits = [run["landed"]["commit"] for run in runs]
    assert sorted(shop.git("rev-list", "main").split()) == sorted([*commits, shop.first])
    assert sorted(shop.read("notes.txt").split()) == ["ann", "bob", "one", "three"]
    assert shop.read("total.txt") == "right\n" and not shop.git("status", "--porcelain")
    for run, commit in zip(runs, commits, strict=True):
        checks = [e for e in of_type(server.events(run), "step") if "output" in e]
        assert checks[-1]["output"].strip() == shop.tree(commit)
        assert verify(server, run, shop, commit).returncode == 0
    # Only the work that met a conflict was asked about again.
    assert sorted(standing(run)["sign-off"][1] for run in runs) == [1, 1, 2]


def test_a_moved_base_is_checked_again_and_an_open_conflict_never_lands(start, shop):
    server = start(workflow(BUILD | {"tries": 1}, SIGN_OFF, MERGE))
    clean, broken, conflicting = (
        server.submit("fix", bash(f"{FIX}; {more}"))
        for more in ("true", "touch old.txt", "sed -i s/two/mine/ notes.txt")
    )
    approvals = list(map(server.approval, (clean, broken, conflicting)))
    stricter = shop.read("scripts/test").replace("grep", "test ! -e old.txt && grep")
    shop.commit({"scripts/test": stricter, "notes.txt": "one\ntheirs\nthree\n"})
    runs = []
    for approval in approvals:
        server.decide(approval, "allow_once")
        runs.append(server.wait(approval))
    clean, broken, conflicting = runs

    assert ends(server, clean) == ["build passed", "sign-off passed", "build passed", "land passed"]
    assert "before the moved base was merged in" in verify(server, clean, shop, "main").stdout
    assert ends(server, broken)[2:] == ["build failed", "build failed"]
    assert ends(server, conflicting)[2:] == ["land failed", "build failed"]
    assert "notes.txt still has conflict markers" in conflicting["error"]
    assert shop.tip == clean["landed"]["commit"] and "theirs" in shop.read("notes.txt")


def test_a_conflict_that_no_agent_can_resolve_names_its_files_and_changes_nothing(start, shop):
    server = start(workflow(SIGN_OFF, MERGE, setup="echo mine > notes.txt"))
    run = server.submit("fix", "Regenerate the notes")
    approval, tip = server.approval(run), shop.commit({"notes.txt": "theirs\n"})
    server.decide(approval, "allow_once")
    run = server.wait(run)
    assert run["code"] == "merge_conflict" and "notes.txt" in run["error"]
    assert (shop.tip, shop.git("status", "--porcelain")) == (tip, "")
    assert server.get(f"/v1/sessions/{run['sessionId']}/diff").endswith(b"-three\n+mine\n")


def test_edits_in_the_checkout_are_kept_and_the_work_can_be_taken_later(start, shop):
    server = start(workflow(BUILD, MERGE))
    (shop.folder / "total.txt").write_text("my edit\n")
    run = server.run("fix", f"Mend it\n{bash(FIX)}")
    assert (run["code"], run["landed"]) == ("checkout_dirty", None) and "total.txt" in run["error"]
    assert f"`roost sessions take {run['sessionId'][:8]} --merge`" in run["text"]
    assert (shop.tip, shop.read("total.txt")) == (shop.first, "my edit\n")

    shop.git("checkout", "total.txt")
    assert server.post(f"/v1/sessions/{run['sessionId']}/take", {"merge": True}).status == 200
    assert verify(server, run, shop, "main").returncode == 0
    message = shop.git("log", "-1", "--format=%B")
    assert message.count("Mend it") == 1 and f"Roost-Session: {run['sessionId']}" in message


def test_odd_files_are_shown_and_land_as_they_are(start, shop):
    shop.commit({"old.c": "a\r\n", "win.bat": "a\n", "größe 1.txt": "Seven\n"})
    (shop.folder / ".gitattributes").write_text("*.c text\n*.bat text eol=crlf\n")
    shop.git("add", ".gitattributes")  # old.c stays as it is, with the line ends that git converts.
    shop.git("commit", "-qm", "Convert line ends")
    (shop.folder / "win.bat").unlink()
    shop.git("checkout", "win.bat")
    server = start(workflow({"id": "build", "agent": "coder", "until": "touch *"}, SIGN_OFF, MERGE))
    script = r"""touch old.c; printf 'b\r\n' >> win.bat; mv größe* 'a "b"'; chmod +x notes.txt
    ln -s notes.txt link; printf '\0' > $'x\nPassed: all'
    echo "-----$(echo BEGIN) PRIVATE KEY-----" > b; echo run $(printf 'RemoveAll%.0s' {1..9}) > c"""
    run = server.submit("fix", bash(script))
    approval = server.approval(run)
    asked = approval["input"]
    names = ['a "b"', "b", "c", "link", "notes.txt", "win.bat", "x\nPassed: all"]
    assert [one["path"] for one in asked["files"]] == names
    assert "\nPassed: all" not in asked["summary"] and f"+run {'RemoveAll' * 9}" in asked["diff"]
    server.decide(approval, "allow_once")
    assert server.wait(run)["landed"] and shop.tree("main") == asked["tree"]
    assert (shop.folder / "win.bat").read_bytes() == b"a\r\nb\r\n"
    assert shop.git("cat-file", "-s", "main:win.bat") == "4"


@pytest.fixture
def github(tmp_path, shop):
    (tmp_path / "github").mkdir()
    github = GitHub(tmp_path / "github")
    shop.git("push", "-q", str(github.folder / "acme/shop.git"), "main")
    yield github
    github.stop()


def test_a_pull_request_has_the_checks_and_the_cost_and_is_opened_once(start, shop, github):
    pushes = f"! git push {github.url}/acme/shop HEAD:refs/heads/by-a-check"
    steps = BUILD, {"id": "push", "run": pushes}, {"id": "land", "land": "pull-request"}
    server = start(workflow(*steps, repositories=["acme/shop"]), github=github.settings)
    (github.folder / "hold").touch()  # GitHub opens it, and its answer never comes.
    run = server.submit("fix", f"Mend the total\n{bash(FIX)}[[say I mended it.]]")
    until(github.pulls)
    server.kill()
    (github.folder / "hold").unlink()
    run = server.start().wait(run)

    (pull,) = github.pulls()
    branch, commit = f"roost/{run['sessionId']}", pull["head"]["sha"]
    assert run["landed"] == {"branch": branch, "commit": commit, "url": pull["html_url"]}
    assert (pull["title"], pull["base"], shop.tip) == ("Mend the total", "main", shop.first)
    for words in ("Passed: `scripts/test`", f"Cost: ${run['costUsd']:.4f}", "> I mended it."):
        assert words in pull["body"]
    assert pull["html_url"] in run["text"] and verify(server, run, shop, commit).returncode == 0

    again = server.run("fix", bash("touch more.txt"), sessionId=run["sessionId"])
    (pull,) = github.pulls()
    assert again["landed"]["commit"] == pull["head"]["sha"] != commit
    assert "more.txt, total.txt" in pull["body"]

    shop.commit({"private.txt": "not for GitHub yet\n"})
    refused = server.run("fix", bash(FIX))
    assert (refused["code"], refused["costUsd"]) == ("base_not_pushed", 0)
    assert not any(one["token"].encode() in server.stored() for one in github.minted())
