"""Runs pip or npm for a package. For a community package they run in the sandbox or not at all."""

import asyncio
import os
import re
import shutil
import subprocess
import sys
import tempfile
from contextlib import AsyncExitStack
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from roost.config.loading.faults import printable
from roost.core.errors import RoostError
from roost.core.settings.config import ResolvedConfig
from roost.core.settings.sandbox import Confinement
from roost.gateway.egress import egress
from roost.packages.install.download import without_credentials
from roost.packages.install.index_relay import Index, IndexRelay, open_relay
from roost.packages.install.indexes import npm_index, pip_index
from roost.sandbox.confine import confine
from roost.sandbox.instance import python
from roost.sandbox.launcher import Launcher

INSTALL_SECONDS = 1800
MEMORY_MB = 4096
PROCESSES = 512
PIP = ["install", "--quiet", "--no-input", "--no-cache-dir", "--disable-pip-version-check"]
NPM = ["install", "--ignore-scripts", "--no-audit", "--no-fund", "--no-update-notifier"]
# What the two need to find the operator's index. A build sees no provider key.
PASSED_ON = re.compile(
    r"(pip|npm_config|xdg_config)_.*|.*_(proxy|CA_BUNDLE)|NODE_EXTRA_CA_CERTS|SSL_CERT_(FILE|DIR)"
    r"|HOME|PATH",
    re.IGNORECASE,
)
PIP_SETTING = re.compile(
    r"(?m)^(global|install|:env:)"
    r"\.(index-url|extra-index-url|find-links|no-index|trusted-host|cert)='(.*)'$"
)
PORTS = {"http": 80, "https": 443}
PYPI = "https://pypi.org/simple"
PYPI_FILES = "https://files.pythonhosted.org"


class InstallTarget(NamedTuple):
    home: Path
    env: Path
    """The package's environment: all that a confined installer can write."""
    confined_by: ResolvedConfig | None
    """None installs on the host."""


def pip(requirements: list[str], target: InstallTarget) -> None:
    if not (spec := find_spec("pip")) or not spec.origin:
        raise RoostError("pip is missing from Roost's own environment. Install Roost again.")
    program = Path(spec.origin).parent
    arguments = ["-I", str(program), *PIP, f"--target={target.env / 'python'}", "--", *requirements]
    if not target.confined_by:
        asyncio.run(_run("pip", [sys.executable, *arguments], _operators_variables(), target))
        return
    listed = PIP_SETTING.findall(_ask([sys.executable, "-I", str(program), "config", "list"]))
    listed.sort(key=lambda found: ("global", "install", ":env:").index(found[0]))
    env = {"PIP_INDEX_URL": PYPI}
    for _, key, value in listed:
        env[f"PIP_{key.upper().replace('-', '_')}"] = value.replace("\\n", " ")
    asyncio.run(_pip_confined(program, arguments, env, target))


def npm(pinned: str, target: InstallTarget) -> None:
    if not (program := shutil.which("npm")):
        raise RoostError(f"Installing {pinned} needs npm. Install Node.js.")
    # For a git dependency npm runs `prepare`, which --ignore-scripts does not always stop.
    options = [f"--prefix={target.env}", "--cache=cache", "--git=false", "--loglevel=error"]
    command = ["npm", *NPM, *options, "--", pinned]
    if not target.confined_by:
        asyncio.run(_run("npm", command, _operators_variables(), target))
        return
    url, settings = (_ask([program, "config", "get", key]) for key in ("registry", "userconfig"))
    asyncio.run(_npm_confined(command, npm_index(url.strip(), Path(settings.strip())), target))


async def _pip_confined(
    program: Path, arguments: list[str], env: dict[str, str], target: InstallTarget
) -> None:
    files = [program, *([Path(env["PIP_CERT"])] if "PIP_CERT" in env else [])]
    async with open_relay(env.get("PIP_CERT")) as relay:
        urls = []
        for name in ("PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL", "PIP_FIND_LINKS"):
            indexes = (
                pip_index(one, name == "PIP_FIND_LINKS") for one in env.get(name, "").split()
            )
            own = [_address(index, relay) for index in indexes]
            env[name] = " ".join(own)
            urls += own
        confinement = _confine(target, [*urls, PYPI_FILES], files)
        await _run("pip", [python(confinement), *arguments], env, target, confinement, relay)


async def _npm_confined(command: list[str], index: Index, target: InstallTarget) -> None:
    certificates = os.environ.get("NODE_EXTRA_CA_CERTS")
    async with open_relay(certificates) as relay:
        url = _address(index, relay)
        env = {"npm_config_registry": url}
        env |= {"NODE_EXTRA_CA_CERTS": certificates} if certificates else {}
        confinement = _confine(target, [url], [Path(certificates)] if certificates else [])
        await _run("npm", command, env, target, confinement, relay)


def _address(index: Index, relay: IndexRelay) -> str:
    """Gives an index's address for the sandbox, whose builds must see no password or folder."""
    is_private = index.authorization or index.url.startswith("file:")
    return relay.share(index) if is_private else index.url


def _confine(target: InstallTarget, indexes: list[str], files: list[Path]) -> Confinement:
    """Describes a sandbox that reaches only the operator's indexes, even at a private address."""
    assert target.confined_by
    own = [urlsplit(url) for url in indexes]
    confinement = confine(
        target.confined_by,
        target.home,
        writable=[target.env],
        readable=files,
        network=[url.hostname or "" for url in own],
        memory_mb=MEMORY_MB,
        processes=PROCESSES,
    )
    listed = [url.netloc if url.port else f"{url.netloc}:{PORTS[url.scheme]}" for url in own]
    return confinement.model_copy(update={"private_addresses": listed})


async def _run(
    name: str,
    command: list[str],
    env: dict[str, str],
    target: InstallTarget,
    confinement: Confinement | None = None,
    relay: IndexRelay | None = None,
) -> None:
    launcher, scratch = Launcher(str(target.env)), target.env / "scratch"
    scratch.mkdir()
    async with AsyncExitStack() as stack:
        socket = await stack.enter_async_context(egress(confinement)) if confinement else None
        stack.push_async_callback(launcher.end, name)
        process = await launcher.start(
            command,
            tag=name,
            cwd=scratch,
            home=scratch,
            env=env | {"TMPDIR": str(scratch)},
            stderr=subprocess.STDOUT,
            confinement=confinement,
            socket=socket,
        )
        said = b""
        try:
            async with asyncio.timeout(INSTALL_SECONDS):
                while process.stdout and (chunk := await process.stdout.read(2**16)):
                    said = (said + chunk)[-1500:]
                failed = bool(await process.wait())
        except TimeoutError:
            failed, said = True, b"It took more than %d seconds." % INSTALL_SECONDS
    shutil.rmtree(scratch, ignore_errors=True)
    if failed:
        cause = without_credentials(" ".join(said.decode(errors="replace").split()))
        cause = " ".join([*sorted(relay.problems if relay else ()), cause])
        why = f"{name} could not install the dependencies, so nothing changed. {cause}"
        raise RoostError(printable(why), "dependencies_failed")


def _operators_variables() -> dict[str, str]:
    return {key: value for key, value in os.environ.items() if PASSED_ON.fullmatch(key)}


def _ask(command: list[str]) -> str:
    """Runs a command in an empty folder, as the working one may hold a package's own settings."""
    with tempfile.TemporaryDirectory() as empty:
        done = subprocess.run(
            command, cwd=empty, env=_operators_variables(), capture_output=True, text=True
        )
    if done.returncode:
        why = f"The index's address could not be read: {without_credentials(done.stderr[-500:])}"
        raise RoostError(printable(why))
    return done.stdout
