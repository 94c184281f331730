"""Has Procrastinate queue the sessions for which no replica has room, and find silent replicas.

Each replica is one of its workers, and works on one job for as long as it is in the cluster. A
session's job only says who is next. Which replica holds the session is in Roost's own rows.
"""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

from procrastinate import App, PsycopgConnector, SyncPsycopgConnector
from procrastinate.exceptions import ConnectorException
from procrastinate.jobs import Job, Status
from procrastinate.schema import SchemaManager
from psycopg_pool import AsyncConnectionPool
from sqlalchemy import Connection, inspect

from roost.store.db.backend import StorageUnavailable
from roost.store.db.postgres import LOCK_SECONDS, conninfo
from roost.store.db.statements import pipeline_of

SESSION, REPLICA = "session", "replica"
ANYONE = "anyone"
"""Every replica that has room takes from this queue."""
# After an outage, a replica has to be back well before the others may give it up.
CONNECT_SECONDS = 1
_IN_TRANSACTION = App(connector=SyncPsycopgConnector()).job_manager
logging.getLogger("psycopg.pool").setLevel(logging.ERROR)  # The poll loop reports an outage, once.


class SessionJob(NamedTuple):
    id: int
    session_id: str


class Survey(NamedTuple):
    alive: set[int]
    """The workers that have not been found silent."""
    fetched: list[SessionJob]
    """The jobs that this worker, or one that is gone, has fetched and not finished."""


def install(connection: Connection) -> None:
    if not inspect(connection).has_table("procrastinate_jobs"):
        connection.exec_driver_sql(SchemaManager.get_schema())


def defer(connection: Connection, session_id: str, priority: int) -> int:
    """Queues a session in the connection's transaction, and gives the job's id."""
    job = _job(SESSION, ANYONE, session_id, priority)
    pipeline = pipeline_of(connection)
    assert pipeline
    pipeline.send()
    try:
        with _outages():
            job = _IN_TRANSACTION.defer_job(job, connection=pipeline.driver)
    except StorageUnavailable:
        pipeline.driver.close()
        raise
    assert job.id
    return job.id


class Jobs:
    """Makes the calls that Procrastinate commits by itself, on a connection of their own."""

    def __init__(self, url: str) -> None:
        self._pool = AsyncConnectionPool(
            conninfo(url),
            kwargs={"autocommit": True},
            min_size=0,
            max_size=1,
            open=False,
            timeout=CONNECT_SECONDS,
            reconnect_timeout=0,
        )
        self._app = App(connector=PsycopgConnector())
        self._manager = self._app.job_manager

    async def open(self) -> None:
        await self._pool.open()
        await self._app.open_async(self._pool)
        async with self._pool.connection(LOCK_SECONDS):
            pass

    async def close(self) -> None:
        await self._pool.close(CONNECT_SECONDS)

    async def register(self) -> int:
        """Makes a worker, which is alive from now on, and gives its id."""
        with _outages():
            worker = await self._manager.register_worker()
            queue = f"{REPLICA}-{worker}"
            await self._manager.defer_job_async(_job(REPLICA, queue, str(worker)))
            await self._manager.fetch_job([queue], worker)
        return worker

    async def unregister(self, worker: int) -> None:
        with _outages():
            await self._manager.unregister_worker(worker)

    async def beat(self, worker: int) -> None:
        with _outages():
            await self._manager.update_heartbeat(worker)

    async def silent(self, seconds: float) -> list[int]:
        """Gives the workers that have sent no heartbeat for so long."""
        with _outages():
            stalled = await self._manager.get_stalled_jobs(
                task_name=REPLICA, seconds_since_heartbeat=seconds
            )
        return [int(_subject(job)) for job in stalled]

    async def remove_silent(self, seconds: float) -> None:
        """Removes those workers for good. A heartbeat that comes later does not bring one back."""
        with _outages():
            await self._manager.prune_stalled_workers(seconds)

    async def survey(self, worker: int) -> Survey:
        with _outages():
            jobs = await self._manager.list_jobs_async(status=Status.DOING.value)
        found = Survey(set(), [])
        for job in jobs:
            assert job.id
            if job.task_name == SESSION:
                if job.worker_id in (worker, None):
                    found.fetched.append(SessionJob(job.id, _subject(job)))
            elif job.worker_id:
                found.alive.add(job.worker_id)
            else:
                await self.finish(job.id)
        return found

    async def fetch(self, worker: int) -> SessionJob | None:
        with _outages():
            job = await self._manager.fetch_job([ANYONE], worker)
        return SessionJob(job.id, _subject(job)) if job and job.id else None

    async def finish(self, job: int) -> None:
        """Deletes a job. Another replica may have done so, and a survey finds one that stays."""
        with suppress(ConnectorException):
            await self._manager.finish_job_by_id_async(job, Status.SUCCEEDED, delete_job=True)


def _job(task: str, queue: str, subject: str, priority: int = 0) -> Job:
    return Job(
        task_name=task,
        task_kwargs={"subject": subject},
        queue=queue,
        priority=priority,
        lock=None,
        queueing_lock=None,
    )


def _subject(job: Job) -> str:
    return str(job.task_kwargs["subject"])


@contextmanager
def _outages() -> Iterator[None]:
    try:
        yield
    except ConnectorException as error:
        cause = str(error.__cause__).partition("\n")[0].rstrip(". ")
        raise StorageUnavailable(f"PostgreSQL is unavailable: {cause}.", is_outage=True) from None
