"""`roost run` in a pipe."""

import json
import os
from pathlib import Path

import pytest

from roost.identity.home_lock import HomeLock
from support.command import roost
from support.model import call
from support.server import TOKEN, free_port, until

pytestmark = pytest.mark.slow

A, B = {"id": "a"}, {"id": "b"}
TOUCH = call("Bash", command="touch made")


def test_stdout_has_only_the_answer_and_the_session_continues(either, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    either(A, B)
    first = roost("run", "-a", "b", "[[say **hi** [red]x\x1b[2J]]")
    assert first.stdout == "**hi** [red]x\\x1b[2J\n"
    assert "$0.0" in first.stderr and "\x1b" not in first.stderr
    run = json.loads(roost("run", "--json", "-s", first.stderr.split()[-1], "[[count]]").stdout)
    assert (run["agentId"], run["text"]) == ("b", "count=2")


def test_mistakes_are_one_line_each(serve):
    serve(A, B)
    for arguments, cause in [
        (["hi"], "The agents are: a, b."),
        (["-a", "c", "hi"], "There is no agent c."),
        (["-s", "nope", "hi"], "Session not found"),
        (["-s", "", "hi"], "is not an id"),
        (["--attach", "nope.txt", "hi"], "nope.txt cannot be attached"),
        (["--permission-mode", "wild", "hi"], "acceptEdits"),
        (["-"], "message is required"),
    ]:
        done = roost("run", *arguments, code=1)
        assert cause in done.stderr and done.stderr.count("\n") == 1 and not done.stdout


@pytest.mark.fast
def test_a_message_comes_from_stdin_with_its_attachment(serve, tmp_path):
    server = serve(A)
    (tmp_path / "notes.txt").write_text("the notes")
    done = roost("run", "--attach", "notes.txt", "-", stdin="\ufeffhello\r\nthere")
    sent = server.get(f"/v1/sessions/{done.stderr.split()[-1]}")["messages"][0]["content"]
    assert sent[0]["text"] == "hello\nthere" and "the notes" in sent[1]["text"]


def test_a_failed_run_exits_1_and_an_unknown_price_is_not_zero(serve):
    serve(A, {"id": "b", "model": "unheard-of"})
    failed = roost("run", "-a", "a", "[[fail 400]]", code=1)
    assert "provider_error" in failed.stderr and not failed.stdout
    assert "cost unknown" in roost("run", "-a", "b", "hi").stderr


def test_a_task_is_shown_in_words_also_when_it_fails_or_is_refused(serve):
    serve({"id": "a", "delegates": ["b"]}, B)
    tasks = call("send_task", alias="b", task="[[fail 400]]") + call(
        "send_task", alias="c", task="x"
    )
    shown = roost("run", "-a", "a", f"{tasks}[[say Done.]]").stderr
    assert "● send_task b: [[fail 400]]\n  failed: " in shown and "Scripted failure" in shown
    assert "● send_task c: x\n" in shown and "task_id" not in shown


def test_a_pipe_denies_and_says_how_to_allow(serve, tmp_path):
    serve({"id": "a", "cwd": "."})
    denied = roost("run", TOUCH, code=1).stderr
    assert "Denied: Bash touch made" in denied and "--approvals wait" in denied
    assert "approval_needed" in denied
    assert "approval_needed" not in roost("run", "--approvals", "deny", TOUCH).stderr
    assert not (tmp_path / "made").exists()
    roost("run", "--permission-mode", "bypass", TOUCH)
    assert (tmp_path / "made").exists()


def test_a_closed_pipe_is_quiet_and_cancels_the_run(serve, spawn):
    server = serve({"id": "a", "allowedTools": ["Bash"]})
    process = spawn("run", "[[say one]]" + call("Bash", command="sleep 100"))
    process.stdout.close()
    assert process.stderr.read() == ""
    assert server.get("/v1/runs")[0]["state"] == "cancelled"


def test_a_restart_of_the_server_repeats_no_text(serve, spawn):
    server = serve(A)
    process = spawn("run", "[[stream 100 30]]")
    run = until(lambda: server.get("/v1/runs"))[0]
    next(frame for frame in server.follow(run) if frame.event == "partial_message")
    server.kill()
    server.start()
    assert process.communicate()[0].split() == [f"w{n}" for n in range(100)]
    assert process.returncode == 0


def test_another_config_than_the_servers_is_refused(serve, configure, monkeypatch):
    server = serve(A)
    configure(B, name="other.yaml")
    assert "agents.yaml, not" in roost("run", "-c", "other.yaml", "hi", code=1).stderr
    assert roost("run", "-c", ".", "hi").stdout == "ok\n"
    monkeypatch.setenv("ROOST_URL", server.url)
    assert "ROOST_URL" in roost("run", "-c", "other.yaml", "hi", code=1).stderr


def test_roost_url_names_the_server_and_is_never_passed_over(serve, monkeypatch):
    monkeypatch.setenv("ROOST_URL", serve(A).url)
    assert "ROOST_TOKEN" in roost("run", "hi", code=1).stderr
    monkeypatch.setenv("ROOST_TOKEN", TOKEN)
    assert roost("run", "hi").stdout == "ok\n"
    monkeypatch.setenv("ROOST_URL", f"http://127.0.0.1:{free_port()}")
    assert "No Roost answers" in roost("run", "hi", code=1).stderr


def test_the_starter_agent_says_which_model_it_uses(model, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_BASE_URL", model.url)
    monkeypatch.setenv("ANTHROPIC_API_KEY", "key")
    done = roost("run", "hi")
    assert done.stdout == "ok\n" and "starter agent `assistant` uses claude" in done.stderr


def test_runs_take_turns_while_other_commands_talk_to_the_holder(configure, spawn):
    configure(A)
    first = spawn("run", "--approvals", "wait", call("Bash", command="echo done"))
    advice = next(line for line in first.stderr if "roost approvals allow" in line)
    second = spawn("run", "hi")
    assert "Waiting for another command" in second.stderr.readline()
    [approval] = json.loads(roost("approvals", "--json").stdout)
    assert approval["approvalId"] in advice
    roost("approvals", "allow", approval["approvalId"])
    assert "result: done" in first.communicate()[0]
    answer, rest = second.communicate()
    assert answer == "ok\n" and "Waiting" not in rest


def test_it_gives_up_on_a_holder_that_never_announces_itself(configure):
    configure(A)
    lock = HomeLock(Path(os.environ["ROOST_HOME"]))
    try:
        assert "Another Roost is using" in roost("run", "hi", code=1).stderr
    finally:
        lock.release()
