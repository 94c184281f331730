"""Declares the verbs of `roost runtimes`."""

from typing import Annotated

import typer

from roost.cli.base import AsJson, Config, noun

app = noun("Install coding agents on this machine, and sign them in.")


@app.command("list")
def list_runtimes(config: Config = None, as_json: AsJson = False) -> None:
    """Show which coding agents are usable here."""
    from roost.cli.commands.runtimes import print_runtimes

    print_runtimes(config, as_json)


@app.command()
def install(
    name: Annotated[
        str, typer.Argument(metavar="NAME", help="claude, codex, grok, pi, opencode or gemini.")
    ],
) -> None:
    """Install the version that Roost is tested with, under ROOST_HOME.

    Roost first fetches a Node of its own, from conda-forge. The coding agent then
    comes from the npm registry that ~/.npmrc names. Run this again after you upgrade Roost.
    """
    from roost.cli.commands.runtimes import install_runtime

    install_runtime(name)


@app.command()
def login(
    agent: Annotated[
        str, typer.Argument(metavar="AGENT", help="A coding agent's name, or an agent's id.")
    ],
    options: Annotated[
        list[str] | None,
        typer.Argument(metavar="[-- FLAGS]", help="For its sign-in, such as --device-auth."),
    ] = None,
    config: Config = None,
) -> None:
    """Run a coding agent's own sign-in, apart from yours."""
    from roost.cli.commands.runtimes import log_in

    log_in(config, agent, options or [])
