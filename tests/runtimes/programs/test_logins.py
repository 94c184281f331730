import json
import subprocess
from pathlib import Path

import psutil
import pytest

from roost.core.settings.provider import Endpoint
from roost.runtimes.programs.locate import locate
from roost.runtimes.programs.logins import lend
from support.agents import offline
from support.gateway import turn
from support.runtimes import script, share_runtimes, sign_in
from support.server import until

LOGIN = {"provider": "login", "model": None}
PLAN = {"type": "oauth", "access": "first", "refresh": "first", "expires": 10**13}
KEYS = {"openai": {"type": "api", "key": "OTHER"}, "anthropic": PLAN, "xai": PLAN | {"x": "OTHER"}}
CLAUDE = {"accessToken": "first", "expiresAt": 10**13, "scopes": ["user:inference"]}
# Each runtime's file, with other credentials beside the sign-in.
FILES = {
    "claude": (".claude/.credentials.json", {"claudeAiOauth": CLAUDE, "mcpOAuth": {"a": "OTHER"}}),
    "codex": (
        ".codex/auth.json",
        {"auth_mode": "chatgpt", "OPENAI_API_KEY": "OTHER", "tokens": {"refresh_token": "first"}},
    ),
    "grok": (".grok/auth.json", {"xai::api_key": {"key": "OTHER"}, "issuer": {"key": "first"}}),
    "pi": (".pi/agent/auth.json", KEYS),
    "opencode": (".local/share/opencode/auth.json", KEYS),
    "gemini": (".gemini/oauth_creds.json", {"refresh_token": "first"}),
}
# It takes the place of a coding agent: each prompt is a shell command, and the answer its output.
SHELL_AGENT = """\
import json, subprocess, sys
def send(**fields):
    print(json.dumps({"jsonrpc": "2.0", **fields}), flush=True)
for asked in map(json.loads, sys.stdin):
    if asked["method"] == "session/prompt":
        command = asked["params"]["prompt"][-1]["text"]
        said = {"type": "text", "text": subprocess.getoutput(command) or "Done."}
        update = {"sessionUpdate": "agent_message_chunk", "content": said}
        send(method="session/update", params={"sessionId": "s", "update": update})
    if "id" in asked:
        result = {"protocolVersion": 1, "sessionId": "s", "stopReason": "end_turn"}
        send(id=asked["id"], result=result)
"""


@pytest.fixture
def server(serve):
    """Has an agent for each runtime, and each is a shell in a sandbox."""
    for file, entries in FILES.values():
        sign_in(file, json.dumps(entries))
    shell = {"command": "/usr/bin/python3", "args": ["-c", SHELL_AGENT]}
    agents = [{"id": name, "runtime": name, "sandbox": "required", **LOGIN} for name in FILES]
    return serve(*agents, runtimes=dict.fromkeys(FILES, shell))


def users(runtime):
    return (Path.home() / FILES[runtime][0]).read_text()


def test_each_agent_sees_only_its_own_entry_and_renews_it_for_the_user(server):
    for runtime, (file, _) in FILES.items():
        run = server.run(runtime, f"cat ~/{file} {Path.home() / file}")
        assert "first" in run["text"] and "OTHER" not in run["text"], runtime
        before, session = users(runtime), {"sessionId": run["sessionId"]}
        server.run(runtime, f"sed -i s/first/second/g ~/{file}", **session)
        until(lambda runtime=runtime: "second" in users(runtime))
        assert users(runtime).count("OTHER") == before.count("OTHER")
        sign_in(file, users(runtime).replace("second", "third"))
        wait = f"until grep third ~/{file}; do sleep 0.05; done"
        assert "third" in server.run(runtime, wait, **session)["text"]
    server.stop()
    until(lambda: not server.hosts())
    assert not [one for file, _ in FILES.values() for one in server.home.rglob(Path(file).name)]


def test_only_tokens_get_back_to_the_users_file(server):
    changed = PLAN | {"access": "second", "type": "api_key", "key": "!touch owned", "refresh": ""}
    written = json.dumps({"anthropic": changed, "openai": PLAN, "new": PLAN})
    server.run("pi", f"echo '{written}' > ~/.pi/agent/auth.json")
    until(lambda: "second" in users("pi"))
    assert json.loads(users("pi")) == KEYS | {"anthropic": PLAN | {"access": "second"}}
    server.run("pi", "echo spoilt > ~/.pi/agent/auth.json")
    assert "second" in server.run("pi", "cat ~/.pi/agent/auth.json")["text"]


@pytest.mark.parametrize("users_own", ["first", "newer"])
def test_a_renewal_outlives_a_killed_host_unless_the_user_has_renewed_too(server, users_own):
    file = FILES["gemini"][0]
    server.run("gemini", "true")
    [host], [copy] = map(psutil.Process, server.hosts()), server.home.glob(f"homes/*/*/*/{file}")
    host.suspend()
    until(lambda: host.status() == psutil.STATUS_STOPPED)
    copy.write_text(copy.read_text().replace("first", "second"))
    sign_in(file, users("gemini").replace("first", users_own))
    host.kill()
    until(lambda: not server.hosts())
    expected = "second" if users_own == "first" else users_own
    server.run("pi", "true")
    assert expected in users("gemini")
    assert expected in server.run("gemini", f"cat ~/{file}")["text"]


def test_a_plan_token_comes_first_then_roosts_sign_in_then_the_users(serve, home, tmp_path):
    shell = {"claude": {"command": "/usr/bin/python3", "args": ["-c", SHELL_AGENT]}}
    agent, moved = {"id": "a", "runtime": "claude", **LOGIN}, tmp_path / "moved"
    show = "echo $CLAUDE_CODE_OAUTH_TOKEN; cat $CLAUDE_SECURESTORAGE_CONFIG_DIR/.credentials.json"
    server = serve(agent, runtimes=shell, env={"CLAUDE_CONFIG_DIR": str(moved)})
    assert "`roost runtimes login claude`" in server.run("a", show)["error"]
    for name, folder in {"users": moved, "roosts": server.home / "logins/claude/.claude"}.items():
        sign_in(folder / ".credentials.json", json.dumps({"claudeAiOauth": {"accessToken": name}}))
        assert name in server.run("a", show)["text"]
    server.close()
    server.env["CLAUDE_CODE_OAUTH_TOKEN"] = "plan"
    said = server.start().run("a", show)["text"]
    assert said.startswith("plan") and "roosts" not in said


@pytest.mark.agents
@pytest.mark.parametrize("runtime", ["pi", "opencode"])
def test_the_real_agent_knows_only_the_provider_of_its_model(tmp_path, runtime):
    kind = "api_key" if runtime == "pi" else "api"
    keys = {name: {"type": kind, "key": "made-up"} for name in ("openai", "anthropic")}
    sign_in(tmp_path / "user" / FILES[runtime][0], json.dumps(keys))
    agent = {"id": "a", "runtime": runtime, "provider": "login", "sandbox": "required"}
    with offline() as network:
        config = {"agents": [agent | {"model": "anthropic/claude-sonnet-4-6"}]}
        server = network.serve(tmp_path, config, runtime)
        run = server.submit("a", "Hi")
        models = next(iter(server.follow(run))).data["choices"]["model"]
        server.cancel(run)
    assert "anthropic/" in str(models) and "openai/" not in str(models)


CODEX_PLAN = {"id_token": "e30.e30.x", "access_token": "first", "refresh_token": "first"}
CODEX_BOTH = {"OPENAI_API_KEY": "made-up-key-1234567890", "tokens": CODEX_PLAN}


@pytest.mark.agents
@pytest.mark.parametrize(
    ("runtime", "entries", "expected"),
    [
        ("claude", FILES["claude"][1], '"loggedIn": true'),
        ("codex", CODEX_BOTH, "67890"),
        ("codex", CODEX_BOTH | {"auth_mode": "chatgpt"}, "using ChatGPT"),
    ],
)
async def test_the_real_program_is_signed_in_as_it_is_for_the_user(
    home, tmp_path, runtime, entries, expected
):
    share_runtimes(home, runtime)
    sign_in(FILES[runtime][0], json.dumps(entries))
    launch, own = locate(home, runtime, None), tmp_path / "agent"
    status = ["--cli", "auth", "status"] if runtime == "claude" else ["cli", "login", "status"]
    endpoint = Endpoint(name="login", api="anthropic", base_url="")
    lent_to = turn(runtime=runtime).model_copy(update={"endpoint": endpoint, "home": own})
    with offline() as network, lend(home, lent_to) as variables:
        for user_home, more in [(Path.home(), {}), (own, variables)]:
            env = launch.env | more | {"HOME": str(user_home)}
            command = [*network.enter, launch.command, *launch.args, *status]
            done = subprocess.run(command, env=env, input="", capture_output=True, text=True)
            assert expected in done.stdout + done.stderr


@pytest.mark.slow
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
    made = home / "logins/grok/.grok/auth.json"
    assert made.read_text() == "login --device-auth \n"
    assert "first" in users.read_text()
    assert "Did you mean `grok`" in runtimes("login", "grock").stderr
