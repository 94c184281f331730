"""Copies all of a node's state between SQLite and PostgreSQL."""

from collections.abc import Callable

from sqlalchemy import Connection, Table, delete, func, insert, inspect, select, text, update
from sqlalchemy.exc import DatabaseError

from roost.core.errors import RoostError
from roost.core.run import UNFINISHED
from roost.identity.key import NodeKey
from roost.store.db import opening
from roost.store.db.backend import COMMITS, Backend
from roost.store.restored import forget_identity
from roost.store.tables import REVISION
from roost.store.tables.base import metadata
from roost.store.tables.cluster import replicas
from roost.store.tables.work import runs

BATCH_ROWS = 500


def copy(
    source: Backend,
    target: Backend,
    key: NodeKey,
    check: Callable[[Connection, Connection], None] | None = None,
) -> dict[str, int]:
    """Copies one moment of the source in one transaction of the target, and counts the rows."""

    def fill(old: Connection, new: Connection) -> dict[str, int]:
        for side in (old, new):
            if side.dialect.name == "postgresql":  # Each side idles while the other works.
                side.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = 0")
        if opening.revision(old) != REVISION:
            advice = "Let `roost serve` start on it once."
            raise RoostError(f"{source.name} is empty, or from another release of Roost. {advice}")
        opening.check_key(old, source.name, key.fingerprint)
        if taken := set(inspect(new).get_table_names()) - {COMMITS}:
            message = f"{target.name} is not empty: it has the table {min(taken)}."
            raise RoostError(f"{message} Create a new database.", "bad_database")
        opening.migrate(new, target.name)
        counts = {table.name: _copy_table(table, old, new) for table in metadata.sorted_tables}
        _leave_cluster(new)
        forget_identity(new)
        if check:
            check(old, new)
        return counts

    try:
        return target.write(lambda new: source.read(lambda old: fill(old, new)))
    except DatabaseError as error:
        cause = str(error.orig).partition("\n")[0]
        message = f"{source.name} cannot be copied to {target.name}: {cause}"
        raise RoostError(message, "bad_database") from None


def _leave_cluster(connection: Connection) -> None:
    """Drops jobs and replicas. With no heartbeat, a copied replica would lead for ever."""
    connection.execute(delete(replicas))
    unplaced = dict.fromkeys(("holder", "lease", "job", "replica"))
    connection.execute(update(runs).where(runs.c.state.in_(UNFINISHED)).values(unplaced))


def _copy_table(table: Table, old: Connection, new: Connection) -> int:
    query = select(table).order_by(*table.primary_key).execution_options(yield_per=BATCH_ROWS)
    for rows in old.execute(query).mappings().partitions():
        new.execute(insert(table), [dict(row) for row in rows])
    counted = select(func.count()).select_from(table)
    expected, found = old.execute(counted).scalar_one(), new.execute(counted).scalar_one()
    if found != expected:
        raise RoostError(f"{table.name} has {expected} rows, and its copy {found}.", "bad_database")
    if table.autoincrement_column is not None:
        _set_last_number(new, table, _last_number(old, table))
    return found


def _last_number(connection: Connection, table: Table) -> int:
    """Gives the highest number ever used, since other tables may still name a deleted row."""
    if connection.dialect.name == "sqlite":
        given = "SELECT seq FROM sqlite_sequence WHERE name = :table"
    else:
        given = "SELECT pg_sequence_last_value(pg_get_serial_sequence(:table, :column)::regclass)"
    column = table.primary_key.columns[0]
    last = connection.scalar(text(given), {"table": table.name, "column": column.name})
    return int(max(last or 0, connection.scalar(select(func.max(column))) or 0))


def _set_last_number(connection: Connection, table: Table, last: int) -> None:
    if connection.dialect.name == "sqlite":
        statements = [
            "DELETE FROM sqlite_sequence WHERE name = :table",
            "INSERT INTO sqlite_sequence VALUES (:table, :last)",
        ]
    else:
        statements = ["SELECT setval(pg_get_serial_sequence(:table, :column), :last + 1, false)"]
    values = {"table": table.name, "column": table.primary_key.columns[0].name, "last": last}
    for statement in statements:
        connection.execute(text(statement), values)
