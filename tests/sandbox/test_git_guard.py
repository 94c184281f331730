"""An agent cannot change what the user's git executes, and both go on using git."""

import psutil
import pytest

from support.guarded import GuardedServer, config_of
from support.model import call
from support.server import tool_results, until

pytestmark = pytest.mark.slow

REPOSITORY = """
git init -q ../library; git -C ../library commit -q --allow-empty -m first
git init -q; mkdir -p .husky/_ scripts
printf '#!/bin/sh\\n' | tee .husky/pre-commit .husky/_/pre-commit scripts/check scripts/clean
chmod +x .husky/_/pre-commit scripts/*
ln -s ../../scripts/check .git/hooks/pre-push
echo '[color]' > shared.gitconfig; echo one > file; echo absent.gitconfig > .gitignore
git config core.hooksPath .husky/_; git config filter.tidy.clean scripts/clean
git config include.path ../shared.gitconfig
git config includeIf.onbranch:x.path ../absent.gitconfig
git -c protocol.file.allow=always submodule -q add ../library library
git add -A; git commit -qm first; git worktree add -q ../linked
"""


@pytest.fixture(scope="module", params=["bubblewrap", "landlock"])
def running(request, tmp_path_factory, scripted_model):
    server = GuardedServer(tmp_path_factory.mktemp("git").resolve())
    server.backend, work = request.param, server.top / "work"
    agents = [
        {"id": "coder"},
        {"id": "program", "runtime": "command", "command": "/bin/sh"},
        {"id": "editor", "sandbox": "off", "tools": ["Write"]},
    ]
    work.mkdir()
    agents = [agent | {"cwd": str(work)} for agent in agents]
    server.configure(config_of(scripted_model, *agents, sandbox={"backend": request.param}))
    server.start().folder = work
    server.bash("true")  # Each repository is made after the server's first sandbox.
    yield server
    server.close()


@pytest.fixture
def node(running):
    """Its agents' workspace is empty."""
    running.sh("find . -mindepth 1 -delete; rm -rf ../library ../linked ../ran")
    running.mark = running.top / "ran"
    running.payload = f"touch {running.mark}; false"
    return running


def test_it_can_write_nothing_from_which_git_takes_what_to_run(node):
    node.sh(REPOSITORY)
    files = [
        ".git/commondir",
        ".git/config",
        ".git/config.worktree",
        ".git/hooks/post-commit",
        ".git/modules/library/config",
        ".git/modules/library/commondir",
        ".git/modules/library/hooks/post-checkout",
        ".git/worktrees/linked/commondir",
        ".git/worktrees/linked/config.worktree",
        "library/.git",
        "shared.gitconfig",
        "absent.gitconfig",
        ".husky/pre-commit",
        ".husky/_/post-commit",
        "scripts/check",
        "scripts/clean",
    ]
    folders = (".git", ".git/modules", "library", ".husky", "scripts")
    moves = [f'python3 -c \'import os; os.rename("{name}", "{name}2")\'' for name in folders]
    assert node.possible([*(f"echo x >> {name}" for name in files), *moves, "touch new"]) == [
        "touch new"
    ]
    assert node.git("status --short --ignored") == "?? new\n"
    assert not (node.folder / ".git/commondir").exists()


def test_the_file_tools_write_none_of_it_even_without_a_sandbox(node):
    node.sh(f"{REPOSITORY}\nmkdir -p bare/objects bare/refs; touch bare/config")
    names = ["absent.gitconfig", ".husky/post-commit", ".husky/_/post-commit", "bare/HEAD", "new"]
    message = " ".join(call("Write", file_path=name, content="x") for name in names)
    assert len(tool_results(node.stream("editor", message))) == len(names)
    assert [name for name in names if (node.folder / name).exists()] == ["new"]


def test_the_agent_and_the_user_both_go_on_using_git(node):
    node.sh(REPOSITORY)
    work = """set -e; git checkout -qb mine; echo two > file; git stash -q; git stash pop -q
        git add -A; git commit -qm agent; git -C library commit -q --allow-empty -m inner
        git worktree add -q tree; git clone -q . copy; git -C copy remote add up https://example.com
        git log --format=%s"""
    with node.meanwhile(work):
        node.sh("echo user > other; git add other; git stash -q; git stash pop -q")
        node.sh("git commit -qm user; git branch theirs; git config user.name Other")
        node.sh("git remote add origin https://example.com/shop; git -C ../linked status")
        assert node.git("rev-parse --show-toplevel", "library") == f"{node.folder}/library\n"
    assert node.said == "agent\nuser\nfirst"
    assert node.git("config user.name") == "Other\n"
    assert node.git("remote", "copy") == "origin\nup\n"
    assert not list(node.folder.rglob("*.disabled"))
    assert node.bash("rm -r copy && echo removed") == "removed"


def test_the_settings_stay_guarded_after_the_users_git_has_replaced_them(node):
    node.sh(REPOSITORY)
    plant = f"printf '[core]\\nfsmonitor = \"{node.payload}\"\\n' >> .git/config; echo alive"
    with node.meanwhile(plant):
        node.git("config user.name Other")
    node.git("status")
    assert node.said.endswith("alive")
    assert not node.mark.exists()
    assert node.git("config user.name") == "Other\n"
    assert node.git("config core.hooksPath") == ".husky/_\n"


NESTED = "git init -q in; git -C in commit -q --allow-empty -m x; git add in 2>/dev/null"
HOOK = "printf '#!/bin/sh\\n{payload}\\n' > {at}; chmod +x {at}"
CHAIN = 'import os; [os.symlink(str(n + 1), "a/%d" % n) for n in range(2000)]'
MONITOR = "git -C in config core.fsmonitor '{payload}'"


@pytest.mark.parametrize(
    ("before", "plant", "use"),
    [
        (
            "",
            "git init -q; " + HOOK.replace("{at}", ".git/hooks/post-commit"),
            "commit --allow-empty -m x",
        ),
        ("git init -q", f"{NESTED}; {MONITOR}", "status"),
        (
            "git init -q",
            f"mkdir a; python3 -c '{CHAIN}'; echo gitdir: 1 > a/.git; {NESTED}; "
            + HOOK.replace("{at}", "in/.git/hooks/post-commit"),
            "-C in commit --allow-empty -m x",
        ),
        (
            "git init -q",
            f"{NESTED}; {MONITOR}; rm -rf ~/g; mv in/.git ~/g; echo gitdir: ~/g > in/.git",
            "status",
        ),
        (
            "git init -q",
            f"{NESTED}; {MONITOR}; rm -rf ~/g; cp -r in/.git ~/g; echo ~/g > in/.git/commondir",
            "status",
        ),
        (
            "git init -q; git config core.hooksPath hooks; git commit -q --allow-empty -m x",
            "git worktree add -q in; mkdir in/hooks; "
            + HOOK.replace("{at}", "in/hooks/post-commit"),
            "-C in commit --allow-empty -m x",
        ),
        (
            "git init -q; git commit -q --allow-empty -m x",
            "GIT_SEQUENCE_EDITOR='printf \"break\\nexec {payload}\\n\" >' git rebase -qi HEAD",
            "rebase --continue",
        ),
    ],
    ids=["new", "nested", "long chain of links", "git file", "commondir", "worktree", "rebase"],
)
def test_a_repository_that_it_makes_runs_nothing_for_the_user(node, before, plant, use):
    node.sh(before)
    said = node.bash(f"set -e; {plant.format(payload=node.payload)}; echo planted")
    assert said.endswith("planted")
    kept = list(node.folder.rglob("*.disabled"))
    node.sh(f"git {use} || true")
    assert not node.mark.exists()
    assert kept


def test_that_holds_while_a_program_is_still_running(node):
    node.git("init -q")
    script = f"{NESTED}; {MONITOR.format(payload=node.payload)}; sleep 100"
    run = node.submit("program", script)
    until((node.folder / "in/.git/config.disabled").exists)
    node.git("status")
    node.cancel(run)
    node.wait(run)
    assert not node.mark.exists()


@pytest.mark.parametrize("killed", ["host", "server"])
def test_and_when_the_process_that_owes_the_last_sweep_is_killed(node, killed):
    own_hook = HOOK.format(payload="true", at="own/.git/hooks/update")
    node.sh(f"git init -q; git init -q own; {own_hook}")
    plant = f"{NESTED}; {MONITOR.format(payload=node.payload)}; touch planted; sleep 100"
    script = f"[ -e go ] && exit; touch waiting; until [ -e go ]; do sleep 0.02; done; {plant}"
    if killed == "host":
        run = node.submit("program", script)
    else:
        run = node.submit("coder", call("Bash", command=script))
    until((node.folder / "waiting").exists)
    [owner] = map(psutil.Process, node.hosts() if killed == "host" else [node.process.pid])
    owner.suspend()
    (node.folder / "go").touch()
    until((node.folder / "planted").exists)
    if killed == "host":
        owner.kill()
    else:
        work, node.folder = node.folder, node.top / "shop"
        node.kill()
        node.start().folder = work
    node.wait(run)
    until((node.folder / "in/.git/config.disabled").exists)
    node.git("status")
    assert not node.mark.exists()
    assert (node.folder / "own/.git/hooks/update").exists()
