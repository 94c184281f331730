"""Disables what git would execute, where it has appeared in a place that no mount could guard.

That is above all a repository that an agent makes. Nothing is deleted: what is disabled gets
`.disabled` added to its name, and the repository goes on working without it.

A sweep runs when a run ends, and during it every second, or less often in a large workspace. It
also covers the repositories past the first 40, and on bubblewrap a `config` that the user's git has
just replaced, until that is read-only again.
"""

import hashlib
import logging
import os
import re
import stat
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from roost.sandbox import files
from roost.sandbox.git import settings
from roost.sandbox.git.repositories import (
    SETTINGS_FILES,
    GitFolders,
    Named,
    find,
    named_files,
    target_of,
)
from roost.sandbox.git.settings import Setting
from roost.sandbox.layout import is_under, real

logger = logging.getLogger(__name__)
ROOT = Path("/")
HOOK = re.compile(
    r"update|(applypatch|commit|fsmonitor|p4|post|pre|prepare|proc|push|reference|sendemail)-[\w-]+"
)
REBASE_STEPS = "rebase-merge/git-rebase-todo"
EXEC_STEP = re.compile(rb"(?m)^(?=[^\S\n]*(exec|x)\s)")
# Git writes a worktree's `.git` a moment before the folder that it names is whole.
SETTLING_SECONDS = 2


@dataclass
class Baseline:
    """Describes the repositories as they were when a sandbox started. It can be kept as JSON."""

    roots: list[str]
    skipped: list[str]
    settings: dict[str, tuple[str, Sequence[Setting]]]
    """The identity and the content of each file."""
    targets: dict[str, str]
    hooks: list[str]
    """By content, since a checkout writes the user's hooks anew, and in each worktree."""
    steps: dict[str, str]
    links: dict[str, str] = field(default_factory=dict)
    """The links on the way to guarded files, since no mount can stand on a link."""

    @classmethod
    def of(cls, roots: list[Path], skipped: list[Path], found: GitFolders, named: Named) -> Self:
        own = (folder / name for folder in found.git_folders for name in SETTINGS_FILES)
        steps = (folder / REBASE_STEPS for folder in found.git_folders)
        return cls(
            roots=list(map(str, roots)),
            skipped=list(map(str, skipped)),
            settings={
                str(path): (_identity(path), settings.read(real(path)) or ())
                for path in [*own, *map(real, named.settings)]
            },
            targets={str(path): str(target_of(path)) for path in _pointers(found)},
            hooks=[_fingerprint(hook) for hook in _hooks(found, named.hooks)],
            steps={str(path): _identity(path) for path in steps},
        )


class Sweep:
    def __init__(self, baseline: Baseline) -> None:
        self.baseline = baseline
        self._roots = list(map(Path, baseline.roots))

    def run(self, guarded: list[Path], is_idle: bool) -> None:
        """Disables what is new outside `guarded`. A git at work is given time unless `is_idle`."""

        def exposed(paths: Iterable[Path]) -> Iterator[Path]:
            for path in dict.fromkeys(paths):
                is_open = is_under(path, self._roots) and not is_under(path, guarded)
                if is_open and os.path.lexists(path):
                    yield path

        self._restore_links()
        before = self.baseline
        found = find(self._roots, map(Path, before.skipped))
        git_folders = set(found.git_folders)
        own = (folder / name for folder in git_folders for name in SETTINGS_FILES)
        for path in exposed([*own, *map(Path, before.settings)]):
            self._check_settings(path)
        for path in exposed(_pointers(found)):
            target = target_of(path)
            is_known = str(target) == before.targets.get(str(path))
            if not (is_known or target in git_folders) and (is_idle or _has_settled(path)):
                disable(path)
        for hook in exposed(_hooks(found, named_files(found.dot_gits(self._roots)).hooks)):
            if _fingerprint(hook) not in before.hooks:
                disable(hook)
        for path in exposed(folder / REBASE_STEPS for folder in git_folders if is_idle):
            if _identity(path) != before.steps.get(str(path)):
                _disable_steps(path)

    def _restore_links(self) -> None:
        for link, target in self.baseline.links.items():
            with suppress(OSError):
                is_unchanged = os.path.islink(link) and os.readlink(link) == target
                if os.path.lexists(link) and not is_unchanged:
                    disable(Path(link))
                    os.symlink(target, link)

    def _check_settings(self, path: Path) -> None:
        identity, before = self.baseline.settings.get(str(path), ("", ()))
        if _identity(path) == identity:
            return
        if (now := settings.read(path)) is None:
            disable(path, settings.written(before))
            return
        known = {(key, value) for key, value in before}
        kept = [one for one in now if one in known or self._is_harmless(path, *one)]
        if len(kept) < len(now):
            disable(path, settings.written(kept))

    def _is_harmless(self, path: Path, key: str, value: str) -> bool:
        if key == "core.worktree":  # A submodule's git folder has it, and leads back from there.
            return target_of(path.parent / value / ".git") == path.parent
        return settings.is_harmless(key, value)


def disable(path: Path, replacement: bytes | None = None) -> None:
    """Renames a file, even where an agent has taken away the right to."""
    try:
        with files.folder(ROOT, path.parent) as parent:
            os.chmod(f"/proc/self/fd/{parent}", os.fstat(parent).st_mode | stat.S_IRWXU)
            name = f"{path.name}.disabled"
            while os.path.lexists(path.with_name(name)):
                name = f"{path.name}.{os.urandom(4).hex()}.disabled"
            os.rename(path.name, name, src_dir_fd=parent, dst_dir_fd=parent)
        if replacement is not None:
            files.write(ROOT, path, replacement)
    except OSError as error:
        logger.warning("Git may execute %r, which could not be disabled: %s", str(path), error)
    else:
        why = "changed while an agent could write it, so what git would execute is disabled"
        logger.warning("%r %s. It is kept as %r.", str(path), why, name)


def _disable_steps(path: Path) -> None:
    steps = files.read_regular(path, settings.MAX_BYTES)
    if steps is None:
        disable(path.parent)
    elif EXEC_STEP.search(steps):
        disable(path, EXEC_STEP.sub(b"# ", steps))


def _pointers(found: GitFolders) -> list[Path]:
    commons = (folder / "commondir" for folder in found.git_folders)
    return [*found.pointers, *filter(os.path.lexists, commons)]


def _hooks(found: GitFolders, named: list[Path]) -> Iterator[Path]:
    """Yields the hooks. A folder that is a link, or cannot be listed, stands for all it holds."""
    for folder in [*(one / "hooks" for one in found.git_folders), *named]:
        folder = real(folder.parent) / folder.name
        if os.path.islink(folder) or (os.path.isdir(folder) and not os.access(folder, os.R_OK)):
            yield folder
        else:
            with suppress(OSError):
                yield from [hook for hook in folder.iterdir() if HOOK.fullmatch(hook.name)]


def _fingerprint(hook: Path) -> str:
    content = files.read_regular(hook, settings.MAX_BYTES)
    if content is None:
        return f"{hook} {_identity(hook)}"
    return f"{hook.name} {hashlib.sha256(content).hexdigest()}"


def _has_settled(path: Path) -> bool:
    with suppress(OSError):
        return time.time() - path.lstat().st_ctime > SETTLING_SECONDS
    return False


def _identity(path: Path) -> str:
    """Gives a value that changes when the file is written or replaced. It follows no link."""
    try:
        status = path.lstat()
    except OSError:
        return ""
    return f"{status.st_ino} {status.st_size} {status.st_ctime_ns}"
