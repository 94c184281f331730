"""Protects files in the user's own folders from one sandbox, from its start to its end.

Those are the configuration's files, and whatever the user's git executes.
"""

import logging
import math
import os
import shutil
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil

from roost.config.loading import changed_files
from roost.config.loading.files import is_placeholder
from roost.core.settings.sandbox import Confinement, Copy
from roost.sandbox import files, placeholders
from roost.sandbox.git import last_sweep, repositories
from roost.sandbox.git.sweep import Baseline, Sweep
from roost.sandbox.layout import INSIDE, Mount, is_under, links_of, plan, real

logger = logging.getLogger(__name__)
SWEEP_SECONDS = 1.0
# However large a workspace is, looking through it takes no more of the time than this.
SWEEP_SHARE = 0.02
COVER_SECONDS = 10


class ProtectedFiles:
    """Keeps those files safe. Making one blocks, and so does every method but `is_due`."""

    def __init__(self, confinement: Confinement, backend: str) -> None:
        self._confinement = confinement
        self._backend = backend
        self._stack = ExitStack()
        self._covering, self._sweeping = threading.Lock(), threading.Lock()
        self._copies = {copy.path: copy for copy in confinement.copies}
        writable, home = map(real, confinement.writable), real(confinement.state.parent)
        self._roots = [one for one in writable if one.is_dir() and not is_under(one, [home])]
        self._sweep: Sweep | None = None
        self._next_sweep = time.monotonic() + SWEEP_SECONDS
        self._guarded: list[Path] = []
        """What the sandbox has not been able to write at any time."""
        self._covered: dict[Path, os.stat_result | None] = {}
        """The file that each mount stands on. None while there is no file."""
        self._sources: dict[Path, Path] = {}
        """What to mount on a file that is not to be seen as it is."""
        self._doubted: set[Path] = set()

    @property
    def followed(self) -> list[Path]:
        """Gives the paths whose replacement it deals with, so that the sandbox need not end."""
        return list(self._covered)

    @property
    def is_needed(self) -> bool:
        return self._sweep is not None

    def mounts(self, system: list[Path]) -> list[Mount]:
        """Gives the sandbox's whole layout. Call it once."""
        confinement = self._confinement
        is_open = self._roots and not confinement.only_reads
        protected, absent = self._git_paths() if is_open else ([], [])
        more = {
            "protected": confinement.protected + protected,
            "hidden": confinement.hidden + absent,
        }
        mounts = plan(confinement.model_copy(update=more), system)
        kept = [one.source for one in mounts if one.kind in ("read", "hide")]
        self._guarded = [path for path in kept if self._is_exposable(path)]
        self._owe_sweep()
        if self._backend != "landlock":  # Its rules go by name.
            followed = {*protected, *map(real, confinement.protected), *self._copies}
            for path in followed.intersection(self._guarded):
                self._follow(path)
                if self._sweep and (file := self._covered[path]) and path in self._copies:
                    note = self._copies[path].note
                    self._stack.enter_context(changed_files.covering(note, file.st_ino))
        return list(self._with_copies(mounts)) if self._copies else mounts

    def inodes(self, mounts: list[Mount]) -> dict[str, int]:
        """Gives what must be found mounted, where another sandbox could first swap in a link."""
        found = {}
        for path, kind, source in mounts:
            if kind in ("read", "write") and path == source and self._is_exposable(path):
                with files.folder(Path("/"), path.parent) as parent:
                    found[str(path)] = os.lstat(path.name, dir_fd=parent).st_ino
        return found

    def is_due(self) -> bool:
        return self.is_needed and (time.monotonic() > self._next_sweep or bool(self._uncovered()))

    def check(self, pid: int) -> None:
        """Protects replaced files, and sweeps in a thread. `pid` is the sandbox's first process."""
        was_uncovered = self._cover_again(pid)
        if was_uncovered or time.monotonic() > self._next_sweep:
            self._next_sweep = math.inf
            threading.Thread(target=self._run_sweep, args=(False,), daemon=True).start()

    def settle(self, pid: int | None) -> None:
        """Checks everything, and returns when it has. Call it when the sandbox's work is done."""
        self._cover_again(pid)
        self._run_sweep(is_idle=True)

    def close(self) -> None:
        """Checks a last time, and frees what it holds. Call it once the sandbox has ended."""
        with self._stack:
            self.settle(None)
            with self._covering, self._sweeping:
                self._sweep = None

    def _cover_again(self, pid: int | None) -> bool:
        """Protects the files that were replaced, and says whether there were any."""
        with self._covering:
            uncovered = self._uncovered() if self._sweep else []
            was_guarded = self._guarded
            self._guarded = [path for path in was_guarded if path not in uncovered]
            present = [path for path in uncovered if self._follow(path)]
            if pid and present and self._backend == "bubblewrap":
                self._cover(pid, present)
            for path in set(uncovered).intersection(self._copies) - self._doubted:
                self._doubted.add(path)
                self._stack.enter_context(changed_files.held(path, self._copies[path].note))
            if self._guarded != was_guarded:
                with suppress(OSError):  # A full disk must not keep this process from its sweep.
                    self._owe_sweep()
        return bool(uncovered)

    def _owe_sweep(self) -> None:
        if self._sweep:
            state, baseline = self._confinement.state, self._sweep.baseline
            self._stack.enter_context(last_sweep.owed(state, baseline, self._guarded))

    def _run_sweep(self, is_idle: bool) -> None:
        with self._sweeping:
            start = time.monotonic()
            try:
                if self._sweep:
                    self._sweep.run(self._guarded, is_idle)
            finally:
                pause = max(SWEEP_SECONDS, (time.monotonic() - start) / SWEEP_SHARE)
                self._next_sweep = time.monotonic() + pause

    def _is_exposable(self, path: Path) -> bool:
        return is_under(path.parent, self._roots)

    def _git_paths(self) -> tuple[list[Path], list[Path]]:
        """Begins the sweeps. Gives git's paths to make read-only, and those not to be made."""
        last_sweep.make_up(self._confinement.state)
        hidden = [real(path) for path in self._confinement.hidden]
        found = repositories.find(self._roots, hidden)
        named = repositories.named_files(found.dot_gits(self._roots))
        baseline = Baseline.of(self._roots, hidden, found, named)
        self._sweep = Sweep(baseline)
        executed = repositories.to_guard(found, named)
        protected: list[Path] = []
        absent: list[Path] = []
        for path, stand_in in executed.items():
            links = (link for link, _ in links_of(path) if self._is_exposable(link))
            baseline.links |= {str(link): os.readlink(link) for link in links}
            path = real(path)
            if not self._is_exposable(path):
                continue
            if stand_in is not None and self._backend != "landlock":
                # Git fails on a folder where it expects a file.
                with suppress(OSError):
                    self._stack.enter_context(placeholders.held(path, stand_in))
                if not path.parent.exists():
                    path = path.parent
            is_there = path.exists() and not (is_placeholder(path) and not os.listdir(path))
            (protected if is_there else absent).append(path)
        return protected, absent

    def _with_copies(self, mounts: list[Mount]) -> Iterator[Mount]:
        folder = files.own_folder(self._confinement.state)
        self._stack.callback(shutil.rmtree, folder, ignore_errors=True)
        for number, mount in enumerate(mounts):
            copy = self._copies.get(mount.source) if mount.kind == "hide" else None
            if copy is None or copy.text is None:
                if copy:
                    self._sources[mount.source] = Path(os.devnull)
                yield mount
                continue
            source = _write(copy, folder / f"copy-{number}")
            yield Mount(mount.path, "read", source)
            if self._backend == "bubblewrap":
                self._sources[mount.source] = INSIDE / source.name
                yield Mount(INSIDE / source.name, "read", source)

    def _follow(self, path: Path) -> bool:
        """Notes which file is at a path now, and says whether there is one."""
        try:
            # Kept open, or its number could be given to the file that replaces it.
            descriptor = os.open(path, os.O_PATH | os.O_NOFOLLOW)
        except OSError:
            self._covered[path] = None
            return False
        self._stack.callback(os.close, descriptor)
        self._covered[path] = os.fstat(descriptor)
        return True

    def _uncovered(self) -> list[Path]:
        """Gives the files that were replaced from outside, as by editors, and so lost a mount."""
        return [path for path, before in list(self._covered.items()) if not _is_at(before, path)]

    def _cover(self, pid: int, paths: list[Path]) -> None:
        pairs = [str(one) for path in paths for one in (self._sources.get(path, path), path)]
        script = [sys.executable, "-I", "-S", str(Path(__file__).with_name("cover.py"))]
        try:
            inside = psutil.Process(pid).children()[0].pid
            command = [*script, str(inside), *pairs]
            subprocess.run(command, env={}, capture_output=True, timeout=COVER_SECONDS, check=True)
        except (psutil.Error, IndexError):
            pass  # The sandbox has just ended.
        except (OSError, subprocess.SubprocessError) as error:
            logger.warning("%s could not be made read-only again: %s", paths[0], error)


def _write(copy: Copy, path: Path) -> Path:
    """Writes a copy with the original's mode, in which git would otherwise see a change."""
    assert copy.text is not None
    path.write_bytes(copy.text.encode("latin-1"))
    with suppress(OSError):
        path.chmod(copy.path.stat().st_mode & 0o777)
    return path


def _is_at(before: os.stat_result | None, path: Path) -> bool:
    try:
        return os.path.samestat(before, os.lstat(path)) if before else not os.path.lexists(path)
    except OSError:
        return False
