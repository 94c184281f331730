import json
import subprocess
from pathlib import Path

import pytest

from roost.core.errors import RunFailed
from roost.core.provider import Endpoint
from roost.runtimes.catalog import locate
from roost.runtimes.logins import lend
from support.agents import offline
from support.runtimes import script, share_runtimes, sign_in

LOGIN = Endpoint(name="login", api="anthropic", base_url="")


@pytest.fixture
def as_agent(home, tmp_path):
    """Runs a real coding agent in a home of its own, with what it is lent and no network."""

    def as_agent(runtime, *args, stdin=""):
        share_runtimes(home, runtime)
        launch, own = locate(home, runtime, None), tmp_path / "agent"
        own.mkdir(exist_ok=True)
        env = launch.env | lend(home, runtime, LOGIN, own) | {"HOME": str(own)}
        command = [*network.enter, launch.command, *args]
        done = subprocess.run(
            command, cwd=own, env=env, input=stdin, capture_output=True, text=True
        )
        return done.stdout + done.stderr

    with offline() as network:
        yield as_agent


def test_claude_is_signed_in_and_keeps_its_own_settings(as_agent, tmp_path):
    plan = {"accessToken": "a", "expiresAt": 10**13, "scopes": ["user:inference"]}
    sign_in(".claude/.credentials.json", json.dumps({"claudeAiOauth": plan}))
    status = json.loads(as_agent("claude", "--cli", "auth", "status"))
    assert (status["loggedIn"], status["configDirectory"]) == (True, f"{tmp_path}/agent/.claude")


def test_what_codex_renews_reaches_the_users_own_file(as_agent):
    file = sign_in(".codex/auth.json", '{"OPENAI_API_KEY": "first-key-1234567890"}')
    assert "67890" in as_agent("codex", "cli", "login", "status")
    as_agent("codex", "cli", "login", "--with-api-key", stdin="second")
    assert json.loads(file.read_text())["OPENAI_API_KEY"] == "second"


@pytest.mark.parametrize(
    ("runtime", "file"),
    [
        ("codex", ".codex/auth.json"),
        ("pi", ".pi/agent/auth.json"),
        ("opencode", ".local/share/opencode/auth.json"),
        ("gemini", ".gemini/oauth_creds.json"),
    ],
)
def test_only_the_sign_in_is_lent_and_a_stale_copy_is_replaced(home, tmp_path, runtime, file):
    users = sign_in(file)
    users.with_name("settings.json").write_text("mine")
    sign_in(tmp_path / file, "a stale copy")
    assert lend(home, runtime, LOGIN, tmp_path) == {}
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == [tmp_path / file]
    assert (tmp_path / file).samefile(users) and "first" in users.read_text()


def test_a_plan_token_comes_first_then_roosts_sign_in_then_the_users(home, tmp_path, monkeypatch):
    with pytest.raises(RunFailed, match=r"`roost runtimes login claude`.*CLAUDE_CODE_OAUTH_TOKEN"):
        lend(home, "claude", LOGIN, tmp_path)
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(tmp_path / "moved"))
    for folder in (tmp_path / "moved", home / "logins/claude/.claude"):
        sign_in(folder / ".credentials.json")
        assert list(lend(home, "claude", LOGIN, tmp_path).values()) == [str(folder)]
    planned = LOGIN.model_copy(update={"auth_token": "plan"})
    assert lend(home, "claude", planned, tmp_path) == {"CLAUDE_CODE_OAUTH_TOKEN": "plan"}


def test_login_signs_in_under_roosts_home_and_notices_when_it_did_not(
    home, runtimes, tmp_path, monkeypatch
):
    monkeypatch.setenv("XAI_API_KEY", "sk-4f9a77")
    users = sign_in(".grok/auth.json")
    (tmp_path / "agents.yaml").write_text("agents: [{id: coder, runtime: grok-build-cli}]")
    grok = script(Path.home() / ".grok/bin/grok", "#!/bin/sh")
    assert "saved no new sign-in" in runtimes("login", "grok").stderr
    script(grok, '#!/bin/sh\nmkdir ~/.grok; echo "$* $XAI_API_KEY" > ~/.grok/auth.json')
    assert runtimes("login", "coder", "--", "--device-auth").returncode == 0
    made = Path(lend(home, "grok", LOGIN, tmp_path)["GROK_AUTH_PATH"])
    assert made.is_relative_to(home) and made.read_text() == "login --device-auth \n"
    assert "first" in users.read_text()
    assert "Did you mean `grok`" in runtimes("login", "grock").stderr
