"""Turns a confinement into the mounts that make it."""

import os
from collections.abc import Iterable, Iterator
from itertools import accumulate
from pathlib import Path
from typing import Literal, NamedTuple

from roost.core.settings.sandbox import Confinement, unavailable

MAX_LINKS = 40
INSIDE = Path("/run/roost")
KERNEL = [Path("/proc"), Path("/sys")]
Kind = Literal["read", "write", "hide", "scratch"]


class Mount(NamedTuple):
    path: Path
    kind: Kind
    source: Path


def real(path: Path | str) -> Path:
    try:
        return Path(os.path.realpath(path))
    except RecursionError:  # A chain of links this long leads nowhere: the kernel follows 40.
        return Path(os.path.abspath(path))


def is_under(path: Path, folders: Iterable[Path]) -> bool:
    text = f"{path}/"
    return any(text.startswith(os.path.join(folder, "")) for folder in folders)


def links_of(path: Path) -> Iterator[tuple[Path, Path]]:
    """Yields each link that `path` passes, with how the path is spelt when it gets there."""
    for _ in range(MAX_LINKS):
        # As texts, since each sandbox asks this of some hundred paths.
        found = next(filter(os.path.islink, accumulate(path.parts, os.path.join)), None)
        if found is None:
            return
        link = Path(found)
        yield real(link.parent) / link.name, Path(os.path.normpath(path))
        path = link.parent / os.readlink(link) / path.relative_to(link)


def plan(confinement: Confinement, system: list[Path]) -> list[Mount]:
    """Gives the mounts, outermost first, also for a hidden path that could yet be made."""
    writable = [real(path) for path in confinement.writable]

    def planted_link(path: Path) -> Path | None:
        return next((link for link, _ in links_of(path) if is_under(link.parent, writable)), None)

    def grantable(paths: list[Path]) -> list[Path]:
        """Drops paths through a link in a writable folder, which leads where the program likes."""
        return [path for path in paths if os.path.exists(path) and not planted_link(path)]

    readable = grantable([*system, *confinement.readable])
    kinds: dict[Path, Kind] = dict.fromkeys(map(real, readable), "read")
    kinds |= dict.fromkeys(writable, "write")
    for path in kinds:
        if is_under(path, KERNEL) or is_under(INSIDE, [path]):
            raise unavailable(f"{path} cannot be given to a sandbox. Name a narrower folder.")
    for path in map(real, grantable(confinement.protected)):
        if path not in kinds and _around(path, kinds) == "write":
            kinds[path] = "read"
    hidden = [*confinement.hidden, confinement.state]
    for path in hidden:
        link = planted_link(path)
        if link and not is_under(link, (real(other) for other in hidden if other != path)):
            raise unavailable(
                f"{link} is a symbolic link to Roost's configuration or state, in a folder where "
                "the agent could replace it. Use the real path, or give the agent another `cwd`."
            )
    for path in sorted(map(real, hidden)):
        around = kinds.get(path) or _around(path, kinds)
        if around == "write" or (around == "read" and os.path.exists(path)):
            kinds[path] = "hide"
    # A mount cannot be renamed, but the folders above it can, unless they are mounts too.
    pinned = [real(path) for path in grantable(confinement.pinned)]
    for path in sorted({*pinned, *(above for one in [*kinds, *pinned] for above in one.parents)}):
        if path not in kinds and _around(path, kinds) == "write":
            kinds[path] = "write"
    # A program that is lent one file puts its locks beside it.
    for path in writable:
        if os.path.isfile(path) and _around(path, kinds) in (None, "hide"):
            kinds.setdefault(path.parent, "scratch")
    mounts = [
        Mount(path, kind, path)
        for path, kind in kinds.items()
        if not (kind == "read" == _around(path, kinds))
    ]
    return sorted([*mounts, *_aliases([*readable, *confinement.writable], kinds, mounts)])


def _around(path: Path, kinds: dict[Path, Kind]) -> Kind | None:
    return next((kinds[above] for above in path.parents if above in kinds), None)


def _aliases(granted: list[Path], kinds: dict[Path, Kind], mounts: list[Mount]) -> Iterator[Mount]:
    """Yields the mounts that make a path work as it is spelt, where its link is not inside."""
    spellings = {
        spelling: real(path)
        for path in granted
        for link, spelling in links_of(path)
        if _around(link, kinds) not in ("read", "write")
    }
    for spelling, target in spellings.items():
        if spelling not in kinds and not any(above in spellings for above in spelling.parents):
            yield Mount(spelling, kinds[target], target)
            for path, kind, source in mounts:
                if target in path.parents:
                    yield Mount(spelling / path.relative_to(target), kind, source)
