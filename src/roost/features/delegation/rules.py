"""Says who may send a task to whom, and makes the runs for a task and for its answer."""

import hashlib
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from sqlalchemy import Connection

from roost.core.access import OWNER, THE_OWNER, Principal
from roost.core.errors import Forbidden, NotFound, RoostError
from roost.core.messages import Message, Text, clip
from roost.core.permissions.policy import is_stricter
from roost.core.rows import RunRow
from roost.core.run import PRIORITIES, UNFINISHED, Priority, RunOptions
from roost.core.settings.agent import Agent
from roost.core.settings.config import ResolvedAgent
from roost.engine.agents.catalog import Catalog
from roost.engine.runs.submit import Submission
from roost.engine.runs.tools import Invocation
from roost.engine.sessions.workspaces import Workspaces
from roost.features.delegation.work import TaskWork, work_of
from roost.store import locks, people, run_tree, runs, sessions
from roost.store.db.statements import lock
from roost.store.tables.work import runs as runs_table

MAX_OPEN_TASKS = 10
MAX_TASKS_IN_TREE = 100
MAX_REPEATS = 3
MAX_ANSWER_CHARACTERS = 100_000


def may_send(catalog: Catalog, person: Principal, sender: Agent | None, target: Agent) -> bool:
    """Says whether the task is allowed. No agent may use what `person`, who began it, may not."""
    if not person.has("member", target.namespace):
        return False
    if sender is None:
        return True
    if target.root and sender.kind.is_remote:  # Its file is not the owner's.
        return False
    named = [name for name in sender.delegates if name != "*"]
    if target.address in map(sender.neighbour, named):
        # Whoever else talks to a shared session could steer it in the owner's run.
        return not (target.root and sender.shared_session and not sender.root)
    is_near = target.namespace == sender.namespace or sender.root
    if "*" not in sender.delegates or not is_near or target.root:
        return False
    return _stays_sandboxed(catalog, target) or not sender.kind.is_sandboxed(sender)


def targets(catalog: Catalog, person: Principal, sender: Agent | None) -> list[ResolvedAgent]:
    return [
        catalog.agent(address)
        for address, found in catalog.resolved.agents.items()
        if may_send(catalog, person, sender, found.agent)
        if sender is None or address != sender.address
    ]


def target(catalog: Catalog, person: Principal, sender: Agent | None, alias: str) -> ResolvedAgent:
    address = sender.neighbour(alias) if sender else alias.removeprefix("default:")
    found = catalog.get(address)
    if found and may_send(catalog, person, sender, found.agent):
        return catalog.agent(address)
    known = ", ".join(each.agent.address for each in targets(catalog, person, sender)) or "none"
    message = f"There is no agent {alias[:200]} that you may send to. The aliases are: {known}."
    raise RoostError(message, "unknown_alias", 404)


def task(
    person: Principal,
    invocation: Invocation | None,
    resolved: ResolvedAgent,
    text: str,
    wait: bool,
    priority: Priority,
    ttl_seconds: float,
    after: str,
) -> Submission:
    """Makes a task from a run, or with no `invocation` from a person's own client.

    `after` names the task that it follows and its schema, so that the same words are no repeat.
    """
    agent, message = resolved.agent, Message(role="user", content=[Text(text=text)])
    options = RunOptions(approvals=agent.approvals or "wait")
    task = Submission(resolved, person, message, options, None)
    task = replace(task, priority=PRIORITIES[priority], expires_at=time.time() + ttl_seconds)
    if invocation is None:
        return task
    parent, turn = invocation.run, invocation.turn
    mode = turn.policy.mode
    options = RunOptions(
        permission_mode=mode if is_stricter(mode, agent.permission_mode) else agent.permission_mode,
        approvals="deny" if agent.approvals == "deny" else parent.options.get("approvals"),
    )
    fingerprint = hashlib.sha256(f"{agent.address}{after}/{text}".encode()).hexdigest()
    via = parent.via + run_tree.path(parent.performer)
    return replace(
        task,
        options=options,
        idempotency_key=f"{parent.id}/{invocation.call_id}/{fingerprint}",
        fingerprint=fingerprint,
        parent=parent,
        origin="task",
        via=via,
        sent_by=turn.agent.principal,
        owes_answer=True,
        awaited=wait,
        precondition=lambda c: _check(c, parent, agent, run_tree.steps(via), fingerprint, wait),
    )


def _check(
    connection: Connection,
    parent: RunRow,
    agent: Agent,
    callers: list[str],
    fingerprint: str,
    wait: bool,
) -> None:
    if runs.find(connection, parent.id).cancel_requested:
        raise Forbidden("The run that sends this task is being cancelled.")
    if agent.address in callers:
        cycle = " -> ".join([*callers, agent.address])
        raise RoostError(f"That would go round in a circle: {cycle}.", "delegation_cycle")
    root = parent.root_run_id
    is_open = runs_table.c.state.in_(UNFINISHED)
    is_below = runs_table.c.parent_run_id.is_not(None)
    open_tasks = run_tree.count(connection, is_open, root_run_id=root, parent_run_id=parent.id)
    if open_tasks >= MAX_OPEN_TASKS:
        message = f"A run may have {MAX_OPEN_TASKS} open tasks. Wait for one."
        raise RoostError(message, "too_many_tasks")
    if run_tree.count(connection, is_below, root_run_id=root) >= MAX_TASKS_IN_TREE:
        message = f"This work has led to {MAX_TASKS_IN_TREE} runs, the most."
        raise RoostError(message, "too_many_tasks")
    if run_tree.count(connection, fingerprint=fingerprint, root_run_id=root) >= MAX_REPEATS:
        why = f"{agent.address} has had this very task {MAX_REPEATS} times. Do not send it again."
        raise RoostError(why, "repeated_task")
    if wait and _would_deadlock(connection, parent, agent):
        message = f"{agent.address} is waiting for you, so it cannot answer now. Use wait=false."
        raise RoostError(message, "would_deadlock")


def _would_deadlock(connection: Connection, waiter: RunRow, agent: Agent) -> bool:
    """Says whether the task would queue behind a run that waits for `waiter`."""
    session = sessions.shared(connection, agent.namespace, agent.address)
    if session is None or not agent.has_one_session:
        return False
    lock(connection, locks.WAITS)
    frontier = [run.id for run in runs.unfinished(connection, session_id=session.id)]
    seen: set[str] = set()
    while frontier:
        if (run_id := frontier.pop()) in seen:
            continue
        seen.add(run_id)
        run = runs.find(connection, run_id)
        queue = runs.unfinished(connection, session_id=run.session_id)
        frontier += [each.id for each in queue if each.number < run.number]
        frontier += [
            each.id for each in runs.unfinished(connection, parent_run_id=run_id) if each.awaited
        ]
    return waiter.id in seen


def _stays_sandboxed(catalog: Catalog, agent: Agent) -> bool:
    """Says whether the agent and all its fallbacks are sandboxed."""
    found = catalog.get(agent.neighbour(agent.fallback)) if agent.fallback else None
    return agent.kind.is_sandboxed(agent) and (not found or _stays_sandboxed(catalog, found.agent))


def latest(connection: Connection, task_id: str) -> RunRow:
    """Gives a task, or the one that a person has put in its place by a retry or a reassignment."""
    task = runs.find(connection, task_id)
    for retry_id in reversed(task.retries or []):
        with suppress(NotFound):  # Its session was deleted.
            parent_id = runs.find(connection, retry_id).parent_run_id
            if parent_id and parent_id == task.parent_run_id:
                return latest(connection, retry_id)
    return task


def take_answers(
    connection: Connection, catalog: Catalog, workspaces: Workspaces, ended: RunRow
) -> Iterator[Submission]:
    """Gives a submission for each answer that is due now that a run has ended, only once.

    A sender that is still at work may yet ask for the answer, so it is woken only after its end.
    """
    senders = [ended] if ended.has_children else []
    if ended.owes_answer:
        senders += run_tree.ancestors(connection, ended)
    for sender in senders:
        found = catalog.get(sender.agent_id)
        if sender.state == "completed" and found and _may_run(connection, sender):
            for task in run_tree.owing_answers(connection, sender):
                runs.change(connection, task.id, owes_answer=False)
                yield _answer(connection, found, sender, task, work_of(workspaces, task.session_id))


def _may_run(connection: Connection, sender: RunRow) -> bool:
    """Says whether the sender's person is still a member. A task elsewhere can outlast that."""
    person = Principal(name=sender.owner, roles=people.roles_of(connection, sender.owner))
    return sender.owner == OWNER or person.has("member", sender.namespace)


def _answer(
    connection: Connection, resolved: ResolvedAgent, sender: RunRow, task: RunRow, work: TaskWork
) -> Submission:
    ended = runs.view(connection, task)
    lines = [f"Your task {task.id} for {task.agent_id} has ended: {ended.state}."]
    if work.branch:
        lines.append(
            f"Its branch is {work.branch}. Changed: {', '.join(work.files or ['nothing'])}"
        )
    if ended.error:
        lines.append(f"{ended.code}: {clip(ended.error, MAX_ANSWER_CHARACTERS)}")
    if ended.text:
        label = "" if ended.state == "completed" else "The last that it said: "
        lines.append(label + clip(ended.text, MAX_ANSWER_CHARACTERS))
    return Submission(
        resolved,
        # The sender ran in this session, so there is no access left to check.
        THE_OWNER.model_copy(update={"name": sender.owner}),
        Message(role="user", content=[Text(text="\n".join(lines))]),
        RunOptions.model_validate(sender.options),
        sender.session_id,
        parent=sender,
        origin="task",
        via=sender.via,
        sent_by=f"agent:{task.agent_id}",
        own_key=sender.own_key,
    )
