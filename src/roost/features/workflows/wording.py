"""Words what a workflow says to its agents, to people, and in a commit."""

import textwrap
from collections.abc import Sequence

from roost.core.events import PassedCheck
from roost.core.markdown import as_code, as_written
from roost.core.messages import clip
from roost.engine.clones.state import Work
from roost.features.webhooks.deliveries import without_payload
from roost.features.workflows import protection
from roost.features.workflows.settings import WorkflowStep
from roost.features.workflows.state import State

MAX_LISTED = 20
MAX_QUOTED_CHARACTERS = 4000
MAX_SUBJECT_CHARACTERS = 72
NO_VERDICT = "You have not called give_verdict, and words do not count. Call it now."


def listed(paths: Sequence[str]) -> str:
    more = f" and {len(paths) - MAX_LISTED} more" if paths[MAX_LISTED:] else ""
    # A line end in a name could otherwise add a line, such as "Passed: …", to a summary.
    return ", ".join(one if one.isprintable() else repr(one) for one in paths[:MAX_LISTED]) + more


def rules_for(step: WorkflowStep, state: State) -> str:
    """Tells the agent of a step what Roost does with its work."""
    said = [f"This is the step {step.id} of a workflow. Leave your work in this folder's files."]
    said.append("You need not commit it, and must not push it.")
    if step.until:
        said.append(f"When your turn ends, Roost runs `{step.until}`, which has to pass.")
    if any(one.command for one in state.plan.steps):
        said.append("Checks run on a fresh checkout, without the files that git ignores.")
        said.append("Do not change the scripts and settings that run them.")
    if refused := [one for one in state.plan.protect if one[0] != "!"]:
        said.append(f"Work that changes these is refused: {', '.join(refused)}.")
    if allowed := [one[1:] for one in state.plan.protect if one[0] == "!"]:
        said.append(f"These may be changed all the same: {', '.join(allowed)}.")
    return " ".join(said)


def review_request(state: State, work: Work, diff: str, is_cut: bool) -> str:
    parts = [
        "Review a change that another agent made. This folder holds a copy of the changed "
        "repository, which you may read and run. Nothing that you write here is kept. Answer by "
        "calling the tool give_verdict. If you do not approve, its reason goes to the author, so "
        "say what must change.",
        f"The author's task was:\n\n{state.task}",
        "\n".join([size_of(work), *map(describe, state.checks())]),
        f"The diff:\n\n{diff}",
    ]
    if is_cut:
        parts.append(f"The diff is cut short. `git diff {work.base} HEAD` shows all of it.")
    if changed := protection.instructions(work.paths):
        parts.append(
            f"The work changes instructions for agents: {listed(changed)}. Judge that as part of "
            "the diff. In this folder they are as they were before, so that they do not steer you."
        )
    return "\n\n".join(parts)


def size_of(work: Work) -> str:
    if not (files := work.files):
        return "No file changed."
    added, removed = sum(one.added for one in files), sum(one.removed for one in files)
    count = f"{len(files)} file{'s' if files[1:] else ''} changed"
    return f"{count} (+{added} -{removed}): {listed([one.path for one in files])}"


def describe(check: PassedCheck) -> str:
    if check.command:
        return f"Passed: {as_code(check.command)}"
    who = (check.by or "").removeprefix("agent:")
    said = f"{'Reviewed' if check.kind == 'review' else 'Approved'} by {who}"
    return f"{said}: {textwrap.shorten(check.reason, 400)}" if check.reason else said


def summary(state: State, work: Work, cost_usd: float | None) -> list[str]:
    """Gives the lines that say what changed, what it passed and what it cost."""
    cost = "unknown" if cost_usd is None else f"${cost_usd:.{2 if cost_usd >= 0.1 else 4}f}"
    left_out = [f"Left out: {sentence}" for sentence in work.left_out]
    return [size_of(work), *left_out, *map(describe, state.checks()), f"Cost: {cost}"]


def as_list(lines: list[str]) -> str:
    """Gives the lines as a Markdown list."""
    return "\n".join(f"- {as_written(line)}" for line in lines)


def last_words(state: State) -> str:
    quoted = textwrap.indent(clip(state.answer.strip(), MAX_QUOTED_CHARACTERS), "> ", bool)
    return f"The agent said:\n\n{quoted}" if quoted else ""


def subject(task: str) -> str:
    first = " ".join(task.strip().partition("\n")[0].split())
    return (
        first if not first[MAX_SUBJECT_CHARACTERS:] else f"{first[: MAX_SUBJECT_CHARACTERS - 1]}…"
    )


def task_beyond_subject(task: str) -> str:
    task = without_payload(task).strip()  # A stranger's words stay out of the repository.
    first, _, rest = task.partition("\n")
    is_in_subject = " ".join(first.split()) == subject(task)
    return clip(rest.strip() if is_in_subject else task, MAX_QUOTED_CHARACTERS)


def paragraphs(*texts: str) -> str:
    return "\n\n".join(filter(None, texts))
