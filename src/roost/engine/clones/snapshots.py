"""Reads a clone's files in a sandbox, and carries them out as objects that git has checked.

Git works there with an index and settings of Roost's own. So nothing in the clone's `.git` can
hide a change or run a program, and the agent's index stays as it is.
"""

import asyncio
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from roost.core.errors import RoostError
from roost.engine.clones.git import Git, GitFailed, bash, split
from roost.engine.clones.mirror import submodules
from roost.engine.clones.place import Place, identity
from roost.engine.clones.state import OBJECT_ID, ChangedFile, State, Status, Work, shown
from roost.sandbox import files

STATUSES: dict[str, Status] = {"A": "added", "D": "deleted", "R": "renamed"}
MAX_LIST_BYTES = 64 * 2**20
# It prints a pack, and leaves its other results in HOME. $1 is the base, which may be empty.
SNAPSHOT = r"""
export GIT_ALLOW_PROTOCOL=none
own() { git --git-dir="$HOME/git" --work-tree=. "$@"; }
agents() { git --git-dir=.git --work-tree=. "$@" 2>/dev/null; }
update() { own update-index -z "$@" --stdin; }
changed() { own diff-files -z --name-only --ignore-submodules=dirty --diff-filter="$1"; }
is_submodule() {
    [[ $(agents ls-files -s -- "$1") = 160000* ]] &&
        git config -f .gitmodules --fixed-value --get-regexp '\.path$' "$1" >/dev/null 2>&1
}

[ -e "$HOME/git/index" ] || own read-tree "${1:---empty}"
changed D | update --force-remove
# Bytes are compared, since .gitattributes may convert a file that was committed before it.
echo '* -text -ident !eol !working-tree-encoding' >"$HOME/git/info/attributes"
own update-index -q --ignore-submodules --refresh >/dev/null || true
changed d >"$HOME/edited"
rm "$HOME/git/info/attributes"
update --remove <"$HOME/edited"
# An ignored file counts only while the agent tracks it.
if [ -f .git/index ] && agents ls-files -zci --exclude-standard >"$HOME/forced"; then
    own ls-files -zci --exclude-standard | update --force-remove
    while IFS= read -r -d '' path; do
        if [ -f "$path" ] || [ -L "$path" ]; then printf '%s\0' "$path"; fi
    done <"$HOME/forced" | update --add --replace
fi
# Git lists a repository inside as one name. It lists the files once the index has an entry there.
for _ in 1 2 3 4 5 6 7 8; do
    own ls-files -zo --exclude-standard >"$HOME/new"
    : >"$HOME/repositories"
    is_whole=yes
    while IFS= read -r -d '' path; do
        [[ $path = */ ]] || continue
        if is_submodule "${path%/}"; then
            own update-index --add --replace -- "${path%/}"
        elif [ -d "$path.git" ] && own update-index --add --replace \
            --cacheinfo "100644,$(own hash-object /dev/null),$path.roost-entry"; then
            is_whole=
        else
            printf '%s\0' "$path" >>"$HOME/repositories"
        fi
    done <"$HOME/new"
    [ -z "$is_whole" ] || break
done
update --add --replace --remove <"$HOME/new"
changed D | update --force-remove
update --force-remove <"$HOME/copied"
own write-tree >"$HOME/tree"
own ls-files -zoi --exclude-standard --directory >"$HOME/ignored"

agents rev-parse -q --verify 'HEAD^{commit}' >"$HOME/head" || true
agents rev-list -1 --branches --glob='refs/stas[h]' --not HEAD --remotes >"$HOME/aside" || true
[ ! -d .git/objects ] || echo "$PWD/.git/objects" >>"$HOME/git/objects/info/alternates"
cat "$HOME/tree" "$HOME/head" - | own -c core.commitGraph=false pack-objects -q --revs --stdout
"""
# It runs apart from the snapshot, since git obeys each submodule's own settings.
SUBMODULES_WITH_WORK = r"""
for path; do
    if [ -e "$path/.git" ]; then
        work=$(cd "./$path" && git status --porcelain && git rev-list -1 --all --not --remotes \
            --tags) || work=unknown
    else
        work=$(ls -A "./$path")
    fi
    [ -z "$work" ] || printf '%s\0' "$path"
done
"""


async def take_snapshot(place: Place) -> Work:
    """Takes a snapshot, and makes it the latest. The caller holds the clone's lock."""
    state, kept, store = place.state(), place.kept, place.store
    if not place.path.is_dir():
        raise GitFailed(f"The session's folder, {place.path}, is gone.")
    refs = await place.mirror(state).refs()
    home = kept.folder / "scratch"
    try:
        results = await _read_clone(place, state, home, refs)
    finally:
        await asyncio.to_thread(files.remove_tree, home)
    tree, head = results["tree"].strip(), results["head"].strip() or None
    for name, kind in ((tree, "tree"), (head, "commit")):
        if name and not (OBJECT_ID.fullmatch(name) and await store("cat-file", "-t", name) == kind):
            raise GitFailed("The clone changed while it was read. Try again.")

    base, head = await _history(store, state, head, refs.get(f"refs/heads/{state.branch}"))
    paths = [one.path for one in await submodules(store, tree)]
    inner = split(await place.in_clone().script(SUBMODULES_WITH_WORK, *paths)) if paths else []
    left_out = [f"The submodule {shown(path)} has work of its own." for path in inner]
    left_out += [f"{shown(one)} is another checkout." for one in split(results["repositories"])]
    if results["aside"]:
        left_out.append("The clone has a stash, or commits on another branch.")

    try:
        work = kept.work(tree)
    except RoostError:
        work = None
    if work is None or (work.base, work.head) != (base, head):
        is_committed = head and await store("rev-parse", f"{head}^{{tree}}") == tree
        last = head if head and is_committed else await commit(place, tree, [head], state.title)
        changes = await changed_files(store, base, tree)
        work = Work(base=base, head=head, commit=last, tree=tree, files=changes)
    unpushed = [path for path in map(shown, inner) if path in work.paths]
    work = work.model_copy(update={"left_out": left_out, "unpushed_submodules": unpushed})
    kept.save(work)
    kept.save(state.showing(work))
    files.write(kept.folder, kept.ignored, os.fsencode(results["ignored"]))
    return work


async def commit(place: Place, tree: str, parents: list[str | None], message: str) -> str:
    """Makes a commit in the store, as the agent."""
    options = [word for parent in parents if parent for word in ("-p", parent)]
    as_agent = place.store.with_env(identity(place.state()))
    return await as_agent("commit-tree", *options, tree, given=message.replace("\0", "") + "\n")


async def or_empty(git: Git, base: str | None) -> str:
    return base or await git("hash-object", "-t", "tree", "--stdin")


async def changed_files(store: Git, base: str | None, tree: str) -> list[ChangedFile]:
    options = "-r", "-z", "--find-renames", "--raw", "--numstat"
    fields = split(await store("diff-tree", *options, await or_empty(store, base), tree))
    return list(_parse_changes(iter(fields)))


def _parse_changes(fields: Iterator[str]) -> Iterator[ChangedFile]:
    """Reads each file's status and names, and then, in the same order, each file's counts."""
    named: list[tuple[Status, str | None, str]] = []
    counted = 0
    for field in fields:
        if field.startswith(":"):
            status = STATUSES.get(field.split()[4][0], "modified")
            old = shown(next(fields)) if status == "renamed" else None
            named.append((status, old, shown(next(fields))))
            continue
        (status, old, path), counted = named[counted], counted + 1
        if old:  # Its names come again.
            next(fields), next(fields)
        is_binary = field.startswith("-")
        added, removed = (0, 0) if is_binary else map(int, field.split("\t")[:2])
        yield ChangedFile(
            path=path, status=status, added=added, removed=removed, old_path=old, binary=is_binary
        )


async def _read_clone(
    place: Place, state: State, home: Path, refs: dict[str, str]
) -> dict[str, str]:
    """Runs the script, stores its pack if git finds no fault in it, and gives its results."""
    kept, own = place.kept, home / "git"
    await asyncio.to_thread(files.remove_tree, home)
    home.mkdir(0o700)
    await place.mirror(state).lend(own, "--bare")
    (own / "objects/info/alternates").write_bytes(os.fsencode(f"{kept.store}/objects\n"))
    (own / "info").mkdir(exist_ok=True)
    (own / "info/exclude").write_text("\n".join([*state.ignore, ""]), encoding="utf-8")
    (home / "copied").write_text("".join(f"{path}\0" for path in state.copied))
    if kept.index.exists():
        await asyncio.to_thread(shutil.copy2, kept.index, own / "index")
    had = {state.base, *(commit for name, commit in refs.items() if "/tags/" not in name)}
    if state.tree:
        had |= {state.tree, kept.work(state.tree).commit}
    if state.base:
        had.add(f"{state.base}^{{tree}}")
    given = "".join(f"^{one}\n" for one in had if one).encode()
    with tempfile.TemporaryFile(dir=kept.folder) as pack:
        script = bash(SNAPSHOT, state.base or "")
        await place.in_clone().run(script, given=given, into=pack, home=home)
        if os.pread(pack.fileno(), 4, 8) != bytes(4):  # Its header has the number of objects.
            try:
                await place.store.run(["git", "index-pack", "--stdin", "--strict"], given=pack)
            except GitFailed as error:
                message = f"The clone holds something that is not safe to take. {error}"
                raise RoostError(message, "unsafe_work", 409) from None
    (own / "index").replace(kept.index)
    names = "tree", "head", "aside", "repositories", "ignored"
    return {
        one: os.fsdecode(files.read_regular(home / one, MAX_LIST_BYTES) or b"") for one in names
    }


async def _history(
    store: Git, state: State, head: str | None, tip: str | None
) -> tuple[str | None, str | None]:
    """Gives the base, which moves when the agent merges its origin, and the commit to build on."""
    base, known = state.base, [one for one in (state.base, tip) if one]
    if head and known and head != base:
        base = await store("merge-base", head, *known, ok=(0, 1))
        if not base:
            return state.base, state.base
    if not head or head == base:
        return base, base
    own = [head, f"^{base}"] if base else [head]
    # A commit that holds a `copy` file would take it along, though the tree does not.
    if state.copied and await store("rev-list", "-1", "--full-history", *own, "--", *state.copied):
        return base, base
    return base, head
