"""Changes what is installed. A package is built aside, and the lockfile's rename commits it."""

import fcntl
import secrets
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path

from roost.core.settings.config import ResolvedConfig
from roost.core.settings.packages import is_community
from roost.packages import integrity, lockfile
from roost.packages.install import dependencies
from roost.packages.install.sources import Candidate
from roost.packages.lockfile import Installed, LockEntry, installed, packages_folder, store_folder
from roost.sandbox.files import remove_tree

RETIRED = "retired"
# Runs that started before an upgrade still import from the old version.
RETIRED_SECONDS = 24 * 3600


@contextmanager
def locked(home: Path, on_wait: Callable[[], None] = lambda: None) -> Iterator[Path]:
    """Keeps other commands from changing packages, and gives a scratch folder."""
    for folder in (home, packages_folder(home), store_folder(home)):
        folder.mkdir(0o700, parents=True, exist_ok=True)
    with open(packages_folder(home) / "busy", "w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            on_wait()
            fcntl.flock(lock, fcntl.LOCK_EX)
        _sweep(home)
        try:
            yield _new_folder(home, "scratch")
        finally:
            _sweep(home)


def install(
    home: Path,
    candidate: Candidate,
    bound: dict[str, str],
    config: Path | ResolvedConfig | None = None,
) -> Installed:
    """Installs a candidate, whose folder it moves. Call it under `locked`."""
    manifest = candidate.manifest
    root = _new_folder(home, manifest.package_id)
    candidate.folder.rename(root / "content")
    (root / "env" / "python").mkdir(parents=True)
    dependencies.build(home, candidate.needs, root / "env", is_community(candidate.trust), config)
    content_hash, seal_hash = integrity.write(root)
    entry = LockEntry(
        manifest=manifest,
        trust=candidate.trust,
        source=candidate.source,
        directory=root.name,
        content_hash=content_hash,
        seal_hash=seal_hash,
        secrets=bound,
        command=dependencies.server_command(candidate.needs, root),
        installed_at=datetime.now(UTC).isoformat(timespec="seconds"),
    )
    present = installed(home)
    if (old := present.get(manifest.package_id)) and old.root.is_dir():
        (old.root / RETIRED).touch()
    entries = {name: one.entry for name, one in present.items()}
    lockfile.save(home, entries | {manifest.package_id: entry})
    return Installed(entry, root)


def remove(home: Path, name: str) -> None:
    """Removes a package. Call it under `locked`."""
    lockfile.find(home, name)
    lockfile.save(home, {key: one.entry for key, one in installed(home).items() if key != name})


def _new_folder(home: Path, name: str) -> Path:
    folder = store_folder(home) / f"{name}.{secrets.token_hex(6)}"
    folder.mkdir()
    return folder


def _sweep(home: Path) -> None:
    """Deletes what the lockfile does not name: what was removed, or a command left unfinished."""
    present = installed(home)
    for folder in store_folder(home).iterdir():
        if current := present.get(folder.stem):
            with suppress(OSError):
                if folder == current.root or _age(folder / RETIRED) < RETIRED_SECONDS:
                    continue
        if folder.is_dir() and not folder.is_symlink():
            remove_tree(folder)


def _age(path: Path) -> float:
    return time.time() - path.stat().st_mtime
