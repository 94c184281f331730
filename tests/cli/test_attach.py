"""`roost attach` on a terminal."""

import re

import pytest

from support.command import roost
from support.model import call
from support.server import TOKEN, until

UP, DOWN, PAGE_UP, ESCAPE, UNFOLD, DETACH = "\x1b[A", "\x1b[B", "\x1b[5~", "\x1b", "\x0f", "\x1d"
SHARED = {"id": "a", "cwd": ".", "sharedSession": True, "approvals": "wait", "approvers": ["bob"]}
HOSTILE = "\x1b]0;owned\x07\x1b]52;c;eA==\x07\x9b2J\u202e\u200f[red]r[/red][@click=app.quit]q[/]"
SPELT = "\\x1b]0;owned\\x07\\x1b]52;c;eA==\\x07\\x9b2J\\u202e[red]r[/red][@click=app.quit]q[/]"
# A runtime for what no scripted model does: thinking, any artifact, a long log.
CONFIG = """
from roost import *

class Scripted:
    async def run(self, turn, context):
        text = turn.message.text
        if text == "many":
            for number in range(10_000):
                yield Notice(message=f"event {number}.")
            return
        thought = {"type": "thinking", "thinking": f"first thought\\n{text}"}
        said = [thought, Text(text=f"{text} &#x202e;&#8232;")]
        yield Assistant(message=Message(role="assistant", content=said))
        yield ToolStarted(tool_use_id="1", tool_name=text, input={"command": text})
        yield ToolResult(result={"tool_use_id": "1", "tool_name": text, "output": text})
        yield Artifact(kind="diff", data={"diff": f"+{text}"})
        yield Artifact(kind="plan", data={"entries": [{"content": text}, 7]})
        await context.approve(Call(id="2", tool_name=text, input={"path": text}))

config = Config(agents=[Agent(id="a", runtime=Scripted())])
"""


@pytest.fixture
def attach(terminal):
    def attach(target, ready="no sandbox", rows=24):
        shown = terminal("attach", target, rows=rows)
        shown.expect(ready)
        return shown

    return attach


def test_people_share_a_session_with_other_doors(serve, attach, terminal, tmp_path, monkeypatch):
    assert "No server is running" in terminal("attach", "a").finish(1)
    assert "needs a terminal" in roost("attach", "a", code=1).stderr
    server = serve(SHARED, {"id": "lead", "delegates": ["a"]})
    bob, eve = server.user("bob", default="admin"), server.user("eve", default="viewer")
    assert "no agent or session b. The agents are: a, lead." in terminal("attach", "b").finish(1)
    mine = attach("a")
    monkeypatch.setenv("ROOST_URL", server.url)
    monkeypatch.setenv("ROOST_TOKEN", bob.token)
    bobs = attach("a")

    # Half-typed input holds up no task, and nothing that is typed or pasted answers for it.
    mine.type("half")
    run = bob.submit("a", call("Bash", command="touch made") + "[[say **for bob**]]")
    for shown in (mine, bobs):
        shown.expect("command: touch made")
    mine.expect("▌ bob")
    mine.type("\ty\ta\t\r1\x1b[200~\t\rtyped\x1b[201~")
    mine.expect("typed")
    mine.expect("› halfya1")  # noqa: RUF001
    assert server.wait(run)["state"] == "waiting"
    bobs.type(f"never\t{DOWN}")
    bobs.expect("▸ Allow once")
    bobs.expect("Allow Bash(touch made) for the rest of this session")
    mine.type(f"\t{DOWN}\r")
    bobs.expect("Allowed by owner")
    until(lambda: "Allow Bash?" not in bobs.text)
    bobs.type("\r!")  # The Enter that came too late for the approval sends nothing.
    bobs.expect("never!")
    assert bob.wait(run)["text"] == "**for bob**" and (tmp_path / "made").exists()
    mine.expect("   for bob")

    # An agent's task, with a question that is answered in words.
    question = call("AskUserQuestion", question="Which?", options=["tea"])
    task = server.submit("lead", call("send_task", alias="a", task=question))
    mine.expect("Write an answer")
    mine.expect("▌ agent:lead")
    mine.type(f"\t{UP}{UP}\rmilk\r")
    mine.expect("result: milk")
    assert "result: milk" in server.wait(task)["text"] and "halfya1" in mine.text

    mine.type("\x03/perm")
    mine.expect("What runs without asking")
    mine.type("\r")
    mine.expect("▸ ✓ default")
    mine.type(f"{DOWN}\r")
    bobs.expect("claude-sonnet-4-6 · acceptEdits · $0.0")
    mine.type("/nonesuch\r")
    mine.expect("There is no command /nonesuch")

    # Detaching leaves the run waiting, with another behind it.
    mine.type("\x03" + call("Bash", command="true") + "\rtwo\nlinnn\x7f\x7fes\r")
    mine.expect("Queued  owner  two lines")
    bobs.type(DETACH)
    mine.type(DETACH)
    assert f"ROOST_URL={server.url} roost attach" in bobs.finish()
    assert f"roost attach {run['sessionId']}" in mine.finish()
    monkeypatch.setenv("ROOST_TOKEN", eve.token)
    eves = attach("a", "A viewer cannot answer")
    eves.type("hello\r")
    eves.expect("This needs the role member")
    eves.type(DETACH)
    eves.finish()
    assert "a viewer cannot start one" in terminal("attach", "lead").finish(1)
    monkeypatch.setenv("ROOST_TOKEN", TOKEN)
    again = attach(run["sessionId"], "command: true")
    again.type(ESCAPE)
    again.expect("▌ lines")
    again.expect("The run was cancelled.")

    again.type("[[stream 600 200]]\r")
    again.expect("w1 ")
    server.kill()
    again.expect("Reconnecting")
    server.start()
    until(lambda: "w1 " in again.text.partition("Roost restarted")[2])
    assert again.text.split().count("w1") == again.text.count("▌ [[stream") == 1
    again.type(UP)
    again.expect("› [[stream 600 200]]")  # noqa: RUF001


def test_a_long_log_comes_in_pages_and_hostile_text_stays_text(serve, attach, tmp_path):
    (tmp_path / "agent_config.py").write_text(CONFIG)
    server = serve()
    session = server.run("a", "many")["sessionId"]
    assert len(server.get(f"/v1/sessions/{session}/transcript")["entries"]) == 100
    shown = attach("a", "event 9999.", rows=44)
    shown.type(PAGE_UP * 9)
    until(lambda: shown.type(PAGE_UP) or re.search(r"event (?!99)\d", shown.text))
    assert b"event 0." not in shown.raw

    shown.type(f"\x1b[200~{HOSTILE}\x1b[201~")
    shown.expect("owned")
    shown.type("\x03\x1b[1;5F")
    run = server.submit("a", HOSTILE, sessionId=session)
    server.submit("a", HOSTILE, sessionId=session)
    shown.expect(f"Allow {SPELT}?")
    shown.expect("Queued  owner  \\x1b]0;owned")
    server.post(f"/v1/sessions/{session}/commands", {"text": "/unqueue"})
    server.decide(server.approval(run), "deny")
    shown.expect("The run was cancelled")
    for start in ("○ ", "│ +", "└ ", "● ", "▸ Thinking  ", "▌ "):
        shown.expect(start + SPELT)
    assert "first thought" not in shown.text
    shown.type(UNFOLD)
    shown.expect("│ first thought")
    shown.type(DETACH)
    shown.finish()
    assert "owned" not in shown.screen.title
    for sequence in ("\x1b]0;", "\x1b]52", "=\x07", "\x9b", "\u202e", "\u200f", "\u2028"):
        assert sequence.encode() not in shown.raw


def test_in_another_project_it_takes_a_session_but_no_agent(serve, terminal, attach, monkeypatch):
    server = serve({"id": "a"})
    session = server.run("a", "hi")["sessionId"]
    (other := server.folder / "other").mkdir()
    (other / "agents.yaml").write_text("agents: [{id: a}]")
    monkeypatch.chdir(other)
    assert "not those of this folder" in roost("run", "hi", code=1).stderr
    refused = terminal("attach", "a", rows=24)
    refused.expect("The running Roost uses")
    refused.finish(code=1)
    attach(session)


def test_escape_stops_the_tasks_of_an_ended_lead(serve, attach):
    server = serve({"id": "lead", "delegates": ["a"]}, {"id": "a"})
    task = call("send_task", alias="a", task=call("AskUserQuestion", question="Go on?"), wait=False)
    lead = server.run("lead", task, approvals="wait")
    shown = attach(lead["sessionId"], "1 task still under way · Esc stops")
    shown.type(ESCAPE)
    until(lambda: "still under way" not in shown.text)
    [stopped] = server.get(f"/v1/runs?parentRunId={lead['runId']}")
    assert stopped["state"] == "cancelled"


def test_files_go_with_the_next_message_and_stay_while_it_is_refused(serve, attach, tmp_path):
    server = serve({"id": "a"})
    (tmp_path / "my notes.md").write_text("[[say from the file]]")
    (tmp_path / "data.bin").write_bytes(b"\xff\xfe\x00")
    shown = attach(server.run("a", "hi")["sessionId"][:8])
    shown.type("/attach missing.md\r")
    shown.expect("missing.md cannot be attached")
    shown.type("\x03/attach data.bin 'my notes.md'\r")
    shown.expect("Attached  data.bin, my notes.md")
    shown.type("Read these\r")
    shown.expect("data.bin is not UTF-8 text")
    assert "Attached  data.bin" in shown.text
    shown.type("\x03/unattach\r/attach my notes.md\rRead this\r")
    until(lambda: server.get("/v1/runs")[0]["text"] == "from the file")
    until(lambda: "Attached  " not in shown.text)
    assert server.get("/v1/runs")[0]["origin"] == "cli"
