"""Other people's emulators of chat services, installed once into .cache/ from npm."""

import contextlib
import os
import subprocess

import pytest

from roost.config.data.programs import installed_in
from roost.core.errors import RoostError
from roost.runtimes.programs.install import package_version
from support.needs import CACHE, check_mark
from support.runtimes import link_node

FOLDER = CACHE / "emulators"
NODE_FOLDER = installed_in(CACHE, "node") / "bin"
# The latest `emulate` is another project.
VERSIONS = {"emulate": "0.12.2", "@openclaw/crabline": "0.1.29"}


def install_all():
    if all(map(_is_installed, VERSIONS)):
        return
    # The test that needs one says that it is missing.
    with contextlib.suppress(RoostError, OSError, subprocess.CalledProcessError):
        link_node()
        packages = [f"{name}@{version}" for name, version in VERSIONS.items()]
        options = [f"--prefix={FOLDER}", "--ignore-scripts", "--no-audit", "--no-fund", "--silent"]
        path = f"{NODE_FOLDER}{os.pathsep}{os.environ['PATH']}"
        subprocess.run(["npm", "install", *options, *packages], env=os.environ | {"PATH": path})


@contextlib.contextmanager
def running(package, script, *arguments):
    """Runs a JavaScript module that imports the package. Gives the process, with text pipes."""
    check_mark("emulators")
    if not _is_installed(package):
        pytest.skip(f"npm has not installed {package}. Run it with scripts/test.")
    command = [NODE_FOLDER / "node", "--input-type=module", "--eval", script, *arguments]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=FOLDER, env={}, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def _is_installed(package):
    return package_version(FOLDER / "node_modules" / package) == VERSIONS[package]
