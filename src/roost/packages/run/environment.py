"""Prepares where a package's process runs, and all that it is given there."""

import asyncio
import math
import os
import re
import secrets
import shutil
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from roost.core.errors import RoostError
from roost.core.runtime import Turn
from roost.core.settings.agent import is_owners
from roost.core.settings.config import ResolvedConfig
from roost.core.settings.sandbox import INSIDE_PORT, Confinement
from roost.packages.guard import rules
from roost.packages.lockfile import Installed, installed
from roost.packages.run import files, network
from roost.redaction.redactor import Redactor
from roost.sandbox.confine import confine
from roost.sandbox.files import remove_tree
from roost.sandbox.instance import python

KIT = Path(__file__).parents[1] / "kit"
PROXIED = KIT / "proxied"
MAX_PROCESSES = 256
START = "import sys; sys.path.insert(0, sys.argv.pop(1)); from agentnode_sdk.%s import main; main()"
MISSING_FILE = re.compile(
    r"FileNotFound|ENOENT|no such file|\b(file|path)\b.{0,200}not (found|exist)", re.IGNORECASE
)


@dataclass(frozen=True)
class PackageEnvironment:
    cwd: Path
    home: Path
    env: dict[str, str]
    confinement: Confinement | None
    memory_mb: int
    passing: list[Path]
    """The folders whose files end with the process."""
    refusals: network.PackageRefusals
    redactor: Redactor
    file_advice: str | None
    """Says how to show it the workspace. It is None if the package has that already."""

    @property
    def folders(self) -> dict[str, list[Path]]:
        """Tells the process where to look for the files that its result names, and where not."""
        confinement = self.confinement
        shown = [*confinement.readable, *confinement.writable] if confinement else []
        lasting = [path for path in shown if path not in self.passing]
        return {"passing": self.passing, "lasting": lasting}

    def command(self, module: str) -> list[str]:
        """Gives the command that runs a module of the kit."""
        # -S hides Roost's own libraries, and -I the working folder.
        return [python(self.confinement), "-I", "-S", "-B", "-u", "-c", START % module, str(KIT)]

    def explained(self, error: str) -> str:
        """Adds to a package's error the settings that would give it what it missed."""
        if self.file_advice and MISSING_FILE.search(error):
            error += f"\n{self.file_advice}"
        return self.refusals.added_to(error)


def is_sandboxed(package: Installed, turn: Turn) -> bool:
    """Says whether a package is sandboxed. A trusted one is if its caller is, to be no way out."""
    return package.is_community or turn.confinement is not None


@dataclass(eq=False)
class PackageEnvironments:
    home: Path
    resolved: Callable[[], ResolvedConfig]
    secret: Callable[[str, str], str | None]
    redactor: Callable[[str], Redactor]
    _scratch: asyncio.Task[None] | None = None

    async def check(self, package: Installed) -> None:
        if refusal := await asyncio.to_thread(rules.refusal, package, self.resolved().config):
            raise refusal
        await asyncio.to_thread(package.check)

    @asynccontextmanager
    async def open(
        self, package: Installed, turn: Turn, seconds: float
    ) -> AsyncIterator[PackageEnvironment]:
        """Prepares for the turn's own agent, or for a pack that it calls. Raises `RoostError`."""
        packages = self._with_imports(package)
        for one in packages:
            await self.check(one)
        env = self._secrets(package, turn.agent.namespace)
        is_persistent = package.manifest.permissions.data_access.level == "persistent"
        if is_persistent:
            owner = turn.home.parent  # An agent's id cannot start with a dot.
            home = owner / ".packages" / package.name
        else:
            home = await self._scratch_folder() / secrets.token_hex(8)
        home.mkdir(0o700, parents=True, exist_ok=True)
        try:
            yield await asyncio.to_thread(self._environment, packages, turn, home, env, seconds)
        finally:
            if not is_persistent:
                await asyncio.to_thread(remove_tree, home)

    def _with_imports(self, package: Installed) -> list[Installed]:
        """Gives the package and all that it imports, which runs with its rights and secrets."""
        present, found = installed(self.home), [package]
        for one in found:
            for name, is_required in one.manifest.imports.items():
                if (other := present.get(name)) is None and is_required:
                    why = f"needs the package {name}, which is not installed."
                    raise RoostError(
                        f"{one.name} {why} `roost install` adds it.", "missing_dependency"
                    )
                if other and other.is_community and not package.is_community:
                    why = f"is {package.trust}, and so may not import the community package {name}."
                    raise RoostError(
                        f"{package.name} {why} Install both with one trust.", "untrusted_package"
                    )
                if other and all(name != known.name for known in found):
                    found.append(other)
        return found

    async def _scratch_folder(self) -> Path:
        """Gives the scratch folder, from which what a crash left goes before the first use."""
        folder = self.home / "scratch"
        if self._scratch is None:
            self._scratch = asyncio.create_task(asyncio.to_thread(remove_tree, folder))
        await asyncio.shield(self._scratch)
        return folder

    def _secrets(self, package: Installed, namespace: str) -> dict[str, str]:
        found = {}
        for variable, name in package.secrets.items():
            if (value := self.secret(namespace, name)) is not None:
                found[variable] = value
            elif package.manifest.variables.get(variable):
                why = f"needs the secret {name} in the namespace {namespace}."
                raise RoostError(f"{package.name} {why} `roost secrets` sets it.", "missing_secret")
        return found

    def _environment(
        self, packages: list[Installed], turn: Turn, home: Path, env: dict[str, str], seconds: float
    ) -> PackageEnvironment:
        package, resolved, agent = packages[0], self.resolved(), turn.agent
        guard, permissions = resolved.config.guard, package.manifest.permissions
        is_own = package.manifest.agent is not None
        level = permissions.filesystem.level
        if level in ("none", "temp") and package.name in guard.workspace_readers:
            level = "workspace_read"
        writes, reads = level in ("workspace_write", "any"), level == "workspace_read"
        memory_mb = agent.limits.memory_mb or guard.memory_mb
        passing = [] if permissions.data_access.level == "persistent" else [home]
        confinement = None
        if is_sandboxed(package, turn):
            passing.append(Path("/tmp"))
            readable = [KIT, *(one.root for one in packages), *([turn.workspace] if reads else [])]
            readable += map(Path, agent.mounts if is_own else ())
            # Any other kind of agent can write its home, and could put a link there.
            if agent.package and level != "none" and files.folder_of(turn).is_dir():
                readable.append(files.folder_of(turn))
            program = shutil.which(package.server_command[0]) if package.server_command else None
            confinement = confine(
                resolved,
                self.home,
                writable=[home, turn.workspace] if writes else [home],
                readable=readable,
                programs=[Path(program)] if program else [],
                network=network.within(network.granted(package, guard), agent.network),
                memory_mb=memory_mb,
                processes=agent.limits.processes or MAX_PROCESSES,
                # The run's clock stops while a person decides, and this one does not.
                cpu_seconds=math.ceil(seconds + 1) * (os.cpu_count() or 1),
                for_owner=is_owners(agent, turn.session_owner),
            )
        return PackageEnvironment(
            cwd=turn.workspace if writes or reads else home,
            home=home,
            env=_variables(agent.env | env if is_own else env, packages, confinement is not None),
            confinement=confinement,
            memory_mb=memory_mb,
            passing=passing,
            refusals=network.PackageRefusals(package, guard),
            redactor=self.redactor(agent.namespace),
            file_advice=None if writes or reads else _file_advice(package.name),
        )


def _file_advice(name: str) -> str:
    return (
        f"{name} does not ask for the workspace, so it finds no file there. "
        "To let it read them, list it in `guard.workspaceReaders`."
    )


def _variables(
    given: dict[str, str], packages: list[Installed], is_confined: bool
) -> dict[str, str]:
    """Adds the places of the packages' programs and modules, for the programs that they start."""
    programs = [str(folder) for one in packages for folder in one.program_path]
    modules = [str(folder) for one in packages for folder in one.python_path]
    own = {
        "PATH": os.pathsep.join([*programs, given.get("PATH", os.environ.get("PATH", os.defpath))]),
        "PYTHONPATH": os.pathsep.join([str(PROXIED), *modules] if is_confined else modules),
        "PYTHONDONTWRITEBYTECODE": "1",
    }
    return given | own | ({"ROOST_PROXY_PORT": str(INSIDE_PORT)} if is_confined else {})
