"""Keeps the registries that the operator has added, and reads what they offer."""

import fcntl
import hashlib
import re
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from pydantic import TypeAdapter, ValidationError

from roost.config.loading.faults import printable
from roost.core.base import CamelRecord
from roost.core.errors import RoostError
from roost.core.settings.packages import TRUST_LEVELS, Trust
from roost.identity.key import write_private
from roost.packages.install.download import download
from roost.packages.install.unpack import MAX_ARCHIVE_BYTES
from roost.packages.lockfile import packages_folder
from roost.packages.registry import index


class Registry(CamelRecord):
    name: str
    url: str
    key: str
    max_trust: Trust
    serial: int = 0
    """The highest that was ever seen."""


class RegistryEntry(NamedTuple):
    registry: Registry
    release: index.Release

    @property
    def trust(self) -> Trust:
        return min(self.release.trust, self.registry.max_trust, key=TRUST_LEVELS.index)

    def download(self) -> bytes:
        url = f"{self.registry.url}/{self.release.path}"
        archive = _read(url, MAX_ARCHIVE_BYTES)
        if hashlib.sha256(archive).hexdigest() != self.release.sha256:
            why = "does not have the hash that the signed index gives. Tell the registry's owner."
            raise RoostError(f"{url} {why}", "bad_hash")
        return archive


def registries(home: Path) -> dict[str, Registry]:
    try:
        return TypeAdapter(dict[str, Registry]).validate_json(_path(home).read_bytes())
    except FileNotFoundError:
        return {}
    except ValidationError:
        raise RoostError(f"{_path(home)} is damaged. Delete it, and add them again.") from None


def add(home: Path, name: str, address: str, key: str, max_trust: Trust) -> index.Index:
    """Adds a registry, or changes one. Under the same key it keeps its serial."""
    if not re.fullmatch(r"[a-z0-9][a-z0-9-]{0,39}", name):
        raise RoostError("A registry's name is up to 40 lower-case letters, digits and hyphens.")
    url = address if re.match("(https?|file)://", address) else Path(address).resolve().as_uri()
    url = url.removesuffix(f"/{index.FILE}").rstrip("/")
    key = index.KEY_PREFIX + index.public_key(key).public_bytes_raw().hex()
    registry = Registry(name=name, url=url, key=key, max_trust=max_trust)
    found = _fetch(registry)
    with _editing(home) as known:
        known[name] = _advanced(registry, known.get(name), found)
    return found


def remove(home: Path, name: str) -> None:
    with _editing(home) as known:
        if not known.pop(name, None):
            raise _unknown(name)


def offers(home: Path, only: str | None = None) -> list[RegistryEntry]:
    """Lists releases, the newest first. A registry that fails raises, or another could stand in."""
    chosen = [one for one in registries(home).values() if only in (None, one.name)]
    if only and not chosen:
        raise _unknown(only)
    found = []
    for registry in chosen:
        current = _fetch(registry)
        with _editing(home) as known:
            if latest := known.get(registry.name):
                known[registry.name] = _advanced(latest, latest, current)
        found += [RegistryEntry(registry, release) for release in current.releases]
    return sorted(found, key=lambda offer: offer.release.order, reverse=True)


def search(home: Path, words: list[str], only: str | None = None) -> list[RegistryEntry]:
    """Gives the newest release of each package that has all the words."""
    newest = {(one.release.name, one.registry.name): one for one in reversed(offers(home, only))}

    def matches(release: index.Release) -> bool:
        text = " ".join([release.name, release.summary, *release.tags]).casefold()
        return all(word in text for word in " ".join(words).casefold().split())

    return [newest[key] for key in sorted(newest) if matches(newest[key].release)]


def _fetch(registry: Registry) -> index.Index:
    url = f"{registry.url}/{index.FILE}"
    found = index.verify(_read(url, index.MAX_BYTES), registry.key, url)
    if found.expires_at and found.expires_at < datetime.now(UTC):
        why = f"expired on {found.expires_at:%Y-%m-%d}. Its owner must build it again."
        raise RoostError(f"{url} {why}", "stale_index")
    return found


def _read(url: str, limit: int) -> bytes:
    """Reads a registry's file. `download` takes no `file:` address, so no server can name one."""
    if not url.startswith("file://"):
        return download(url, limit)
    address = urlsplit(url)
    if address.netloc not in ("", "localhost"):
        raise RoostError(printable(f"{url} names a host. A folder's address has three slashes."))
    path = Path(unquote(address.path, errors="surrogateescape"))
    try:
        with path.open("rb") as file:
            data = file.read(limit + 1)
        if len(data) > limit:
            raise ValueError(f"it is larger than {limit:,} bytes")
    except (OSError, ValueError) as error:
        why = f"Could not read {path}: {getattr(error, 'strerror', error)}."
        raise RoostError(printable(why), "download_failed") from None
    return data


def _advanced(registry: Registry, before: Registry | None, found: index.Index) -> Registry:
    if before and before.key == registry.key and found.serial < before.serial:
        why = (
            f"The index of {registry.name} was rolled back: its serial is {found.serial}, and "
            f"{before.serial} was seen before. Its owner must build it again."
        )
        raise RoostError(why, "stale_index")
    return registry.model_copy(update={"serial": found.serial})


@contextmanager
def _editing(home: Path) -> Iterator[dict[str, Registry]]:
    for folder in (home, packages_folder(home)):
        folder.mkdir(0o700, parents=True, exist_ok=True)
    with open(_path(home).with_suffix(".busy"), "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        known = registries(home)
        yield known
        text = TypeAdapter(dict[str, Registry]).dump_json(known, indent=1).decode()
        write_private(_path(home), text + "\n")


def _path(home: Path) -> Path:
    return packages_folder(home) / "registries.json"


def _unknown(name: str) -> RoostError:
    return RoostError(printable(f"No registry is named {name}. See `roost registry list`."))
