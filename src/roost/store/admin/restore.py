"""Replaces what ROOST_HOME holds with a backup. The caller has the home's lock.

Access and spend are carried into the restored state, so that a restore undoes no revocation.
"""

import gzip
import os
import shutil
import tarfile
import tempfile
import time
import zlib
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import NamedTuple

from sqlalchemy import Connection, Table, Text, delete, func, insert, inspect, select, update
from sqlalchemy.exc import DatabaseError

from roost.core.base import Json
from roost.core.errors import RoostError
from roost.identity.key import NodeKey, write_private
from roost.store.admin.backup import DATABASE, KEY, SET_ASIDE, STAGING, TRANSIENT, stays
from roost.store.admin.backup_places import note_backup
from roost.store.db.opening import check_key, connect, open_database
from roost.store.restored import cancel_unfinished
from roost.store.tables import people
from roost.store.tables.chats import pairings
from roost.store.tables.features import schedules
from roost.store.tables.people import audit, hosts, namespaces, users
from roost.store.tables.work import sessions, spend

DAMAGE = (tarfile.TarError, gzip.BadGzipFile, zlib.error, EOFError, ValueError, OverflowError)
# In an order in which their rows can be inserted. No other table refers to them.
REPLACED = (people.members, people.tokens, people.sign_in_links, people.secrets, audit)
# The owner's token, and the coding agents' sign-ins.
OWNER_TOKEN, LOGINS = "owner-token", "logins"


def state_in(home: Path) -> list[str]:
    return sorted(name for name in os.listdir(home) if not stays(name))


class Restored(NamedTuple):
    unfinished_runs: int
    set_aside: Path | None
    """The folder that the old state is now in."""
    kept_access: bool
    """Whether access and spend are those of the old state, and not the backup's."""


async def restore(archive: Path, home: Path, url: str | None) -> Restored:
    """Restores a backup. `url` is the `database` of a home whose state is in PostgreSQL."""
    # Inside the home, since that may be a volume of its own, and agents see nothing there.
    with tempfile.TemporaryDirectory(prefix=STAGING, dir=home) as scratch:
        staged = Path(scratch)
        try:
            _unpack(archive, staged)
            fingerprint = NodeKey.open(staged).fingerprint
            with closing(open_database(staged, None, fingerprint)) as database:
                unfinished = await database.write(_check_and_cancel)
                await database.write(partial(_move_sessions, home))
                kept_access = await database.write(partial(_keep_access, home, url, fingerprint))
        except (*DAMAGE, DatabaseError) as error:
            cause = f"it is damaged, or no backup ({getattr(error, 'orig', error)})"
        except RoostError as error:
            cause = str(error).replace(f"{staged}/", "its ").removesuffix(".")
        else:
            if kept_access:
                _carry_over_files(home, staged)
            note_backup(home, archive.resolve())
            return Restored(unfinished, _swap(staged, home), kept_access)
    raise RoostError(f"{archive} cannot be restored: {cause}. Nothing was changed.", "bad_backup")


def _unpack(archive: Path, staged: Path) -> None:
    """Unpacks each entry into a real folder that this call made, so none passes through a link."""
    folders = {""}
    with gzip.open(archive) as stream, tarfile.open(fileobj=stream, mode="r:") as entries:
        for entry in entries:
            folder, _, name = entry.name.rpartition("/")
            path = staged / entry.name
            is_inside = folder in folders and name not in ("", ".", "..") and entry.name[0] != "/"
            is_plain = entry.isdir() or entry.isreg() or (entry.issym() and folder)
            is_state = folder or not (stays(name) or name in TRANSIENT)
            if not (is_inside and is_plain and is_state) or os.path.lexists(path):
                raise RoostError(f"{entry.name!r} has no place in a backup")
            if entry.isdir():
                path.mkdir(entry.mode & 0o777 | 0o700)
                folders.add(entry.name)
            elif entry.issym():
                path.symlink_to(entry.linkname)
            elif content := entries.extractfile(entry):
                with path.open("xb") as file:
                    shutil.copyfileobj(content, file)
                path.chmod(entry.mode & (0o777 if folder else 0o700))
                os.utime(path, (entry.mtime, entry.mtime))
        while stream.read(2**20):  # The checksum is compared only at the end.
            pass
    for name in (KEY, DATABASE):
        if not (staged / name).is_file() or not (staged / name).stat().st_size:
            raise RoostError(f"it has no {name}")


def _check_and_cancel(connection: Connection) -> int:
    if (verdict := connection.exec_driver_sql("PRAGMA quick_check(1)").scalar()) != "ok":
        raise RoostError(f"its database is damaged ({verdict})")
    return cancel_unfinished(connection)


def _move_sessions(home: Path, connection: Connection) -> None:
    """Points sessions to their clones and default workspaces in this home."""
    row = sessions.c
    agent = func.substr(row.agent_id, func.instr(row.agent_id, ":") + 1, type_=Text)
    default = "/workspaces/" + row.namespace + "/" + row.owner + "/" + agent
    for ending in ("/clones/" + row.id, default):
        moved = update(sessions).where(row.cwd.endswith(ending))
        connection.execute(moved.values(cwd=str(home) + ending))


def _keep_access(home: Path, url: str | None, fingerprint: str, restored: Connection) -> bool:
    """Carries access over from the home, if that holds a readable, later state of this node."""

    def carry_over(current: Connection) -> bool:
        is_same_node = check_key(current, backend.name, fingerprint)
        return is_same_node and _carry_over_rows(current, restored)

    if not url and not (home / DATABASE).exists():
        return False
    try:
        with closing(connect(home, url)) as backend, restored.begin_nested():
            return backend.read(carry_over)
    except (DatabaseError, RoostError):
        return False


def _swap(staged: Path, home: Path) -> Path | None:
    """Sets the old state aside, moves the staged one in, and gives the folder of the old one.

    An error is undone. A kill leaves a false key, so Roost never starts on a mixture.
    """
    with ExitStack() as undo:

        def move(source: Path, target: Path) -> None:
            source.rename(target)
            undo.callback(target.rename, source)

        aside, old = None, state_in(home)
        if old:
            prefix = SET_ASIDE + time.strftime("%Y%m%d-%H%M%S-")
            aside = Path(tempfile.mkdtemp(prefix=prefix, dir=home))
            undo.callback(aside.rmdir)
            if KEY in old:
                move(home / KEY, aside / KEY)
        write_private(home / KEY, "A restore was cut short. Run it again, with --force.\n")
        undo.callback((home / KEY).unlink)
        for name in old:
            if aside and name != KEY:
                move(home / name, aside / name)
        for name in sorted(os.listdir(staged), key=lambda name: name == KEY):
            if name == KEY:
                (staged / KEY).replace(home / KEY)
            else:
                move(staged / name, home / name)
        undo.pop_all()
    return aside


def _carry_over_rows(current: Connection, restored: Connection) -> bool:
    """Copies access and spend. Gives False, and copies nothing, unless `current` is the later."""
    if not _has_gone_on_from(current, restored):
        return False
    for table in reversed(REPLACED):
        restored.execute(delete(table))
    for table in (users, namespaces, hosts):
        _mirror(restored, table, _rows(current, table))
    paired = _rows(current, pairings)
    for row in paired:
        # An account that now acts as another user must not get the first's messages.
        other_user = pairings.c.user.is_distinct_from(row["user"])
        restored.execute(delete(pairings).filter_by(account=row["account"]).where(other_user))
    _mirror(restored, pairings, paired)
    for table in REPLACED:
        if rows := _rows(current, table):
            restored.execute(insert(table), rows)
    _keep_spend(restored, _rows(current, spend))
    removed = select(users.c.name).where(users.c.removed)
    restored.execute(delete(schedules).where(schedules.c.owner.in_(removed)))
    return True


def _carry_over_files(home: Path, staged: Path) -> None:
    (staged / OWNER_TOKEN).unlink(missing_ok=True)
    if (home / OWNER_TOKEN).exists():
        shutil.copy2(home / OWNER_TOKEN, staged / OWNER_TOKEN)
    shutil.rmtree(staged / LOGINS, ignore_errors=True)
    if (home / LOGINS).exists():
        shutil.copytree(home / LOGINS, staged / LOGINS, symlinks=True)


def _has_gone_on_from(current: Connection, restored: Connection) -> bool:
    """Says whether `current` has the backup's last audit entry, as every later state does."""
    entries = select(*audit.c["number", "at"])
    last = restored.execute(entries.order_by(audit.c.number.desc()).limit(1)).first()
    return last is None or current.execute(entries.filter_by(number=last.number)).first() == last


def _keep_spend(connection: Connection, rows: list[Json]) -> None:
    """Keeps the larger of two versions of each total, which is the later, as totals only grow."""
    for row in rows:
        key = {column.name: row[column.name] for column in spend.primary_key}
        is_less = spend.c.runs + spend.c.calls <= row["runs"] + row["calls"]
        connection.execute(delete(spend).filter_by(**key).where(is_less))
        if not connection.execute(select(spend).filter_by(**key)).first():
            connection.execute(insert(spend).values(row))


def _rows(connection: Connection, table: Table) -> list[Json]:
    """Reads a table, which may be of an earlier revision and have fewer columns."""
    present = {column["name"] for column in inspect(connection).get_columns(table.name)}
    query = select(*(column for column in table.c if column.name in present))
    return [dict(row) for row in connection.execute(query.order_by(*table.primary_key)).mappings()]


def _mirror(connection: Connection, table: Table, rows: list[Json]) -> None:
    """Changes rows in place, so that those that refer to them stay."""
    [key] = table.primary_key
    surplus = set(connection.scalars(select(key)))
    for row in rows:
        if row[key.name] in surplus:
            surplus.remove(row[key.name])
            connection.execute(update(table).where(key == row[key.name]).values(row))
        else:
            connection.execute(insert(table).values(row))
    # Users and namespaces are never deleted, and a new database may not have them yet.
    for name in surplus if table in (hosts, pairings) else ():
        connection.execute(delete(table).where(key == name))
