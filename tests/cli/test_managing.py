"""Starts of ids, reasons in lists, slash commands, schedules and cost, on the command line."""

import json
import pkgutil
from importlib import import_module

import pytest
from typer.main import get_group

from roost.cli import nouns
from support.model import call
from support.server import module_server


@pytest.fixture(scope="module")
def server(tmp_path_factory, scripted_model):
    never = {"agent": "a", "message": "hi", "cron": "0 0 29 2 *"}
    written = [never | {"id": "night"}, never | {"id": "nightly"}]
    config = scripted_model.config({"id": "a", "delegates": ["b"]}, {"id": "b"}, schedules=written)
    yield from module_server(tmp_path_factory, config)


def out(server, *arguments, **more):
    done = server.roost(*arguments, **more)
    assert done.returncode == 0, done.stderr
    return done.stdout


def refusal(server, *arguments):
    done = server.roost(*arguments)
    assert done.returncode == 1, done.stdout
    return done.stderr


def test_commands_take_the_start_of_an_id_that_the_caller_sees(server):
    run = server.submit(
        "a", call("Bash", command="true") + call("send_task", alias="b", task="[[fail 400]]")
    )
    start, session = run["runId"][:8], run["sessionId"][:8]
    assert "Allowed" in out(server, "approvals", "allow", server.approval(run)["approvalId"][:8])
    out(server, "runs", "follow", start)
    assert "provider_error: " in out(server, "runs", "show", start)
    assert "provider_error: " in out(server, "runs", "--origin", "task")
    assert "tool_started" in out(server, "runs", "timeline", start)
    assert run["runId"] in out(server, "runs", "-s", session)
    assert "intact" in out(server, "sessions", "verify", session)
    assert "failed" in out(server, "messages") and "yes" in out(server, "delegations")

    eve = server.user("eve", default="member")
    assert "member in default" in out(eve, "whoami")
    for kind, begins in {"run": start, "session": session, "schedule": "n"}.items():
        assert eve.get(f"/v1/ids?kind={kind}&start={begins}") == []
    assert server.get("/v1/ids?kind=run&start=%25") == []
    assert refusal(eve, "runs", "show", start) == "Error: Run not found\n"
    out(server, "tokens", "revoke", eve.get("/v1/me")["tokenId"][:8])
    assert "not an id" in refusal(server, "sessions", "delete", "")
    assert run["sessionId"] in out(server, "sessions", "delete", session)
    assert "night, nightly" in refusal(server, "schedules", "pause", "nig")
    assert "Paused night. " in out(server, "schedules", "pause", "night")


def test_a_schedule_is_paused_edited_run_and_read(server):
    rule = ["--cron", "30 9 29 2 *", "--timezone", "Europe/Berlin"]
    assert "At 09:30 on February 29 (Europe/Berlin)" in out(server, "schedules", "preview", *rule)
    start = out(server, "schedules", "create", "a", "hi", *rule).split()[1][:8]
    out(server, "schedules", "pause", start)
    edit = ["-m", "[[say edited]]", "--at", "2999-01-01T09:00", "--notify", ""]
    assert "until it is resumed" in out(server, "schedules", "edit", start, *edit)
    assert "next fires at 2999-01-01" in out(server, "schedules", "resume", start)
    assert out(server, "schedules", "run", start) == "edited\n"
    assert out(server, "schedules", "history", start).split()[-1] == "edited"
    assert f"schedule:{start} " in out(server, "runs", "--origin", f"schedule:{start}")
    lines = out(server, "usage", "--by", "user", "--since", "2020-01-01").splitlines()
    assert [line.split()[0] for line in lines[:3]] == ["USER", "owner", "Total"]
    assert "Total" in out(server, "metrics")


def test_run_takes_slash_commands_but_never_from_stdin(server):
    assert "/status" in out(server, "run", "/help")
    assert "needs a session" in refusal(server, "run", "-a", "a", "/status")
    planned = json.loads(out(server, "run", "-a", "a", "--json", "/plan [[say a plan]]"))
    assert (planned["text"], planned["origin"]) == ("a plan", "cli")
    there = ["run", "-s", planned["sessionId"][:8]]
    assert "Permissions: plan" in out(server, *there, "/status")
    assert f"roost run -s {planned['sessionId']} '/effort high'" in out(server, *there, "/effort")
    # Nobody is there to ask, so it must not wait.
    assert "approval" in refusal(server, *there, f"/build {call('Bash', command='true')}")
    assert out(server, *there, "/etc is full [[say sent]]") == "sent\n"
    assert out(server, *there, "-", stdin="/fresh [[count]]") == "count=4\n"


def test_every_listing_takes_json():
    for module in pkgutil.iter_modules(nouns.__path__):
        verbs = get_group(import_module(f"{nouns.__name__}.{module.name}").app).commands
        for name in {"list", "show", "search", "history", "timeline"} & verbs.keys():
            assert any("--json" in one.opts for one in verbs[name].params), (module.name, name)
