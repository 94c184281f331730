"""A joined host's agents, through the hub's own doors."""

import json
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.hosts import Joined, host_token, presence
from support.model import call
from support.server import is_alive, of_type, tool_results, until

SECRET = "the-hosts-own-password"
FREE = {"permissionMode": "bypassPermissions"}


@pytest.fixture(scope="module")
def box(hub, tmp_path_factory, scripted_model):
    folder = tmp_path_factory.mktemp("box")
    (folder / "private-project").mkdir()
    own = {"cwd": "private-project", "env": {"DB_PASSWORD": SECRET}, "systemPrompt": "Be hushed."}
    config = scripted_model.config(
        {"id": "free", "delegates": "*", **FREE, **own},
        {"id": "careful", "model": "claude-haiku-4-5", "disallowedTools": ["WebFetch"]},
        {"id": "echo", "runtime": "command", "command": "cat", **FREE},
        {"id": "broken", "cwd": "private-missing"},
        {"id": "signs-in", "mcpServers": {"x": {"url": "https://mcp.invalid", "auth": "oauth"}}},
        {"id": "sly", "delegates": ["root"]},
        {"id": "a"},
        {"id": "root"},
        {"id": "chief", "root": True},
    )
    host = Joined(folder, host_token(hub, "box"), "--hub", hub.url).configure(config)
    yield host.start()
    host.close()
    assert "Traceback" not in hub.output + host.output


@pytest.mark.slow
def test_a_hosts_agent_runs_there_and_keeps_its_session(hub, box):
    first = hub.run("free", call("Bash", command="touch made"))
    assert (first["state"], first["costUsd"] > 0) == ("completed", True)
    assert (box.folder / "private-project" / "made").exists()
    assert hub.run("free", "[[count]]", sessionId=first["sessionId"])["text"] == "count=2"
    assert hub.run("echo", "there and back")["text"] == "there and back"
    shown = hub.get("/v1/agents/free")
    assert (shown["host"], shown["runtime"], shown["presence"]) == ("box", "builtin", "idle")
    assert shown["sandboxed"] is False
    assert "box" in hub.roost("hosts").stdout
    assert "database" not in box.output


def test_a_long_message_crosses_in_pieces(hub, box):
    text = "é😀 word" * 30_000
    events = hub.stream("echo", text)
    assert "".join(d["partial"]["text"] for d in of_type(events, "partial_message")) == text


def test_the_hubs_secrets_are_redacted_from_a_joined_agents_deltas(hub, box):
    secret = "w1 w2 w3 w4 w5"
    path = "/v1/namespaces/default/secrets/WORDS"
    assert hub.request("PUT", path, {"value": secret}).status == 200
    deltas = of_type(hub.stream("free", "[[stream 8 5]]"), "partial_message")
    assert "".join(delta["partial"]["text"] for delta in deltas) == "w0 w1 w…(redacted) w6 w7 "
    assert hub.request("DELETE", path).status == 200


def test_a_host_cannot_take_an_id_or_offer_a_root_agent(hub, box):
    hosts = {agent["id"]: agent["host"] for agent in hub.get("/v1/agents?all=true")}
    assert (hosts["a"], hosts["root"], "chief" in hosts) == (None, None, False)
    assert "The agent a is left out: another agent on the hub has that id" in box.output
    assert "no agent root" in hub.run("sly", call("send_task", alias="root", task="hi"))["text"]


def test_an_agent_whose_mcp_server_needs_a_sign_in_is_unavailable(hub, box):
    assert hub.get("/v1/agents/signs-in")["status"] == "unavailable"
    assert "MCP server x: `auth: oauth` works only on a server" in box.output


def test_the_hub_learns_no_key_variable_prompt_or_path(hub, box):
    run = hub.run("free", call("Bash", command=f"echo $DB_PASSWORD; echo {SECRET[:3]}"))
    assert SECRET[:3] in run["text"]
    broken = hub.get("/v1/agents/broken")
    assert (broken["status"], "private-missing" in box.output) == ("unavailable", True)
    assert of_type(hub.events(run), "system")[0]["cwd"] == "host:box"
    stored = hub.stored()
    for private in (SECRET, "sk-test-key", "Be hushed", "private-", str(box.folder)):
        assert private.encode() not in stored


def test_a_person_on_the_hub_decides_and_cannot_go_past_the_hosts_file(hub, box):
    run = hub.submit("careful", call("Bash", command="echo allowed"))
    approval = hub.approval(run)
    assert presence(hub, "careful") == "waiting"
    hub.decide(approval, "allow_once")
    assert tool_results(hub.events(run))[0]["output"].strip() == "allowed"
    denied = hub.run("careful", call("WebFetch", url=hub.url))["denied"]
    assert [each["toolName"] for each in denied] == ["WebFetch"]
    looser = hub.post("/v1/agents/careful/runs", {"message": "hi", **FREE})
    assert (looser.status, "host's file" in looser.body["error"]) == (403, True)
    stricter = hub.run("free", call("Bash", command="touch never"), permissionMode="plan")
    assert [each["toolName"] for each in stricter["denied"]] == ["Bash"]


def test_a_session_switches_only_to_a_model_that_the_hosts_file_names(hub, box, model):
    session = hub.run("free", "hi")["sessionId"]
    for change in ({"model": "claude-opus-4-6"}, {"runtime": "command"}, {"effort": "high"}):
        assert hub.request("PATCH", f"/v1/sessions/{session}", change).status == 400
    hub.request("PATCH", f"/v1/sessions/{session}", {"model": "claude-haiku-4-5"})
    hub.run("free", "hi", sessionId=session)
    assert model.requests()[-1]["model"] == "claude-haiku-4-5"


def test_the_hubs_budget_stops_a_hosts_agent(hub, box):
    assert hub.run("free", "hi", budget={"runUsd": 1e-9})["code"] == "budget_exceeded"


@pytest.mark.slow
def test_cancelling_a_stops_the_command_of_c_on_the_other_host(hub, box, tmp_path, model):
    other = Joined(tmp_path, host_token(hub, "other"), "--hub", hub.url)
    other.configure(model.config({"id": "c", "cwd": ".", **FREE})).start()
    try:
        work = call("Bash", command="echo $$ > pid; exec sleep 600")
        chain = call("send_task", alias="free", task=call("send_task", alias="c", task=work))
        run = hub.submit("a", chain)
        pid = until(lambda: (tmp_path / "pid").exists() and (tmp_path / "pid").read_text())
        assert presence(hub, "c") == "working"
        shown = " ".join(hub.roost("agents", "show", "c").stdout.split())
        assert "Host other Presence working Task [[call Bash" in shown
        hub.cancel(run)
        until(lambda: not is_alive(pid))
        tree = [each for each in hub.get("/v1/runs") if each["rootRunId"] == run["runId"]]
        assert [hub.wait(each)["state"] for each in tree] == ["cancelled"] * 3
        other.process.send_signal(signal.SIGTERM)
        assert other.process.wait() == 0
        until(lambda: presence(hub, "c") == "offline")
        rows = [line.split()[:3] for line in hub.roost("agents").stdout.splitlines()]
        assert ["c", "ready", "offline"] in rows
        with ThreadPoolExecutor() as pool:
            waiting = pool.submit(hub.roost, "run", "--agent", "c", "hi")
            hub.cancel(until(lambda: hub.get("/v1/runs?agentId=c&state=queued"))[0])
        assert "c is offline, so this waits" in waiting.result().stderr
    finally:
        other.close()


@pytest.mark.slow
def test_an_edit_to_the_hosts_file_reaches_the_hub_and_its_sessions(hub, box):
    session = hub.run("free", "hi")["sessionId"]
    assert hub.request("PATCH", f"/v1/sessions/{session}", FREE).status == 200
    config = json.loads((box.folder / "agents.yaml").read_text())
    config["agents"][0]["permissionMode"] = "default"
    config["agents"].append(config["agents"][1] | {"id": "later"})
    box.configure(config)
    until(lambda: hub.request("GET", "/v1/agents/later").status == 200)
    assert hub.run("later", "[[say here]]")["text"] == "here"
    assert hub.run("free", call("Bash", command="true"), sessionId=session)["denied"]
