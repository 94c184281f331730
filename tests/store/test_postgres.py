"""What only PostgreSQL can get wrong: shared writes, lost connections and frozen replicas."""

import asyncio
import os
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from functools import partial

import psycopg
import pytest
from sqlalchemy import bindparam, insert, select, text, update

from roost import RoostError
from roost.store.db.backend import Unmet
from roost.store.db.database import retry_on_outage
from roost.store.db.opening import open_database
from roost.store.db.postgres import WRITE_LOCK
from roost.store.db.statements import lock, require, write
from roost.store.tables.base import facts
from support.hosts import Relay
from support.postgres import PASSWORD, execute
from support.server import until

ADD = insert(facts)


@pytest.fixture
def replica(tmp_path, postgres_url):
    with ExitStack() as stack:
        yield lambda url=postgres_url: stack.enter_context(
            closing(open_database(tmp_path, url, "k"))
        )


def count(connection):
    """Loses a count unless jobs run one at a time."""
    if (value := counted(connection)) is None:
        connection.execute(insert(facts).values(name="n", value="1"))
    else:
        connection.execute(update(facts).filter_by(name="n").values(value=str(value + 1)))
    return counted(connection)


def counted(connection):
    value = connection.scalar(select(facts.c.value).filter_by(name="n"))
    return value and int(value)


async def test_replicas_start_together_and_write_one_at_a_time(replica):
    with ThreadPoolExecutor(3) as pool:
        replicas = list(pool.map(lambda _: replica(), range(3)))

    async def counting(database):
        return [await database.write(count) for _ in range(30)]

    results = await asyncio.gather(*map(counting, replicas))
    assert sorted(n for result in results for n in result) == list(range(1, 91))


async def test_a_read_sees_one_moment_and_a_failed_job_spares_its_group(replica, postgres_url):
    database = replica()
    jobs = [count, lambda c: c.execute(text("SELECT 1 / 0")), count]
    first, failed, last = await asyncio.gather(*map(database.write, jobs), return_exceptions=True)
    assert (first, last) == (1, 2)
    assert "division by zero" in str(failed)

    def look_twice(connection):
        before = counted(connection)
        execute(postgres_url, "UPDATE facts SET value = '7' WHERE name = 'n'")
        return before, counted(connection)

    assert await database.read(look_twice) == (2, 2)


async def test_a_job_passes_another_unless_they_share_a_lock_or_one_is_exclusive(
    replica, postgres_url
):
    one, other = replica(), replica()
    await one.write(count)
    holds, release = threading.Event(), threading.Event()

    def count_under(name, connection):
        lock(connection, name)
        return count(connection)

    def hold(connection):
        lock(connection, "n")
        counted(connection)
        holds.set()
        release.wait()
        return count(connection)

    def waiting():
        return len(execute(postgres_url, "SELECT 1 FROM pg_locks WHERE NOT granted"))

    held = one.write(hold, exclusive=False)
    try:
        await asyncio.to_thread(holds.wait)
        assert await other.write(partial(count_under, "another"), exclusive=False) == 2
        behind = [other.write(partial(count_under, "n"), exclusive=False), other.write(count)]
        await asyncio.to_thread(until, lambda: waiting() == 2)
    finally:
        release.set()
    assert (await held, sorted(await asyncio.gather(*behind))) == (3, [4, 5])


async def test_jobs_that_deadlock_are_both_done_once(replica):
    database, both = replica(), threading.Barrier(2)

    def crossing(first, second):
        tries = []

        def job(connection):
            lock(connection, first)
            counted(connection)
            if not tries:
                tries.append(both.wait())
            lock(connection, second)
            return count(connection)

        return database.write(job, exclusive=False)

    assert sorted(await asyncio.gather(crossing("a", "b"), crossing("b", "a"))) == [1, 2]


async def test_a_requirement_that_is_not_met_takes_back_what_was_sent_with_it(replica):
    database = replica()
    exists = select(facts).where(facts.c.name == bindparam("wanted"))

    def add_if(wanted, connection):
        write(connection, ADD, {"name": "n", "value": "1"})
        require(connection, "that fact", exists, {"wanted": wanted})

    with pytest.raises(Unmet, match="that fact"):
        await database.write(partial(add_if, "none"), exclusive=False)
    assert await database.read(counted) is None
    await database.write(partial(add_if, "key"), exclusive=False)
    assert await database.read(counted) == 1


async def test_a_whole_transaction_that_arrives_after_it_was_given_up_is_refused(
    replica, postgres, postgres_url
):
    late, is_armed = [], False

    class Delays(socket.socket):
        def sendall(self, data):
            nonlocal is_armed
            if not is_armed:
                return super().sendall(data)
            late.append(data)
            if data.endswith((b"S\0\0\0\4", b"H\0\0\0\4")):  # The client now waits.
                is_armed = False
                late.insert(0, socket.socket(fileno=os.dup(self.fileno())))
                self.shutdown = lambda _: None
                relay.cut()

    def dial():
        far = Delays()
        far.connect(("127.0.0.1", postgres.port))
        return far

    with closing(Relay(socket.create_server(("127.0.0.1", 0)), dial)) as relay:
        database = replica(postgres_url.replace(f":{postgres.port}/", f":{relay.port}/"))
        is_armed = True
        lost = database.write(lambda c: write(c, ADD, {"name": "n", "value": "1"}), False)
        await asyncio.to_thread(until, lambda: relay.refused)
        relay.mend()
        with pytest.raises(RoostError, match="is unavailable"):
            await lost
        with late[0] as delayed:
            delayed.sendall(b"".join(late[1:]))
            log = postgres.folder / "log"
            await asyncio.to_thread(until, lambda: "a commit in time" in log.read_text())
        assert await database.read(counted) is None


@pytest.mark.parametrize("exclusive", [True, False])
@pytest.mark.parametrize("arrives", [True, False])
async def test_a_commit_that_was_cut_off_is_looked_up(
    replica, postgres, postgres_url, arrives, exclusive
):
    is_armed = False

    class CutsAtCommit(socket.socket):
        def sendall(self, data):
            nonlocal is_armed
            if not (is_armed and b"COMMIT\0" in data):
                return super().sendall(data)
            is_armed = False
            relay.silence()
            if arrives:
                super().sendall(data)
            relay.cut()

    def dial():
        far = CutsAtCommit()
        far.connect(("127.0.0.1", postgres.port))
        return far

    with closing(Relay(socket.create_server(("127.0.0.1", 0)), dial)) as relay:
        database = replica(postgres_url.replace(f":{postgres.port}/", f":{relay.port}/"))
        is_armed = True
        in_doubt = database.write(count, exclusive)
        await asyncio.to_thread(until, lambda: relay.refused)
        with pytest.raises(RoostError, match="is unavailable"):
            await database.write(count)
        assert not in_doubt.done()
        relay.mend()
        [outcome] = await asyncio.gather(in_doubt, return_exceptions=True)
        assert getattr(outcome, "code", outcome) == (1 if arrives else "storage_unavailable")
        assert await database.write(count) == 1 + arrives


async def test_a_restart_is_an_outage_that_ends_by_itself(replica, postgres):
    database = replica()
    await database.write(count)
    postgres.stop(crash=True)
    for call in (database.read(counted), database.write(count)):
        with pytest.raises(RoostError) as caught:
            await call
        assert (caught.value.code, caught.value.status) == ("storage_unavailable", 503)

    patient = asyncio.create_task(retry_on_outage(lambda: database.write(count)))
    await asyncio.sleep(0)
    with pytest.raises(RoostError):  # It is queued behind that one, which has so been refused too.
        await database.write(count)
    await asyncio.to_thread(postgres.start)
    assert await patient == 2
    postgres.restart()
    assert (await database.read(counted), await database.write(count)) == (2, 3)


async def test_a_replica_that_freezes_in_half_a_pipeline_loses_the_lock(replica, postgres_url):
    database = replica()
    with closing(psycopg.connect(postgres_url, application_name="roost")) as frozen:
        frozen.execute(f"SELECT pg_advisory_xact_lock({WRITE_LOCK})")
        frozen.pgconn.enter_pipeline_mode()
        frozen.pgconn.send_query_params(b"INSERT INTO facts VALUES ('n', '100')", None)
        frozen.pgconn.send_flush_request()
        frozen.pgconn.flush()
        assert await database.write(count) == 1


@pytest.mark.parametrize("password", ["wrong-secret", "a@secret", "a/secret", "a%secret"])
def test_no_refusal_shows_the_password(replica, postgres_url, password):
    with pytest.raises(RoostError) as caught:
        replica(postgres_url.replace(PASSWORD, password))
    assert "password" in str(caught.value)
    assert "secret" not in str(caught.value)
