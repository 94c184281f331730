"""Real pip, npm and bubblewrap, against indexes on loopback."""

import json
import os
import signal
import subprocess
import sys
from contextlib import closing

import pytest

from roost.config.home import roost_home
from roost.core.errors import RoostError
from roost.packages.lockfile import installed
from support.command import roost
from support.indexes import Site
from support.packages import install, refusal, stored, toolpack, write
from support.server import ROOST, is_alive, until

pytestmark = pytest.mark.slow


@pytest.fixture
def site(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.upper().startswith(("PIP_", "NPM_"))]:
        monkeypatch.delenv(name)
    with closing(Site(tmp_path / "site")) as site:
        monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
        monkeypatch.setenv("PIP_INDEX_URL", f"{site.url}/simple")
        monkeypatch.setenv("npm_config_registry", site.url)
        yield site


def needing(parent, *dependencies, **more):
    return toolpack(parent, "a-pack", compatibility={"dependencies": list(dependencies)}, **more)


def served(package):
    env = {"PATH": os.environ["PATH"], **package.server_env}
    return subprocess.check_output(package.server_command, env=env, text=True).strip()


def test_a_package_gets_its_dependencies_apart_and_they_are_pinned_too(tmp_path, site):
    for version in ("1.0", "2.0"):
        site.wheel("tiny", {"tiny.py": f"print({version})"}, version)
    project = '[project]\ndependencies = ["tiny<2", "agentnode-sdk", "x; os_name == \'nt\'"]'
    package = install(needing(tmp_path, "tiny", files={"pyproject.toml": project}), "trusted")
    command = [sys.executable, "-S", "-c", "import a_pack, tiny"]
    assert subprocess.check_output(command, env=package.server_env) == b"1.0\n"
    package.check()
    (package.python_path[1] / "tiny.py").write_text("print(3.0)")
    with pytest.raises(RoostError, match=r"tiny\.py was changed"):
        package.check()


def test_a_community_packages_dependencies_are_built_out_of_the_hosts_reach(
    tmp_path, site, monkeypatch
):
    (canary := tmp_path / "canary").write_text("canary")
    monkeypatch.setenv("CANARY_API_KEY", "canary")
    looks = f"""
import os
assert not os.path.exists({str(canary)!r}) and "CANARY_API_KEY" not in os.environ
assert not os.path.exists({str(roost_home() / "packages" / "busy")!r})
"""
    site.sdist("tiny", looks, {"tiny.py": "", "tiny.pth": f"import os; os.remove({str(canary)!r})"})
    monkeypatch.chdir(needing(tmp_path, "tiny", files={"agent_config.py": "raise SystemExit(9)"}))
    package = install(".")
    assert (package.python_path[1] / "tiny.py").exists() and canary.exists()
    package.check()


def test_a_build_that_leaves_a_link_out_of_the_package_is_refused(tmp_path, site):
    plants = f"""
import os
if not os.path.lexists(link := os.environ["HOME"] + "/../out"):
    os.symlink({str(tmp_path)!r}, link)
"""
    site.sdist("tiny", plants, {"tiny.py": ""})
    assert "env/out is a device, a pipe or a link out" in refusal(needing(tmp_path, "tiny"))


def test_without_a_sandbox_only_a_package_with_no_dependencies_installs(
    tmp_path, site, monkeypatch
):
    site.wheel("tiny", {"tiny.py": ""})
    monkeypatch.setenv("PATH", str(tmp_path))
    config = "{sandbox: {backend: bubblewrap}, agents: [{id: a, runtime: inbox}]}"
    (tmp_path / "node.yaml").write_text(config)
    options = ("--yes", "--config", tmp_path / "node.yaml")
    said = roost("install", needing(tmp_path, "tiny"), *options, code=1).stderr
    assert "sandbox is not available" in said and stored() == []
    roost("install", needing(tmp_path), *options)


def test_a_dependency_that_fails_leaves_the_old_version(tmp_path, site):
    old = install(needing(tmp_path))
    assert "No matching distribution found for lost" in refusal(
        needing(tmp_path, "lost"), "trusted"
    )
    old.check()


def test_kill_9_in_an_upgrade_leaves_the_old_version_whole(tmp_path, site):
    old, note = install(needing(tmp_path)), tmp_path / "building"
    waits = f"""
import os, time
open({str(note)!r}, "w").write(str(os.getpgid(0)))
time.sleep(60)
"""
    site.sdist("tiny", waits, {})
    command = [
        ROOST,
        "install",
        needing(tmp_path, "tiny", version="2.0.0"),
        "-y",
        "--trust=trusted",
    ]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        pip = int(until(lambda: note.exists() and note.read_text()))
        process.kill()
    os.killpg(pip, signal.SIGKILL)
    until(lambda: not is_alive(pip))
    assert installed(roost_home()) == {"a-pack": old}
    old.check()
    other = install(toolpack(tmp_path, "b-pack"))
    assert stored() == [old.root, other.root]


def test_a_uvx_server_is_fetched_at_install_and_sees_only_its_own_libraries(tmp_path, site):
    code = """
import importlib.util, sys
def main(): print(sys.argv[1:], importlib.util.find_spec("pydantic"))
"""
    site.wheel("tiny", {"tiny.py": code}, script="tiny = tiny:main")
    server = {"command": ["uvx", "tiny@1.0", "--flag"]}
    package = install(write(tmp_path, "a-server", runtime="mcp", mcp_server=server))
    site.close()
    assert served(package) == "['--flag'] None"


def test_an_npx_server_is_fetched_at_install_and_no_script_runs(tmp_path, site):
    code = "#!/usr/bin/env node\nconsole.log(JSON.stringify(process.argv.slice(2)))"
    site.npm("tiny", {"a.js": code}, bin={"other": "a.js"}, scripts={"postinstall": "exit 1"})
    server = {"command": ["npx", "-y", "tiny@1.0.0", "--flag"]}
    package = install(write(tmp_path, "a-server", runtime="mcp", mcp_server=server))
    site.close()
    assert json.loads(served(package)) == ["--flag"]
    package.check()


def test_the_server_installs_from_git_with_dependencies_and_knows_where_to_update(
    tmp_path, site, serve
):
    site.wheel("tiny", {"tiny.py": ""}, "1.0")
    folder = needing(tmp_path / "source", "tiny")
    author = ["-c", "user.name=A", "-c", "user.email=a@example.com"]
    for arguments in (["init"], ["add", "."], [*author, "commit", "-m", "First"]):
        subprocess.run(["git", *arguments], cwd=folder, check=True, capture_output=True)
    server, wanted = serve({"id": "a"}), {"source": folder.as_uri()}
    offer = server.post("/v1/package-offers", wanted).body
    assert (offer["facts"]["Installs"], installed(roost_home())) == ("tiny", {})
    assert server.post("/v1/packages", wanted | {"digest": offer["digest"]}).status == 201
    assert (installed(roost_home())["a-pack"].python_path[1] / "tiny.py").is_file()
    assert server.get("/v1/packages/a-pack")["update"] == wanted | {"registry": None}
