"""Declares the verbs of `roost schedules`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from roost.cli import base
from roost.cli.base import AgentFilter, AsJson, Config, Item, Limit, request, route
from roost.cli.ui import output
from roost.core.errors import RoostError

if TYPE_CHECKING:
    from roost.cli.connection import NodeConnection

app = base.noun("Send agents messages at set times.")
ScheduleId = Annotated[str, typer.Argument(metavar="SCHEDULE", help="Its id, or the start of it.")]
Cron = Annotated[
    str | None,
    typer.Option(metavar="RULE", help="A rule that repeats, such as '30 9 * * MON-FRI'."),
]
At = Annotated[str | None, typer.Option(metavar="TIME", help="One time, such as 2030-01-31T09:00.")]
ZONE = typer.Option(metavar="ZONE", help="The rule's time zone, such as Europe/Berlin.")
Session = Annotated[
    str | None,
    typer.Option("--session", "-s", metavar="ID", help="Send to this session, not to a new one."),
]
Notify = Annotated[
    str | None, typer.Option(metavar="URL", help="The URL or the channel that gets each outcome.")
]


@app.command("list")
def list_schedules(
    agent: AgentFilter = None, limit: Limit = 100, config: Config = None, as_json: AsJson = False
) -> None:
    """List schedules, the newest first."""
    found = base.fetch(config, "/v1/schedules", limit, agentId=agent)
    header = ("SCHEDULE", "AGENT", "WHEN", "NEXT", "LAST", "MESSAGE")
    base.print_list(found, as_json, "No schedules.", header, _row)


@app.command()
def create(
    agent: Annotated[str, typer.Argument(metavar="AGENT", help="The agent that gets the message.")],
    message: Annotated[str, typer.Argument(metavar="MESSAGE", help="What the agent is sent.")],
    cron: Cron = None,
    at: At = None,
    timezone: Annotated[str, ZONE] = "UTC",
    session: Session = None,
    notify: Notify = None,
    config: Config = None,
    as_json: AsJson = False,
) -> None:
    """Create a schedule, with either --cron or --at.

    It fires only while a server runs. Its runs are yours, with your roles and your budget.
    """
    session = session and base.whole_id(config, "session", session)
    body = {"agentId": agent, "message": message, "sessionId": session, "notify": notify}
    _store(config, "POST", "/v1/schedules", body | _rule(cron, at, timezone), "Created", as_json)


@app.command()
def edit(
    schedule_id: ScheduleId,
    agent: Annotated[
        str | None,
        typer.Option("--agent", "-a", metavar="ID", help="The agent that gets the message."),
    ] = None,
    message: Annotated[
        str | None, typer.Option("--message", "-m", metavar="TEXT", help="What the agent is sent.")
    ] = None,
    cron: Cron = None,
    at: At = None,
    timezone: Annotated[str | None, ZONE] = None,
    session: Session = None,
    notify: Notify = None,
    config: Config = None,
    as_json: AsJson = False,
) -> None:
    """Change a schedule's settings. "" takes --session or --notify away.

    A schedule in the configuration has to be edited there.
    """
    given = {"agentId": agent, "message": message, "cron": cron, "runAt": at, "timezone": timezone}
    body: Item = {name: value for name, value in given.items() if value is not None}
    if session is not None:
        body["sessionId"] = base.whole_id(config, "session", session) if session else None
    if notify is not None:
        body["notify"] = notify or None
    if not body:
        raise RoostError("Say what to change. `roost schedules edit --help` lists the settings.")
    _store(config, "PATCH", _path(config, schedule_id), body, "Changed", as_json)


@app.command()
def pause(schedule_id: ScheduleId, config: Config = None, as_json: AsJson = False) -> None:
    """Stop a schedule from firing. A run that it has started goes on.

    The pause lasts through restarts and edits of the configuration.
    """
    _store(config, "PATCH", _path(config, schedule_id), {"paused": True}, "Paused", as_json)


@app.command()
def resume(schedule_id: ScheduleId, config: Config = None, as_json: AsJson = False) -> None:
    """Let a paused schedule fire again, from its next time. Missed times are not made up for."""
    _store(config, "PATCH", _path(config, schedule_id), {"paused": False}, "Resumed", as_json)


@app.command()
def preview(
    cron: Cron = None,
    at: At = None,
    timezone: Annotated[str, ZONE] = "UTC",
    config: Config = None,
    as_json: AsJson = False,
) -> None:
    """Say a rule in words, with its next times. Nothing is stored."""
    found = request(config, "GET", route("/v1/schedule-preview", **_rule(cron, at, timezone)))
    if as_json:
        return output.print_json(found)
    output.out(f"{found['words']} ({timezone})")
    times = ", ".join(map(output.local_time, found["times"]))
    output.out(f"Next, in local time: {times}" if times else "That time is over.")


@app.command()
def show(schedule_id: ScheduleId, config: Config = None, as_json: AsJson = False) -> None:
    """Show a schedule, with its next and its last firing."""
    schedule = request(config, "GET", _path(config, schedule_id))
    if as_json:
        return output.print_json(schedule)
    last = schedule["lastFiring"] or {}
    output.print_fields(
        {
            "Schedule": schedule["scheduleId"],
            "Agent": schedule["agentId"],
            "Session": schedule["sessionId"],
            "Runs as": schedule["owner"],
            "Made by": schedule["createdBy"] or "the configuration",
            "When": _in_words(schedule),
            "Cron": schedule["cron"],
            "Notifies": schedule["notify"],
            "Paused by": schedule["pausedBy"],
            "Next": _next(schedule) or "never",
            "Last": f"{output.local_time(last['at'])}, {last['outcome']}" if last else None,
            "Run": last.get("runId"),
            "Error": last.get("error"),
        }
    )
    output.out(f"\n{schedule['message']}")


@app.command()
def history(
    schedule_id: ScheduleId, limit: Limit = 30, config: Config = None, as_json: AsJson = False
) -> None:
    """List a schedule's firings with their results, the newest first."""
    found = base.fetch(config, f"{_path(config, schedule_id)}/firings", limit)
    header = ("DUE", "OUTCOME", "BY", "RUN", "RESULT")
    base.print_list(found, as_json, "It has not fired yet.", header, _firing_row)


@app.command()
def delete(schedule_id: ScheduleId, config: Config = None) -> None:
    """Delete a schedule. A run that it has started goes on."""
    schedule_id = base.whole_id(config, "schedule", schedule_id)
    request(config, "DELETE", route("/v1/schedules/{}", schedule_id))
    output.out(f"Deleted {schedule_id}.")


@app.command()
def run(schedule_id: ScheduleId, config: Config = None, as_json: AsJson = False) -> None:
    """Fire a schedule now, and show its run. Its own times stay."""
    base.start_and_watch(config, f"{_path(config, schedule_id)}/run", None, as_json)


def _path(config: Path | None, start: str) -> str:
    return route("/v1/schedules/{}", base.whole_id(config, "schedule", start))


def _rule(cron: str | None, at: str | None, timezone: str) -> Item:
    if (cron is None) == (at is None):
        raise RoostError("Give either --cron or --at.")
    return {"cron": cron, "runAt": at, "timezone": timezone}


def _store(
    config: Path | None, method: str, path: str, body: Item, done: str, as_json: bool
) -> None:
    """Sends a new schedule or a change, and says when it now fires."""

    async def send(connection: "NodeConnection") -> Item:
        schedule: Item = await connection.request(method, path, body)
        if schedule["nextRunAt"] and not connection.has_server:
            warning = "No server runs, and schedules fire only while `roost serve` does."
            output.say(warning, "yellow")
        return schedule

    schedule = base.connected(config, send)
    if as_json:
        return output.print_json(schedule)
    output.out(f"{done} {schedule['scheduleId']}. {_in_words(schedule)}.")
    if schedule["paused"]:
        output.out("It does not fire until it is resumed.")
    elif schedule["nextRunAt"]:
        output.out(f"It next fires at {_next(schedule)} local time.")
    else:
        output.out("That time is over, so it does not fire again.")


def _in_words(schedule: Item) -> str:
    return f"{schedule['words']} ({schedule['timezone']})"


def _next(schedule: Item) -> str | None:
    if schedule["paused"]:
        return "paused"
    return output.local_time(schedule["nextRunAt"]) if schedule["nextRunAt"] else None


def _row(one: Item) -> list[object]:
    when = f"{one['cron']} ({one['timezone']})" if one["cron"] else "once"
    last = one["lastFiring"] or {}
    outcome = f"{last['outcome']}: {last['code']}" if last.get("code") else last.get("outcome")
    return [one["scheduleId"], one["agentId"], when, _next(one), outcome, one["message"][:200]]


def _firing_row(firing: Item) -> list[object]:
    result = firing["error"] or (firing["run"] or {}).get("text", "")[:200]
    due = output.local_time(firing["at"])
    return [due, firing["outcome"], firing["startedBy"], firing["runId"], result]
