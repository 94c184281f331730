"""Declares `runtime: workflow`, and finds the mistakes in its steps."""

from collections.abc import Iterator
from pathlib import Path

from roost.config.loading.faults import KeyPath, suggest
from roost.core.base import Json
from roost.core.permissions.policy import Policy
from roost.core.settings.agent import Agent, settings_other_than
from roost.core.settings.config import Config, ResolvedAgent
from roost.core.settings.kinds import RuntimeKind
from roost.features.workflows.settings import WorkflowStep

WORKFLOW = "workflow"
Fault = tuple[KeyPath, str]


class WorkflowKind(RuntimeKind):
    name = WORKFLOW
    description = "A list of steps, which Roost itself checks"
    not_taken = settings_other_than(
        *("steps", "protect", "cwd", "workspace", "setup", "copy_files", "repositories", "budget"),
        *("ignore", "env", "sandbox", "network", "mounts", "limits"),
        *("permission_mode", "disallowed_tools", "approvers"),
    )
    own_settings = dict.fromkeys(("steps", "protect"), "only `runtime: workflow` takes this.")
    needs_repository = True
    why_no_switch = "A workflow has no model of its own. Its steps name the agents."
    why_not_on_host = "A workflow runs only on a server, not on a joined host."

    def why_not_taken(self, runtime: str) -> str:
        return "a workflow calls no model and no tool itself. Move this to the agent of a step."

    def implied(self, written: Json) -> Json:
        implied: Json = {"permissionMode": "auto"}
        if written.get("cwd"):
            implied["workspace"] = "clone"
        steps = written.get("steps")
        # Its file says that a person decides, so it waits for one at every door.
        if isinstance(steps, list) and any(map(_asks_a_person, steps)):
            implied["approvals"] = "wait"
        return implied

    def faults(self, agent: Agent, config: Config) -> Iterator[Fault]:
        if agent.cwd is None:
            yield ("runtime",), "`runtime: workflow` needs `cwd`, the repository to work on."
        elif agent.workspace != "clone":
            yield ("workspace",), "a workflow always works in a clone. Remove this."
        if not agent.steps:
            yield ("runtime",), "`runtime: workflow` needs `steps`."
        if agent.budget.day_usd is not None or agent.budget.month_usd is not None:
            why = "a workflow's budget is for one run. Give dayUsd or monthUsd to its agents."
            yield ("budget",), why
        for index, step in enumerate(agent.steps):
            for key, why in _step_faults(step, agent.steps[:index], agent, config):
                yield ("steps", index, key), why

    def unenforceable(self, agent: Agent, policy: Policy) -> str | None:
        if policy.mode not in ("plan", "dontAsk"):
            return None
        does = f"{agent.address} is a workflow, which runs commands and changes files"
        return f"{does}, so it cannot be held to the permission mode {policy.mode}."

    def problem(self, home: Path, found: ResolvedAgent) -> str | None:
        return self.unenforceable(found.agent, found.agent.policy)


def _asks_a_person(step: object) -> bool:
    return bool(step.get("approve") if isinstance(step, dict) else getattr(step, "approve", None))


def _step_faults(
    step: WorkflowStep, earlier: list[WorkflowStep], workflow: Agent, config: Config
) -> Iterator[tuple[str, str]]:
    names = [one.id for one in earlier]
    landing = next((one.id for one in earlier if one.land), None)
    if step.id in names:
        yield "id", f"steps[{names.index(step.id)}] has this id too. Rename one."
    if step.back and step.back not in (*names, step.id):
        hint = suggest(step.back, [*names, step.id])
        yield "back", f"must be the id of this step or of one before it. {hint}"
    if landing and step.kind != "run":
        yield step.kind, f"the work has landed in step {landing}, so only `run` may follow."
    elif landing and step.back:
        yield "back", f"the work has landed in step {landing}, so there is no way back."
    if step.land == "pull-request" and len(workflow.repositories) != 1:
        why = "a pull request needs `repositories: [OWNER/NAME]` on the workflow, with one entry."
        yield "land", why
    if step.performer and (unfit := _unfit(step, step.performer, workflow, config)):
        yield step.kind, unfit


def _unfit(step: WorkflowStep, name: str, workflow: Agent, config: Config) -> str | None:
    """Says why the agent of that name cannot take the step."""
    near = {one.id: one for one in config.agents if one.namespace == workflow.namespace}
    if (agent := near.get(name)) is None:
        others = [one.id for one in near.values() if one.runtime != WORKFLOW]
        hint = suggest(name, others) if others else "Add it under `agents`."
        return f"not an agent of this file in the workflow's namespace. {hint}"
    if agent.runtime == WORKFLOW:
        return f"{name} is a workflow, and cannot be a step. Name another agent."
    if agent.kind.is_external:
        return f"{name} works outside Roost, and cannot reach the clone. Name another agent."
    if agent.has_one_session:
        return f"{name} has one shared session, and a step needs its own. Name another agent."
    if step.review and agent.runtime == "grok-build-cli":
        return f"runtime {agent.runtime_name} cannot call give_verdict. Name another agent."
    return None


KINDS = [WorkflowKind()]
