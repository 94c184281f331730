"""Declares the verbs of `roost records`."""

from typing import Annotated

import typer

from roost.cli.base import (
    AsJson,
    Config,
    Item,
    Limit,
    fetch,
    noun,
    print_list,
    request,
    route,
    whole_id,
)
from roost.cli.ui.output import local_time, out

app = noun("List and delete the records of sessions that others deleted.")


@app.command("list")
def list_records(limit: Limit = 30, config: Config = None, as_json: AsJson = False) -> None:
    """List the records, the latest first. `roost sessions export` prints one."""
    header = ("SESSION", "AGENT", "DELETED BY", "DELETED", "SUMMARY")
    print_list(fetch(config, "/v1/records", limit), as_json, "No records.", header, _row)


@app.command()
def delete(
    session_id: Annotated[str, typer.Argument(metavar="SESSION", help="The deleted session's id.")],
    config: Config = None,
) -> None:
    """Delete a record for good."""
    session_id = whole_id(config, "record", session_id)
    request(config, "DELETE", route("/v1/records/{}", session_id))
    out(f"Deleted the record of session {session_id}.")


def _row(record: Item) -> list[object]:
    deleted = [record["deletedBy"], local_time(record["deletedAt"])]
    return [record["sessionId"], record["agentId"], *deleted, record["summary"]]
