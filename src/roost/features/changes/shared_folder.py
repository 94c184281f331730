"""Gives the uncommitted changes of a workspace that is no clone."""

from pathlib import Path

from roost.engine.sessions.workspace_git import AgentGit

DIFF = """
git rev-parse --git-dir >/dev/null || exit
base=$(git rev-parse -q --verify HEAD || git hash-object -t tree /dev/null)
export show="git -c core.quotePath=false diff --no-color --no-ext-diff --no-textconv $1"
shift
$show "$base" -- . "$@" || exit
git ls-files -z --others --exclude-standard -- . "$@" >"$HOME/new" || exit
xargs -0 -r sh -c 'for name; do
    case $name in
    */) printf "diff --git a/%s b/%s\\nnew git repository\\n" "$name" "$name" ;;
    *) $show --no-index -- /dev/null "$name" || [ $? = 1 ] || exit ;;
    esac
done' sh <"$HOME/new"
"""


async def uncommitted(git: AgentGit, folder: Path, binary: bool) -> str:
    """Gives a patch with new files too, but without Roost's own, and with no secret redacted."""
    hidden = (one for one in (git.home, *git.node.hidden) if folder in one.parents)
    excluded = [f":(exclude,literal){one.relative_to(folder)}" for one in hidden]
    return await git.run_script(folder, DIFF, ["--binary" if binary else "", *excluded])
