"""Declares the verbs of `roost pair`."""

from typing import Annotated

import typer

from roost.cli.base import AsJson, Config, Item, noun, print_list, request, route
from roost.cli.ui.output import one_line, out

app = noun("Tie chat accounts to users.")


@app.command("list")
def list_pairings(config: Config = None, as_json: AsJson = False) -> None:
    """List the chat accounts that are paired, and those that wait. Codes are not shown."""
    empty = "No accounts. Send the bot a message, and it answers with a code."
    found = request(config, "GET", "/v1/pairings")
    print_list(found, as_json, empty, ("ACCOUNT", "NAME", "USER"), _row)


@app.command()
def approve(
    code: Annotated[str, typer.Argument(metavar="CODE", help="The code that the bot sent.")],
    user: Annotated[
        str, typer.Option(metavar="NAME", help="The user that it acts as. You are `owner`.")
    ],
    config: Config = None,
) -> None:
    """Let the account that was given this code act as a user.

    The account then has that user's roles. A code lasts 15 minutes.
    """
    paired = request(config, "POST", "/v1/pairings", {"code": code, "user": user})
    out(one_line(f"Paired {paired['account']} ({paired['name']}) as {user}."))


@app.command()
def remove(
    account: Annotated[str, typer.Argument(metavar="ACCOUNT", help="Such as telegram:12345.")],
    config: Config = None,
) -> None:
    """Make a chat account a stranger again. Removing its user does the same."""
    request(config, "DELETE", route("/v1/pairings/{}", account))
    out(f"Removed {account}.")


def _row(pairing: Item) -> list[object]:
    return [pairing["account"], pairing["name"], pairing["user"] or "(waits for approval)"]
