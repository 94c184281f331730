"""Merging old deltas, and deleting sessions: old ones, and those that someone asks for."""

import asyncio
import logging
import math
import time
from functools import partial

from sqlalchemy import Connection

from roost.core.errors import RoostError
from roost.engine.parts import Parts
from roost.engine.schedules import orders_of
from roost.store import audit, pruning, schedules, sessions
from roost.store.database import StorageUnavailable
from roost.store.pages import AnyRow

logger = logging.getLogger(__name__)
DAY_SECONDS = 86400
SWEEP_SECONDS = 60
# Between two batches, so that live runs have the writer most of the time.
PAUSE_SECONDS = 0.02


async def serve(parts: Parts) -> None:
    """Until cancelled. Two at once, as when a cluster changes its leader, do no harm."""
    while True:
        settings, now = parts.configured.config.retention, time.time()
        deltas = (settings.deltas_days or 0) * DAY_SECONDS
        idle = (settings.sessions_days or math.inf) * DAY_SECONDS
        try:
            await _delete_sessions(parts, max(now - idle, sessions.DELETED))
            if deltas:
                await _merge_deltas(parts, now - deltas)
        except StorageUnavailable as error:
            logger.warning("Retention will try again. %s", error)
        except Exception:
            logger.exception("Retention failed, and will try again")
        await asyncio.sleep(max(1, min(SWEEP_SECONDS, deltas or math.inf, idle)))


async def erase(parts: Parts, session: AnyRow) -> None:
    """All that is left of a session that is marked as deleted. After a crash, a sweep goes on."""
    parts.bell.ring(session.id)
    await parts.workspaces.remove(session.owner, session.id)
    while await parts.database.write(lambda c: pruning.erase_some(c, session.id)):
        await asyncio.sleep(PAUSE_SECONDS)


async def _merge_deltas(parts: Parts, ended_before: float) -> None:
    database = parts.database
    position = await database.read(pruning.merged_through)
    while await database.read(
        partial(pruning.next_to_merge, after=position.seal, ended_before=ended_before)
    ):
        job = partial(pruning.merge_deltas, start=position, ended_before=ended_before)
        position = await database.write(job)
        await asyncio.sleep(PAUSE_SECONDS)


async def _delete_sessions(parts: Parts, since: float) -> None:
    database, last = parts.database, None
    while page := await database.read(partial(pruning.idle_sessions, since=since, after=last)):
        awaited = await database.read(partial(_awaited_by_schedules, parts))
        for last in page:
            if last.updated_at == sessions.DELETED or (
                last.id not in awaited and await database.write(partial(_expire, last))
            ):
                await erase(parts, last)
            await asyncio.sleep(PAUSE_SECONDS)


def _awaited_by_schedules(parts: Parts, connection: Connection) -> set[str | None]:
    return {orders_of(parts, row).session_id for row in schedules.unfinished(connection)}


def _expire(session: AnyRow, connection: Connection) -> bool:
    try:
        if sessions.find(connection, session.id).updated_at != session.updated_at:
            return False
        sessions.mark_deleted(connection, session.id)
    except RoostError:  # It is busy, or someone has deleted it meanwhile.
        return False
    audit.add(connection, "roost:retention", "delete_session", session.id, session.namespace)
    return True
