"""Turns a sandbox's mounts into the rules that the supervisor starts with."""

import os
import secrets
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from roost.core.base import Json
from roost.sandbox.bubblewrap import accounts
from roost.sandbox.landlock.kernel import ALL_RIGHTS, EXECUTE, READ_FILE, READ_FOLDER, WRITE_FILE
from roost.sandbox.layout import Mount, is_under, real

DEVICES = ("null", "zero", "full", "random", "urandom", "tty", "ptmx", "pts")
LINKS = ("/dev/fd", "/dev/stdin", "/dev/stdout", "/dev/stderr")
RIGHTS = {
    "read": READ_FILE | READ_FOLDER | EXECUTE,
    "write": ALL_RIGHTS,
    "device": READ_FILE | READ_FOLDER | WRITE_FILE,
}
START = (
    "import sys; sys.path.append(sys.argv[2]); "
    "from roost.sandbox.landlock.supervisor import main; main()"
)


def command(job: int) -> list[str]:
    """Gives the supervisor's command for a `job` descriptor. It skips the slow site packages."""
    return [sys.executable, "-I", "-S", "-c", START, str(job), str(Path(__file__).parents[3])]


@contextmanager
def completed(job: Json, mounts: list[Mount], folder: Path, only_reads: bool) -> Iterator[Json]:
    """Adds the rules to a job. The sandbox's scratch files go in `folder`."""
    folder = real(folder)
    # A short name, since programs put sockets there and a socket's path has only 107 bytes.
    temporary = real(tempfile.gettempdir()) / f"roost-{secrets.token_hex(6)}"
    temporary.symlink_to(folder / "tmp")
    try:
        rules = _rules(mounts, Path(job["env"]["HOME"]), folder)
        rules["links"].append(str(temporary))
        # Landlock cannot keep a folder from being listed when the one above it can be.
        if only_reads and not any(path.is_dir() for path in _withheld(mounts)):
            rules |= {"direct": _direct_reads(mounts), "is_reading_supervised": False}
        variables = dict.fromkeys(("TMPDIR", "CLAUDE_CODE_TMPDIR"), str(temporary))
        yield job | rules | {"env": variables | job["env"]}
    finally:
        temporary.unlink(missing_ok=True)


def divided(mounts: list[Mount]) -> set[Path]:
    """Gives the folders in which a sandbox that only reads cannot read what is made later."""
    tops = _shown(mounts)
    return {above for path in _withheld(mounts) for above in path.parents if is_under(above, tops)}


def _rules(mounts: list[Mount], home: Path, folder: Path) -> Json:
    devices = [f"/dev/{name}" for name in DEVICES]
    # In a container, /dev/ptmx is a link into /dev/pts.
    links = [*LINKS, *filter(os.path.islink, devices)]
    view = {path: ("device", path) for path in devices if path not in links}
    view["/proc"] = ("read", "/proc")
    scratch = {"/tmp": folder / "tmp", "/dev/shm": folder / "shm"}
    for number, (path, kind, source) in enumerate(mounts):
        if source != path and real(path) != path:  # the supervisor follows links itself
            links.append(str(path))
        elif kind == "scratch":
            scratch.setdefault(str(path), folder / str(number))
        else:
            view[str(path)] = (kind, str(source))
    for name, own in scratch.items():
        own.mkdir()
        view.setdefault(name, ("write", str(own)))
        view[str(own)] = ("write", str(own))
    for name, text in accounts(home, os.getuid(), os.getgid()).items():
        copy = folder / os.path.basename(name)
        copy.write_bytes(text)
        view[name] = ("read", str(copy))
    granted = {source: RIGHTS[kind] for kind, source in view.values() if kind != "hide"}
    state = [source for _, kind, source in mounts if kind == "hide" and is_under(folder, [source])]
    folders = (Path(source) for kind, source in view.values() if kind in ("read", "write"))
    executable = [str(one) for top in folders for one in _apart_from(top, state)]
    # `direct` has the rights for the calls that the supervisor does not make.
    direct = dict.fromkeys(executable, READ_FILE | EXECUTE)
    rules = {"mounts": view, "links": links, "granted": granted, "direct": direct}
    return rules | {"is_reading_supervised": True}


def _direct_reads(mounts: list[Mount]) -> dict[str, int]:
    """Lets Landlock alone decide what is read, since the supervisor would slow a search tenfold."""
    tops, withheld = _shown(mounts), _withheld(mounts)
    rights = {os.devnull: READ_FILE} | {str(top): READ_FOLDER for top in tops if top.is_dir()}
    return rights | {str(one): RIGHTS["read"] for top in tops for one in _apart_from(top, withheld)}


def _shown(mounts: list[Mount]) -> list[Path]:
    return [path for path, kind, source in mounts if kind in ("read", "write") and path == source]


def _withheld(mounts: list[Mount]) -> list[Path]:
    """Gives what is hidden, and what has a copy in its place."""
    return [real(path) for path, kind, source in mounts if kind == "hide" or real(path) != source]


def _apart_from(path: Path, hidden: list[Path]) -> Iterator[Path]:
    """Covers all of `path` but what is hidden. Only Landlock can refuse to execute a file."""
    if path in hidden:
        return
    if not any(is_under(folder, [path]) for folder in hidden):
        yield path
        return
    for child in path.iterdir() if path.is_dir() else ():
        if not child.is_symlink():
            yield from _apart_from(child, hidden)
