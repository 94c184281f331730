"""Declares the commands for running unattended: `roost join` and `roost service`."""

import re
from typing import Annotated, Any, Literal

import typer

from roost.cli.base import Config

app = typer.Typer()
service = typer.Typer(help="Have systemd or launchd keep Roost running.", no_args_is_help=True)
install = typer.Typer(help="Write a service, and show how to start it.", no_args_is_help=True)
app.add_typer(service, name="service")
service.add_typer(install, name="install")


def _text(metavar: str, about: str) -> Any:
    return typer.Option(metavar=metavar, help=about)


def _file_name(name: str) -> str:
    if not re.fullmatch(r"\w[\w.-]{0,99}", name, re.ASCII):
        raise typer.BadParameter("use letters, digits, dots and hyphens")
    return name


Hub = Annotated[str | None, _text("URL", "The hub's address. Default: ROOST_URL.")]
Insecure = Annotated[
    bool, typer.Option("--insecure", help="Allow a link to another machine without TLS.")
]
Alias = Annotated[str | None, _text("ID", "Offer one agent of this id, with no file.")]
Runtime = Annotated[str | None, _text("NAME", "The runtime of that agent. Default: claude.")]
Model = Annotated[str | None, _text("NAME", "The model of that agent. Default: the provider's.")]
Tools = Annotated[str | None, _text("A,B", "The tools of that agent, or `all`. Default: none.")]
MaxTurns = Annotated[
    int | None, typer.Option(min=1, metavar="N", help="The most model calls a run. Default: 50.")
]
Session = Annotated[
    str | None,
    _text(
        "ID",
        "Send all work to one lasting session. A coding agent first tries to resume its "
        "conversation of this id, which must be in the HOME that Roost gives it. "
        "Default: a session for each task.",
    ),
]
Name = Annotated[
    str, typer.Option(callback=_file_name, help="The service's name, so that you can have several.")
]
Manager = Annotated[
    Literal["systemd", "launchd"] | None,
    typer.Option(help="The service manager. Default: this system's."),
]


@app.command()
def join(
    hub: Hub = None,
    config: Config = None,
    insecure: Insecure = False,
    alias: Alias = None,
    runtime: Runtime = None,
    model: Model = None,
    tools: Tools = None,
    max_turns: MaxTurns = None,
    session: Session = None,
) -> None:
    """Offer this machine's agents to another server, the hub.

    ROOST_TOKEN must be a host token of the hub. The hub's address starts with https, wss, http or
    ws. The last two need --insecure, except on loopback. Redirects are not followed.

    The agents are those of agents.yaml, or the one that --alias names. --config may also name the
    config.json of an Agent Network node, and options then override that file.

    Exits with 3 if the hub refuses the token or all the agents, or if a newer process joins as the
    same host.
    """
    import uvloop

    from roost.cli.commands.join import OneAgent, join, joining_of

    one = OneAgent(alias, runtime, model, tools, max_turns, session)
    raise typer.Exit(uvloop.run(join(joining_of(hub, config, insecure, one))))


@install.command("join")
def install_join(
    hub: Hub = None,
    config: Config = None,
    insecure: Insecure = False,
    alias: Alias = None,
    runtime: Runtime = None,
    model: Model = None,
    tools: Tools = None,
    max_turns: MaxTurns = None,
    session: Session = None,
    name: Name = "roost-join",
    manager: Manager = None,
) -> None:
    """Write a service that runs `roost join` with these options.

    This shell's ROOST_TOKEN, PATH, provider keys and proxy settings, and the variables that the
    configuration names, are copied to ROOST_HOME/services/NAME.env. A host that exits with 3 is not
    restarted.
    """
    from roost.cli.commands.join import OneAgent, joining_of
    from roost.cli.commands.service import install, variables_of

    one = OneAgent(alias, runtime, model, tools, max_turns, session)
    joining = joining_of(hub, config, insecure, one)
    options = _options(hub=joining.hub, config=joining.resolved.path, **one._asdict())
    variables = variables_of(joining.resolved, *joining.variables) | {"ROOST_TOKEN": joining.token}
    options += ["--insecure"] if insecure else []
    install(name, ["join", *options], variables, manager)


@install.command("serve")
def install_serve(
    config: Config = None,
    host: Annotated[
        str | None, _text("ADDRESS", "The address to listen on. Default: server.host.")
    ] = None,
    port: Annotated[
        int | None,
        typer.Option(min=1, max=65535, help="The port to listen on. Default: server.port."),
    ] = None,
    name: Name = "roost-serve",
    manager: Manager = None,
) -> None:
    """Write a service that runs `roost serve` with these options.

    This shell's PATH, provider keys, proxy and certificate settings, Roost's and OpenTelemetry's
    variables, and those that the configuration names, are copied to ROOST_HOME/services/NAME.env.
    Only you can read that file.
    """
    from roost.cli.commands.service import install, variables_of
    from roost.config.loading.load import load

    resolved = load(config)
    options = _options(config=resolved.path, host=host, port=port)
    install(name, ["serve", *options], variables_of(resolved, "ROOST_OWNER_TOKEN"), manager)


def _options(**given: object) -> list[str]:
    return [f"--{key.replace('_', '-')}={v}" for key, v in given.items() if v is not None]
