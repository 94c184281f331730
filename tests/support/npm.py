"""Installs the tests' tools from npm, each set into a folder of its own."""

import asyncio
import contextlib
import os
import subprocess

from roost.config.data.programs import installed_in
from roost.core.errors import RoostError
from roost.runtimes.programs.install import package_version
from roost.runtimes.programs.node import install_node
from support.needs import CACHE

NODE_FOLDER = installed_in(CACHE, "node") / "bin"


def has(folder, package, version):
    return package_version(folder / "node_modules" / package) == version


def install(folder, versions):
    if all(has(folder, *pair) for pair in versions.items()):
        return
    # The test that needs one says that it is missing.
    with contextlib.suppress(RoostError, OSError, subprocess.CalledProcessError):
        asyncio.run(install_node(CACHE))
        packages = [f"{name}@{version}" for name, version in versions.items()]
        options = [f"--prefix={folder}", "--ignore-scripts", "--no-audit", "--no-fund", "--silent"]
        path = f"{NODE_FOLDER}{os.pathsep}{os.environ['PATH']}"
        subprocess.run(["npm", "install", *options, *packages], env=os.environ | {"PATH": path})
