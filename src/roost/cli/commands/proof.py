"""Checks a commit against the trees that passed a workflow, for `roost verify --commit`."""

import subprocess

from pydantic import ValidationError

from roost.cli.ui.output import one_line, out
from roost.core.errors import RoostError
from roost.core.events import Passed, PassedCheck
from roost.identity.verify import BadRecord, Verified


def report_on_commit(found: Verified, revision: str) -> None:
    """Prints what the commit's tree passed. Raises unless the record says that it did."""
    commit = _resolve(_resolve(revision) + "^{commit}")
    tree = _resolve(commit + "^{tree}")
    try:
        passed = [(run, Passed.model_validate(data)) for run, data in found.passed]
    except ValidationError:
        raise BadRecord("A `passed` event in the record is not as Roost writes it.") from None
    matching = [(run, event) for run, event in passed if event.tree == tree]
    if not matching:
        trees = ", ".join(dict.fromkeys(one_line(event.tree)[:12] for _, event in passed))
        other = f"What passed is the tree {trees}." if trees else "No workflow passed in it."
        raise RoostError(
            f"Commit {commit[:12]} is not proved by this record: its tree is {tree[:12]}. {other}",
            "commit_not_passed",
        )
    for run, event in matching:
        out()
        out(f"Commit {commit[:12]} has the tree that passed, {tree[:12]}.", "green")
        out(one_line(f"In run {run}:"))
        for check in event.checks:
            out("  " + one_line(f"{check.step_id}: {_describe(check, tree)}"))
        if not event.checks:
            out("  The workflow had no check, review or approval.", "yellow")
        elif not any(check.kind == "approve" for check in event.checks):
            out("  No person was asked to approve it.")


def _describe(check: PassedCheck, tree: str) -> str:
    if check.command:
        return f"`{check.command}` passed"
    said = f"{'reviewed and approved' if check.kind == 'review' else 'approved'} by {check.by}"
    if check.tree != tree:
        said += f", as tree {check.tree[:12]}, before the moved base was merged in"
    return f"{said}: {check.reason}" if check.reason else said


def _resolve(revision: str) -> str:
    # A replace ref could show another tree under the commit's name.
    command = ["git", "--no-replace-objects", "rev-parse", "--verify", "--end-of-options", revision]
    try:
        git = subprocess.run(command, capture_output=True, text=True, errors="replace")
    except FileNotFoundError:
        raise RoostError("--commit needs git, which is not installed.") from None
    if git.returncode:
        why = f"git finds no commit {one_line(revision)} here ({one_line(git.stderr, 200)})."
        raise RoostError(f"{why} Run this in the repository.")
    return git.stdout.strip()
