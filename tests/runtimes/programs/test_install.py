import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

from roost.core.errors import RoostError
from roost.runtimes.programs import node
from roost.runtimes.programs.locate import locate, problem
from support.indexes import Site
from support.needs import CACHE
from support.runtimes import script


@pytest.mark.agents
def test_an_install_happens_once_sees_no_key_and_leaves_the_users_home_alone(
    home, registry, runtimes, tmp_path, monkeypatch
):
    monkeypatch.setenv("GEMINI_API_KEY", "sk-4f9a77")
    registry(f'touch $HOME/litter; echo "key=$GEMINI_API_KEY" >> {tmp_path}/seen')
    with ThreadPoolExecutor() as pool:
        done = list(pool.map(lambda _: runtimes("install", "gemini"), range(2)))
    assert [one.returncode for one in done] == [0, 0], done
    assert (tmp_path / "seen").read_text() == "key=\n"
    assert locate(home, "gemini", None).command.startswith(f"{home}/runtimes/gemini/")
    assert sorted(path.name for path in Path.home().iterdir()) == [".config", ".npmrc", "roost"]


@pytest.mark.agents
def test_a_failed_install_keeps_the_old_one_and_a_good_one_replaces_it(home, registry, runtimes):
    old = home / "runtimes/gemini/old"
    old.mkdir(parents=True)
    registry("echo no room >&2; exit 1")
    failed = runtimes("install", "gemini")
    assert failed.returncode == 1 and "no room" in failed.stderr
    assert old.exists() and not list(home.glob("runtimes/*.partial"))
    registry("true")
    assert runtimes("install", "gemini").returncode == 0
    assert not old.exists() and problem(home, "gemini", None) is None


@pytest.mark.agents
def test_with_no_node_and_no_npm_roost_fetches_its_own(
    home, registry, runtimes, tmp_path, monkeypatch
):
    (home / "runtimes/node").unlink()
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/sh").symlink_to("/bin/sh")
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    registry(f"node --version > {tmp_path}/seen")
    done = runtimes("install", "gemini")
    assert done.returncode == 0, done.stderr
    assert f"Fetching Node {node.MAJOR}" in done.stderr
    assert (tmp_path / "seen").read_text().startswith(f"v{node.MAJOR}.")
    assert sorted(path.name for path in Path.home().iterdir()) == [".config", ".npmrc", "roost"]


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    """The address of the user's mirror, which holds no package."""
    monkeypatch.setenv("no_proxy", f"127.0.0.1,{os.environ.get('no_proxy', '')}")
    with closing(Site(tmp_path / "mirror")) as site:
        yield site.url


@pytest.fixture
def index(mirror, monkeypatch):
    for name in [name for name in os.environ if name.startswith(("PIP_", "UV_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    return f"{mirror}/simple"


@pytest.mark.slow
@pytest.mark.parametrize("setting", ["PIP_INDEX_URL", "UV_DEFAULT_INDEX"])
async def test_the_users_index_is_asked_and_a_failure_keeps_the_old_node(
    home, index, setting, monkeypatch
):
    monkeypatch.setenv(setting, index)
    old = script(home / "runtimes/node/bin/node", "#!/bin/sh\necho v22.0.0")
    with pytest.raises(RoostError, match="pip could not fetch") as raised:
        await node.install_node(home)
    assert index in str(raised.value)
    assert "v22.0.0" in old.read_text() and not list(home.glob("runtimes/*.partial"))


@pytest.mark.agents
async def test_node_is_asked_of_the_users_conda_mirror(home, mirror, monkeypatch):
    monkeypatch.setenv("CONDA_CHANNEL_ALIAS", mirror)
    with pytest.raises(RoostError, match="could not be fetched from conda-forge") as raised:
        await node.install_node(home)
    assert mirror in str(raised.value)
    assert not (home / "runtimes/node").exists()


@pytest.mark.agents
def test_where_node_cannot_be_fetched_a_new_enough_one_of_the_machine_serves(
    home, registry, index, runtimes, monkeypatch
):
    (home / "runtimes/node").unlink()
    monkeypatch.setenv("PIP_INDEX_URL", index)
    monkeypatch.setenv("PATH", f"{CACHE}/runtimes/node/bin:{os.defpath}")
    registry("true")
    assert runtimes("install", "gemini").returncode == 0
    assert problem(home, "gemini", None) is None and not (home / "runtimes/node").exists()


def test_an_unknown_name_is_refused_with_a_suggestion(home, runtimes):
    refused = runtimes("install", "codx")
    assert refused.returncode == 1 and "Did you mean `codex`" in refused.stderr
    assert not home.exists()
