"""Applies a run's policy, and waits on people where it says to ask."""

import asyncio
import time
import uuid
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from typing import NamedTuple, Unpack, get_args

from sqlalchemy import Connection

from roost.core.errors import RoostError
from roost.core.events import ApprovalRequested, Notice
from roost.core.permissions import calls
from roost.core.permissions.policy import Policy, Ruling
from roost.core.rows import ApprovalColumns, ApprovalRow, RunRow
from roost.core.run import Decision
from roost.core.runtime import Call, Outcome, Verdict
from roost.engine.agents.catalog import Secrets
from roost.engine.runs.event_log import RunLog
from roost.engine.signals import wait_for_event
from roost.redaction.redactor import MASK, Redactor
from roost.store import approvals, runs, sessions
from roost.store.checkpoints import Checkpoints

EXPIRY_SECONDS = 24 * 3600
NOBODY_TO_ASK = {
    "tool": "This call needs a person's approval, and nobody can be asked in this run.",
    "question": "Nobody can be asked in this run. Carry on with your best judgement.",
}


class ApprovalAnswer(NamedTuple):
    decision: Decision
    answer: str | None
    by: str
    message_id: str | None


@dataclass(eq=False, repr=False)
class Approvals:
    """Judges the calls of one attempt."""

    _run: RunRow
    _log: RunLog
    _policy: Callable[[], Policy]
    _may_ask: bool
    _always_allowed: set[str]
    waiting: Callable[[], AbstractAsyncContextManager[None]]
    _checkpoints: Checkpoints
    _redactor: Callable[[], Redactor]
    has_asked = False
    _decided: dict[str, asyncio.Event] = field(default_factory=dict)

    async def approve(self, call: Call) -> Verdict:
        ruling = self._rule(call)
        if ruling == "refuse":
            return Verdict(allowed=False, text=self._why_refused(call))
        if found := self._unnamed_credentials(call):
            call = call.model_copy(update={"reason": f"{found} usually holds credentials."})
        # What was asked before a restart or a broken link is still the person's to decide.
        approval = None
        if ruling == "ask" or self._run.state != "queued":
            approval = await self._log.commit(lambda c: approvals.of_call(c, self._run.id, call))
        if approval is None and ruling == "run":
            return Verdict(allowed=True)
        if approval is None and not self._may_ask:
            why = f"{call.reason} {NOBODY_TO_ASK[call.kind]}".lstrip()
            return Verdict(allowed=False, text=why, is_undecided=True)
        approval = await self._wait(approval or await self._request(call, self._rules(call)))
        if self._rule(call) == "refuse":  # The configuration was tightened during the wait.
            return Verdict(allowed=False, text=self._why_refused(call))
        if approval.decision == "allow_always":
            self._always_allowed.update(approval.rules or [])
        return _verdict(approval, await self._exact_answer(approval))

    async def ask_person(self, call: Call, seconds: float | None) -> ApprovalRow | None:
        """Waits for a decision that no mode, rule or "always" can give. None: nobody can be asked.

        The call's id alone finds what was asked before a restart.
        """
        approval = await self._log.commit(lambda c: approvals.of_call_id(c, self._run.id, call.id))
        if approval is None and not self._may_ask:
            return None
        approval = approval or await self._request(call, [], seconds or EXPIRY_SECONDS)
        decided = await self._wait(approval)
        return decided._replace(answer=await self._exact_answer(decided))

    def notify(self, approval_id: str) -> None:
        if decided := self._decided.get(approval_id):
            decided.set()

    async def _exact_answer(self, approval: ApprovalRow) -> str:
        shown: str = approval.answer or ""
        if MASK not in shown:
            return shown
        place = (self._run.session_id, self._run.id, f"answer/{approval.id}")
        exact = await self._log.commit(lambda c: self._checkpoints.call(c, *place))
        return exact.text if exact else shown

    def _rule(self, call: Call) -> Ruling:
        if call.kind == "question":
            return "refuse" if self._policy().mode == "dontAsk" else "ask"
        return calls.ruling(self._policy(), call, self._always_allowed)

    def _unnamed_credentials(self, call: Call) -> str | None:
        found = calls.unnamed_credentials(self._policy(), call, self._always_allowed)
        return found[0].shown if found else None

    def _why_refused(self, call: Call) -> str:
        if call.kind == "question":
            return NOBODY_TO_ASK["question"]
        if rule := calls.forbidding_rule(self._policy().disallowed, call):
            return f"{rule} is not allowed for this agent."
        if call.guard == "deny":
            return call.reason
        if self._policy().mode == "dontAsk" and (found := self._unnamed_credentials(call)):
            return f"{found} usually holds credentials, and no Read rule in allowedTools names it."
        return f"{call.tool_name} is not allowed in permission mode {self._policy().mode}."

    def _rules(self, call: Call) -> list[str]:
        rules = calls.rules_to_grant(self._policy(), call, self._always_allowed)
        # A rule that holds a secret can be neither shown nor stored.
        has_secret = any(MASK in self._redactor().text(rule) for rule in rules)
        return [] if has_secret else rules

    async def _request(
        self, call: Call, rules: list[str], seconds: float = EXPIRY_SECONDS
    ) -> ApprovalRow:
        approval_id, self.has_asked = str(uuid.uuid4()), True
        row = ApprovalRow(
            id=approval_id,
            run_id=self._run.id,
            call_id=call.id,
            digest=call.digest,
            kind=call.kind,
            tool_name=call.tool_name,
            input=self._redactor().json(call.input),
            rules=rules,
            expires_at=time.time() + seconds,
        )
        event = {**dict(approvals.view(row)), "tool_use_id": call.id}
        if call.reason:
            self._log.append(Notice(message=call.reason))
        self._log.announce(ApprovalRequested.model_validate(event))
        self._log.change(state="waiting")
        return await self._log.commit(lambda c: approvals.add(c, row))

    async def _wait(self, approval: ApprovalRow) -> ApprovalRow:
        approval_id = approval.id
        decided = self._decided[approval_id] = asyncio.Event()
        async with self.waiting():
            # Reading it again covers a decision that came before anyone listened for one.
            while True:
                approval = await self._log.commit(lambda c: _expire(c, approval_id))
                if approval.decision:
                    break
                await wait_for_event(decided, approval.expires_at - time.time())
            if not approval.logged:
                log_decision(self._log, approval)
        del self._decided[approval_id]
        return approval


def decide(
    connection: Connection,
    checkpoints: Checkpoints,
    secrets: Secrets,
    approval: ApprovalRow,
    decided: ApprovalAnswer,
) -> ApprovalRow:
    decision, answer, by, message_id = decided
    if decision not in get_args(Decision):
        raise RoostError(f"Invalid request: the decisions are {', '.join(get_args(Decision))}")
    outcome = approval.decision or ("expired" if approval.expires_at <= time.time() else None)
    if outcome:
        raise RoostError(f"The approval is already decided: {outcome}", "already_decided", 409)
    if approval.kind == "question" and decision != "deny" and not answer:
        raise RoostError("Invalid request: a question needs an answer, or the decision deny")
    if decision == "allow_always" and approval.rules:
        session = sessions.find(connection, runs.find(connection, approval.run_id).session_id)
        allowed = [*session.always_allowed, *approval.rules]
        sessions.change(connection, session.id, always_allowed=allowed)
    run = runs.find(connection, approval.run_id)
    shown = answer and secrets.redactor(run.namespace).text(answer)
    if answer and shown != answer:
        place = (run.session_id, run.id, f"answer/{approval.id}")
        checkpoints.add_call(connection, *place, Outcome(text=answer))
    return _settle(
        connection, approval, decision=decision, answer=shown, decided_by=by, message_id=message_id
    )


def withdraw(connection: Connection, run_id: str) -> list[ApprovalRow]:
    """Ends the approvals that a run no longer waits on, and gives all that its log lacks."""
    return [
        approval if approval.decision else _settle(connection, approval, decision="cancelled")
        for approval in approvals.unlogged(connection, run_id)
    ]


def log_decision(log: RunLog, approval: ApprovalRow) -> None:
    log.announce(approvals.resolution(approval))
    log.defer(lambda c: approvals.change(c, approval.id, logged=True))


def _expire(connection: Connection, approval_id: str) -> ApprovalRow:
    approval = approvals.find(connection, approval_id)
    if approval.decision is None and approval.expires_at <= time.time():
        return _settle(connection, approval, decision="expired")
    return approval


def _settle(
    connection: Connection, approval: ApprovalRow, **outcome: Unpack[ApprovalColumns]
) -> ApprovalRow:
    approvals.change(connection, approval.id, **outcome)
    if not approvals.pending(connection, approval.run_id):
        runs.change(connection, approval.run_id, state="running")
    return approvals.find(connection, approval.id)


def _verdict(approval: ApprovalRow, answer: str) -> Verdict:
    if approval.decision in ("allow_once", "allow_always"):
        return Verdict(allowed=True, text=answer, message_id=approval.message_id)
    if approval.decision != "deny":
        why = "Nobody decided in time, so the answer is no."
        return Verdict(allowed=False, text=why, is_undecided=True)
    refusal = "refused this call" if approval.kind == "tool" else "chose not to answer"
    reason = f": {answer}" if answer else "."
    return Verdict(
        allowed=False, text=f"The person {refusal}{reason}", message_id=approval.message_id
    )
