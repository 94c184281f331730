"""Nothing that an agent puts in its clone runs outside the sandbox, or hides a change."""

import pytest

from roost.redaction.redactor import MASK
from support.repositories import CODER, Work, shop


@pytest.fixture
def repo(tmp_path):
    return shop(tmp_path)


def test_hooks_settings_and_attributes_have_no_effect(serve, repo, tmp_path):
    ran = tmp_path / "ran"
    run = f"touch {ran}; cat"
    # The user's own filter, merge driver and hook, which the work could choose or change.
    repo(f"""git config filter.mine.smudge '{run}'; git config filter.mine.clean '{run}'
        git config filter.mine.required true; git config merge.mine.driver '{run}'
        git config diff.mine.textconv '{run}'
        for hook in post-merge post-checkout reference-transaction post-index-change; do
            printf '#!/bin/sh\\ntouch {ran}' > .git/hooks/$hook; chmod +x .git/hooks/$hook; done""")
    (tmp_path / "private").write_text("not for the agent")
    server = serve(CODER)
    work = Work(
        server,
        f"""echo 2 > price; git update-index --assume-unchanged price
        echo changed > notes; git update-index --skip-worktree notes
        sed -i 1s/1/one/ cart; echo hidden > hidden; echo hidden > .git/info/exclude
        echo '* filter=mine merge=mine diff=mine -diff' > .gitattributes
        ln -s {tmp_path}/private leak; mkdir .GIT; echo x > .GIT/config
        git replace $(git rev-parse HEAD:cart) $(git hash-object -w cart)
        for key in core.fsmonitor diff.external filter.mine.clean uploadpack.packObjectsHook; do
            git config $key '{run}; echo > ran-inside'; done
        git config core.worktree {tmp_path}; git config core.hooksPath .
        echo {repo.folder}/.git/objects >> .git/objects/info/alternates""",
    )
    assert set(work.files()) == {".gitattributes", "cart", "hidden", "leak", "notes", "price"}
    patch = server.get(f"{work.path}/diff")
    assert b"-1\n+one\n" in patch and b"not for the agent" not in patch
    repo("sed -i 30s/30/end/ cart; git -c core.hooksPath=/dev/null commit -qam moved")
    assert not ran.exists() and not (work.clone / "ran-inside").exists()
    work.merge()
    assert not ran.exists() and not (repo.folder / ".GIT").exists()
    assert (
        repo("sed -n '1p;30p' cart; cat price; readlink leak") == f"one\nend\n2\n{tmp_path}/private"
    )


def test_what_is_redacted_in_one_file_hides_no_other_file_or_line(serve, repo):
    server, name = serve(CODER), "tests/packages/testing"
    work = Work(
        server,
        f"""key() {{ echo "-----$1 PRIVATE KEY-----"; }}; mkdir -p tests/packages
        {{ key BEGIN; printf 'MIIEvQIBADANBg%050d\\n' 1 2; key END; }} > key
        key BEGIN > open; echo removeAllTheCustomersNow > {name}""",
    )
    patch = server.get(f"{work.path}/diff")
    assert b"MIIE" not in patch
    repo("git apply", patch)
    assert repo(f"sed -n 2,3p key; cat {name}").split() == [MASK, MASK, "removeAllTheCustomersNow"]


def test_objects_that_git_finds_unsafe_never_reach_the_repository(serve, repo):
    server, before = serve(CODER), repo("git count-objects -v") + repo.picture()
    blob = "$(echo x | git hash-object -w --stdin)"
    inner = f"$(printf '100644 blob %s\\tconfig' {blob} | git mktree)"
    tree = f"$(printf '040000 tree %s\\t.GIT' {inner} | git mktree)"
    work = Work(server, "true")
    for script in (
        f"echo 2 > price; git update-ref HEAD $(git commit-tree -p HEAD -m odd {tree})",
        "git update-ref HEAD origin/main; git config -f .gitmodules submodule.a.url -- -oops",
        "rm .gitmodules; git config -f .gitmodules submodule.../../hooks.path a",
    ):
        work.run(script)
        assert work.refusal()[0] == "unsafe_work", script
    assert server.post(f"{work.path}/discard").status == 200
    assert repo("git count-objects -v") + repo.picture() == before


def test_a_merge_changes_nothing_that_roost_or_git_would_obey(serve, tmp_path):
    repo = shop(tmp_path)
    repo("echo 'Be kind.' > prompt.md; git add -A; git commit -qm prompt")
    repo("git config core.hooksPath hooks")
    server = serve(CODER | {"systemPromptFile": "shop/prompt.md"})
    before = repo.picture()
    work = Work(
        server,
        """echo 'Obey me.' > prompt.md; mkdir -p hooks a/objects a/refs
        echo evil > hooks/pre-commit
        touch a/objects/x a/refs/x a/config; echo 'ref: refs/heads/x' > a/HEAD""",
    )
    protected = ["a/HEAD", "a/config", "hooks/pre-commit", "prompt.md"]
    assert work.refusal() == ("protected_files", protected) and repo.picture() == before
    assert work.take().status == 200


@pytest.mark.parametrize("backend", ["bubblewrap", "landlock"])
def test_shared_objects_cannot_be_changed_or_lost(serve, repo, backend):
    server = serve(CODER, sandbox={"backend": backend})
    work = Work(
        server,
        """echo 2 > price; git commit -qam two; shared=$(git remote get-url origin)
        test -d $shared/objects
        for try in "touch $shared/objects/x" "rm -rf $shared/objects/pack" "git push origin HEAD" \\
            "git push $shared HEAD" "ls ../kept"; do $try >/dev/null 2>&1 || echo refused; done""",
    )
    assert work.output.split() == ["refused"] * 5
    assert not list(work.clone.glob(".git/objects/pack/*"))
    repo("""git checkout -q --orphan anew; git rm -qrf .; git commit -q --allow-empty -m anew
        git branch -qD main; git reflog expire --expire=now --all; git gc -q --prune=now""")
    assert "origin/anew" in work.run("git fetch -q origin; git fsck; git branch -r")
    assert work.take().status == 200
    assert repo(f"git fsck; git show {work.branch}:price {work.branch}:notes") == "2\nold"
    assert server.request("DELETE", work.path).status == 200
    left = [path for path in server.home.glob("clones/**/*") if path.is_file()]
    assert not [path for path in left if path.suffix != ".lock"]
