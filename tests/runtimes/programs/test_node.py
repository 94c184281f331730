"""A coding agent runs on Roost's Node, and its commands get the project's.

Pi is the hardest case, since it is a Node script that another Node script starts.
tests/sandbox/test_claim.py tries every agent in bubblewrap.
"""

import tempfile
from pathlib import Path

import pytest

from support.agents import agent, offline, shell
from support.needs import CACHE
from support.restricted import WITHOUT_NAMESPACES
from support.runtimes import script
from support.sandboxes import podman
from support.server import until

pytestmark = pytest.mark.agents

PODMAN = pytest.param("podman", marks=pytest.mark.programs("podman", "runc"))


@pytest.fixture
def short_path():
    """Podman refuses a folder whose path is as long as tmp_path's."""
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder)


@pytest.mark.parametrize("backend", ["landlock", PODMAN])
def test_the_projects_node_wins_in_the_agents_commands(backend, tmp_path, short_path):
    section, path = {"backend": backend}, f"{tmp_path}/tools/bin:/usr/bin:/bin"
    folder = tmp_path / "tools/bin"
    if backend == "podman":
        section, path = podman(short_path, CACHE / "runtimes/node/bin/node")
        folder = short_path / "rootfs/usr/bin"
    script(folder / "node", "#!/bin/sh\necho v12.0.0")  # No agent could run on it.
    script(tmp_path / "shop/test.js", "#!/usr/bin/env node\n")
    coder = agent("pi", sandbox="required", permissionMode="auto", cwd="shop")
    with offline() as network:
        network.enter += WITHOUT_NAMESPACES if backend == "landlock" else []
        config = network.model.config(coder, sandbox=section)
        env = {"PATH": path, "ROOST_AGENT_IDLE_SECONDS": "0"}
        server = network.serve(tmp_path, config, "pi", env=env)
        command = "node --version > said; ./test.js >> said"
        run = server.run("pi", f"{shell('pi', command)} [[say done]]")
        assert (run["state"], run["text"]) == ("completed", "done"), run["error"]
        # A container that is killed with the network leaves a mount behind.
        until(lambda: not list(short_path.glob("storage/vfs-containers/*/userdata")))
    assert (tmp_path / "shop/said").read_text() == "v12.0.0\nv12.0.0\n"
