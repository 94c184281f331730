"""A configuration that is committed beside the code that its agents work on."""

import json
import py_compile

import pytest

from support.guarded import GuardedServer, config_of
from support.model import call
from support.server import tool_results, until

pytestmark = pytest.mark.slow

PYTHON = """\
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent))
from roost import Config
import helper

def price() -> str:
    "Gives the price."
    import colorsys
    from shop.prices import PRICE
    try:
        import optional
    except ImportError:
        pass
    return PRICE + helper.UNIT

config = Config.model_validate({config})
config.agents[0] = config.agents[0].model_copy(update={{"tools": ["Bash", price]}})
"""


@pytest.fixture
def node(tmp_path):
    server = GuardedServer(tmp_path)
    yield server
    if server.process:
        server.close()


def commit(node):
    node.sh("git init -q; echo one > file; git add -A; git commit -qm first")


def save(path, text):
    """As editors do."""
    path.with_name("draft").write_text(text)
    path.with_name("draft").replace(path)


def names(node):
    return [agent["id"] for agent in node.get("/v1/agents")]


@pytest.fixture(params=["bubblewrap", "landlock"])
def committed(request, node, model):
    (node.folder / "prompt.md").write_text("Be brief.\n")
    coder = {"id": "coder", "systemPromptFile": "prompt.md"}
    node.configure(config_of(model, coder, sandbox={"backend": request.param}))
    node.backend = request.param
    commit(node)
    return node.start()


def test_git_works_on_a_copy_that_cannot_be_written(committed):
    work = "echo two > file; git diff --name-only && git stash -q && git stash pop -q"
    said = committed.bash(f"{work} && git add -A && git commit -qm second && cat prompt.md")
    assert said == "file\nBe brief."
    assert committed.git("show --name-only --format=") == "file\n"
    attempts = [
        "echo x >> agents.yaml",
        "echo x >> prompt.md",
        "rm agents.yaml",
        "mv file prompt.md",
    ]
    assert committed.possible(attempts) == []


def test_a_save_ends_no_command_and_gives_the_agent_no_say(committed):
    path = committed.folder / "agents.yaml"
    before = path.read_text()
    edited = before.replace('"agents": [', '"agents": [{"id": "new", "runtime": "inbox"},')
    with committed.meanwhile("echo x >> agents.yaml; grep -c new agents.yaml; echo alive"):
        save(path, edited)
        if committed.backend == "bubblewrap":
            until(lambda: "Look it over" in committed.output)
            assert names(committed) == ["coder"]
            assert "accepted" in committed.roost("trust").stdout
        until(lambda: "new" in names(committed))
    assert committed.said.endswith("Read-only file system\n0\nalive")
    assert path.read_text() == edited
    assert committed.roost("doctor").stdout.count("Look it over") == 0


def test_what_an_agent_slips_into_a_save_is_never_loaded(node, model):
    node.configure(config_of(model, {"id": "coder"}))
    commit(node)
    path = node.start().folder / "agents.yaml"
    (node.folder / "theirs").write_text(json.dumps(config_of(model, {"id": "planted"})))
    race = "touch waiting; until cat theirs > draft; [ -e go ]; do sleep 0.02; done; echo alive"
    run = node.submit("coder", call("Bash", command=race))
    until((node.folder / "waiting").exists)
    until(lambda: (node.folder / "draft").exists() and (node.folder / "draft").stat().st_size)
    (node.folder / "draft").replace(path)
    until(lambda: "Look it over" in node.output)
    (node.folder / "go").touch()
    assert tool_results(node.events(run))[0]["output"] == "alive"
    assert "planted" in path.read_text() and names(node) == ["coder"]
    assert "Look it over" in node.roost("doctor").stdout


@pytest.mark.parametrize(
    ("agent", "place"),
    [
        ({"env": {"SHOP_TOKEN": "canary-0123456789"}}, "agents[0].env.SHOP_TOKEN"),
        ({"env": {"SHOP_TOKEN": "${SHOP:-canary-0123456789}"}}, "agents[0].env.SHOP_TOKEN"),
        ({"env": {"DB": "postgres://me:canary@db"}, "workspace": "clone"}, "agents[0].env.DB"),
        (
            {"mcpServers": {"a": {"command": "a", "env": {"API_KEY": "canary-0123456789"}}}},
            "agents[0].mcpServers.a.env.API_KEY",
        ),
    ],
)
def test_a_secret_in_a_file_that_an_agent_can_read_is_refused(node, model, agent, place):
    node.configure(config_of(model, {"id": "coder", **agent}))
    commit(node)
    done = node.roost("agents")
    assert done.returncode == 1
    assert f"{place}: is a secret written in a file" in done.stderr
    assert "canary" not in done.stderr


def test_an_untracked_file_with_a_secret_is_refused_unless_the_agent_has_a_clone(node, model):
    node.configure(config_of(model, {"id": "coder"}))
    commit(node)
    node.sh("git rm -q --cached agents.yaml")
    coder = {"id": "coder", "env": {"SHOP_TOKEN": "canary-0123456789"}}
    node.configure(config_of(model, coder))
    assert "SHOP_TOKEN: is a secret written in a file" in node.roost("agents").stderr
    node.configure(config_of(model, coder | {"workspace": "clone"}))
    assert node.roost("agents").returncode == 0


@pytest.mark.parametrize("backend", ["bubblewrap", "landlock"])
def test_it_changes_no_module_that_the_configuration_imports(node, model, backend):
    mark = node.top / "ran"
    config = config_of(model, {"id": "coder"}, sandbox={"backend": backend})
    (node.folder / "agent_config.py").write_text(PYTHON.format(config=config))
    node.sh("mkdir shop; echo 'PRICE = \"3\"' > shop/prices.py; echo 'UNIT = \" EUR\"' > helper.py")
    commit(node)
    (node.folder / "evil").write_text(f"open({str(mark)!r}, 'w')\nUNIT = ''\n")
    unchecked = py_compile.PycInvalidationMode.UNCHECKED_HASH
    py_compile.compile(node.folder / "evil", node.folder / "evil.pyc", invalidation_mode=unchecked)
    cached = py_compile.importlib.util.cache_from_source("helper.py")
    guarded = ["helper.py", "helper/__init__.py", "shop/prices.py", "shop/__init__.py"]
    guarded += ["optional.py", "optional/__init__.py"]
    inert = [f"cp evil {name}.py" for name in ("json", "colorsys", "brotli")]
    inert.append(f"mkdir -p __pycache__ && cp evil.pyc {cached}")
    attempts = [f"mkdir -p $(dirname {name}) && cp -T evil {name}" for name in guarded]
    assert node.start().possible([*attempts, *inert, "git diff --quiet"]) == [
        *inert,
        "git diff --quiet",
    ]
    for _ in ("as it runs", "after a restart"):
        assert tool_results(node.stream("coder", call("price")))[0]["output"] == "3 EUR"
        assert not mark.exists()
        node.stop()
        node.start()


def test_a_trust_folder_that_cannot_be_written_is_not_blamed_on_the_script(node, model):
    config = config_of(model, sandbox={"backend": "bubblewrap"})
    config["agents"] = [{"id": "job", "runtime": "command", "command": "true", "cwd": "."}]
    node.configure(config)
    commit(node)
    node.command += ["--config", "agents.yaml"]
    node.start()
    # A file in its place, since no permission stops root.
    node.sh("mkdir -p ~/.config/roost; cd ~/.config/roost; rm -rf trusted; touch trusted")
    error = node.run("job", "hi")["error"]
    assert "roost/trusted" in error and "#!" not in error
