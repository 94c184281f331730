"""Declares the verbs of `roost tokens`."""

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
from roost.cli.ui.output import local_time, out, print_json, say

app = noun("List, create and revoke tokens.")


@app.command("list")
def list_tokens(limit: Limit = 100, config: Config = None, as_json: AsJson = False) -> None:
    """List your tokens, without their values. The owner sees everyone's."""
    tokens = fetch(config, "/v1/tokens", limit)
    print_list(tokens, as_json, "No tokens.", ("TOKEN", "USER", "EXPIRES", "LABEL"), _row)


@app.command()
def create(
    user: Annotated[
        str | None, typer.Argument(metavar="[USER]", help="The user that it acts as.")
    ] = None,
    host: Annotated[
        str | None, typer.Option(metavar="NAME", help="Make it for this host, in place of a user.")
    ] = None,
    namespace: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="The namespace of the host's agents, if not default."),
    ] = None,
    label: Annotated[str, typer.Option(help="A note of what the token is for.")] = "",
    days: Annotated[
        float | None, typer.Option(help="The days until it expires. Default: never.")
    ] = None,
    config: Config = None,
    as_json: AsJson = False,
) -> None:
    """Make a token for a user or a host, and print it this once.

    Only the owner may. A host's token serves only `roost join`, or an inbox agent's worker.
    """
    seconds = None if days is None else days * 24 * 3600
    body = {"user": user, "label": label, "expiresInSeconds": seconds}
    body |= {"host": host, "namespace": namespace}
    token = request(config, "POST", "/v1/tokens", body)
    if as_json:
        return print_json(token)
    out(token["token"])
    say(f"Shown only this once. Revoke it with `roost tokens revoke {token['tokenId']}`.", "dim")
    if host:
        say(f"To join {host}, set ROOST_TOKEN to it there and run `roost join --hub URL`.", "dim")


@app.command()
def revoke(
    token_id: Annotated[
        str, typer.Argument(metavar="TOKEN", help="The token's id, not its value.")
    ],
    config: Config = None,
) -> None:
    """Revoke a token.

    Its open requests and streams end at once. A host's link is cut, and its agents stay as offline.
    """
    request(config, "DELETE", route("/v1/tokens/{}", whole_id(config, "token", token_id)))
    out("Revoked.")


def _row(token: Item) -> list[object]:
    expires = local_time(token["expiresAt"]) if token["expiresAt"] else "never"
    return [token["tokenId"], token["user"] or f"host {token['host']}", expires, token["label"]]
