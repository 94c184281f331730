"""Adding, editing and removing agents through the API and the command line."""

import json
import os

import pytest

from roost.config.loading import files
from roost.features.agent_editor import rules
from roost.redaction.redactor import MASK
from support.model import call
from support.server import Server, tool_results, until

KEY, OTHER = "inline-key-5b1e77c0d9", "inline-other-90aa41f3"
FILE = """\
# Our agents.
providers:
  scripted: {{api: anthropic, baseUrl: "{url}", apiKey: "${{MODEL_KEY}}"}}
privateAddresses: ["{address}"]
agents:
  - id: writer   # writes
    provider: scripted
    env: {{API_TOKEN: {key}, PLAIN: "${{GREETING}}", SHORT_KEY: "${{NONE:-{other}}}"}}
    model: claude-sonnet-4-6   # cheap
    # apiKey: an-old-key-in-a-comment
  - {{id: loose, provider: scripted, model: claude-sonnet-4-6, sandbox: off, fallback: writer}}
  - {{id: filed, namespace: team, provider: scripted, model: claude-sonnet-4-6}}
"""


@pytest.fixture(scope="module")
def shared(tmp_path_factory, scripted_model):
    folder, url = tmp_path_factory.mktemp("editing"), scripted_model.url
    env = {"HOME": str(folder), "MODEL_KEY": "sk-test-key", "GREETING": "expanded-greeting"}
    server = Server(folder, folder / "roost", ["--config", "agents.yaml"], env, None)
    server.file = folder / "agents.yaml"
    text = FILE.format(url=url, address=url.removeprefix("http://"), key=KEY, other=OTHER)
    server.text = text.replace("\n", "\r\n").encode()
    server.file.write_bytes(server.text)
    server.start()
    server.admin = server.user("ann", team="admin")
    yield server
    server.close()
    assert "Traceback" not in server.output


@pytest.fixture
def server(shared):
    yield shared
    if shared.file.read_bytes() != shared.text:
        loaded = shared.get("/v1/config")["loadedAt"]
        shared.file.write_bytes(shared.text)
        until(lambda: shared.get("/v1/config")["loadedAt"] != loaded)


def change(server, agent, changes, **more):
    return server.request("PATCH", f"/v1/agents/{agent}/settings", {"changes": changes} | more)


def test_an_edit_is_shown_then_written_in_place_and_is_in_force_at_once(server, model):
    found, inode = server.get("/v1/agents/writer/settings"), server.file.stat().st_ino
    assert found["settings"]["env"] == {
        "API_TOKEN": MASK,
        "PLAIN": "${GREETING}",
        "SHORT_KEY": MASK,
    }
    changes = {"model": "claude-haiku-4-5", "systemPrompt": "Be\nbrief", "permissionMode": "auto"}
    preview = change(server, "writer", changes, preview=True, version=found["version"]).body
    assert "+    model: claude-haiku-4-5   # cheap" in preview["diff"].splitlines()
    assert "${GREETING}" in preview["diff"]
    for secret in (KEY, OTHER, "an-old-key", "expanded-greeting"):
        assert secret not in json.dumps([found, preview])
    assert server.file.read_bytes() == server.text

    assert change(server, "writer", changes, version=preview["version"]).body["saved"]
    new = b"haiku-4-5   # cheap\r\n    systemPrompt: |-\r\n      Be\r\n      brief\r\n"
    new += b"    permissionMode: auto\r\n"
    assert server.file.read_bytes() == server.text.replace(b"sonnet-4-6   # cheap\r\n", new)
    assert server.file.stat().st_ino == inode
    events = server.stream("writer", call("Bash", command="echo $PLAIN"))
    assert "expanded-greeting" in str(tool_results(events))
    assert model.requests()[0]["model"] == "claude-haiku-4-5"
    assert server.get("/v1/audit")[0]["details"]["settings"] == list(changes)

    stale = change(server, "writer", {"name": "Late"}, version=found["version"])
    assert (stale.status, stale.body["code"]) == (409, "changed_meanwhile")
    assert b"Late" not in server.file.read_bytes()


OUTSIDE = [
    {"sandbox": "off"},
    {"cwd": "/"},
    {"mounts": ["/"]},
    {"env": {"A": "${MODEL_KEY}"}},
    {"mcpServers": {"a": {"command": "true"}}},
    {"runtime": "command"},
    {"runtime": "claude-code-cli"},
    {"systemPromptFile": "agents.yaml"},
    {"system_prompt_file": "agents.yaml"},
    {"<<": {"cwd": "/"}},
    {"root": True},
    {"approvers": ["ann"]},
    {"id": "renamed"},
]


def test_nothing_that_reaches_outside_the_sandbox_can_be_set(server):
    for settings in OUTSIDE:
        new = server.post("/v1/agents", {"id": "new", "source": "file", "settings": settings})
        for reply in (change(server, "writer", settings), new):
            assert (reply.status, list(reply.body["fields"])) == (403, list(settings))
    for key in rules.OPEN_IN_SANDBOX:
        assert change(server, "loose", {key: None}).body["code"] == "file_only"
    for changes in (
        {"provider": "local", "model": "."},
        {"provider": "login", "runtime": "claude"},
    ):
        assert change(server, "writer", changes).body["code"] == "file_only"
    into_file = {"id": "new", "namespace": "team", "source": "file", "settings": {}}
    assert server.admin.post("/v1/agents", into_file).status == 403
    assert server.admin.request("GET", "/v1/agent-schema?source=file").status == 403
    assert server.file.read_bytes() == server.text


def test_wrong_settings_get_a_sentence_at_their_field_and_change_nothing(server):
    for changes, field, words in [
        ({"maxTurns": 0}, "maxTurns", "This must be greater than 0."),
        ({"budget": {"dayUsd": "5"}}, "budget.dayUsd", "must be a number"),
        ({"provider": "scriptd"}, "provider", "Did you mean `scripted`?"),
        ({"allowedTools": ["Read", "bash"]}, "allowedTools.1", "Did you mean `Bash`?"),
        ({"fallback": "loose"}, "fallback", "circle"),
        ({"network": ["not a domain"]}, "network", "is not a domain"),
        ({"name": f"a{MASK}"}, "name", "in place of a secret"),
        ({"name": "\ud83d"}, "name", "not text"),
    ]:
        reply = change(server, "writer", changes)
        assert reply.status == 400 and words in reply.body["fields"][field], reply.body
    assert "would stop working" in change(server, "writer", {"provider": "groq"}).body["error"]
    taken = server.post("/v1/agents", {"id": "Writer", "source": "file", "settings": {}})
    assert (taken.status, list(taken.body["fields"])) == (409, ["id"])
    named = server.request("DELETE", "/v1/agents/writer").body
    assert named["code"] == "in_use" and "the agent loose" in named["error"]
    assert server.file.read_bytes() == server.text


def test_a_broken_file_is_reported_with_its_line_and_is_not_written_over(server):
    assert server.get("/v1/config")["problems"] == []
    broken = server.text + b"    modle: x\r\n"
    server.file.write_bytes(broken)
    (problem,) = until(lambda: server.get("/v1/config")["problems"])
    assert problem.startswith(f"{server.file}:13: ")
    assert problem in server.roost("status").stdout
    assert change(server, "writer", {"name": "W"}).body["code"] == "config_broken"
    assert server.file.read_bytes() == broken

    # A write would clear the mark of a file that an agent may have changed.
    server.file.write_bytes(server.text)
    files.mark_doubtful(server.file)
    assert "roost trust" in change(server, "writer", {"name": "W"}).body["error"]
    os.utime(server.file)
    until(lambda: not server.get("/v1/config")["problems"])


def test_an_admin_edits_a_stored_agent_whose_key_stays_hidden_and_in_place(server, model):
    ann = server.admin
    settings = {"provider": model.provider(apiKey=KEY), "model": "claude-sonnet-4-6"}
    added = ann.post("/v1/agents", {"id": "own", "namespace": "team", "settings": settings})
    assert added.body["id"] == "team:own"
    found = ann.get("/v1/agents/team:own/settings")
    assert found["settings"]["provider"]["apiKey"] == MASK
    assert change(ann, "team:own", {"name": "Own"}, version=found["version"]).status == 200
    assert change(ann, "team:own", {"name": "Late"}, version=found["version"]).status == 409
    for changes, field in [
        ({"provider": {"baseUrl": f"{model.url}/other"}}, "provider.apiKey"),
        ({"provider": None}, "provider"),
        ({"cwd": "/"}, "cwd"),
        ({"maxTurns": -1}, "maxTurns"),
    ]:
        assert list(change(ann, "team:own", changes).body["fields"]) == [field]
    assert ann.run("team:own", "[[say fine]]")["text"] == "fine"
    assert ann.roost("agents", "remove", "team:own").returncode == 0
    assert ann.request("GET", "/v1/agents/team:own").status == 404


def test_a_file_whose_lines_end_in_carriage_returns_is_edited_and_keeps_them(server):
    server.file.write_bytes(text := server.text.replace(b"\n", b""))
    diff = change(server, "writer", {"model": "claude-haiku-4-5"}).body["diff"]
    assert "+    model: claude-haiku-4-5   # cheap" in diff.split("\n")
    assert KEY not in diff and "an-old-key" not in diff
    assert server.file.read_bytes() == text.replace(b"sonnet-4-6   #", b"haiku-4-5   #")


def test_free_json_is_replaced_whole_and_keeps_its_nulls_and_secrets(server, model):
    body = {"stop": None, "user": "one", "api_key": KEY}
    settings = {"provider": model.provider(extraBody=body), "model": "claude-sonnet-4-6"}
    assert server.post("/v1/agents", {"id": "free", "settings": settings}).status == 200
    shown = server.get("/v1/agents/free/settings")["settings"]["provider"]["extraBody"]
    assert shown == body | {"api_key": MASK}
    body = {"metadata": None, "api_key": MASK}
    assert change(server, "free", {"provider": {"extraBody": body}}).status == 200
    assert server.get("/v1/agents/free/settings")["settings"]["provider"]["extraBody"] == body
    for provider in (
        {"extraBody": {"other_key": MASK}},
        {"extraBody": body, "apiKey": OTHER, "baseUrl": f"{model.url}/other"},
    ):
        assert change(server, "free", {"provider": provider}).status == 400
    assert server.request("DELETE", "/v1/agents/free").status == 200


def test_the_commands_show_the_diff_and_need_consent(server):
    add = ("agents", "add", "new", "provider=scripted", "model=claude-sonnet-4-6")
    unasked = server.roost(*add)
    assert "+  - id: new" in unasked.stdout and "Add --yes" in unasked.stderr
    assert server.file.read_bytes() == server.text
    assert server.roost(*add, "--yes").returncode == 0
    assert server.roost("agents", "edit", "new", "budget.dayUsd=2", "-y").returncode == 0
    assert json.loads(server.roost("agents", "settings", "new").stdout)["budget"] == {"dayUsd": 2}
    run = server.submit("new", call("Bash", command="true"))
    server.approval(run)
    assert server.roost("agents", "remove", "new", "--yes").returncode == 0
    assert server.wait(run)["state"] == "cancelled"
    assert server.file.read_bytes() == server.text
