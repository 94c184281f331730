"""Agents that a namespace's admin sets up through the API."""

import json
import shutil

import pytest

from roost.core.settings.agent import Agent
from roost.core.settings.definition import Definition
from roost.redaction.redactor import MASK
from support.model import call
from support.server import tool_results, until

KEY = "team-key-7c1f09e2b6"
AGENTS = "/v1/namespaces/team/agents"


class Team:
    """A server with the namespace `team`, whose admin is ann. Only the model's port is listed."""

    def __init__(self, serve, model, **config):
        self.model, self.port = model, model.url.rpartition(":")[2]
        self.filed = {"id": "filed", "namespace": "team", "env": {"X": "${secret:FILED}"}}
        config = {"privateAddresses": [f"127.0.0.1:{self.port}"], **config}
        env = {"ANTHROPIC_API_KEY": "the-nodes-own-key", "SEARXNG_URL": model.url}
        self.server = serve(self.filed, env=env, **config)
        self.ann, self.bob = self._user("ann", "admin"), self._user("bob", "member")
        for name in ("KEY", "FILED"):
            path = f"/v1/namespaces/team/secrets/{name}"
            self.server.request("PUT", path, {"value": f"{KEY}-{name}"}, self.ann)

    def definition(self, **settings):
        provider = self.model.provider(apiKey="${secret:KEY}")
        return {"provider": provider, "model": "claude-sonnet-4-6", **settings}

    def put(self, agent_id="own", by=None, **settings):
        body = self.definition(**settings)
        return self.server.request("PUT", f"{AGENTS}/{agent_id}", body, by or self.ann)

    def _user(self, name, role):
        self.server.post("/v1/users", {"name": name})
        self.server.request("PUT", f"/v1/namespaces/team/members/{name}", {"role": role})
        token = self.server.post("/v1/tokens", {"user": name}).body["token"]
        return {"Authorization": f"Bearer {token}"}


@pytest.fixture
def team(serve, model):
    return Team(serve, model, budget={"dayUsd": 100})


def test_it_runs_in_the_sandbox_on_the_namespaces_key_and_outlives_a_restart(team, model):
    server = team.server
    reply = team.put(permissionMode="auto", env={"TOKEN": "${secret:KEY}"})
    assert (reply.status, reply.body["id"], reply.body["sandboxed"]) == (200, "team:own", True)
    server.stop()
    server.start()
    # With the key's name in plain sight, the call would be refused before the sandbox is tried.
    command = f"echo $TOKEN; cat {server.home}/$(echo node.k)ey {server.folder}/agents.yaml"
    events = server.stream("team:own", call("Bash", command=command))
    output = tool_results(events)[0]["output"]
    assert output.startswith(f"team{MASK}\n")
    assert "providers" not in output
    assert (server.home / "node.key").read_text().strip() not in output
    assert not {"WebSearch", "Skill"} & set(events[0].data["tools"])
    assert model.requests()[-1]["auth"] == {"x-api-key": f"{KEY}-KEY"}
    entry = server.get("/v1/audit")[0]
    assert (entry["actor"], entry["action"]) == ("ann", "set_agent")
    assert entry["details"]["secrets"] == ["KEY"]

    dear = model.provider(apiKey="${secret:KEY}", prices={"m": {"input": 0, "output": 10**9}})
    team.put(provider=dear, model="m")
    assert server.run("team:own", "hi")["costUsd"] > 100
    server.request("DELETE", f"{AGENTS}/own")
    (nodes,) = server.get("/v1/usage")["budgets"]
    assert nodes["spentUsd"] == 0


def test_it_cannot_have_what_belongs_to_the_machine_or_the_node(team, model):
    own = model.provider()
    for settings, cause in [
        ({"cwd": "."}, "`cwd`"),
        ({"systemPromptFile": "a.md"}, "`systemPromptFile`"),
        ({"mounts": ["."]}, "`mounts`"),
        ({"skills": ["a"]}, "`skills`"),
        ({"root": True}, "`root`"),
        ({"approvers": ["ann"]}, "`approvers`"),
        ({"webSearch": {}}, "`webSearch`"),
        ({"modle": "x"}, "not a known field"),
        ({"sandbox": "off"}, "sandbox"),
        ({"namespace": "default"}, "`namespace`"),
        ({"runtime": "command"}, "`runtime`"),
        ({"runtime": "claude-code-cli"}, "`runtime`"),
        ({"runtime": "codex"}, "does not translate"),
        ({"mcpServers": {"a": {"command": "sh"}}}, "`command`"),
        ({"env": {"LD_PRELOAD": "a.so"}}, "LD_PRELOAD"),
        ({"env": {"A": "${ANTHROPIC_API_KEY}"}}, "${VARIABLE}"),
        ({"env": {"A": "${secret:FILED}"}}, "the secret FILED"),
        ({"provider": own | {"apiKey": "${ANTHROPIC_API_KEY}"}}, "${VARIABLE}"),
        ({"provider": {"preset": "anthropic", "baseUrl": model.url}}, "the node's keys"),
        ({"provider": {"api": "openai"}}, "needs `preset`"),
        *(({"provider": name}, "the node's providers") for name in ("scripted", "login", "local")),
        *(({"fallback": name}, "`fallback`") for name in ("filed", "default:a", "own")),
        ({"network": ["not a domain"]}, "not a domain"),
        ({"model": "unheard-of", "budget": {"dayUsd": 1}}, "needs a price"),
        ({"systemPrompt": "x" * 300_000}, "at most"),
        ({"mcpServers": {"a": {"url": model.url, "headers": {"A": "\ud800"}}}}, "nicode"),
    ]:
        reply = team.put(**settings)
        assert reply.status in (400, 413), settings
        assert cause in reply.body["error"], settings
    assert [team.put(name).status for name in ("filed", "FILED", "@tool")] == [409, 409, 400]
    assert team.put(by=team.bob).status == 403
    assert team.server.request("DELETE", f"{AGENTS}/filed").status == 404
    assert [one["id"] for one in team.server.get("/v1/agents?all=true")] == ["team:filed"]


def test_every_setting_on_the_list_is_one_that_agents_have():
    assert set(Definition.model_fields) < set(Agent.model_fields)


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
def test_an_address_is_checked_when_it_is_set_and_when_it_is_dialled(team, model, host):
    server, url = team.server, f"http://{host}:{team.port}"
    provider = model.provider(baseUrl=url)
    assert team.put(provider=provider).status == 200
    assert server.run("team:own", "hi")["state"] == "completed"

    server.configure(model.config(team.filed | {"name": "Edited"}))
    until(lambda: server.get("/v1/agents/team:filed")["name"] == "Edited")
    model.requests("DELETE")
    assert "is not a public address" in server.run("team:own", "hi")["error"]
    assert "`baseUrl` is not a public" in team.put(provider=provider).body["error"]
    refusal = team.put(provider=provider, mcpServers={"a": {"url": url}}).body["error"]
    assert "MCP server a is not a public" in refusal
    assert model.requests() == []


def test_a_session_cannot_cross_between_it_and_the_nodes_providers(team):
    server = team.server
    team.put()
    team.put("coder", runtime="claude")
    for agent in ("team:own", "team:filed"):
        path = f"/v1/sessions/{server.run(agent, 'hi')['sessionId']}"
        assert server.request("PATCH", path, {"runtime": "claude"}, team.ann).status in (400, 403)
        assert server.request("PATCH", path, {"effort": "low"}, team.ann).status == 200


def test_it_shares_no_files_or_session_with_the_files_agent_of_the_same_id(team, model):
    server, bypass = team.server, {"permissionMode": "bypass"}

    def leave(agent, mark):
        run = server.run(agent, call("Bash", command=f"touch {mark} ~/{mark}"), **bypass)
        return run["sessionId"]

    def found(agent):
        events = server.stream(agent, call("Bash", command="ls; ls ~"), **bypass)
        return {"admins", "owners"} & set(tool_results(events)[0]["output"].split())

    def file_has(agent_id):
        agent = {"id": agent_id, "namespace": "team", "description": "filed"}
        server.configure(model.config(agent, privateAddresses=[f"127.0.0.1:{team.port}"]))
        until(lambda: (f"team:{agent_id}", "filed") in listed())

    def listed():
        return [(agent["id"], agent["description"]) for agent in server.get("/v1/agents")]

    team.put()
    sessions = {"team:own": leave("team:own", "admins")}
    sessions["team:filed"] = leave("team:filed", "owners")
    own = {"sessionId": sessions["team:own"]}
    waiting = server.submit("team:own", call("Bash", command="true"), **own)
    server.approval(waiting)
    queued = server.submit("team:own", "hi", **own)
    file_has("own")
    server.cancel(waiting)
    assert server.wait(queued)["code"] == "agent_replaced"
    assert team.put("filed").status == 200
    for agent, session in sessions.items():
        assert found(agent) == set()
        reply = server.post(f"/v1/agents/{agent}/runs", {"message": "hi", "sessionId": session})
        assert (reply.status, reply.body["code"]) == (409, "agent_replaced")
    file_has("filed")
    assert (found("team:own"), found("team:filed")) == ({"admins"}, {"owners"})
    assert server.run("team:own", "hi", **own)["state"] == "completed"


def test_nor_with_one_that_was_removed_before_the_upgrade(team, model):
    server, bypass = team.server, {"permissionMode": "bypass"}
    team.put()
    for agent in ("team:own", "team:filed"):
        session = server.run(agent, call("Bash", command="touch left ~/left"), **bypass)[
            "sessionId"
        ]
        assert server.request("DELETE", f"/v1/sessions/{session}").status == 200
    assert server.request("DELETE", f"{AGENTS}/own").status == 200
    server.stop()
    shutil.rmtree(server.home / "homes/team/.first")  # The first release made no claims.
    filed = {"id": "own", "namespace": "team"}
    server.configure(model.config(filed, privateAddresses=[f"127.0.0.1:{team.port}"]))
    server.start()
    assert team.put("filed").status == 200
    for agent in ("team:own", "team:filed"):
        events = server.stream(agent, call("Bash", command="ls . ~; echo listed"), **bypass)
        names = tool_results(events)[0]["output"].split()
        assert "listed" in names and "left" not in names


def test_its_fallback_is_another_of_its_kind_and_removing_one_cancels_its_runs(team):
    server = team.server
    team.put("spare")
    assert team.put(fallback="spare").status == 200
    assert "circle" in team.put("spare", fallback="own").body["error"]
    assert server.run("team:own", "[[fail 429 quota]]")["fallbackAgentId"] == "team:spare"
    run = server.submit("team:spare", call("Bash", command="true"))
    server.approval(run)
    assert server.request("DELETE", f"{AGENTS}/spare", headers=team.ann).status == 200
    assert server.wait(run)["state"] == "cancelled"
    assert "`fallback`" in server.get("/v1/agents/team:own")["problem"]


def test_the_command_sets_one_up_that_waits_for_its_secret(team, tmp_path):
    server, file = team.server, tmp_path / "one.yaml"
    file.write_text(json.dumps(team.definition(env={"A": "${secret:LATER}"})))
    done = server.roost("agents", "set", "team:own", str(file))
    assert "roost secrets set LATER --namespace team" in done.stderr
    server.request("PUT", "/v1/namespaces/team/secrets/LATER", {"value": KEY})
    assert server.run("team:own", "hi")["state"] == "completed"
    assert server.roost("agents", "remove", "team:own").returncode == 0
    assert server.request("GET", "/v1/agents/team:own").status == 404


def test_the_root_agent_sets_one_up_with_its_tools(serve, model):
    listed = [model.url.removeprefix("http://")]
    server = serve(
        {"id": "root", "root": True, "permissionMode": "bypass"}, privateAddresses=listed
    )
    definition = {"provider": model.provider(apiKey="${secret:KEY}")}
    script = call("set_secret", namespace="default", name="KEY", value=KEY)
    script += call("set_agent", namespace="default", agentId="made", definition=definition)
    assert not any(result["is_error"] for result in tool_results(server.stream("root", script)))
    assert server.run("made", "hi")["state"] == "completed"
