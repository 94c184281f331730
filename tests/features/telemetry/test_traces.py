"""Traces, as an OTLP receiver gets them."""

import asyncio
import hmac
import json
import sys
import uuid

import pytest

from roost.app import Node
from roost.config.loading.load import load
from roost.core.errors import RoostError
from support.model import call

PARENT = "b7ad6b7169203331"


def run_under(server, agent, message, traceparent, **fields):
    body = {"message": message, "stream": False} | fields
    return server.post(f"/v1/agents/{agent}/runs", body, {"traceparent": traceparent}).body


def test_a_run_has_spans_for_its_calls_and_none_holds_what_was_said(watched, collector):
    run = watched.run("plain", "private words " + call("Bash", command="echo hush-hush; exit 3"))
    own, below = collector.tree(run, 3)

    assert (own.name, own.trace) == ("invoke_agent plain", uuid.UUID(run["runId"]).hex)
    assert (own.parent, own.is_error) == ("", False)
    assert own.attributes["gen_ai.conversation.id"] == run["sessionId"]
    chats = [span for span in below if span.name == "chat claude-sonnet-4-6"]
    (tool,) = (span for span in below if span.name == "execute_tool Bash")
    assert tool.is_error and tool.attributes["gen_ai.tool.name"] == "Bash"
    assert [span.attributes["gen_ai.operation.name"] for span in chats] == ["chat", "chat"]
    for kind in ("input_tokens", "output_tokens"):
        name = f"gen_ai.usage.{kind}"
        assert sum(c.attributes[name] for c in chats) == own.attributes[name] == run["usage"][kind]
    assert all(span.trace == own.trace and span.start <= span.end for span in (own, *below))
    for text in (b"private words", b"hush-hush", b"sk-test-key"):
        assert text not in b"".join(collector.bodies)


@pytest.mark.slow
def test_a_failure_and_a_run_on_a_host_are_traced(watched, collector):
    failed, _ = collector.tree(watched.run("plain", "[[fail 400]]"), 0)
    assert failed.is_error and failed.attributes["error.type"] == "provider_error"
    hosted, _ = collector.tree(watched.run("program", "hi"), 0)
    assert (hosted.attributes["roost.runtime"], hosted.is_error) == ("command", False)


def test_a_caller_can_decline_a_trace_and_a_bad_header_starts_a_new_one(watched, collector):
    declined = run_under(watched, "plain", "hi", f"00-{uuid.uuid4().hex}-{PARENT}-00")
    for header in (f"00-{'0' * 32}-{PARENT}-01", "nonsense"):
        run = run_under(watched, "plain", "hi", header)
        assert collector.tree(run, 1)[0].trace == uuid.UUID(run["runId"]).hex
    assert declined["state"] == "completed" and not collector.of_run(declined)


def test_a_tree_of_tasks_is_one_trace_under_its_caller_across_a_crash(serve, collector):
    agents = {"id": "lead", "delegates": ["asking"]}, {"id": "asking"}
    env = {"OTEL_BSP_SCHEDULE_DELAY": "600000"}  # Only the shutdown sends them.
    server, trace = serve(*agents, tracing={"endpoint": collector.url}, env=env), uuid.uuid4().hex
    message = call("send_task", alias="asking", task=call("Bash", command="true"))
    run = run_under(server, "lead", message, f"00-{trace}-{PARENT}-01", background=True)
    approval = server.approval(run)

    server.kill()
    server.start().decide(approval, "allow_once")
    assert server.events(run)[-2].data["state"] == "completed"
    assert server.stop() == 0

    own, below = collector.tree(run, 4)
    task, below_task = collector.tree(approval, 3)
    assert (own.parent, task.parent) == (PARENT, own.id)
    assert {span.trace for span in (own, *below, *below_task)} == {trace}
    # The first model call of each was made before the crash.
    assert sorted(span.name.split()[0] for span in below_task) == ["chat", "chat", "execute_tool"]
    assert len(below) == 4


def test_without_the_extra_the_server_says_what_to_install(model, tmp_path, monkeypatch):
    config = model.config({"id": "a"}, tracing={"endpoint": "http://127.0.0.1:9/v1/traces"})
    monkeypatch.setitem(sys.modules, "opentelemetry", None)
    (tmp_path / "agents.yaml").write_text(json.dumps(config))
    with pytest.raises(RoostError, match=r"install .*\[otel\]"):
        asyncio.run(Node(load(tmp_path), tmp_path / "home").start())


def test_every_door_puts_its_run_in_the_callers_trace(serve, collector):
    secret = "a-secret-that-is-long-enough"
    hook = {"id": "gh", "agent": "a", "secret": "${HOOK}", "message": "hi"}
    env = {"OTEL_BSP_SCHEDULE_DELAY": "20", "HOOK": secret}
    server = serve({"id": "a"}, webhooks=[hook], tracing={"endpoint": collector.url}, env=env)
    rpc = {"jsonrpc": "2.0", "id": 1}
    message = {"messageId": "m", "role": "ROLE_USER", "parts": [{"text": "hi"}]}
    task = {"name": "send_task", "arguments": {"alias": "a", "task": "hi"}}
    bodies = {
        "/v1/chat/completions": {"model": "a", "messages": [{"role": "user", "content": "hi"}]},
        "/a2a/a": rpc | {"method": "SendMessage", "params": {"message": message}},
        "/mcp": rpc | {"method": "tools/call", "params": task},
        "/v1/webhooks/gh": b"{}",
    }
    headers = {
        "A2A-Version": "1.0",
        "Accept": "application/json, text/event-stream",
        "X-Hub-Signature-256": "sha256=" + hmac.digest(secret.encode(), b"{}", "sha256").hex(),
        "X-GitHub-Delivery": "one",
    }
    for path, body in bodies.items():
        trace = uuid.uuid4().hex
        server.post(path, body, headers | {"traceparent": f"00-{trace}-{PARENT}-01"})
        own, _ = collector.tree(server.get("/v1/runs")[0], 1)
        assert (own.trace, own.parent) == (trace, PARENT), path
