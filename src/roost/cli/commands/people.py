"""Declares `roost login`, `web` and `say`, and what the commands about people share."""

import sys
from typing import Annotated

import typer

from roost.cli.base import AsJson, Config, Item, request
from roost.cli.ui.output import money, out, print_fields, print_json, say
from roost.core.errors import RoostError

app = typer.Typer()
DayUsd = Annotated[
    float | None, typer.Option(min=0, metavar="USD", help="The budget for a UTC day.")
]
MonthUsd = Annotated[
    float | None, typer.Option(min=0, metavar="USD", help="The budget for a UTC month.")
]


@app.command()
def login(
    user: Annotated[str, typer.Argument(metavar="USER", help="Your user name.")],
    config: Config = None,
) -> None:
    """Trade a password for a token that lasts 30 days.

    The password comes from a prompt, or from stdin. Use it as: export ROOST_TOKEN=$(roost login
    USER)
    """
    token = request(config, "POST", "/v1/login", {"user": user, "password": ask_secret("Password")})
    out(token["token"])
    say(f"Signed in as {user} for 30 days. Set ROOST_TOKEN to this token.", "dim")


@app.command()
def whoami(config: Config = None, as_json: AsJson = False) -> None:
    """Show who you are to Roost, with your roles and your budget."""
    me = request(config, "GET", "/v1/me")
    if as_json:
        return print_json(me)
    roles = ", ".join(f"{role} in {namespace}" for namespace, role in me["roles"].items())
    budget = show_budget(me["budget"])
    print_fields({"User": me["name"], "Roles": roles, "Budget": budget, "Zone": me["timezone"]})


@app.command()
def web() -> None:
    """Print a link that signs you in to the running server's web page."""
    import asyncio
    from contextlib import aclosing
    from urllib.parse import urljoin

    from roost.transport import Transport, find_server

    async def link() -> str:
        async with aclosing(Transport(find_server, is_command=True)) as transport:
            made = await transport.request("POST", "/v1/sign-in-links")
        return urljoin(f"{(await find_server()).url}/", str(made["url"]))

    out(asyncio.run(link()))
    say("It works once, within 15 minutes.", "dim")


@app.command("say")
def say_to_root(
    message: Annotated[
        str, typer.Argument(metavar="MESSAGE", help="The message, or - to read it from stdin.")
    ],
    agent: Annotated[
        str | None,
        typer.Option("--agent", "-a", metavar="ID", help="The root agent. Default: the first."),
    ] = None,
    permission_mode: Annotated[
        str | None, typer.Option(metavar="MODE", help="The permission mode for this run.")
    ] = None,
    config: Config = None,
    as_json: AsJson = False,
) -> None:
    """Talk to the node's root agent, in its one lasting session."""
    import asyncio

    from roost.cli.commands.run import read_message, run
    from roost.options import to_request

    asked = to_request(read_message(message), {"permission_mode": permission_mode})
    raise typer.Exit(asyncio.run(run(config, agent, asked, as_json, message != "-", root=True)))


def ask_secret(what: str, twice: bool = False) -> str:
    """Reads a secret from a prompt or stdin, since other users could read an argument."""
    if sys.stdin.isatty():
        return str(typer.prompt(what, hide_input=True, confirmation_prompt=twice, err=True))
    if line := sys.stdin.readline().rstrip("\r\n"):
        return line
    raise RoostError(f"{what}: give it as a line on stdin, or run this at a terminal.")


def budget_of(day_usd: float | None, month_usd: float | None) -> Item:
    return {"dayUsd": day_usd, "monthUsd": month_usd}


def show_budget(budget: Item | None) -> str:
    limits = {key: limit for key, limit in (budget or {}).items() if limit is not None}
    return ", ".join(_limit_in_words(key, limit) for key, limit in limits.items())


def _limit_in_words(key: str, limit: float) -> str:
    if key == "runTokens":
        return f"{limit:,} tokens a run"
    return f"{money(limit)} a {key.removesuffix('Usd')}"
