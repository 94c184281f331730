"""Other people's emulators of chat services, installed once into .cache/ from npm."""

import contextlib
import subprocess

import pytest

from support import npm
from support.needs import CACHE, check_mark

FOLDER = CACHE / "emulators"
# The latest `emulate` is another project.
VERSIONS = {"emulate": "0.12.2", "@openclaw/crabline": "0.1.29"}


def install_all():
    npm.install(FOLDER, VERSIONS)


@contextlib.contextmanager
def running(package, script, *arguments):
    """Runs a JavaScript module that imports the package. Gives the process, with text pipes."""
    check_mark("emulators")
    if not npm.has(FOLDER, package, VERSIONS[package]):
        pytest.skip(f"npm has not installed {package}. Run it with scripts/test.")
    command = [npm.NODE_FOLDER / "node", "--input-type=module", "--eval", script, *arguments]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=FOLDER, env={}, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()
