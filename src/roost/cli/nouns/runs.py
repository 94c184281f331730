"""Declares the verbs of `roost runs`."""

import json
import re
import sys
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from roost.cli import base
from roost.cli.base import AgentFilter, AsJson, Config, Item, Limit, request, route
from roost.cli.ui import output
from roost.cli.ui.tool_calls import summary
from roost.core.errors import RoostError

if TYPE_CHECKING:
    from roost.cli.connection import NodeConnection

app = base.noun("List, follow, cancel and repeat runs.")
MAX_EVENTS = 100_000
SCHEDULE = "schedule:"
RunId = Annotated[str, typer.Argument(metavar="RUN", help="A run's id, or a unique start of it.")]


@app.command("list")
def list_runs(
    agent: AgentFilter = None,
    session: Annotated[
        str | None, typer.Option("--session", "-s", metavar="ID", help="Only this session's.")
    ] = None,
    state: Annotated[
        str | None,
        typer.Option(
            "--state",
            metavar="STATE",
            help="queued, running, waiting, completed, failed, cancelled or expired.",
        ),
    ] = None,
    origin: Annotated[
        str | None,
        typer.Option("--origin", metavar="ORIGIN", help="Such as web, cli, task or schedule:ID."),
    ] = None,
    limit: Limit = 30,
    config: Config = None,
    as_json: AsJson = False,
) -> None:
    """List runs, the newest first."""
    session = session and base.whole_id(config, "session", session)
    if origin and origin.startswith(SCHEDULE):
        origin = SCHEDULE + base.whole_id(config, "schedule", origin.removeprefix(SCHEDULE))
    filters = {"agentId": agent, "sessionId": session, "state": state, "origin": origin}
    runs = base.fetch(config, "/v1/runs", limit, **filters)
    header = ("RUN", "AGENT", "STATE", "STARTED", "COST", "ORIGIN", "MESSAGE, OR WHY IT FAILED")
    base.print_list(runs, as_json, "No runs.", header, _row)


@app.command()
def show(run_id: RunId, config: Config = None, as_json: AsJson = False) -> None:
    """Show a run, its steps, the tasks that it sent, and its answer."""
    run_id = base.whole_id(config, "run", run_id)
    run = request(config, "GET", route("/v1/runs/{}", run_id))
    if as_json:
        return output.print_json(run)
    output.print_fields(
        {
            "Run": run["runId"],
            "Session": run["sessionId"],
            "Agent": run["agentId"],
            "State": run["state"],
            "Error": run["error"] and f"{run['error']} ({run['code']})",
            "Origin": run["origin"],
            "Open tasks": run["openTasks"] or None,
            "Sent by run": run["parentRunId"],
            "Retry of": run["retryOf"],
            "Retried as": ", ".join(run["retries"]),
            "Started": output.local_time(run["createdAt"]),
            "Time": output.duration(run["durationMs"]),
            "Tokens": None if run["steps"] else output.tokens(run["usage"]),
            "Cost": output.money(run["costUsd"]),
            "Receipt": run["receipt"],
            "Landed": run["landed"] and _landed(run["landed"]),
            "Approvals": ", ".join(approval["approvalId"] for approval in run["approvals"]),
            "Denied": "; ".join(summary(call["toolName"], call["input"]) for call in run["denied"]),
        }
    )
    if run["steps"]:
        _show_steps(config, run)
    children: dict[str, list[Item]] = {}
    for each in reversed(base.fetch(config, "/v1/runs", 1000, rootRunId=run["rootRunId"])):
        children.setdefault(each["parentRunId"], []).append(each)
    if run["runId"] in children:
        output.out()
        output.print_table(("AGENT", "STATE", "COST", "RUN", ""), _tree(run, children, "", ""))
    if run["text"]:
        output.out(f"\n{run['text']}")


def _landed(landed: Item) -> str:
    return f"{landed['commit']} on {landed['branch']} {landed['url'] or ''}"


def _show_steps(config: Path | None, run: Item) -> None:
    """Prints how each step stands, and all that its latest try said if that failed."""
    from roost.cli.ui.workflows import step_lines
    from roost.core.events import Step

    output.out()
    rows = (
        [step["id"], step["state"], step["tries"], output.money(step["costUsd"]), step["runId"]]
        for step in run["steps"]
    )
    output.print_table(("STEP", "STATE", "TRIES", "COST", "RUN"), rows)
    timeline = base.fetch(config, route("/v1/runs/{}/timeline", run["runId"]), MAX_EVENTS)
    steps = [Step.model_validate(one["data"]) for one in timeline if one["type"] == "step"]
    for step in {step.step_id: step for step in steps}.values():
        if step.state == "failed":
            output.out()
            for line, style in step_lines(step, is_whole=True):
                output.out(line, style)


def _tree(
    run: Item, children: dict[str, list[Item]], stem: str, indent: str
) -> Iterator[list[object]]:
    cost, why = output.money(run["costUsd"]), _why(run) or ""
    yield [stem + run["agentId"], run["state"], cost, run["runId"], why]
    below = children.get(run["runId"], [])
    for child in below:
        # The table would fold plain spaces.
        branch, trunk = ("└─", "· ") if child is below[-1] else ("├─", "│ ")
        yield from _tree(child, children, f"{indent}{branch} ", indent + trunk)


@app.command()
def follow(run_id: RunId, config: Config = None, as_json: AsJson = False) -> None:
    """Show a run from its start until it ends. Ctrl-C leaves it running."""
    from roost.cli.ui.watch import Watcher, exit_code
    from roost.core.run import UNFINISHED

    run_id = base.whole_id(config, "run", run_id)

    async def watch(connection: "NodeConnection") -> int:
        run = await connection.get_run(run_id)
        if run.state in UNFINISHED and connection.is_in_process:
            raise RoostError("The run is paused, as no server runs. `roost serve` carries it on.")
        return exit_code(await Watcher(connection, as_json).watch(run_id))

    raise typer.Exit(base.connected(config, watch))


@app.command()
def timeline(
    run_id: RunId, limit: Limit = 1000, config: Config = None, as_json: AsJson = False
) -> None:
    """List a run's events with their times, the oldest first."""
    path = route("/v1/runs/{}/timeline", base.whole_id(config, "run", run_id))
    header = ("EVENT", "TIME", "TYPE", "DATA")
    base.print_list(base.fetch(config, path, limit), as_json, "Nothing yet.", header, _event_row)


@app.command()
def cancel(run_id: RunId, config: Config = None) -> None:
    """Cancel a run and its tasks, also if only those still run, and end their processes."""
    run_id = base.whole_id(config, "run", run_id)
    run = base.connected(config, lambda connection: connection.cancel(run_id))
    if run.state == "completed":
        output.out(f"Run {run.run_id} had completed. The tasks below it are cancelled.")
    else:
        output.out(f"Run {run.run_id} is {run.state}.")


@app.command()
def retry(run_id: RunId, config: Config = None, as_json: AsJson = False) -> None:
    """Send a run's message again, in its session, and show the new run."""
    run_id = base.whole_id(config, "run", run_id)
    _repeat(config, route("/v1/runs/{}/retry", run_id), {}, as_json)


@app.command()
def reassign(
    run_id: RunId,
    agent_id: Annotated[str, typer.Argument(metavar="AGENT", help="The agent that takes it.")],
    config: Config = None,
    as_json: AsJson = False,
) -> None:
    """Give a run's message to another agent, and show the new run."""
    run_id = base.whole_id(config, "run", run_id)
    _repeat(config, route("/v1/runs/{}/reassign", run_id), {"agentId": agent_id}, as_json)


def _repeat(config: Path | None, path: str, body: Item, as_json: bool) -> None:
    from roost.cli.ui.prompts import can_ask

    base.start_and_watch(config, path, body | {"attended": can_ask()}, as_json)


def _row(run: Item) -> list[object]:
    started, cost = output.local_time(run["createdAt"]), output.money(run["costUsd"])
    # Whole ids would push the reason off the screen.
    origin = run["origin"] and re.sub(r"^(schedule:\w{8})-[0-9a-f-]{27}$", r"\1", run["origin"])
    about = _why(run) or run["summary"]
    run_id = run["runId"][:8] if sys.stdout.isatty() else run["runId"]
    return [run_id, run["agentId"], run["state"], started, cost, origin, about]


def _why(run: Item) -> str | None:
    return f"{run['code']}: {run['error']}" if run["code"] and run["error"] else None


def _event_row(event: Item) -> list[object]:
    at = datetime.fromisoformat(event["at"]).astimezone()
    data = {name: value for name, value in event["data"].items() if name != "type"}
    return [event["id"], f"{at:%H:%M:%S}", event["type"], json.dumps(data, ensure_ascii=False)]
