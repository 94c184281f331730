"""Stores approvals, and the calls that were denied."""

from collections.abc import Sequence
from typing import Unpack

from sqlalchemy import ColumnElement, Connection, bindparam, func, insert, select, update

from roost.core.access import Principal
from roost.core.errors import NotFound
from roost.core.events import ApprovalResolved
from roost.core.rows import ApprovalColumns, ApprovalRow, Page, page
from roost.core.run import Approval, DeniedCall
from roost.core.runtime import Call
from roost.store.db.statements import fetch_all, fetch_first, values_of, write
from roost.store.tables.work import approvals, denials, runs
from roost.store.visibility import seen_runs

_USE_UP = update(approvals).filter_by(run_id=bindparam("run"), call_id=bindparam("call"))
_PENDING = select(approvals).where(approvals.c.decision.is_(None)).order_by(approvals.c.number)


def add(connection: Connection, approval: ApprovalRow) -> ApprovalRow:
    query = insert(approvals).returning(approvals)
    return ApprovalRow._make(connection.execute(query, values_of(approval)).one())


def find(connection: Connection, approval_id: str) -> ApprovalRow:
    if row := fetch_first(connection, ApprovalRow, select(approvals).filter_by(id=approval_id)):
        return row
    raise NotFound("approval")


def of_call(connection: Connection, run_id: str, call: Call) -> ApprovalRow | None:
    query = select(approvals).filter_by(run_id=run_id, call_id=call.id, digest=call.digest)
    return fetch_first(connection, ApprovalRow, query)


def of_call_id(connection: Connection, run_id: str, call_id: str) -> ApprovalRow | None:
    query = select(approvals).filter_by(run_id=run_id, call_id=call_id)
    return fetch_first(connection, ApprovalRow, query)


def granted(connection: Connection, session_id: str) -> Sequence[ApprovalRow]:
    query = select(approvals).filter_by(decision="allow_always").join(runs)
    return fetch_all(connection, ApprovalRow, query.where(runs.c.session_id == session_id))


def use_up(connection: Connection, run_id: str, call_id: str) -> None:
    write(connection, _USE_UP, {"run": run_id, "call": call_id, "call_id": None})


def add_denial(connection: Connection, run_id: str, key: str, denied: DeniedCall) -> None:
    if not connection.scalar(select(denials.c.number).filter_by(run_id=run_id, key=key)):
        row = {"run_id": run_id, "key": key, "data": denied.model_dump_json()}
        connection.execute(insert(denials), row)


def denied(connection: Connection, run_id: str) -> list[DeniedCall]:
    query = select(denials.c.data).filter_by(run_id=run_id).order_by(denials.c.number)
    return [DeniedCall.model_validate_json(data) for data in connection.scalars(query)]


def unlogged(connection: Connection, run_id: str) -> Sequence[ApprovalRow]:
    query = select(approvals).filter_by(run_id=run_id, logged=False)
    return fetch_all(connection, ApprovalRow, query.order_by(approvals.c.number))


def change(connection: Connection, approval_id: str, **values: Unpack[ApprovalColumns]) -> None:
    connection.execute(update(approvals).filter_by(id=approval_id).values(values))


def pending(connection: Connection, run_id: str) -> list[Approval]:
    rows = fetch_all(connection, ApprovalRow, _PENDING.filter_by(run_id=run_id))
    return [view(row) for row in rows]


def pending_where(connection: Connection, of_runs: ColumnElement[bool]) -> list[Approval]:
    rows = fetch_all(connection, ApprovalRow, _PENDING.join(runs).where(of_runs))
    return [view(row) for row in rows]


def count_pending(connection: Connection, principal: Principal) -> dict[str, int]:
    """Counts the pending approvals that the principal sees, by agent."""
    query = select(runs.c.agent_id, func.count()).join_from(approvals, runs)
    query = query.where(approvals.c.decision.is_(None), seen_runs(principal))
    return dict(connection.execute(query.group_by(runs.c.agent_id)).all())


def oldest_pending(
    connection: Connection, principal: Principal, limit: int, cursor: int | None
) -> Page[Approval]:
    query = _PENDING.where(approvals.c.number > (cursor or 0)).limit(limit + 1)
    query = query.join(runs).where(seen_runs(principal))
    return page(fetch_all(connection, ApprovalRow, query), limit, view, lambda row: row.number)


def resolution(row: ApprovalRow) -> ApprovalResolved:
    return ApprovalResolved(
        approval_id=row.id,
        decision=row.decision,
        decided_by=row.decided_by,
        answer=row.answer,
        message_id=row.message_id,
    )


def view(row: ApprovalRow) -> Approval:
    return Approval(
        approval_id=row.id,
        run_id=row.run_id,
        kind=row.kind,
        tool_name=row.tool_name,
        input=row.input,
        rules=row.rules or [],
        expires_at=row.expires_at,
    )
