"""Declares the verbs of `roost schedules`."""

from typing import TYPE_CHECKING, Annotated

import typer

from roost.cli import base
from roost.cli.base import AgentFilter, AsJson, Config, Item, Limit, request, route
from roost.cli.ui import output
from roost.core.errors import RoostError

if TYPE_CHECKING:
    from roost.cli.connection import NodeConnection

app = base.noun("Send agents messages at set times.")
ScheduleId = Annotated[str, typer.Argument(metavar="SCHEDULE")]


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
    agent: Annotated[str, typer.Argument(metavar="AGENT")],
    message: Annotated[str, typer.Argument(metavar="MESSAGE")],
    cron: Annotated[
        str | None, typer.Option(metavar="RULE", help="Repeatedly, such as '30 9 * * MON-FRI'.")
    ] = None,
    at: Annotated[
        str | None, typer.Option(metavar="TIME", help="Once, such as 2030-01-31T09:00.")
    ] = None,
    timezone: Annotated[str, typer.Option(metavar="ZONE", help="Such as Europe/Berlin.")] = "UTC",
    session: Annotated[
        str | None, typer.Option("--session", "-s", metavar="ID", help="Default: a new one a run.")
    ] = None,
    notify: Annotated[
        str | None, typer.Option(metavar="URL", help="Where to post each outcome, or a channel.")
    ] = None,
    config: Config = None,
    as_json: AsJson = False,
) -> None:
    """Create a schedule."""
    if (cron is None) == (at is None):
        raise RoostError("Give either --cron or --at.")
    body = {"agentId": agent, "message": message, "sessionId": session, "notify": notify}
    body |= {"cron": cron, "runAt": at, "timezone": timezone}

    async def send(connection: "NodeConnection") -> Item:
        schedule: Item = await connection.request("POST", "/v1/schedules", body)
        if not connection.has_server:
            warning = "No server runs, and schedules fire only while `roost serve` does."
            output.say(warning, "yellow")
        return schedule

    schedule = base.connected(config, send)
    if as_json:
        return output.print_json(schedule)
    output.out(f"Created {schedule['scheduleId']}. It first fires at {_next(schedule)} local time.")


@app.command()
def show(schedule_id: ScheduleId, config: Config = None, as_json: AsJson = False) -> None:
    """Show a schedule, with its next and its last firing."""
    schedule = request(config, "GET", route("/v1/schedules/{}", schedule_id))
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
            "When": _when(schedule),
            "Notifies": schedule["notify"],
            "Next": _next(schedule) or "never",
            "Last": f"{output.local_time(last['at'])}, {last['outcome']}" if last else None,
            "Run": last.get("runId"),
            "Error": last.get("error"),
        }
    )
    output.out(f"\n{schedule['message']}")


@app.command()
def delete(schedule_id: ScheduleId, config: Config = None) -> None:
    """Delete a schedule. A run that it has started goes on."""
    request(config, "DELETE", route("/v1/schedules/{}", schedule_id))
    output.out(f"Deleted {schedule_id}.")


@app.command()
def run(schedule_id: ScheduleId, config: Config = None, as_json: AsJson = False) -> None:
    """Fire a schedule now, and show its run. Its own times stay."""
    base.start_and_watch(config, route("/v1/schedules/{}/run", schedule_id), None, as_json)


def _when(schedule: Item) -> str:
    return f"{schedule['cron']} ({schedule['timezone']})" if schedule["cron"] else "once"


def _next(schedule: Item) -> str | None:
    return output.local_time(schedule["nextRunAt"]) if schedule["nextRunAt"] else None


def _row(one: Item) -> list[object]:
    last = (one["lastFiring"] or {}).get("outcome")
    return [one["scheduleId"], one["agentId"], _when(one), _next(one), last, one["message"][:200]]
