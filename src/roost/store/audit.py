"""Stores the audit log of administrative acts. Entries are only ever added."""

import time
from datetime import datetime
from typing import Any

from sqlalchemy import Connection, Row, func, insert, null, select

from roost.core.access import Principal
from roost.core.base import CamelRecord, Json
from roost.core.rows import Page, page
from roost.redaction.redactor import for_log
from roost.store.tables.features import schedules
from roost.store.tables.people import audit
from roost.store.tables.work import LISTED_SESSION, runs, sessions


class AuditEntry(CamelRecord):
    at: datetime
    actor: str
    action: str
    subject: str
    namespace: str | None
    details: Json
    title: str | None = None
    """What people call the subject, where that is an id."""
    exists: bool = False
    """Whether a subject that is a session, a run or a schedule is still there."""


def add(
    connection: Connection,
    actor: str,
    action: str,
    subject: str,
    namespace: str | None = None,
    **details: object,
) -> None:
    """Logs an act. Call it in the act's transaction, so that neither happens without the other."""
    values = {"actor": actor, "action": action, "subject": subject, "namespace": namespace}
    connection.execute(insert(audit).values(at=time.time(), details=for_log(details), **values))


def newest(
    connection: Connection, principal: Principal, limit: int, cursor: int | None
) -> Page[AuditEntry]:
    query = select(audit).order_by(audit.c.number.desc()).limit(limit + 1)
    if not principal.is_owner:
        administered = [name for name in principal.roles if principal.has("admin", name)]
        query = query.where(audit.c.namespace.in_(administered))
    if cursor:
        query = query.where(audit.c.number < cursor)
    rows = connection.execute(query).all()
    titles = _titles(connection, {row.subject for row in rows})

    def entry(row: Row[Any]) -> AuditEntry:
        title = titles.get(row.subject) or row.details.get("title") or _gone(row.details)
        found = {"title": title, "exists": row.subject in titles}
        return AuditEntry.model_validate({**row._mapping, **found})

    return page(rows, limit, entry, lambda row: row.number)


def _titles(connection: Connection, ids: set[str]) -> dict[str, str | None]:
    """Finds the subjects that still exist. Titles are not logged, so they go when those do."""
    title = func.coalesce(sessions.c.title, sessions.c.summary)
    queries = (
        select(sessions.c.id, title).where(sessions.c.id.in_(ids), LISTED_SESSION),
        select(runs.c.id, runs.c.summary).where(runs.c.id.in_(ids)),
        select(schedules.c.id, null()).where(schedules.c.id.in_(ids)),
    )
    return {id: title for query in queries for id, title in connection.execute(query)}


def _gone(details: Json) -> str | None:
    if "owner" in details and "agent" in details:
        return f"A session of {details['owner']} with {details['agent']}"
    return f"A note of {details['agentId']}" if "agentId" in details else None
