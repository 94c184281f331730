"""Installs and removes packages for the page. Only `roost install` can give one more trust."""

import asyncio
import os
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Annotated, TypeVar

from pydantic import Field

from roost.core.base import Body, CamelRecord, Json
from roost.core.errors import RoostError
from roost.core.settings.packages import is_community
from roost.engine.agents.catalog import Catalog
from roost.engine.engine import Caller
from roost.engine.feature import Feature
from roost.engine.operation import operation
from roost.engine.operations.secrets import Name
from roost.packages import integrity
from roost.packages.inspection import summary
from roost.packages.install import commit, consent
from roost.packages.install.sources import Candidate, Sources
from roost.packages.lockfile import Installed, find, installed
from roost.store import audit
from roost.store.db.database import Database

T = TypeVar("T")
Line = Annotated[str, Field(min_length=1, max_length=2000, pattern=r"^[^\x00]*$")]


class Wanted(Body):
    source: Line
    """A name in a registry, a git URL, an archive, or a folder on the server's machine."""
    registry: Line | None = None
    """The only registry to look in."""
    pack: Line | None = None
    """One of the offer's `missing` packs, to take in place of the source's own package."""


class Consent(Wanted):
    digest: str
    """The offer's digest. A package that has changed since gives 409 `changed_meanwhile`."""
    secrets: dict[str, Name] = {}
    """For each variable that it is to get, the name of the secret."""


class Variable(CamelRecord):
    name: str
    required: bool
    secret: str
    """The secret that is proposed."""


class Offer(CamelRecord):
    name: str
    version: str
    digest: str
    facts: dict[str, str]
    """What it is and asks for, by label."""
    before: dict[str, str] | None
    """What the installed version asks for, by the same labels."""
    variables: list[Variable]
    missing: list[str]
    """The packs that it may call and that are not installed."""
    notes: list[str]


@dataclass(frozen=True)
class PackageInstalls(Feature):
    database: Database
    catalog: Catalog
    _busy: asyncio.Lock = field(default_factory=asyncio.Lock, init=False)

    @operation("owner", "POST /v1/package-offers")
    async def offer_package(self, caller: Caller, wanted: Wanted) -> Offer:
        """Fetch a package and say what it asks for. Nothing of it is run or installed."""
        return await self._with_candidate(wanted, self._offer)

    @operation("owner", "POST /v1/packages", 201)
    async def install_package(self, caller: Caller, given: Consent) -> Json:
        """Install or update the package of an offer.

        The package gets no more trust than its registry confers. Only `roost install` gives more.
        """

        def install(package: Candidate) -> Installed:
            if _digest(package) != given.digest:
                why = "The package has changed since it was shown, so nothing was installed."
                raise RoostError(f"{why} Look at it again.", "changed_meanwhile", 409)
            if unknown := set(given.secrets) - set(package.manifest.variables):
                raise RoostError(f"The package does not ask for {min(unknown)}.").at("secrets")
            return commit.install(self.catalog.home, package, given.secrets, self.catalog.loaded)

        async def install_and_log() -> Json:
            package = await self._with_candidate(given, install)
            facts = {"version": package.manifest.version, "trust": package.trust}
            await self._log(caller, "install_package", package.name, facts, source=package.source)
            return summary(package)

        return await asyncio.shield(install_and_log())

    @operation("owner", "DELETE /v1/packages/{package}")
    async def remove_package(self, caller: Caller, package: str) -> Json:
        """Remove a package. Agents that name it become unavailable."""
        home = self.catalog.home
        version = find(home, package).manifest.version

        def remove() -> None:
            with commit.locked(home):
                commit.remove(home, package)

        async with self._busy:
            await asyncio.to_thread(remove)
        await self._log(caller, "remove_package", package, {"version": version})
        return {"ok": True}

    async def _with_candidate(self, wanted: Wanted, work: Callable[[Candidate], T]) -> T:
        def open_and_work() -> T:
            with commit.locked(self.catalog.home) as scratch:
                return work(
                    _open(Sources(self.catalog.home, scratch, None, wanted.registry), wanted)
                )

        async with self._busy:  # Those who wait for the file's lock would each hold a thread.
            return await asyncio.to_thread(open_and_work)

    def _offer(self, package: Candidate) -> Offer:
        manifest, present = package.manifest, installed(self.catalog.home)
        old = present.get(manifest.package_id)
        return Offer(
            name=manifest.package_id,
            version=manifest.version,
            digest=_digest(package),
            facts=_texts(consent.facts(package, old)),
            before=_texts(consent.asks(old.manifest)) if old else None,
            variables=[
                Variable(name=name, required=manifest.variables[name], secret=secret)
                for name, secret in consent.bindings(package, old).items()
            ],
            missing=[name for name in manifest.needs if name not in present],
            notes=self._notes(package, old),
        )

    def _notes(self, package: Candidate, old: Installed | None) -> list[str]:
        config, notes = self.catalog.config, []
        if is_community(package.trust) and old and not old.is_community:
            command = f"`roost install --trust {old.trust}`"
            notes.append(f"It will no longer be {old.trust}. Only {command} keeps that.")
        if is_community(package.trust) and not config.agent_sandbox.is_on:
            notes.append("It will not run until the file has `agentSandbox: {enabled: true}`.")
        if config.database:
            notes.append("It is installed only on the replica that answers this request.")
        return notes

    async def _log(self, caller: Caller, action: str, name: str, facts: Json, **more: str) -> None:
        actor = caller.principal.name
        await self.database.write(lambda c: audit.add(c, actor, action, name, **facts, **more))


def _open(sources: Sources, wanted: Wanted) -> Candidate:
    try:
        package = sources.open(os.path.expanduser(wanted.source.strip()))
        if wanted.pack and wanted.pack not in package.manifest.needs:
            raise RoostError(f"{package.manifest.package_id} does not name that pack.")
        return sources.needed_by(package, wanted.pack) if wanted.pack else package
    except RoostError as error:
        raise error.at("source") from None
    except OSError as error:
        raise RoostError(f"The source cannot be read: {error.strerror}.").at("source") from None


def _digest(package: Candidate) -> str:
    """Covers the trust too, since a registry can confer more of it."""
    return integrity.digest(f"{package.trust} {integrity.folder_digest(package.folder)}".encode())


def _texts(facts: dict[str, object]) -> dict[str, str]:
    return {label: str(value or "") for label, value in facts.items()}
