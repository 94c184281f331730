"""The commands for running unattended: `roost join` and `roost service`."""

from typing import Annotated

import typer

from roost.cli.commands import Config

app = typer.Typer()


@app.command()
def join(
    hub: Annotated[
        str | None, typer.Option(metavar="URL", help="The server's address. Default: ROOST_URL.")
    ] = None,
    config: Config = None,
    insecure: Annotated[
        bool, typer.Option("--insecure", help="Allow a link to another machine without TLS.")
    ] = False,
    alias: Annotated[
        str | None, typer.Option(metavar="ID", help="Offer one agent of this id, with no file.")
    ] = None,
    runtime: Annotated[
        str | None, typer.Option(metavar="NAME", help="That agent's. Default: claude.")
    ] = None,
    model: Annotated[
        str | None, typer.Option(metavar="NAME", help="That agent's. Default: the provider's.")
    ] = None,
    tools: Annotated[
        str | None, typer.Option(metavar="A,B", help="That agent's, or `all`. Default: none.")
    ] = None,
    max_turns: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Its model calls a run. Default: 50.")
    ] = None,
    session: Annotated[
        str | None,
        typer.Option(metavar="ID", help="Keep one lasting session, from this conversation on."),
    ] = None,
) -> None:
    """Offer this machine's agents to another server.

    ROOST_TOKEN is a host token of that server. --config may also be a node's config.json.
    Exits with 3 if the token is refused, or a newer process joins with it.
    """
    import uvloop

    from roost.cli.join import join
    from roost.cli.join_options import joining_of

    flags = {"alias": alias, "runtime": runtime, "model": model, "tools": tools}
    joining = joining_of(
        hub, config, insecure, flags | {"max_turns": max_turns, "session": session}
    )
    raise typer.Exit(uvloop.run(join(joining)))
