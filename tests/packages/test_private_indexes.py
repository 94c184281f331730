"""A community package's dependencies from the owner's own indexes, with real pip and npm."""

import asyncio
import base64
import os
import subprocess
from contextlib import closing
from pathlib import Path

import pytest

from support.indexes import Site
from support.model import call
from support.packages import install, refusal, toolpack, write
from support.running import SANDBOX_ON, node_of

pytestmark = pytest.mark.slow

SIGNED_IN = "Basic " + base64.b64encode(b"me:c@nary").decode()
# The build tries what the password would open on that server.
CURIOUS = """
import os, urllib.error, urllib.request
assert "nary" not in str(os.environ)
index = os.environ["PIP_INDEX_URL"]
assert b"tiny" in urllib.request.urlopen(index + "tiny/").read()
for path in ("../private.zip", "%2e%2e/private.zip", "tiny/../../private.zip", "..%2fprivate.zip"):
    try:
        urllib.request.urlopen(index + path)
    except urllib.error.HTTPError:
        continue
    raise SystemExit(path)
"""


@pytest.fixture
def site(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.upper().startswith(("PIP_", "NPM_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    with closing(Site(tmp_path / "site", SIGNED_IN)) as site:
        yield site


def needing(parent, *dependencies, code=""):
    return toolpack(parent, "a-pack", code, compatibility={"dependencies": list(dependencies)})


def test_an_index_with_a_password_serves_a_build_that_never_sees_it(tmp_path, site, monkeypatch):
    site.sdist("tiny", CURIOUS, {"tiny.py": ""})
    site.put("private.zip", b"private")
    monkeypatch.setenv("PIP_INDEX_URL", site.url.replace("//", "//me:c%40nary@") + "/simple")
    assert (install(needing(tmp_path, "tiny")).python_path[1] / "tiny.py").exists()
    monkeypatch.setenv("PIP_INDEX_URL", site.url.replace("//", "//me:wrong@") + "/simple")
    why = refusal(needing(tmp_path, "tiny"))
    assert f"{site.url}/simple answered 401" in why and "wrong" not in why


async def test_dependencies_come_from_netrc_and_folders_and_their_programs_are_on_the_path(
    model, tmp_path, site, monkeypatch
):
    for name in ("signed", "listed", "loose"):
        site.wheel(
            name, {f"{name}.py": f"def main(): print('{name}')"}, script=f"{name}={name}:main"
        )
    folder = tmp_path / "index"
    (folder / "listed").mkdir(parents=True)
    (site.folder / "simple/loose").rename(tmp_path / "wheels")
    (site.folder / "simple/listed").rename(tmp_path / "files")
    (folder / "listed/index.html").write_text(
        "<a href='../../files/listed-1.0-py3-none-any.whl'>a</a>"
    )
    (Path.home() / ".netrc").write_text("machine 127.0.0.1 login me password c@nary\n")
    monkeypatch.setenv("PIP_INDEX_URL", f"{site.url}/simple")
    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", folder.as_uri())
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path / "wheels"))
    code = "import subprocess\ndef run(): return subprocess.getoutput('signed; listed; loose')"
    await asyncio.to_thread(install, needing(tmp_path, "signed", "listed", "loose", code=code))
    for backend in ("bubblewrap", "landlock"):
        settings = SANDBOX_ON | {"sandbox": {"backend": backend}}
        async with node_of(model, {"id": "a", "packs": ["a-pack"]}, **settings) as node:
            said = (await node.run("a", call("pack__a-pack__run"))).text
        assert said == "result: signed\nlisted\nloose"


def test_an_npm_server_comes_from_a_registry_with_a_token(tmp_path, site, monkeypatch):
    site.authorization = "Bearer canary"
    site.npm("tiny", {"a.js": "#!/usr/bin/env node\nconsole.log('served')"}, bin={"tiny": "a.js"})
    settings = f"registry={site.url}/\n{site.url.removeprefix('http:')}/:_authToken=${{NPM_KEY}}\n"
    (Path.home() / ".npmrc").write_text(settings)
    monkeypatch.setenv("NPM_KEY", "canary")
    server = {"command": ["npx", "-y", "tiny@1.0.0"]}
    package = install(write(tmp_path, "a-server", runtime="mcp", mcp_server=server))
    assert subprocess.check_output(package.server_command) == b"served\n"
    files = (path for path in package.root.rglob("*") if path.is_file())
    assert not any(b"canary" in path.read_bytes() for path in files)
