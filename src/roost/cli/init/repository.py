"""Reads what a repository has committed, which is all that a clone of it will hold."""

import json
import os
import shutil
import subprocess
import tomllib
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, Self

from roost.core.errors import RoostError

EXECUTABLE = "100755"


@dataclass(frozen=True)
class Files:
    """Holds the committed files of a repository's top folder, or of a folder in it."""

    top: Path
    modes: dict[str, str]
    """Git's mode for each file, by its path from `folder`."""
    folder: str = ""
    """Empty, or a path from `top` that ends in a slash."""

    def __contains__(self, name: str) -> bool:
        return name in self.modes

    def matching(self, *patterns: str) -> list[str]:
        return [name for name in self.modes if any(fnmatchcase(name, one) for one in patterns)]

    def is_executable(self, name: str) -> bool:
        return self.modes.get(name) == EXECUTABLE

    def folders(self) -> list[str]:
        return list(dict.fromkeys(name.partition("/")[0] for name in self.modes if "/" in name))

    def inside(self, name: str) -> Self:
        start = f"{name}/"
        modes = {k.removeprefix(start): v for k, v in self.modes.items() if k.startswith(start)}
        return replace(self, modes=modes, folder=self.folder + start)

    def text(self, name: str) -> str:
        """Gives a file's text, or no text if it is not there."""
        if name not in self:
            return ""
        content = _git(self.top, "cat-file", "blob", f"HEAD:{self.folder}{name}")
        return content.decode("utf-8-sig", errors="replace")

    def data(self, name: str, *keys: str) -> Any:
        """Gives the value under these keys of a JSON or TOML file, or None."""
        parse = json.loads if name.endswith(".json") else tomllib.loads
        try:
            value = parse(self.text(name)) if name in self else None
        except ValueError as error:
            raise RoostError(f"The committed {self.folder}{name} cannot be read: {error}") from None
        for key in keys:
            value = value.get(key) if isinstance(value, dict) else None
        return value


def committed_files(folder: Path) -> Files | None:
    """Gives the files of the repository that the folder is in, or None if it is in none."""
    if not (folder.is_dir() and shutil.which("git")):
        return None
    if not (named := _git(folder, "rev-parse", "--show-toplevel")):
        return None
    top = Path(os.fsdecode(named).removesuffix("\n"))
    listing = os.fsdecode(_git(top, "ls-tree", "-r", "-z", "HEAD"))
    entries = (entry.partition("\t") for entry in listing.split("\0") if entry)
    return Files(top, {path: about.split()[0] for about, _, path in entries})


def _git(folder: Path, *arguments: str) -> bytes:
    """Gives what git prints, or nothing if it fails."""
    env = os.environ | {"GIT_ALLOW_PROTOCOL": "none"}  # A partial clone would fetch.
    done = subprocess.run(["git", *arguments], cwd=folder, env=env, capture_output=True)
    return b"" if done.returncode else done.stdout
