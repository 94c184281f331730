"""Declares the verbs of `roost hosts`."""

from typing import Annotated

import typer

from roost.cli.base import AsJson, Config, Item, noun, print_list, request, route
from roost.cli.ui.output import local_time, out

app = noun("List and forget the hosts that join this server.")


@app.command("list")
def list_hosts(config: Config = None, as_json: AsJson = False) -> None:
    """List the hosts, with the agents that each last offered."""
    empty = "No hosts. `roost tokens create --host NAME` lets one join."
    header = ("HOST", "NAMESPACE", "LINK", "AGENTS")
    print_list(request(config, "GET", "/v1/hosts"), as_json, empty, header, _row)


@app.command()
def forget(
    name: Annotated[str, typer.Argument(metavar="HOST", help="The host's name.")],
    config: Config = None,
) -> None:
    """Revoke a host's tokens, remove its agents and cancel their runs."""
    request(config, "DELETE", route("/v1/hosts/{}", name))
    out(f"Forgot {name}. Its tokens are revoked, and its agents are removed.")


def _row(host: Item) -> list[object]:
    away = f"last seen {local_time(host['seenAt'])}" if host["seenAt"] else "never joined"
    link = "online" if host["online"] else away
    return [host["name"], host["namespace"], link, ", ".join(host["agents"])]
