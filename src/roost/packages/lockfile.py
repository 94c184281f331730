"""Records which packages are installed. A package exists once the lockfile names it."""

import sys
import time
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Literal

from pydantic import Field, ValidationError

from roost.config.loading.faults import printable, suggest
from roost.core.base import CamelRecord
from roost.core.errors import RoostError
from roost.core.settings.packages import Trust, is_community
from roost.identity.key import write_private
from roost.packages import integrity
from roost.packages.manifest import Manifest

# In a server's command, this stands for the package's directory, so that ROOST_HOME can move.
ROOT = "{root}/"
# A run asks for the packages dozens of times, so a server keeps what it read for this long.
FRESH_SECONDS = 0.005


class LockEntry(CamelRecord):
    manifest: Manifest
    """As the operator consented to it."""
    trust: Trust
    source: str
    directory: str = Field(pattern=r"^\w[\w.-]*$")
    content_hash: str
    seal_hash: str
    secrets: dict[str, str]
    command: list[str] | None
    installed_at: str


class Lockfile(CamelRecord):
    lockfile_version: Literal[1] = 1
    packages: dict[str, LockEntry] = {}


@dataclass(frozen=True)
class Installed:
    entry: LockEntry
    root: Path
    """Holds `content` and `env`, and is all that a sandbox must mount. An upgrade has a new one."""

    @property
    def name(self) -> str:
        return self.manifest.package_id

    @property
    def manifest(self) -> Manifest:
        return self.entry.manifest

    @property
    def trust(self) -> Trust:
        return self.entry.trust

    @property
    def is_community(self) -> bool:
        return is_community(self.trust)

    @property
    def source(self) -> str:
        return self.entry.source

    @property
    def content_hash(self) -> str:
        return self.entry.content_hash

    @property
    def secrets(self) -> dict[str, str]:
        """Gives, for each variable, the name of the secret that the operator consented to bind."""
        return self.entry.secrets

    @property
    def folder(self) -> Path:
        return self.root / "content"

    @property
    def python_path(self) -> list[Path]:
        """Gives the folders for `sys.path`. Their .pth files are not meant to run."""
        return [code_folder(self.folder), self.root / "env" / "python"]

    @property
    def program_path(self) -> list[Path]:
        """Gives the folders for `PATH`, where pip and npm put its dependencies' programs."""
        return [self.root / "env" / "python" / "bin", self.root / "env" / "node_modules" / ".bin"]

    @property
    def server_command(self) -> list[str] | None:
        """Gives an MCP server's command, which needs `server_env` and fetches nothing."""
        if self.entry.command is None:
            return None
        program, *arguments = (
            str(self.root / word.removeprefix(ROOT)) if word.startswith(ROOT) else word
            for word in self.entry.command
        )
        if program == "python":  # -S hides Roost's own libraries, and -P the working folder.
            return [sys.executable, "-S", "-P", *arguments]
        return [program, *arguments]

    @property
    def server_env(self) -> dict[str, str]:
        path = ":".join(map(str, self.python_path))
        return {"PYTHONPATH": path, "PYTHONDONTWRITEBYTECODE": "1"}

    def check(self) -> None:
        """Raises unless content and environment are as pinned. It blocks, so use a thread."""
        if change := integrity.first_change(self.root, self.entry.seal_hash):
            why = f"The package {self.name} is not as it was installed: {change}. Install it again."
            raise RoostError(printable(why), "package_changed", 409)


def code_folder(content: Path) -> Path:
    return content / "src" if (content / "src").is_dir() else content


def packages_folder(home: Path) -> Path:
    return home / "packages"


def store_folder(home: Path) -> Path:
    return packages_folder(home) / "store"


def installed(home: Path) -> dict[str, Installed]:
    """Gives the packages, as the same dict while the lockfile is unchanged. Do not alter it."""
    try:
        status = _path(home).stat()
    except FileNotFoundError:
        return _read(home, None)
    return _read(home, (status.st_ino, status.st_size, status.st_ctime_ns))


def find(home: Path, name: str) -> Installed:
    packages = installed(home)
    if name not in packages:
        advice = suggest(name, packages) if packages else "`roost install` adds one."
        why = f"No package named {name} is installed. {advice}"
        raise RoostError(printable(why), "package_not_found", 404)
    return packages[name]


def save(home: Path, entries: dict[str, LockEntry]) -> None:
    """Writes the lockfile, and returns once it holds for a server. Use under `commit.locked`."""
    lockfile = Lockfile(packages=dict(sorted(entries.items())))
    write_private(_path(home), lockfile.model_dump_json(indent=1) + "\n")
    _read.cache_clear()
    time.sleep(FRESH_SECONDS)


@lru_cache(maxsize=8)
def _path(home: Path) -> Path:
    return packages_folder(home) / "lock.json"


@lru_cache(maxsize=8)
def _read(home: Path, stamp: tuple[int, ...] | None) -> dict[str, Installed]:
    if stamp is None:
        return {}
    try:
        entries = Lockfile.model_validate_json(_path(home).read_bytes()).packages
    except ValidationError:
        why = "is damaged, or a newer Roost wrote it. Restore it, or delete it and install again."
        raise RoostError(f"{_path(home)} {why}", "bad_lockfile", 500) from None
    store = store_folder(home)
    return {name: Installed(entry, store / entry.directory) for name, entry in entries.items()}
