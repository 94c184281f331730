"""Declares the verbs of `roost delegations`."""

from datetime import datetime
from typing import Annotated

import typer

from roost.cli.base import AsJson, Config, Item, noun, print_list, request, route

app = noun("List which agents may send tasks to which.")


@app.command("list")
def list_delegations(
    since: Annotated[
        datetime | None,
        typer.Option(formats=["%Y-%m-%d"], metavar="YYYY-MM-DD", help="Count runs from this day."),
    ] = None,
    config: Config = None,
    as_json: AsJson = False,
) -> None:
    """List each pair of agents where one may send the other tasks, or has sent some."""
    pairs = request(config, "GET", route("/v1/delegations", since=since and since.date()))
    empty = "No agent may send tasks to another. Give one `delegates`."
    print_list(pairs, as_json, empty, ("FROM", "TO", "ALLOWED", "RUNS"), _row)


def _row(pair: Item) -> list[object]:
    allowed = "yes" if pair["allowed"] else "no longer"
    return [pair["fromAgentId"], pair["toAgentId"], allowed, pair["runs"]]
