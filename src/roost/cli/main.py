"""Declares the commands. Each imports what it needs when called, so that `--help` is quick."""

import gc
import io
import pkgutil
import sys
from importlib import import_module
from pathlib import Path
from typing import Annotated, Literal

import typer

from roost.cli import nouns
from roost.cli.base import AsJson, Config
from roost.cli.commands import join_commands, package_commands, people, usage
from roost.cli.ui.output import one_line, out, say
from roost.core.errors import ConfigError, RoostError

# Typer's Rich help would take longer to load than all the rest.
app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        out(f"roost {version('roost')}")
        raise typer.Exit


@app.callback(epilog='Start with `roost run "Hello"`, or set up your own agent with `roost init`.')
def roost(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """A self-hosted home for AI agents."""


@app.command()
def run(
    message: Annotated[str, typer.Argument(metavar="MESSAGE", help="Or - to read it from stdin.")],
    agent: Annotated[
        str | None,
        typer.Option("--agent", "-a", metavar="ID", help="Needed when there are several."),
    ] = None,
    session: Annotated[
        str | None, typer.Option("--session", "-s", metavar="ID", help="Continue this session.")
    ] = None,
    attach: Annotated[
        list[Path] | None,
        typer.Option(metavar="FILE", help="Send a text file, image or PDF too. Repeatable."),
    ] = None,
    permission_mode: Annotated[
        str | None,
        typer.Option(
            metavar="MODE", help="plan, dontAsk, default, acceptEdits, auto or bypassPermissions."
        ),
    ] = None,
    approvals: Annotated[
        Literal["wait", "deny"] | None,
        typer.Option(help="Default: the agent's, else wait on a terminal and deny in a pipe."),
    ] = None,
    output_schema: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="A JSON Schema. Prints only the JSON that meets it."),
    ] = None,
    config: Config = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print only the run object.")] = False,
) -> None:
    """Send an agent a message, and show its answer.

    Uses the running server, or works in-process when there is none. Ctrl-C cancels the run.
    Exits with 0 only if the run completed. A slash command works as in a chat: see "/help".
    """
    import asyncio

    from roost.cli.commands.run import read_message, run
    from roost.options import Options, read_schema, to_request

    options = Options(
        session_id=session,
        attachments=attach or [],
        permission_mode=permission_mode,
        approvals=approvals,
        output_schema=read_schema(output_schema) if output_schema else None,
    )
    asked = to_request(read_message(message), options)
    # Not uvloop, which would make the terminal non-blocking in order to read a prompt.
    raise typer.Exit(asyncio.run(run(config, agent, asked, as_json, message != "-")))


@app.command()
def attach(
    target: Annotated[
        str, typer.Argument(metavar="AGENT_OR_SESSION", help="An agent's id, or a session's.")
    ],
) -> None:
    """Watch and steer a session, in a terminal that others can share.

    For an agent, that is its shared session, or else your latest, or else a new one.
    Ctrl-] detaches and leaves the work running.
    """
    import asyncio

    from roost.cli.attach.start import attach

    asyncio.run(attach(target))


@app.command()
def serve(
    config: Config = None,
    host: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Default: server.host, or 127.0.0.1.")
    ] = None,
    port: Annotated[
        int | None,
        typer.Option(
            "--port", "-p", min=0, max=65535, metavar="PORT", help="Default: server.port, or 3000."
        ),
    ] = None,
    no_auth: Annotated[
        bool, typer.Option("--no-auth", help="Ask for no token. Works on loopback only.")
    ] = False,
) -> None:
    """Run the server.

    On SIGTERM or Ctrl-C it refuses new runs, and gives those at work 10 seconds to finish. The rest
    resume at the next start. Coding agents work on meanwhile.
    """
    import uvloop

    from roost.cli.commands.serve import serve

    uvloop.run(serve(config, host, port, auth=not no_auth))


@app.command()
def init(
    what: Annotated[
        str, typer.Argument(metavar="[FOLDER|CHANNEL]", help="Where to write it, or what to add.")
    ] = ".",
    yes: Annotated[
        bool,
        typer.Option("--yes", "-y", help="Write the workflow and install its agent, unasked."),
    ] = False,
) -> None:
    """Write an agents.yaml, or set up telegram, slack or feishu.

    At a terminal in a git repository, it finds your keys, coding agents and test command, and
    offers a workflow that takes a task to a merged change. Elsewhere, or with its answers piped in,
    it asks a few questions and writes one assistant. With --yes it never replaces a file.
    """
    from roost.cli.commands.init import init
    from roost.core.settings.channels import CHANNELS

    if what not in CHANNELS:
        return init(Path(what), yes)
    if yes:
        raise RoostError(f"Setting up {what} needs your answers. Drop --yes.")
    from roost.cli.commands.init_channel import init_channel
    from roost.features.channels.kind import kind_of

    if not init_channel(kind_of(what)):
        raise typer.Exit(1)


@app.command()
def trust(
    folder: Annotated[Path, typer.Argument(help="Default: the working directory.")] = Path(),
    remove: Annotated[bool, typer.Option("--remove", help="Stop trusting it.")] = False,
) -> None:
    """Let Roost load the configuration that it finds in a folder."""
    from roost.cli.trust import change_trust

    change_trust(folder, remove)


@app.command()
def doctor(
    config: Config = None,
    live: Annotated[
        bool, typer.Option("--live", help="Also make three short, paid calls to each model.")
    ] = False,
) -> None:
    """Check what works here, and say how to mend the rest."""
    from roost.cli.doctor.report import doctor

    raise typer.Exit(0 if doctor(config, live) else 1)


@app.command()
def status(as_json: AsJson = False) -> None:
    """Show whether a server is running, and what it is doing."""
    import asyncio

    from roost.cli.commands.status import status

    asyncio.run(status(as_json))


@app.command()
def stop() -> None:
    """Stop the local server and its host, and wait until they have gone.

    Coding agents stop too. Unfinished runs resume at the next start.
    """
    from roost.cli.commands.status import stop

    stop()


@app.command()
def verify(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="The exported record.")],
    did: Annotated[
        str | None,
        typer.Option("--did", metavar="DID", help="The agent or node that must have signed."),
    ] = None,
    receipt: Annotated[
        str | None, typer.Option(metavar="HASH", help="The receipt of a run that must be there.")
    ] = None,
    commit: Annotated[
        str | None,
        typer.Option(metavar="REV", help="A commit of this repository that must have passed."),
    ] = None,
) -> None:
    """Check a session's signed record, offline.

    Exits with 0, or with 1 and the first bad line. Without --did, anyone may have written and
    signed the file. Without --receipt, whole runs may be missing from its end.
    """
    from roost.cli.commands.record import verify_file

    verify_file(file, did, receipt, commit)


@app.command()
def backup(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="The .tar.gz to write.")],
    force: Annotated[bool, typer.Option("--force", help="Replace FILE if it exists.")] = False,
    config: Config = None,
) -> None:
    """Copy the node's state to a file. The server may keep running.

    The file is a gzipped tar that only you can read. It is not encrypted. It appears whole or not
    at all, and its folder also needs room for a copy of the database.

    A warning names each file that changed while it was copied, that cannot be read, or that lies
    more than 100 folders deep. A symbolic link is stored as a link, unless it lies directly in
    ROOST_HOME. Hard links become copies, and sockets and pipes are left out.

    The command works on this machine's ROOST_HOME, and refuses while ROOST_URL is set.
    """
    from roost.cli.commands.backup import backup

    backup(file, force, config)


@app.command()
def restore(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="The backup to restore.")],
    force: Annotated[
        bool, typer.Option("--force", help="Set aside what ROOST_HOME holds now.")
    ] = False,
    config: Config = None,
) -> None:
    """Bring back the node's state from a backup. Stop the server first.

    A ROOST_HOME that is not empty needs --force. Its state then moves to a folder
    before-restore-TIME inside it, and its models and runtimes stay in place.

    Nothing changes if the archive is damaged or from a newer Roost, if its key does not fit its
    database, or if an entry is a device, is a hard link or leads out of the home.
    """
    from roost.cli.commands.backup import restore

    restore(file, force, config)


@app.command()
def migrate_db(config: Config = None) -> None:
    """Move the node's state from SQLite to the PostgreSQL that `database` names.

    Stop the server first. The target must have no tables. The command copies every table in one
    transaction, compares the counts, and verifies each session's record in the copy. If any of that
    fails, the target stays empty. A record that was already broken is copied with a warning.
    Unfinished runs, approvals and tokens carry on.
    """
    from roost.cli.commands.backup import migrate_db

    migrate_db(config)


def _run_command() -> None:
    """Runs the command, and again if its folder is then trusted: it loads before it acts."""
    try:
        app(prog_name="roost")
    except ConfigError as error:
        from roost.cli.trust import ask_to_trust
        from roost.config.loading.trust import Untrusted

        if not (isinstance(error, Untrusted) and ask_to_trust(error.path)):
            raise
        app(prog_name="roost")


def add_commands(first_word: str = "") -> None:
    """Adds the commands that other modules declare."""
    app.add_typer(usage.app)
    app.add_typer(people.app)
    app.add_typer(join_commands.app)
    app.add_typer(package_commands.app)
    names = [module.name for module in pkgutil.iter_modules(nouns.__path__)]
    own = [command.callback.__name__ for command in app.registered_commands if command.callback]
    # Typer builds every command that it has, so it gets only the noun that is asked for, if any.
    if first_word in (*names, *own):
        names = [name for name in names if name == first_word]
    for name in names:
        app.add_typer(import_module(f"{nouns.__name__}.{name}").app, name=name)


def main() -> None:
    gc.set_threshold(20_000)  # At the default, a quarter of start-up goes to collecting nothing.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    add_commands(*sys.argv[1:2])
    try:
        _run_command()
    except ConfigError as error:
        say(str(error), "red")  # It has a line for each fault.
        sys.exit(1)
    except (RoostError, OSError) as error:
        say(f"Error: {one_line(str(error))}", "red")
        sys.exit(1)
    finally:
        gc.freeze()  # Or Python spends a tenth of a short command collecting before it exits.
