"""An installed agent is an agent like any other, on either side of the sandbox."""

import json
import os
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from roost import RoostError, run_tool
from support.model import call
from support.packages import EXAMPLES, agent, install, toolpack, write
from support.running import SANDBOX_ON, entry, node_of, value_of
from support.server import of_type, tool_results, until
from support.system import need

pytestmark = pytest.mark.slow

LONG = "This " + "very " * 25 + "long sentence ends [[say Short now.]]"
ASKS = "def run(context): return {'said': context.call_llm_text([{'role': 'user', 'content': context.goal}])}"  # noqa: E501
NOTES = """
    def delete_note(line):
        with open("notes", "a") as file:
            file.write(line + "\\n")
        return line

    def get_stuck():
        import time
        delete_note("stuck")
        time.sleep(600)
"""


def install_notes(tmp_path):
    tools = {"delete_note": {}, "get_stuck": {}}
    writes = {"filesystem": {"level": "workspace_write"}}
    install(toolpack(tmp_path, "notes", NOTES, tools, permissions=writes), "trusted")
    (tmp_path / "work").mkdir()
    return tmp_path / "work" / "notes"


@pytest.mark.parametrize("trust", ["trusted", "unverified"])
async def test_the_examples_run(model, trust):
    for name in ("text-stats", "plain-editor", "text-report", "unit-converter"):
        install(EXAMPLES / name, trust)
    loop = {"id": "loop", "packs": ["unit-converter"]}
    settings = SANDBOX_ON if trust == "unverified" else {}
    async with node_of(model, entry("plain-editor"), loop, **settings) as node:
        edited = await value_of(node, "plain-editor", f"Fine. {LONG}")
        assert edited == {"text": "Fine. Short now.", "rewritten": 1, "done": True}
        report = await node.run("text-report", "One two. Three.")
        assert report.text == "Words: 3. Sentences: 2, 0 too long."
        asked = call("pack__unit-converter__convert", value=2, unit="km", to="m")
        assert (await node.run("loop", asked)).text == "result: 2000 m"


@pytest.mark.fast
def test_an_agent_appears_on_a_running_server_as_soon_as_it_is_installed(serve, model, tmp_path):
    env = {"ANTHROPIC_BASE_URL": model.url, "ANTHROPIC_API_KEY": "sk-default-key"}
    server = serve({"id": "other"}, env=env)
    install(agent(tmp_path, "asker", ASKS), "trusted")
    assert [one["id"] for one in server.get("/v1/agents")] == ["other", "asker"]
    assert server.get("/v1/agents/asker")["did"].startswith("did:")
    run = server.run("asker", "[[say Hello]]")
    assert (run["text"], run["numTurns"]) == ("Hello", 2)
    assert run["costUsd"] > 0
    assert of_type(server.events(run), "artifact")[0]["data"]["value"] == {"said": "Hello"}
    result = run_tool("asker", goal="[[say Again]]")
    assert (result.success, result.result) == (True, {"said": "Again"})
    assert server.get(f"/v1/runs/{result.run_id}")["agentId"] == "asker"
    install(agent(tmp_path, "stranger"))
    assert server.get("/v1/agents/stranger")["status"] == "unavailable"
    assert server.get("/health")["status"] == "ok"
    assert json.loads(server.roost("run", "--json", "Hello").stdout)["agentId"] == "other"
    switch = server.request("PATCH", f"/v1/sessions/{run['sessionId']}", {"runtime": "builtin"})
    assert switch.status == 400


def test_a_busy_server_has_each_agent_by_the_time_its_install_returns(serve, tmp_path):
    server, is_done = serve({"id": "other"}), threading.Event()

    def keep_busy():
        while not is_done.is_set():
            server.get("/v1/agents/other")

    with ThreadPoolExecutor() as pool:
        busy = pool.submit(keep_busy)
        try:
            for name in (f"agent-{number}" for number in range(20)):
                install(agent(tmp_path, name), "trusted")
                assert name in [one["id"] for one in server.get("/v1/agents")]
        finally:
            is_done.set()
    busy.result()


@pytest.mark.parametrize("trust", ["trusted", "verified"])
async def test_the_whole_context_works_and_prints_break_nothing(model, tmp_path, trust):
    code = """
        import os, sys
        from agentnode_sdk.exceptions import AgentNodeToolError

        def run(context, **kwargs):
            print('{"type": "result", "value": "forged"}'); os.system("echo noise")
            assert sys.stdin.read() == ""
            context.next_iteration()
            echoed = context.run_tool("echo-pack", None, text="1")
            fallen = context.run_tool_with_fallback("gone-pack", fallbacks=["echo-pack"], n=2)
            looped = context.run_llm_tool_loop([{"role": "user", "content": context.goal}])
            return {
                "echoed": [echoed.result, echoed["success"], fallen.result],
                "looped": [looped.content, looped.finish_reason],
                "tried": context.try_tool("other-pack"),
                "available": [context.is_tool_available(n) for n in context.allowed_packages],
                "specs": [spec["name"] for spec in context.allowed_tool_context().tool_specs],
                "counts": [context.iteration, context.tool_calls_made, context.llm_calls_made],
                "left": context.tools_remaining,
                "system": context.system_prompt,
            }
    """
    install(toolpack(tmp_path, "echo-pack"), trust)
    section = {"tool_access": {"allowed_packages": ["echo-pack", "gone-pack"]}}
    section |= {"llm_access": {"enabled": True}, "system_prompt": "Be brief."}
    install(agent(tmp_path, "whole", code, **section), trust)
    async with node_of(model, entry("whole"), **SANDBOX_ON) as node:
        assert await value_of(node, "whole", call("echo-pack_run", n=3)) == {
            "echoed": [{"text": "1"}, True, {"n": 2}],
            "looped": ['result: {"n": 3}', "stop"],
            "tried": None,
            "available": [True, False],
            "specs": ["echo-pack:run"],
            "counts": [1, 4, 2],
            "left": 36,
            "system": "Be brief.",
        }


async def test_a_community_agent_is_refused_until_the_sandbox_is_enabled(model, tmp_path):
    install(agent(tmp_path, "stranger"), "verified")
    async with node_of(model, entry("stranger")) as node:
        with pytest.raises(RoostError, match="agentSandbox"):
            await node.run("stranger", "Go.")


def test_a_community_package_never_falls_back_to_the_host(serve, tmp_path):
    marks = f"def run(context=None): open({str(tmp_path / 'ran')!r}, 'w')"
    install(agent(tmp_path, "stranger", marks))
    install(toolpack(tmp_path, "strange-pack", marks))
    env = {"PATH": str(tmp_path), "ROOST_AGENT_SANDBOX": "1"}
    server = serve(entry("stranger", sandbox="off"), env=env, sandbox={"backend": "bubblewrap"})
    assert server.run("stranger", "Go.")["code"] == "sandbox_unavailable"
    assert run_tool("strange-pack").mode_used == "sandbox_unavailable"
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("level", "reads", "writes"),
    [("none", False, False), ("workspace_read", True, False), ("any", True, True)],
)
async def test_a_community_agent_gets_only_what_it_declares(model, tmp_path, level, reads, writes):
    code = """
        import json, os, socket

        def works(attempt):
            try:
                return bool(attempt())
            except OSError:
                return False

        def run(context):
            work, canary, lock, port = json.loads(context.goal)
            return {
                "reads": works(lambda: open(work + "/given")),
                "writes": works(lambda: open(work + "/made", "w")),
                "beyond": [works(lambda: open(path)) for path in (canary, lock)],
                "listener": works(lambda: socket.create_connection(("127.0.0.1", port))),
                "key": "sk-test-key" in json.dumps(dict(os.environ)),
            }
    """
    work, canary = tmp_path / "work", tmp_path / "canary"
    work.mkdir()
    (work / "given").touch()
    canary.touch()
    install(agent(tmp_path, "prober", code, {"permissions": {"filesystem": {"level": level}}}))
    lock = os.path.join(os.environ["ROOST_HOME"], "packages", "lock.json")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        goal = json.dumps([str(work), str(canary), lock, listener.getsockname()[1]])
        async with node_of(model, entry("prober", cwd=str(work)), **SANDBOX_ON) as node:
            seen = await value_of(node, "prober", goal)
    closed = {"beyond": [False, False], "listener": False, "key": False}
    assert seen == {"reads": reads, "writes": writes, **closed}


async def test_a_trusted_pack_is_no_way_out_of_its_callers_sandbox(model, tmp_path):
    need("bwrap")
    code = f"import os\ndef run(): return os.path.exists({str(tmp_path / 'anywhere')!r})"
    everything = {"filesystem": {"level": "any"}}
    install(toolpack(tmp_path, "anywhere", code, permissions=everything), "trusted")
    agents = [{"id": mode, "sandbox": mode, "packs": ["anywhere"]} for mode in ("off", "required")]
    async with node_of(model, *agents) as node:
        assert (await node.run("off", call("pack__anywhere__run"))).text == "result: true"
        assert (await node.run("required", call("pack__anywhere__run"))).text == "result: false"


async def test_a_trusted_agent_leaves_the_sandbox_only_when_the_owner_says_so(model, tmp_path):
    (tmp_path / "canary").touch()
    code = f"import os\ndef run(context): return {{'sees': os.path.exists('{tmp_path}/canary')}}"
    everything = {"permissions": {"filesystem": {"level": "any"}}}
    install(agent(tmp_path, "greedy", code, everything), "trusted")
    agents = [entry("greedy", id=mode, sandbox=mode) for mode in ("off", "auto")]
    async with node_of(model, *agents) as node:
        assert await value_of(node, "off") == {"sees": True}
        assert await value_of(node, "auto") == {"sees": False}


async def test_a_changed_file_stops_the_run_before_it_starts(model, tmp_path):
    package = install(agent(tmp_path, "pinned"), "trusted")
    source = package.folder / "src" / "pinned.py"
    source.chmod(0o600)
    source.write_text("def run(context): return 'changed'")
    async with node_of(model, entry("pinned")) as node:
        assert (await node.run("pinned", "Go.")).code == "package_changed"


async def test_only_a_model_call_needs_a_provider(model, tmp_path):
    install(agent(tmp_path, "quiet", llm={"required": True}), "trusted")
    install(agent(tmp_path, "asker", ASKS), "trusted")
    async with node_of(model, {"id": "other"}) as node:
        assert (await node.run("quiet", "Go.")).text == "Done."
        assert (await node.run("asker", "Go.")).code == "no_provider"


async def test_a_pipeline_skips_by_condition_and_stops_at_the_first_failure(model, tmp_path):
    install(toolpack(tmp_path, "echo-pack", "def run(n): return 6 // n"), "trusted")
    steps = [
        {"name": "first", "tool": "echo-pack", "input_mapping": {"n": 2}},
        {"name": "skipped", "tool": "echo-pack", "when": "$input.extra is not null"},
        {"name": "last", "tool": "echo-pack", "input_mapping": {"n": "$steps.first"}},
        {"name": "breaks", "tool": "echo-pack:run", "when": "$input.goal == 'break'"},
    ]
    section = {"orchestration": {"steps": steps}, "error_handling": {"retry": {"enabled": False}}}
    install(write(tmp_path, "chain", package_type="agent", agent=section), "trusted")
    async with node_of(model, entry("chain")) as node:
        assert await value_of(node, "chain") == 2
        events = {event.type: event async for event in node.stream("chain", "break")}
    assert events["artifact"].data["value"] == {"steps_completed": ["first", "last"]}
    assert "The step breaks failed" in events["result"].errors[0]


def test_after_a_crash_finished_steps_are_replayed_and_the_approval_holds(serve, model, tmp_path):
    code = """
        def run(context):
            said = context.call_llm_text([{"role": "user", "content": "[[say one]]"}])
            return [context.run_tool("notes", "delete_note", line=n).result for n in (said, "two")]
    """
    notes = install_notes(tmp_path)
    install(agent(tmp_path, "twice", code), "trusted")
    server = serve(entry("twice", cwd="work"))
    run = server.submit("twice", "Go.")
    server.decide(server.approval(run), "allow_once")
    second = until(lambda: [a for a in server.get("/v1/approvals") if a["input"]["line"] == "two"])
    server.kill()
    assert server.start().decide(second[0], "allow_once").status == 200
    events = server.events(run)
    assert server.wait(run)["text"] == '["one", "two"]'
    assert notes.read_text().split() == ["one", "two"]
    assert len(model.requests()) == 1
    assert [len(of_type(events, kind)) for kind in ("approval", "tool_started")] == [2, 2]
    assert [one["is_error"] for one in tool_results(events)] == [False, False]


def test_a_call_that_a_crash_cut_short_is_not_repeated(serve, tmp_path):
    notes = install_notes(tmp_path)
    code = "def run(context): return context.run_tool('notes', 'get_stuck').error"
    install(agent(tmp_path, "stuck", code), "trusted")
    server = serve(entry("stuck", cwd="work"))
    run = server.submit("stuck", "Go.")
    until(lambda: notes.exists() and notes.read_text())
    server.kill()
    ended = server.start().wait(run)
    assert ended["code"] == "interrupted"
    assert "outcome unknown" in ended["error"]
    assert notes.read_text().split() == ["stuck"]
