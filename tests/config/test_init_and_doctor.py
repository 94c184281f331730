import io
import json
import socket
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

from roost.cli.commands.init import init
from roost.cli.commands.init_channel import with_channel
from roost.cli.doctor.report import doctor
from roost.config.data.presets import PRESETS
from roost.config.home import roost_home
from roost.config.loading.load import load
from roost.core.errors import RoostError
from support.runtimes import script, sign_in


@pytest.fixture
def answer(monkeypatch, folder):
    def answer(*lines):
        monkeypatch.setattr("sys.stdin", io.StringIO("".join(f"{line}\n" for line in lines)))
        init(folder)
        return (folder / "agents.yaml").read_text()

    return answer


@pytest.mark.parametrize("provider", [*PRESETS, "local"])
def test_init_writes_a_file_that_loads_and_holds_no_key(answer, environment, provider):
    environment(**{name: "sk-4f9a77" for each in PRESETS.values() for name in each.key_variables})
    environment(AZURE_OPENAI_ENDPOINT="https://shop.openai.azure.com")
    has_default = provider == "local" or PRESETS[provider].model
    assert "4f9a77" not in answer("", provider, "" if has_default else "mine")
    agent = load().agents["assistant"]
    assert (agent.endpoint.name, agent.problem) == (provider, None)


def test_init_offers_the_provider_whose_key_is_set_and_its_comments_are_settings(
    answer, environment, loaded
):
    environment(XAI_API_KEY="key")
    written = answer("\r", "\r", "\r").replace("\n    # ", "\n    ").replace("# server", "server")
    agent = loaded(written).agents["assistant"]
    assert (agent.endpoint.name, agent.agent.max_turns) == ("xai", 20)


def test_init_offers_telegram(answer, capsys):
    assert "channels" not in answer("", "", "", "n")
    answer("y", "", "", "", "y")
    assert load().config.channels.telegram.token == "${secret:TELEGRAM_TOKEN}"
    assert "@BotFather" in capsys.readouterr().out


def test_init_asks_again_for_a_bad_address_or_a_pasted_key(answer, capsys, environment):
    url, model = "https://llm.example/v1", 'odd: "name" #1'
    written = answer("", "nobody", "custom", "", "llm", url, "sk-4f9a77", "WORK_KEY", "", model)
    assert "4f9a77" not in written
    assert "${WORK_KEY} is not set" in capsys.readouterr().out
    environment(WORK_KEY="key")
    agent = load().agents["assistant"]
    assert (agent.agent.model, agent.endpoint.base_url, agent.endpoint.api_key) == (
        model,
        url,
        "key",
    )


def test_init_replaces_a_file_only_when_told_to_and_fully_answered(answer, folder):
    (folder / "agents.yaml").write_text("mine")
    assert answer("") == "mine"
    with pytest.raises(RoostError, match="nothing was written"):
        answer("y", "")
    assert answer("n") == "mine"
    assert "provider: local" in answer("y", "", "", "")


def test_init_offers_a_signed_in_coding_agent_first(answer, loaded):
    script(Path.home() / ".local/bin/codex-acp", "#!/bin/sh")
    sign_in(".codex/auth.json")
    written = answer("", "").replace("\n    # ", "\n    ")
    found = loaded(written).agents["assistant"]
    assert (found.agent.runtime, found.endpoint.name, found.problem) == ("codex", "login", None)


def test_init_offers_only_providers_that_fit_and_says_what_is_still_missing(answer, capsys):
    assert "provider: login" in answer("claude", "gemini", "login")
    said = capsys.readouterr().out
    assert "Type one of the names" in said and "deepseek" in said and "XAI_API_KEY" not in said
    assert "`roost runtimes install claude`" in said and "`roost runtimes login claude`" in said


@pytest.fixture
def examine(folder, capsys, model):
    def examine(entry=None, port=0, tracing=None, **agent):
        written = {
            "server": {"port": port},
            "tracing": tracing,
            "providers": {"w": entry or model.provider()},
            "agents": [{"id": "a", "provider": "w", **agent}],
        }
        (folder / "agents.yaml").write_text(json.dumps(written))
        well, said = doctor(None), capsys.readouterr().out
        failures = [line for line in said.splitlines() if line.startswith("fail")]
        assert well == (not failures)
        return "\n".join(failures), said

    return examine


@pytest.fixture
def provider_answering():
    """A provider that takes the path's first step as its status, and records what it is sent."""
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append((self.path, str(self.headers)))
            self.send_response(int(self.path.split("/")[1]))
            self.send_header("Location", "/200/elsewhere")
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        url = f"http://127.0.0.1:{server.server_port}"
        yield (
            lambda status, api: {"api": api, "baseUrl": f"{url}/{status}", "apiKey": "sk-4f9a77"},
            requests,
        )
        server.shutdown()


def test_doctor_passes_a_sound_set_up_and_says_what_is_off_or_ignored(examine, folder):
    (folder / "agent.config.ts").touch()
    failures, said = examine()
    assert not failures
    for fact in ("Sandbox: ", "agent.config.ts is ignored", "answers"):
        assert fact in said
    assert "defaults differ" not in said
    assert not roost_home().exists()


def test_doctor_lists_the_defaults_that_differ_only_for_a_user_of_open_agent_runtime(
    folder, capsys
):
    (folder / "agents.yaml").write_text("{server: {port: 0}, agents: [{id: a, model: mine}]}")
    doctor(None)
    assert "open-agent-runtime" not in capsys.readouterr().out
    (Path.home() / ".openagent").mkdir()
    doctor(None)
    assert "not 0.0.0.0" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("api", "status", "path", "verdict"),
    [
        ("anthropic", 401, "/v1/models", "refused the key"),
        ("gemini", 400, "/v1beta/models", "refused the key"),
        ("openai", 302, "/models", "a redirect"),
        ("openai-responses", 503, "/models", "HTTP 503"),
    ],
)
def test_doctor_tries_the_key_once_and_never_shows_it(
    examine, provider_answering, api, status, path, verdict
):
    provider, requests = provider_answering
    failures, said = examine(provider(status, api))
    assert verdict in failures and "4f9a77" not in said
    [(asked, headers)] = requests
    assert asked.partition("?")[0] == f"/{status}{path}" and "sk-4f9a77" in headers


def test_doctor_finds_a_provider_that_is_down_and_a_port_that_is_taken(examine):
    with socket.socket() as deaf, socket.create_server(("127.0.0.1", 0)) as taken:
        deaf.bind(("127.0.0.1", 0))
        provider = {"api": "openai", "baseUrl": f"http://127.0.0.1:{deaf.getsockname()[1]}"}
        failures, _ = examine(provider, port=taken.getsockname()[1])
    assert "cannot be reached" in failures and "change `server.port`" in failures


@pytest.mark.parametrize(
    ("agent", "remedy"),
    [
        ({"provider": "xai"}, "Set XAI_API_KEY"),
        ({"runtime": "claude"}, "`roost runtimes install claude`"),
        ({"runtime": "codex", "provider": "login"}, "`roost runtimes login codex`"),
        ({"runtime": "command", "command": "nonesuch"}, "needs nonesuch"),
        ({"runtime": "command", "command": "cat", "permissionMode": "plan"}, "cannot be held"),
        ({"cwd": "gone"}, "Create it"),
        (
            {"cwd": ".", "workspace": "clone"},
            "agents.yaml:1: agents[0].cwd: . is not the top",
        ),
        ({"maxTurns": False}, "agents.yaml:1: agents[0].maxTurns"),
        ({"mcpServers": {"s": {"command": "[red]x\x1b[2J"}}}, "[red]x\\x1b[2J is not on PATH"),
    ],
)
def test_doctor_says_how_to_mend_an_agent(examine, agent, remedy):
    assert remedy in examine(**agent)[0]


def test_doctor_names_the_extra_that_tracing_needs(examine, monkeypatch):
    monkeypatch.setitem(
        sys.modules, "roost.features.telemetry.tracing", None
    )  # Its import now fails.
    assert "[otel]" in examine(tracing={"endpoint": "http://127.0.0.1:4318/v1/traces"})[0]


def test_doctor_passes_a_signed_in_coding_agent_and_says_what_lapses(examine):
    script(Path.home() / ".local/bin/codex-acp", "#!/bin/sh")
    file = sign_in(".codex/auth.json")
    failures, said = examine(runtime="codex", provider="login")
    assert not failures
    assert str(file) in said and "no budget" in said


def test_doctor_wants_a_home_that_is_private_and_writable(examine, environment, folder):
    roost_home().mkdir()
    roost_home().chmod(0o755)
    assert "chmod 700" in examine()[0]
    environment(ROOST_HOME=str(folder / "agents.yaml/state"))
    assert "not a folder you can write to" in examine()[0]


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("agents: []  # mine", "agents: []  # mine\n\nchannels:\n  new:\n    a: b\n"),
        ("channels:\n    old: {}\n", "channels:\n    new:\n      a: b\n    old: {}\n"),
        ("channels:  # mine\r\n", "channels:  # mine\r\n  new:\r\n    a: b\r\n"),
        ('{"agents": []}', None),
        ("channels: {old: {}}\n", None),
    ],
)
def test_a_channel_is_added_only_where_that_changes_nothing_else(before, after):
    assert with_channel(before, "new:\n  a: b\n") == after
