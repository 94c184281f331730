"""Writes an agents.yaml whose workflow takes a task to a merged change."""

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass

from roost.cli.init.machine import Coder
from roost.cli.init.projects import Project
from roost.cli.init.registries import Access
from roost.core.settings.provider import LOGIN

WORKFLOW_ID = "fix"
CODER_ID = "coder"
HEADER = f"""\
# `roost run -a {WORKFLOW_ID} "A task"` takes a task to a merged change.
# `roost doctor` checks this file. Keep keys in the environment or in `roost secrets`, not here.
"""
# YAML reads such a text as it is written, unless it is one of the words below.
PLAIN = re.compile(r"[A-Za-z./][\w ./&=()|'-]*(?<! )", re.ASCII)
NOT_TEXT = ("true", "false", "null", "yes", "no", "on", "off", ".inf", ".nan")


@dataclass(frozen=True)
class Workflow:
    """Holds all that `roost init` has found out or been told."""

    cwd: str
    project: Project
    coder: Coder
    access: Access
    is_sandboxed: bool


def workflow_file(workflow: Workflow) -> str:
    coder, access = workflow.coder, workflow.access
    lines = [HEADER]
    if coder.settings:
        lines += ["providers:", f"  {coder.provider}:", *_indented(coder.settings), ""]
    if workflow.is_sandboxed and access.private_addresses:
        lines.append("# Package registries on your own network, which a sandbox may then reach.")
        lines += [f"privateAddresses: {_listed(access.private_addresses)}", ""]
    lines += ["agents:", f"  - id: {WORKFLOW_ID}", *_indented(_own_settings(workflow))]
    shared = [f"provider: {coder.provider}"]
    if coder.model:
        shared.append(f"model: {_text(coder.model)}")
    if _env(workflow):
        shared.append("env: *env")
    shared += _confinement(workflow)
    # A sign-in works only in the agent that it belongs to.
    reviewer = coder.runtime if coder.provider == LOGIN else "builtin"
    for name, runtime in ((CODER_ID, coder.runtime), ("reviewer", reviewer)):
        lines += ["", f"  - id: {name}", *_indented([f"runtime: {runtime}", *shared])]
    return "\n".join(lines) + "\n"


def _own_settings(workflow: Workflow) -> list[str]:
    project = workflow.project
    lines = ["runtime: workflow", f"cwd: {_text(workflow.cwd)}  # each task gets a clone of this"]
    if project.setup:
        lines.append(f"setup: {_text(project.setup)}")
    if project.ignore:
        lines.append(f"ignore: {_listed(project.ignore)}  # never part of the change")
    lines.append("# copy: [.env.test]  # untracked files that the tests need")
    lines.append("# protect: [tests]  # files that the agent may not change")
    if workflow.coder.provider != LOGIN:
        budget = "runUsd: 5" if workflow.coder.has_price() else "runTokens: 5000000"
        lines.append(f"budget: {{{budget}}}  # for one task, with all its steps")
    if env := _env(workflow):
        lines += ["env: &env", *(f"  {name}: {_text(value)}" for name, value in env.items())]
    return [*lines, *_confinement(workflow), "steps:", *_steps(project)]


def _env(workflow: Workflow) -> dict[str, str]:
    inside = workflow.project.sandbox_env if workflow.is_sandboxed else {}
    return workflow.project.env | inside | workflow.access.env


def _confinement(workflow: Workflow) -> list[str]:
    if not workflow.is_sandboxed:
        return ["sandbox: off  # its commands can do all that you can"]
    return [f"mounts: {_listed(workflow.access.mounts)}"] if workflow.access.mounts else []


def _steps(project: Project) -> list[str]:
    lines = ["  - id: build", f"    agent: {CODER_ID}"]
    if not project.test:
        lines.append("    # until: scripts/test  # a command that has to pass")
    else:
        lines.append(f"    until: {_text(project.test)}")
        if project.retry_on:
            why = "exit codes that, like 1, give the agent another try"
            lines.append(f"    retryOn: {project.retry_on}  # {why}")
    return [
        *lines,
        "  - {id: review, review: reviewer, back: build}",
        '  - {id: sign-off, approve: "Merge this?", back: build}',
        "  - {id: land, land: merge}  # or branch",
    ]


def _indented(lines: Iterable[str]) -> list[str]:
    return [f"    {line}" for line in lines]


def _listed(texts: list[str]) -> str:
    return f"[{', '.join(map(_text, texts))}]"


def _text(text: str) -> str:
    is_plain = (
        PLAIN.fullmatch(text) and text.lower() not in NOT_TEXT and not re.match(r"\.\d", text)
    )
    return text if is_plain else json.dumps(text, ensure_ascii=False)
