"""`roost backup` and `roost restore`. Both work on this machine's ROOST_HOME."""

import asyncio
import os
from pathlib import Path

from roost.cli.output import one_line, out, say
from roost.config.home import roost_home
from roost.core.errors import RoostError
from roost.host.folders import running_hosts
from roost.identity.presence import HomeLock
from roost.store.backup import back_up


def backup(file: Path, force: bool) -> None:
    _refuse_remote()
    if file.is_dir():
        raise RoostError(f"{file} is a folder. Name a file, such as {file / 'roost.tar.gz'}.")
    if os.path.lexists(file) and not force:
        raise RoostError(f"{file} exists. Name another file, or pass --force to replace it.")
    for fault in back_up(roost_home(), file):
        say(one_line(f"Warning: {fault}"), "yellow")
    out(f"Backed up {roost_home()} to {file} ({file.stat().st_size:,} bytes).")
    out("It holds the node key, the database, and agents' homes, workspaces and sign-ins.")
    out("It lacks your configuration, folders named by `cwd`, models and runtimes.")
    out("Whoever has it can read every secret and sign as every agent.", "yellow")


def restore(file: Path, force: bool) -> None:
    from roost.store.restore import restore, state_in

    _refuse_remote()
    if not file.is_file():
        raise RoostError(f"{file} is not a file. Name one that `roost backup` wrote.")
    home = roost_home()
    lock = HomeLock(home)
    try:
        if running_hosts(home):
            raise RoostError(f"A host is still using {home}. Stop it with `roost stop`.")
        if state_in(home) and not force:
            raise RoostError(f"{home} is not empty. With --force, what it holds is set aside.")
        unfinished, aside = asyncio.run(restore(file, home))
    finally:
        lock.release()
    out(f"Restored {file} to {home}.")
    if aside:
        out(f"The earlier state is in {aside}.")
    if unfinished:
        out(f"Runs that were unfinished ({unfinished}) end as cancelled when Roost starts.")
    out("Tokens and passwords are as they were in the backup, even if revoked since.", "yellow")


def _refuse_remote() -> None:
    if os.environ.get("ROOST_URL", "").strip():
        raise RoostError("This works on ROOST_HOME, not on the server at ROOST_URL. Unset that.")
