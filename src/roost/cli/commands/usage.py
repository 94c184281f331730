"""Declares `roost usage` and `roost metrics`."""

from datetime import datetime
from typing import Annotated, Any

import typer

from roost.cli.base import AsJson, Config, Item, request, route
from roost.cli.ui.output import money, out, print_json, print_table, say, tokens

app = typer.Typer()
COLUMNS = {"day": "DAY (UTC)", "user": "USER", "agentId": "AGENT", "model": "MODEL"}


def _day(about: str) -> Any:
    return typer.Option(formats=["%Y-%m-%d"], metavar="YYYY-MM-DD", help=about)


@app.command()
def usage(
    since: Annotated[
        datetime | None, _day("The first day. Default: the start of the month.")
    ] = None,
    until: Annotated[datetime | None, _day("The last day that counts. Default: today.")] = None,
    by: Annotated[
        str | None,
        typer.Option(
            metavar="KEYS", help="Group by any of day,user,agent,model. Default: all but user."
        ),
    ] = None,
    config: Config = None,
    as_json: AsJson = False,
) -> None:
    """Show tokens, cost and budgets.

    A member sees their own spend, an admin the namespace's, and the owner all of it. Days are UTC.
    """
    period = {"since": since and since.date(), "until": until and until.date()}
    report = request(config, "GET", route("/v1/usage", by=by, **period))
    if as_json:
        return print_json(report)
    if report["spend"]:
        _print_spend(report["spend"])
    else:
        say("Nothing was used in this period.")
    if report["budgets"]:
        out()
        print_table(("BUDGET OF", "KEY", "SPENT", "LIMIT"), map(_budget, report["budgets"]))


@app.command()
def metrics(config: Config = None, as_json: AsJson = False) -> None:
    """Show the runs, tokens and cost of all time, by agent."""
    found = request(config, "GET", "/v1/metrics")
    if as_json:
        return print_json(found)
    total = {"requests": found["totalRequests"], "tokens": found["totalTokens"]}
    rows = [*found["agentMetrics"].items(), ("Total", total | {"cost": found["totalCost"]})]
    print_table(
        ("AGENT", "RUNS", "TOKENS IN", "TOKENS OUT", "COST"),
        (
            [name, one["requests"], *one["tokens"].values(), money(one["cost"])]
            for name, one in rows
        ),
    )


def _print_spend(spend: list[Item]) -> None:
    keys = [key for key in COLUMNS if key in spend[0]]
    if "day" not in keys:
        spend = sorted(spend, key=lambda row: row["costUsd"] or 0, reverse=True)
    rows = [[*(row[key] for key in keys), *_sums([row])] for row in spend]
    rows.append(["Total", *[""] * (len(keys) - 1), *_sums(spend)])
    print_table([*(COLUMNS[key] for key in keys), "RUNS", "TOKENS", "COST"], rows)


def _sums(rows: list[Item]) -> tuple[int, str, str]:
    usage = {kind: sum(row["usage"][kind] for row in rows) for kind in rows[0]["usage"]}
    usd = sum(row["costUsd"] or 0 for row in rows)
    cost = money(usd)
    if any(row["unpricedCalls"] for row in rows):
        cost = f"{cost} + unknown" if usd else money(None)
    return sum(row["runs"] for row in rows), tokens(usage), cost


def _budget(budget: Item) -> tuple[str, ...]:
    group = next((f"{kind} {budget[kind]}" for kind in ("user", "namespace") if budget[kind]), None)
    whose = budget["agentId"] or group or "(the node)"
    return whose, budget["key"], money(budget["spentUsd"]), money(budget["limitUsd"])
