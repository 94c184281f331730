"""Fetches the Node that coding agents run on, with its npm, from conda-forge.

The copies of Node on the Python and npm registries are strangers' builds. The conda client is too
large to be a dependency of Roost, so pip fetches it for the time of the install.
"""

import os
import re
import sys
from pathlib import Path

from roost.config.data.programs import installed_in, node_version
from roost.core.errors import RoostError
from roost.runtimes.programs.installing import (
    Report,
    Step,
    ignore,
    put_in_place,
    run_installer,
    scratch_folder,
)

MAJOR = 24
CLIENT = "py-rattler==0.30.0"
CONDA_INSTALL = Path(__file__).with_name("conda_install.py")
# What pip and the conda client need to reach the user's mirrors.
PASSED_ON = re.compile(
    r"(pip|xdg_config)_.*|.*_(proxy|CA_BUNDLE)|SSL_CERT_(FILE|DIR)|HOME|NETRC|PATH"
    r"|LD_LIBRARY_PATH|PYTHONUSERBASE|CONDA_CHANNEL_ALIAS",
    re.IGNORECASE,
)
PIP_OPTIONS = (
    "--only-binary=:all: --no-deps --no-compile --no-user --no-cache-dir "
    "--no-input --disable-pip-version-check --root-user-action=ignore --progress-bar=raw"
)


async def install_node(home: Path, report: Report = ignore) -> None:
    """Installs it in ROOST_HOME/runtimes/node, unless that is as new. Raises `RoostError`."""
    target = installed_in(home, "node")
    async with scratch_folder(home, "node", report) as scratch:
        if not _is_current(target):
            await _fetch_client(scratch, report)
            put_in_place(await _build(scratch, target, report), target, scratch)


def _is_current(folder: Path) -> bool:
    return (node_version(str(folder / "bin/node")) or ()) >= (MAJOR,)


async def _fetch_client(scratch: Path, report: Report) -> None:
    doing = "Fetching the installer for Node"

    def is_progress(line: str) -> bool:
        if found := re.fullmatch(r"Progress (\d+) of (\d+)", line):
            done, total = map(int, found.groups())
            report(Step(doing, done / total if total else None, f"{done // 10**6} MB"))
        return bool(found)

    report(Step(doing))
    pip = [sys.executable, "-u", "-m", "pip", "install", *PIP_OPTIONS.split()]
    command = [*pip, "--target=client", CLIENT]
    if (
        said := await run_installer(command, scratch, _variables(scratch), is_progress)
    ) is not None:
        advice = "Check your network and pip's index setting."
        raise RoostError("\n".join([f"pip could not fetch {CLIENT}. {advice}", *said[-12:]]))


async def _build(scratch: Path, target: Path, report: Report) -> Path:
    name, built = f"Node {MAJOR}", scratch / "prefix"
    report(Step(f"Fetching {name}"))
    arguments = [f"nodejs={MAJOR}", str(built), str(target.absolute())]
    command = [sys.executable, "-P", str(CONDA_INSTALL), *arguments]
    env = _variables(scratch) | {"PYTHONPATH": str(scratch / "client")}
    if (said := await run_installer(command, scratch, env, lambda _: False)) is not None:
        advice = "Check your network, or name a mirror in CONDA_CHANNEL_ALIAS."
        why = f"{name} could not be fetched from conda-forge. {advice}"
        raise RoostError("\n".join([why, *said[-1:]]))
    if not _is_current(built):
        raise RoostError(f"{name} was fetched, and does not start on this machine.")
    return built


def _variables(scratch: Path) -> dict[str, str]:
    env = {key: value for key, value in os.environ.items() if PASSED_ON.fullmatch(key)}
    # Someone who installed Roost with uv may have told only uv of their index.
    if index := os.environ.get("UV_DEFAULT_INDEX") or os.environ.get("UV_INDEX_URL"):
        env.setdefault("PIP_INDEX_URL", re.sub(r"^[\w.-]+=", "", index))
    return env | {"TMPDIR": str(scratch)}
