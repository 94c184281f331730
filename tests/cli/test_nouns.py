import json
import subprocess
import sys

from support.command import roost
from support.model import call

A, B = {"id": "a"}, {"id": "b", "description": "[bold]Second\x1b[2J"}


def listed(*arguments):
    return json.loads(roost(*arguments, "--json").stdout)


def first_id(*arguments):
    return roost(*arguments).stdout.splitlines()[1].split()[0]


def with_imports(*arguments):
    """Runs a command in a new process, and also gives the packages that it loaded."""
    command = [sys.executable, "-X", "importtime", "-m", "roost", *arguments]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    lines = done.stderr.splitlines()
    return done, {line.split("|")[-1].strip().partition(".")[0] for line in lines}


def test_help_loads_nothing_heavy():
    done, loaded = with_imports("--help")
    heavy = {"rich", "pydantic", "asyncio", "aiohttp", "fastapi", "sqlalchemy", "psutil", "uvloop"}
    assert "typer" in loaded and not loaded & heavy
    assert "approvals" in done.stdout
    assert roost("--version").stdout.startswith("roost 0.")


def test_a_call_to_the_local_server_loads_nothing_heavy(serve, monkeypatch):
    server = serve(A)
    run_id = server.run("a", "[[say Grüße]]")["runId"]
    for arguments in (["runs"], ["runs", "show", run_id[:8]]):
        done, loaded = with_imports(*arguments)
        assert run_id in done.stdout and "Grüße" in done.stdout
        assert not loaded & {"aiohttp", "cryptography", "fastapi", "sqlalchemy"}
        assert "roost.core.base" not in done.stderr
    monkeypatch.setenv("ROOST_URL", server.url)
    monkeypatch.setenv("ROOST_TOKEN", "two\nsecret lines")
    said = roost("runs", code=1).stderr
    assert "line break" in said and "secret" not in said


def test_empty_lists_say_so(serve):
    serve(A)
    for noun in ("runs", "sessions", "approvals"):
        assert f"No {noun}" in roost(noun).stderr
    assert listed("runs", "list") == []
    assert "Nothing was used" in roost("usage").stderr


def test_agents_are_listed_as_text_with_why_one_is_unavailable(either):
    either(A, B, {"id": "c", "provider": "openai"})
    table = roost("agents").stdout
    assert "[bold]Second\\x1b[2J" in table and "OPENAI_API_KEY" in table
    assert "claude-sonnet-4-6" in roost("agents", "show", "a").stdout


def test_ids_that_are_shown_work_in_other_commands(serve):
    server = serve(A, B)
    server.run("a", "[[say first\x1b[2J]]")
    run, session = first_id("runs"), first_id("sessions")
    for command in (["runs", "show", run], ["runs", "follow", run], ["sessions", "show", session]):
        assert "first\\x1b[2J" in roost(*command).stdout
    assert listed("runs", "reassign", run, "b")["agentId"] == "b"
    newest = roost("runs", "--limit", "1")
    assert len(newest.stdout.splitlines()) == 2 and "There are more" in newest.stderr
    assert "Total" in roost("usage", "--since", "2020-01-01").stdout
    roost("sessions", "delete", session)
    assert roost("runs", "show", run, code=1).stderr == "Error: Run not found\n"


def test_approvals_are_shown_whole_and_decided(serve):
    server = serve(A)
    command = "echo " + "x" * 300 + " end"
    question = call("AskUserQuestion", question="Why?")
    run = server.submit("a", call("Bash", command=command) * 3 + question)
    refused = server.approval(run)["approvalId"]
    assert command in roost("approvals").stdout
    assert "not a question" in roost("approvals", "answer", refused, "no", code=1).stderr
    roost("approvals", "deny", refused, "not yet")
    assert "already decided" in roost("approvals", "allow", refused, code=1).stderr
    roost("approvals", "allow", "--always", server.approval(run)["approvalId"])
    roost("approvals", "answer", server.approval(run)["approvalId"], "because")
    ended = server.wait(run)
    assert ended["text"] == "result: because" and "not yet" in ended["denied"][0]["reason"]


def test_a_run_that_a_server_left_is_cancelled_and_retried_in_process(serve):
    server = serve(A)
    run = server.submit("a", call("Bash", command="echo ran"))
    server.approval(run)
    server.stop()
    assert "paused" in roost("runs", "follow", run["runId"], code=1).stderr
    assert "is cancelled" in roost("runs", "cancel", run["runId"]).stdout
    done = json.loads(roost("run", "--json", "hi").stdout)
    again = listed("runs", "retry", done["runId"])
    assert (again["state"], again["retryOf"]) == ("completed", done["runId"])


def test_init_and_doctor_fail_plainly(tmp_path):
    assert "The answers ran out" in roost("init", code=1).stderr
    (tmp_path / "agents.yaml").write_text("agents: 3")
    assert "to mend" in roost("doctor", code=1).stdout
    assert "agents.yaml:1" in roost("agents", code=1).stderr
