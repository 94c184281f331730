"""`roost init` in a repository: what it finds, and what it writes for it."""

import json
import os
import shutil
import socket
from contextlib import closing
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from roost.cli.commands.init import init
from roost.config.loading.load import load
from roost.core.errors import RoostError
from roost.packages.install import pip_npm
from support.command import Terminal, roost
from support.restricted import WITHOUT_ANY_SANDBOX
from support.runtimes import script, sign_in
from support.workflows import Repository, bash, verdict

PACKAGE = json.dumps({"scripts": {"test": "node --test"}})
NODE = {"package.json": PACKAGE, "package-lock.json": "{}"}
TESTS = {"tests/test_cart.py": ""}
BUILT = '[build-system]\n[project]\nname = "shop"\n'
PIP = "python3 -m venv .venv && .venv/bin/pip install"
PYTEST = ".venv/bin/python -m pytest"
SCRIPT = {"scripts/test": "#!/bin/sh\n"}


@pytest.fixture(autouse=True)
def machine(monkeypatch, tmp_path_factory):
    """A PATH with nothing that init looks for, and registries whose addresses the test gives."""
    programs, addresses = tmp_path_factory.mktemp("bin"), {}
    for name in filter(shutil.which, ("git", "bwrap", "bash", "sh")):
        (programs / name).symlink_to(shutil.which(name))
    for name in list(os.environ):
        if name.upper().startswith(("PIP_", "UV_", "NPM_", "SSL_", "NODE_", "REQUESTS_", "GO")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("PATH", str(programs))
    monkeypatch.setenv("DEEPSEEK_API_KEY", "sk-4f9a77")

    def look_up(host, port, *more, real=socket.getaddrinfo, **options):
        address = host if host == "127.0.0.1" else addresses.get(host, "93.184.216.34")
        return real(address, port, *more, **options)

    monkeypatch.setattr("socket.getaddrinfo", look_up)
    return programs, addresses


@pytest.fixture
def written(folder):
    def written(files):
        Repository(folder, files)
        init(folder, yes=True)
        assert "4f9a77" not in (folder / "agents.yaml").read_text()
        agents = load().agents
        assert [found.problem for found in agents.values()] == [None] * 3
        return {name: found.agent for name, found in agents.items()}

    return written


@pytest.mark.parametrize(
    ("files", "setup", "test"),
    [
        (NODE, "npm ci", "npm test"),
        ({"package.json": "\ufeff" + PACKAGE}, "npm install", "npm test"),
        (
            {"package.json": PACKAGE, "pnpm-lock.yaml": ""},
            "pnpm install --frozen-lockfile",
            "pnpm test",
        ),
        (
            NODE | {"package.json": PACKAGE.replace("node --test", "mocha")},
            "npm ci",
            "(npm test || exit 1)",
        ),
        (
            NODE
            | {"package.json": PACKAGE.replace("node --test", "echo no test specified")}
            | {"Makefile": "test := 1\nlint check: all\r\n"},
            "npm ci",
            "make check",
        ),
        (
            {"pyproject.toml": BUILT + "[project.optional-dependencies]\ndev = []\ntest = []"}
            | TESTS,
            f"{PIP} -e '.[test]' pytest",
            PYTEST,
        ),
        (
            {"pyproject.toml": '[project]\ndependencies = ["six>=1"]'} | TESTS,
            f"{PIP} 'six>=1' pytest",
            PYTEST,
        ),
        (
            {
                "requirements.txt": "",
                "requirements-docs.txt": "",
                "manage.py": "",
                "a/tests.py": "",
            },
            f"{PIP} -r requirements.txt pytest",
            ".venv/bin/python manage.py test",
        ),
        (
            {"pyproject.toml": "[tool.poetry]\npytest = 8", "poetry.lock": ""} | TESTS,
            "poetry install --all-extras",
            "poetry run python -m pytest",
        ),
        (TESTS, f"{PIP} pytest", PYTEST),
        (TESTS | SCRIPT, None, "scripts/test"),
        ({"Cargo.toml": "[workspace]"}, "cargo fetch", "cargo test --workspace"),
        ({"Gemfile": "", "spec/cart_spec.rb": ""}, "bundle install", "bundle exec rspec"),
        ({"pom.xml": ""}, None, "mvn --batch-mode test"),
        ({"build.gradle.kts": "", "gradlew": "#!/bin/sh"}, None, "./gradlew --no-daemon test"),
        (
            {"api/go.mod": "", "my $web: #1/package.json": PACKAGE, "docs/package.json": PACKAGE},
            "(cd ./api && go mod download) && (cd './my $web: #1' && npm install)",
            "(cd ./api && go test ./...) && (cd './my $web: #1' && npm test)",
        ),
        ({"README": ""}, None, None),
    ],
)
def test_it_finds_the_commands_of_a_project(written, files, setup, test):
    fix = written(files)["fix"]
    assert (fix.setup, fix.steps[0].until) == (setup, test)


def test_it_takes_uv_where_that_is_installed(written, machine):
    script(machine[0] / "uv", "#!/bin/sh")
    files = {"pyproject.toml": BUILT + "[dependency-groups]\ntests = []", "uv.lock": ""}
    setup = written(files | TESTS)["fix"].setup
    assert setup == "uv sync --frozen --group=tests && uv pip install pytest"


def test_it_goes_by_what_is_committed_and_says_what_is_missing(folder, capsys):
    Repository(folder, {"package.json": PACKAGE, "web/index.html": ""})
    (folder / "package-lock.json").write_text("{}")
    init(folder / "web", yes=True)
    fix, said = load(folder / "web").agents["fix"].agent, capsys.readouterr().out
    assert (fix.cwd, fix.setup) == (str(folder), "npm install")
    assert "/package-lock.json" in fix.ignore
    assert "DEEPSEEK_API_KEY" in said and "npm, which is not on PATH" in said
    assert f"roost run --config {folder}/web/agents.yaml -a fix" in said


@pytest.mark.parametrize(
    ("variables", "signed_in", "expected"),
    [
        ({"ANTHROPIC_API_KEY": "k"}, False, ("claude", "anthropic", "builtin", 5)),
        ({"ANTHROPIC_API_KEY": "k"}, True, ("codex", "login", "codex", None)),
        ({"OPENAI_API_KEY": "k"}, True, ("codex", "openai", "builtin", 5)),
    ],
)
def test_it_prefers_the_agent_that_is_signed_in_and_then_a_key(
    written, environment, variables, signed_in, expected
):
    environment(**variables)
    for name in ("claude-agent-acp", "codex-acp"):
        script(Path.home() / ".local/bin" / name, "#!/bin/sh")
    if signed_in:
        sign_in(".codex/auth.json")
    fix, coder, reviewer = written(SCRIPT).values()
    assert (coder.runtime, coder.provider, reviewer.runtime, fix.budget.run_usd) == expected


def test_a_sandbox_gets_the_users_mirror_and_never_the_repositorys(
    written, machine, environment, tmp_path_factory, capsys
):
    authority = tmp_path_factory.mktemp("certificates") / "ca.pem"
    authority.touch()
    default = urlsplit(pip_npm.PYPI).hostname
    machine[1].update(dict.fromkeys(("npm.corp", "vault.corp", default), "10.0.0.7"))
    (Path.home() / ".npmrc").write_text("fund=false\r\nregistry = https://npm.corp:8443/all\r\n")
    environment(NODE_EXTRA_CA_CERTS=str(authority), PIP_INDEX_URL="https://me:4f9a77@py.corp")
    own = {".npmrc": "registry=https://vault.corp", "requirements.txt": ""}
    for agent in written(NODE | TESTS | own).values():
        assert agent.env["NPM_CONFIG_REGISTRY"] == "https://npm.corp:8443/all"
        assert agent.mounts == [agent.env["NODE_EXTRA_CA_CERTS"]] == [str(authority)]
    assert load().config.private_addresses == ["npm.corp:8443", f"{default}:443"]
    assert "holds a password" in capsys.readouterr().out


def test_yes_writes_nothing_where_it_would_have_to_guess_or_replace(folder, monkeypatch):
    def refusal():
        with pytest.raises(RoostError) as caught:
            init(folder, yes=True)
        return str(caught.value)

    assert "not in a git repository" in refusal()
    repository = Repository(folder, {"package.json": "{,}"})
    assert "package.json cannot be read" in refusal()
    repository.commit(NODE)
    monkeypatch.delenv("DEEPSEEK_API_KEY")
    assert "no key or sign-in" in refusal()
    assert repository.git("status", "--porcelain") == ""
    (folder / "agents.yaml").write_text("mine")
    assert "exists" in refusal() and repository.read("agents.yaml") == "mine"


@pytest.mark.slow
def test_piped_answers_write_an_assistant_in_a_repository_too(folder):
    Repository(folder, NODE)
    roost("init", stdin="builtin\ndeepseek\n\n")
    assert list(load().agents) == ["assistant"]


@pytest.mark.slow
def test_at_a_terminal_it_asks_for_what_it_cannot_find(folder, monkeypatch):
    monkeypatch.delenv("DEEPSEEK_API_KEY")
    Repository(folder, {"README": ""})
    answers = {"Set that up?": "", "Runtime (": "builtin", "Provider (": "deepseek", "Model (": ""}
    answers |= {"Paste the key": "sk-4f9a77", "Set-up command": "", "Test command": "[ -f a ] #1"}
    answers["Work without a sandbox?"] = "y"
    with closing(Terminal("init", enter=WITHOUT_ANY_SANDBOX)) as shown:
        for question, answer in answers.items():
            shown.expect(question)
            shown.type(f"{answer}\n")
        said = shown.finish()
    assert "4f9a77" not in said + (folder / "agents.yaml").read_text()
    assert "Stored the key" in said and "is not set" not in said
    fix = load().agents["fix"].agent
    assert (fix.steps[0].until, fix.sandbox) == ("[ -f a ] #1", "off")
    (folder / "agents.yaml").unlink()
    init(folder, yes=True)  # The next repository finds the stored key.
    assert "${secret:DEEPSEEK_API_KEY}" in (folder / "agents.yaml").read_text()


@pytest.mark.slow
def test_what_it_writes_merges_only_the_change_of_a_project_that_ignores_nothing(
    folder, model, monkeypatch
):
    monkeypatch.setenv("PATH", os.defpath)
    monkeypatch.delenv("DEEPSEEK_API_KEY")
    monkeypatch.setenv("OLLAMA_BASE_URL", f"{model.url}/v1")
    test = f"#!/bin/sh\n{shutil.which('python3')} -c 'import cart; exit(cart.TOTAL != 2)'\n"
    shop = Repository(folder, {"cart.py": "TOTAL = 1\n", "scripts/test": test})
    assert 'roost run -a fix "' in roost("init", "--yes", trusting=False).stdout
    task = (
        f"Mend it\n{bash('echo TOTAL = 1 + 1 > cart.py; scripts/test')}{verdict(True)}[[say Done.]]"
    )
    with closing(Terminal("run", "-a", "fix", task, trusting=False)) as shown:
        shown.expect("Approve?")
        shown.type("y\n")
        assert "Merged into main" in shown.finish()
    assert shop.git("diff", "--name-only", shop.first) == "cart.py"
    assert shop.git("status", "--porcelain") == "?? agents.yaml"
