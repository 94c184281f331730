"""Other people's client libraries, installed once into .cache/, apart from Roost's environment."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from uv import find_uv_bin

from support import npm
from support.needs import CACHE, check_mark

PYTHON, NODE = CACHE / "clients" / "python", CACHE / "clients" / "node"
PYTHON_VERSIONS = {
    "openai": "3.76.1",
    "openai-agents": "0.30.0",
    "langchain-core": "1.9.8",
    "langchain-openai": "1.8.11",
}
NODE_VERSIONS = {
    "ai": "7.1.5",
    "@ai-sdk/openai": "4.0.133",
    "zod": "4.6.7",
    "@a2a-js/sdk": "0.3.14",
}


def install_all():
    npm.install(NODE, NODE_VERSIONS)
    if not _has_python_clients():
        uv, pins = find_uv_bin(), [f"{name}=={pin}" for name, pin in PYTHON_VERSIONS.items()]
        subprocess.run([uv, "venv", "-q", "--clear", "-p", sys.executable, PYTHON])
        subprocess.run([uv, "pip", "install", "-q", "-p", PYTHON, *pins])


def _has_python_clients():
    names = (f"{name.replace('-', '_')}-{pin}" for name, pin in PYTHON_VERSIONS.items())
    return all(any(PYTHON.glob(f"lib/*/site-packages/{name}.dist-info")) for name in names)


def run(script: Path, **env):
    """Runs a Python or JavaScript program with only these variables. Gives the JSON it prints."""
    check_mark("clients")
    if script.suffix == ".py":
        is_installed, command = _has_python_clients(), [PYTHON / "bin" / "python", "-P", script]
    else:
        is_installed = all(npm.has(NODE, *pair) for pair in NODE_VERSIONS.items())
        command = [npm.NODE_FOLDER / "node", "--input-type=module", "--eval", script.read_text()]
    if not is_installed:
        pytest.skip("The client libraries are not installed. Run it with scripts/test.")
    env |= {"HOME": os.environ["HOME"]}
    done = subprocess.run(command, cwd=NODE, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-4000:]
    return json.loads(done.stdout)
