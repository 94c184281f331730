"""The ACP client against a fake agent, which does what the real ones do only now and then."""

import json
from pathlib import Path

import psutil
import pytest

from support.fake_agent import launch, script
from support.server import Server, is_alive, notices, of_type, tool_results, until

pytestmark = pytest.mark.slow

FAULTS = ("hang", "exit", "future", "forget")
TOUCH = {"toolCallId": "a", "kind": "execute", "title": "x", "rawInput": {"command": "touch x"}}


def start(folder, model, env=None):
    (folder / "work").mkdir()
    runtimes = {"fake": launch(), **{fault: launch(fault) for fault in FAULTS}}
    agents = [{"id": name, "runtime": name} for name in ("fake", "exit", "future", "forget")]
    agents += [
        {"id": "hang", "runtime": "hang", "timeoutSeconds": 16},
        {"id": "editor", "runtime": "fake", "permissionMode": "acceptEdits"},
        {"id": "picky", "runtime": "fake", "model": "huge"},
        {"id": "keyed", "runtime": "fake", "provider": "scripted", "model": "small"},
        {"id": "briefed", "runtime": "fake", "systemPrompt": "Be brief."},
    ]
    server = Server(folder, folder / "roost", env={"HOME": str(folder), **(env or {})})
    providers = {"scripted": model.provider()}
    agents = [agent | {"cwd": "work", "sandbox": "off"} for agent in agents]
    server.configure({"runtimes": runtimes, "providers": providers, "agents": agents})
    return server.start()


@pytest.fixture(scope="module")
def server(tmp_path_factory, scripted_model):
    server = start(tmp_path_factory.mktemp("fake"), scripted_model)
    yield server
    server.close()


@pytest.fixture
def own_server(tmp_path, model):
    servers = []
    yield lambda **env: servers.append(start(tmp_path, model, env)) or servers[-1]
    for server in servers:
        server.close()


def heard(server, method):
    lines = (server.folder / "work/heard.jsonl").read_text().splitlines()
    return [m["params"] for m in map(json.loads, lines) if m.get("method") == method]


def kill_host(server, agent_pid):
    host = psutil.Process(int(agent_pid)).parent()
    assert host.pid in server.hosts()
    host.kill()


def first_words(server, run):
    deltas = (frame for frame in server.follow(run) if frame.event == "partial_message")
    return next(deltas).data["partial"]["text"]


@pytest.mark.fast
def test_thinking_text_and_plans_keep_their_order_when_all_come_in_one_write(server):
    entries = [{"content": "dig", "status": "pending", "priority": "high"}]
    plan = ["update", {"sessionUpdate": "plan", "entries": entries}]
    steps = script(["say", "hm", "agent_thought_chunk"], plan, *[["say", "a"]] * 2000)
    events = server.stream("fake", steps)
    assert of_type(events, "assistant")[0]["message"]["content"] == [
        {"type": "thinking", "thinking": "hm"},
        {"type": "text", "text": "a" * 2000},
    ]
    assert of_type(events, "artifact")[0]["data"] == {"entries": entries}


@pytest.mark.parametrize(
    "step",
    [
        ["raw", "Loading plugins...\n\n\xff\xfe\n[1, 2]\n{half\n"],
        ["raw", "no newline after this "],
        ["raw", '{"jsonrpc": "2.0", "method": "vendor/news", "params": 7}\r\n'],
        ["raw", '{"jsonrpc": "2.0", "id": 999, "result": null}\n'],
        ["raw", '{"jsonrpc": "2.0", "method": "session/update", "params": [null]}\n'],
        ["update", {"sessionUpdate": "weather"}],
        ["update", {"sessionUpdate": ["agent_message_chunk"]}],
        ["update", {"sessionUpdate": "agent_message_chunk", "content": {"text": 5}}],
        ["update", {"sessionUpdate": "plan", "entries": "none"}],
        ["update", {"sessionUpdate": "tool_call_update", "status": "completed", "content": 1}],
        ["update", {"sessionUpdate": "tool_call", "toolCallId": {}, "rawInput": [], "kind": []}],
    ],
)
def test_noise_and_odd_messages_are_tolerated(server, step):
    run = server.run("fake", script(step, ["say", "fine"]))
    assert (run["state"], run["text"]) == ("completed", "fine")


def test_a_lone_surrogate_becomes_a_replacement_character(server):
    assert server.run("fake", script(["say", "a\ud83db"]))["text"] == "a\ufffdb"


def test_an_unknown_request_is_refused_so_that_the_agent_goes_on(server):
    run = server.run("fake", script(["request", "terminal/create", {}]))
    assert json.loads(run["text"])["code"] == -32601


def test_a_line_of_some_megabytes_is_read(server):
    assert server.run("fake", script(["long", 3_000_000]))["text"] == "x" * 3_000_000


@pytest.mark.parametrize(
    ("agent", "step", "cause"),
    [
        ("fake", ["long", 33 << 20], "a line of over 32 MiB"),
        ("fake", ["raw", '{"jsonrpc": "2.0", "id": 4, "resu\n'], "cannot be read"),
        ("fake", ["exit", "out of \x1b[1mcheese"], "status 3. Its stderr ends: out of [1mcheese"),
        ("fake", ["respond", {"error": {"code": -32603, "message": "Oops"}}], "Oops"),
        ("exit", ["pid"], "status 3. Its stderr ends: no licence found"),
        ("hang", ["pid"], "seconds. Its stderr ends: no licence found"),
        ("future", ["pid"], "version 2 of ACP"),
    ],
)
def test_a_fault_ends_the_run_with_a_cause_that_names_the_agent(server, agent, step, cause):
    run = server.run(agent, script(step))
    assert run["code"] == "runtime_crashed"
    assert f"agent {agent}" in run["error"] and cause in run["error"]


def test_an_exit_is_noticed_and_tidied_up_though_a_child_holds_the_pipes(server):
    events = server.stream("fake", script(["spawn"], ["exit", "bye"]))
    assert of_type(events, "result")[0]["code"] == "runtime_crashed"
    assert not is_alive(of_type(events, "partial_message")[0]["partial"]["text"])


@pytest.mark.parametrize(
    ("error", "code"),
    [
        ({"code": -32603, "message": "You've hit your weekly limit"}, "quota_exhausted"),
        ({"code": 1, "data": {"codexErrorInfo": "usageLimitExceeded"}}, "quota_exhausted"),
        ({"code": 429, "message": "Slow down"}, "provider_error"),
        ({"code": -32000, "message": "Who are you?"}, "provider_error"),
    ],
)
def test_without_a_gateway_the_agents_own_error_is_the_cause(server, error, code):
    assert server.run("fake", script(["respond", {"error": error}]))["code"] == code


def test_without_a_gateway_the_agents_own_usage_counts_and_has_no_price(server):
    result = {"stopReason": "end_turn", "usage": {"inputTokens": 7, "outputTokens": 2}}
    run = server.run("fake", script(["say", "hi"], ["respond", {"result": result}]))
    usage = run["usage"]
    assert (usage["input_tokens"], usage["output_tokens"], run["costUsd"]) == (7, 2, None)


def test_a_custom_agent_gets_the_gateway_in_the_usual_variables(server):
    env = json.loads(server.run("keyed", script(["env"]))["text"])
    assert env["OPENAI_BASE_URL"] == env["ANTHROPIC_BASE_URL"] + "/v1"
    assert env["ANTHROPIC_API_KEY"] and "sk-test-key" not in str(env)


def test_a_silent_turn_with_no_model_call_is_not_taken_for_success(server):
    run = server.run("keyed", script())
    assert run["code"] == "runtime_crashed" and "no model call" in run["error"]


def test_a_custom_agent_gets_the_system_prompt_with_its_first_message_only(server):
    first = server.run("briefed", "one")
    assert "Be brief." in first["text"]
    assert server.run("briefed", "two", sessionId=first["sessionId"])["text"] == '["two"]'


def test_a_skill_for_people_only_is_not_listed_to_the_agent(own_server):
    server = own_server()
    for name, front in (("deploy", "disable-model-invocation: true"), ("lore", "name: lore")):
        folder = server.folder / "work/.agents/skills" / name
        folder.mkdir(parents=True)
        (folder / "SKILL.md").write_text(f"---\n{front}\n---\nSee the notes.")
    told = server.run("briefed", "one")["text"]
    assert "lore" in told and "deploy" not in told


def test_a_model_that_the_agent_lacks_is_not_replaced(server):
    assert "has no model huge. It has: small" in server.run("picky", "hi")["error"]


def test_only_modes_that_leave_the_asking_alone_are_offered_and_set(server):
    init = server.stream("fake", "hi")[0].data
    assert init["choices"]["mode"] == ["default", "plan"]
    assert heard(server, "session/set_mode")[-1]["modeId"] == "default"
    server.request("PATCH", f"/v1/sessions/{init['session_id']}", {"mode": "plan"})
    server.run("fake", "hi", sessionId=init["session_id"])
    assert heard(server, "session/set_mode")[-1]["modeId"] == "plan"


def test_identical_requests_at_once_share_an_approval_and_always_stays_with_roost(server):
    other = TOUCH | {"toolCallId": "c", "rawInput": {"command": "rm x"}}
    run = server.submit("fake", script(["ask", [TOUCH, TOUCH | {"toolCallId": "b"}, other]]))
    until(lambda: len(server.wait(run)["approvals"]) == 2)
    for approval in server.wait(run)["approvals"]:
        server.decide(approval, "allow_always")
    events = server.events(run)
    assert (len(of_type(events, "approval")), len(tool_results(events))) == (2, 3)
    assert server.wait(run)["text"] == " ".join(["id-allow_once"] * 3)


def test_allowing_once_does_not_cover_a_repeat_under_the_same_id(server):
    run = server.submit("fake", script(["ask", [TOUCH]], ["ask", [TOUCH]]))
    first = server.approval(run)
    server.decide(first, "allow_once")
    second = until(lambda: [a for a in server.wait(run)["approvals"] if a != first])[0]
    server.decide(second, "deny")
    assert [result["is_error"] for result in tool_results(server.events(run))] == [False, True]


@pytest.mark.parametrize(
    ("mode", "kinds", "chosen"),
    [
        ("default", ["allow_once", "reject_always", "reject_once"], "id-reject_once"),
        ("default", ["allow_once", "allow_always"], "cancelled"),
        ("default", [], "cancelled"),
        ("bypassPermissions", ["allow_always", "reject_once"], "id-reject_once"),
    ],
)
def test_a_refusal_never_becomes_an_allow_nor_once_always(server, mode, kinds, chosen):
    run = server.run("fake", script(["ask", [TOUCH], kinds]), permissionMode=mode, approvals="deny")
    assert (run["state"], run["text"]) == ("completed", chosen)


@pytest.mark.parametrize(
    ("paths", "runs"),
    [
        (["a.txt", "src/b.txt"], True),
        (["a.txt", "../agents.yaml"], False),
        (["out/a.txt"], False),
        ([".git/config"], False),
        (["~/a.txt"], False),
        (["a.txt", 7], False),
        ([], False),
    ],
)
def test_an_edit_runs_unasked_only_with_every_path_in_the_workspace(server, paths, runs):
    link = Path(server.folder, "work/out")
    if not link.exists():
        link.symlink_to(server.folder)
    edit = {"toolCallId": "a", "kind": "edit", "locations": [{"path": path} for path in paths]}
    run = server.run("editor", script(["ask", [edit]]))
    assert run["text"] == ("id-allow_once" if runs else "id-reject_once")


def test_a_form_is_put_to_the_person_one_question_at_a_time(server):
    fields = {
        "tea": {"type": "string", "title": "Which tea?", "enum": ["green", "black"]},
        "cups": {"type": "integer", "title": "How many?"},
    }
    form = {"mode": "form", "message": "Order", "requestedSchema": {"properties": fields}}
    run = server.submit("fake", script(["request", "elicitation/create", form]))
    first = server.approval(run)
    asked = {"question": "Which tea?", "options": ["green", "black"], "allow_multiselect": False}
    assert (first["kind"], first["toolName"], first["input"]) == (
        "question",
        "AskUserQuestion",
        asked,
    )
    server.decide(first, "allow_once", answer="green")
    second = until(lambda: [a for a in server.wait(run)["approvals"] if a != first])[0]
    server.decide(second, "allow_once", answer="2")
    server.events(run)
    assert json.loads(server.wait(run)["text"])["content"] == {"tea": "green", "cups": 2}


def test_an_agent_that_ignores_a_cancel_is_killed(server):
    run = server.submit("fake", script(["pid"], ["hang"]))
    pid = first_words(server, run)
    server.cancel(run)
    assert of_type(server.events(run), "result")[0]["state"] == "cancelled"
    until(lambda: not is_alive(pid))


def test_a_process_is_kept_warm_until_its_settings_change_or_it_dies(server):
    first = server.run("fake", script(["pid"]))
    again = {"agent": "fake", "message": script(["pid"]), "sessionId": first["sessionId"]}
    assert server.run(**again)["text"] == first["text"]
    second = server.run(**again, permissionMode="plan")["text"]
    assert second != first["text"] and not is_alive(first["text"])
    psutil.Process(int(second)).kill()
    until(lambda: not is_alive(second))
    assert server.run(**again, permissionMode="plan")["text"].isdigit()


def test_only_so_many_processes_are_kept_idle(server):
    pids = [server.run("fake", script(["pid"]))["text"] for _ in range(9)]
    until(lambda: not is_alive(pids[0]))
    assert all(map(is_alive, pids[1:]))


def test_an_idle_process_is_stopped_and_resumed_without_its_replay(own_server):
    server = own_server(ROOST_AGENT_IDLE_SECONDS="0.1")
    first = server.run("fake", script(["pid"]))
    until(lambda: not is_alive(first["text"]))
    assert server.run("fake", "two", sessionId=first["sessionId"])["text"] == '["two"]'
    assert len({params["sessionId"] for params in heard(server, "session/prompt")}) == 1


def test_what_it_says_of_a_call_that_a_stop_cancelled_is_no_part_of_its_answer(own_server):
    server = own_server()
    steps = script(["say", "First "], ["listen"], ["ask", [TOUCH]], ["say", " so I gave up"])
    run = server.submit("fake", steps)
    first_words(server, run)
    server.roost("stop")
    server.process.wait()
    text = server.start().wait(run)["text"]
    assert text.startswith("First ") and "gave up" not in text
    assert (
        "<delivered>First </delivered>" in heard(server, "session/prompt")[-1]["prompt"][-1]["text"]
    )


def test_a_conversation_that_cannot_be_loaded_goes_on_from_a_recap(server):
    first = server.run("forget", script(["say", "blue"]))
    server.run("forget", script(["exit", ""]), sessionId=first["sessionId"])
    events = server.stream("forget", "two", sessionId=first["sessionId"])
    recap, message = json.loads(of_type(events, "assistant")[0]["message"]["content"][0]["text"])
    assert "assistant: blue" in recap and message == "two"
    assert "recap" in notices(events)[0]


def test_after_the_host_dies_a_started_call_is_closed_and_the_prompt_not_sent_again(own_server):
    server = own_server()
    steps = script(["pid"], ["ask", [TOUCH], ["allow_once"], True])
    run = server.submit("fake", steps, permissionMode="bypassPermissions")
    next(frame for frame in server.follow(run) if frame.event == "tool_started")
    kill_host(server, first_words(server, run))
    [result] = tool_results(server.events(run))
    assert result["is_error"] and "outcome unknown" in result["output"]
    [told] = json.loads(server.wait(run)["text"])
    assert "touch x" in told and "outcome is unknown" in told and "continue" in told


def test_a_pending_approval_outlives_the_host_and_covers_one_repeat(own_server):
    server = own_server()
    run = server.submit("fake", script(["pid"], ["ask", [TOUCH]]))
    approval, pid = server.approval(run), first_words(server, run)
    (server.folder / "work/next.json").write_text(script(["ask", [TOUCH]], ["ask", [TOUCH]]))
    kill_host(server, pid)
    until(lambda: not is_alive(pid))
    assert server.decide(approval, "allow_once").status == 200
    second = until(lambda: [a for a in server.wait(run)["approvals"] if a != approval])[0]
    server.decide(second, "deny")
    assert [r["is_error"] for r in tool_results(server.events(run))] == [True, False, True]
    assert "It is allowed" in heard(server, "session/prompt")[-1]["prompt"][0]["text"]
