"""Declares the verbs of `roost sessions`."""

from pathlib import Path
from typing import Annotated

import typer

from roost.cli import base
from roost.cli.base import AgentFilter, AsJson, Config, Item, Limit, request, route
from roost.cli.ui.output import local_time, out, print_fields, print_json

app = base.noun("List, search, show, change and delete sessions, and take their work.")
SessionId = Annotated[
    str, typer.Argument(metavar="SESSION", help="A session's id, or a unique start of it.")
]
Tree = Annotated[
    str | None, typer.Option(help="Refuse unless the work is still this tree, from `diff --json`.")
]


@app.command("list")
def list_sessions(
    agent: AgentFilter = None, limit: Limit = 30, config: Config = None, as_json: AsJson = False
) -> None:
    """List sessions, the latest first."""
    sessions = base.fetch(config, "/v1/sessions", limit, agentId=agent)
    header = ("SESSION", "AGENT", "UPDATED", "CHANGES", "SUMMARY")
    base.print_list(sessions, as_json, "No sessions.", header, _row)


@app.command()
def search(
    words: Annotated[list[str], typer.Argument(metavar="WORDS", help="The words, in any order.")],
    agent: AgentFilter = None,
    limit: Limit = 30,
    config: Config = None,
    as_json: AsJson = False,
) -> None:
    """List the sessions in which all these words were said, the newest match first."""
    if not (typed := " ".join(words).strip()):
        raise typer.BadParameter("Give a word to search for.")
    found = base.fetch(config, "/v1/sessions", limit, agentId=agent, search=typed)
    header = ("SESSION", "AGENT", "UPDATED", "MATCH")
    base.print_list(found, as_json, "No session has all of these words.", header, _match_row)


@app.command()
def create(
    agent: Annotated[str, typer.Argument(metavar="AGENT", help="The agent's id.")],
    config: Config = None,
    as_json: AsJson = False,
) -> None:
    """Open a session with no run yet, and print its id."""
    session = request(config, "POST", "/v1/sessions", {"agentId": agent})
    return print_json(session) if as_json else out(session["id"])


@app.command()
def rename(
    session_id: SessionId,
    title: Annotated[str, typer.Argument(metavar="TITLE", help="The new title.")],
    config: Config = None,
    as_json: AsJson = False,
) -> None:
    """Give a session a title. "" goes back to the start of its first message."""
    session_id = base.whole_id(config, "session", session_id)
    session = request(config, "PATCH", route("/v1/sessions/{}", session_id), {"title": title})
    return print_json(session) if as_json else out(f"It is now listed as: {session['summary']}")


@app.command()
def show(session_id: SessionId, config: Config = None, as_json: AsJson = False) -> None:
    """Show a session and its conversation."""
    import asyncio

    from roost.cli.commands.record import Records, print_conversation

    session_id = base.whole_id(config, "session", session_id)

    async def print_all() -> None:
        async with Records(config) as connection:
            transcript = await connection.request("GET", route("/v1/sessions/{}", session_id))
            if as_json:
                return print_json(transcript)
            _print_session(transcript["metadata"])
            await print_conversation(connection, transcript)

    asyncio.run(print_all())


@app.command()
def export(session_id: SessionId, config: Config = None) -> None:
    """Print a session's signed record, for `roost verify`."""
    import asyncio

    from roost.cli.commands.record import export

    asyncio.run(export(config, _with_record(config, session_id)))


@app.command()
def verify(session_id: SessionId, config: Config = None, as_json: AsJson = False) -> None:
    """Have Roost check the signed record that it stores. Exits with 1 if that is damaged."""
    path = route("/v1/sessions/{}/verification", _with_record(config, session_id))
    found = request(config, "GET", path)
    if as_json:
        print_json(found)
    elif found["intact"]:
        out("The record is intact.", "green")
        print_fields({key.title(): found[key] for key in ("runs", "events", "node", "head")})
    else:
        out(found["problem"] or "No run has ended, so nothing is signed yet.")
    raise typer.Exit(1 if found["problem"] else 0)


@app.command("set")
def change(
    session_id: SessionId,
    runtime: Annotated[str | None, typer.Option(help="It gets a recap of the session.")] = None,
    model: Annotated[str | None, typer.Option(help="The model of its next runs.")] = None,
    mode: Annotated[str | None, typer.Option(help="One that `show` lists.")] = None,
    effort: Annotated[str | None, typer.Option(help="How hard the model reasons.")] = None,
    permission_mode: Annotated[
        str | None, typer.Option(metavar="MODE", help="Which tool calls run, ask or are refused.")
    ] = None,
    config: Config = None,
    as_json: AsJson = False,
) -> None:
    """Change a session's settings, cancelling its turn. "" goes back to the agent's own."""
    session_id = base.whole_id(config, "session", session_id)
    given = {"runtime": runtime, "model": model, "mode": mode, "effort": effort}
    given["permissionMode"] = permission_mode
    body = {name: value or None for name, value in given.items() if value is not None}
    session = request(config, "PATCH", route("/v1/sessions/{}", session_id), body)
    return print_json(session) if as_json else _print_session(session)


@app.command()
def diff(
    session_id: SessionId,
    stat: Annotated[bool, typer.Option("--stat", help="Only list the files.")] = False,
    config: Config = None,
    as_json: AsJson = False,
) -> None:
    """Show a session's work, committed or not, as a patch that `git apply` takes.

    Secrets are redacted in the patch. If it shows any as redacted, use `take` and do not apply it.
    """
    from roost.cli.commands import changes

    session_id = base.whole_id(config, "session", session_id)
    if stat or as_json:
        found = request(config, "GET", route("/v1/sessions/{}/changes", session_id))
        return print_json(found) if as_json else changes.print_stat(found)
    path = route("/v1/sessions/{}/diff", session_id, binary=changes.wants_binary())
    changes.print_patch(base.connected(config, lambda connection: connection.read(path)))


@app.command()
def take(
    session_id: SessionId,
    merge: Annotated[
        bool, typer.Option("--merge", help="Also merge it into the branch that it came from.")
    ] = False,
    tree: Tree = None,
    config: Config = None,
    as_json: AsJson = False,
) -> None:
    """Put a session's work into the repository, as the branch roost/SESSION.

    The clone is then removed, unless it holds work that a take does not carry. Taking twice does
    nothing more, and you can still merge after a take.
    """
    from roost.cli.commands import changes

    session_id = base.whole_id(config, "session", session_id)
    body = {"merge": merge, "tree": tree}
    taken = request(config, "POST", route("/v1/sessions/{}/take", session_id), body)
    return print_json(taken) if as_json else changes.print_taken(taken)


@app.command("discard")
def discard_work(session_id: SessionId, tree: Tree = None, config: Config = None) -> None:
    """Throw a session's work away, and keep the conversation."""
    session_id = base.whole_id(config, "session", session_id)
    request(config, "POST", route("/v1/sessions/{}/discard", session_id), {"tree": tree})
    out("The work is thrown away. The session's next message gets a new clone.")


@app.command()
def delete(
    session_id: SessionId,
    discard: Annotated[
        bool, typer.Option("--discard", help="Also if its clone has work that exists nowhere else.")
    ] = False,
    config: Config = None,
) -> None:
    """Delete a session, with its runs and its clone of the workspace."""
    session_id = base.whole_id(config, "session", session_id)
    request(config, "DELETE", route("/v1/sessions/{}", session_id, discard=discard or None))
    out(f"Deleted session {session_id}.")


def _with_record(config: Path | None, start: str) -> str:
    """Gives the id of a session, or of a deleted one whose record is kept."""
    return base.connected(config, lambda c: base.find_id(c, start, "session", "record"))


def _print_session(session: Item) -> None:
    choices = {f"{name.capitalize()}s": ", ".join(c) for name, c in session["choices"].items() if c}
    print_fields(
        {
            "Session": session["id"],
            "Title": session["title"],
            "Agent": session["agentId"],
            "Runtime": session["runtime"],
            "Model": session["model"],
            "Mode": session["mode"],
            "Effort": session["effort"],
            "Permission mode": session["permissionMode"],
            **choices,
            "Folder": session["cwd"],
            "Started": local_time(session["createdAt"]),
            "Updated": local_time(session["updatedAt"]),
        }
    )


def _row(session: Item) -> list[object]:
    from roost.cli.commands.changes import summary

    updated, work = local_time(session["updatedAt"]), summary(session.get("work"))
    return [session["id"], session["agentId"], updated, work, session["summary"]]


def _match_row(session: Item) -> list[object]:
    return [*_row(session)[:3], session["match"]["excerpt"]]
