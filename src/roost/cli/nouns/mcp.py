"""Declares the verbs of `roost mcp`."""

from typing import Annotated

import typer

from roost.cli.base import AsJson, Config, Item, noun, print_list, request, route
from roost.cli.ui.output import out, say
from roost.core.errors import RoostError

app = noun("Sign in to the MCP servers that have `auth: oauth`.")
Name = Annotated[
    str, typer.Argument(metavar="NAME", help="The server's name, or its id if two have that name.")
]


@app.command("list")
def list_servers(config: Config = None, as_json: AsJson = False) -> None:
    """List the servers, and whether you are signed in."""

    def row(one: Item) -> tuple[str, ...]:
        state = one["state"].replace("_", " ")
        return one["name"], one["serverId"], one["host"], state, ", ".join(one["agents"])

    found = request(config, "GET", "/v1/mcp-servers")
    header = ("SERVER", "ID", "HOST", "STATE", "AGENTS")
    print_list(found, as_json, "No MCP server of your agents has `auth: oauth`.", header, row)


@app.command()
def login(
    name: Name,
    browser: Annotated[bool, typer.Option(help="Open the link in this machine's browser.")] = True,
    config: Config = None,
) -> None:
    """Sign in to an MCP server, through a link that works for 30 minutes.

    If the browser's last page does not load, as when it is on another machine, paste its address
    into the waiting command. A sign-in that fails leaves the earlier one as it was. This needs no
    running server, except on PostgreSQL.
    """
    from roost.cli.callback import CallbackListener, open_browser

    # Each request connects anew, so that a command with no server does not keep the home meanwhile.
    before = request(config, "GET", "/v1/mcp-servers")
    with CallbackListener() as listener:
        started = _on_server(config, "POST", name, {"returnTo": listener.url})
        say(f"To sign in to {started['name']}, open this link:")
        out(started["url"])
        if browser:
            open_browser(started["url"])
        comes_here = started["returnTo"] == listener.url
        say("If the last page does not load, paste its address here.")
        if not comes_here:
            say("If it is Roost's page, and says that you are signed in, press Enter.")
        for address in listener.addresses(comes_here):
            if _finish(config, address) if address else _has_finished(config, started, before):
                say(f"Signed in to {started['name']}.")
                return
    raise RoostError("The sign-in was not finished, and nothing was changed.")


@app.command()
def logout(name: Name, config: Config = None) -> None:
    """Sign out. Your tokens are deleted, and revoked if the server can do that."""
    ended = _on_server(config, "DELETE", name)
    say(f"Signed out of {ended['name']}." + (" Its tokens are revoked." * ended["revoked"]))


def _on_server(config: Config, method: str, name: str, body: Item | None = None) -> Item:
    try:
        answer: Item = request(config, method, route("/v1/mcp-servers/{}/sign-in", name), body)
    except RoostError as error:
        if error.code != "server_not_found":
            raise
        raise RoostError(f"There is no server {name} to sign in to. See `roost mcp`.") from None
    return answer


def _finish(config: Config, address: str) -> bool:
    """Finishes the sign-in. After a wrong address, it stays open for the right one."""
    try:
        request(config, "POST", "/v1/mcp-sign-ins", {"callbackUrl": address})
    except RoostError as error:
        if error.code not in ("invalid_request", "sign_in_not_found"):
            raise
        say(str(error), "yellow")
        return False
    return True


def _has_finished(config: Config, started: Item, before: list[Item]) -> bool:
    def time_in(listed: list[Item]) -> list[object]:
        return [one["signedInAt"] for one in listed if one["serverId"] == started["serverId"]]

    if time_in(request(config, "GET", "/v1/mcp-servers")) not in ([], [None], time_in(before)):
        return True
    say("The sign-in is not finished yet.", "yellow")
    return False
