"""Runs a slash command that was given to `roost run`."""

import shlex

from roost.cli.base import route
from roost.cli.connection import NodeConnection
from roost.cli.ui.output import out, print_json, print_table, say
from roost.core.base import Json
from roost.core.errors import RoostError
from roost.core.run import COMMAND, CommandReply, RunRequest

# These prepare a session, so with none named they open one. The others ask about one that exists.
OPEN_A_SESSION = ("plan", "skills", "agent", "model", "effort", "mode", "permissions")


async def command_in(connection: NodeConnection, message: str) -> str | None:
    """Gives the name of the command that a message is. Other text may start with a slash too."""
    if not (found := COMMAND.fullmatch(message.rstrip())):
        return None
    if any(one["name"] == found[1].lower() for one in await _commands(connection)):
        return found[1].lower()
    say(f"Roost has no command /{found[1]}, so this is sent as a message.", "yellow")
    return None


async def print_help(connection: NodeConnection, as_json: bool) -> None:
    commands = await _commands(connection)
    if as_json:
        return print_json(commands)
    print_table(("COMMAND", "DOES"), ([f"/{one['name']}", one["description"]] for one in commands))


async def send(
    connection: NodeConnection, name: str, agent: Json, request: RunRequest, attended: bool
) -> CommandReply:
    """Runs the command in the request's session, or in one that it opens."""
    if request.permission_mode or request.approvals == "deny":
        raise RoostError(
            f"/{name} takes neither --permission-mode nor --approvals deny. "
            "Set the session's mode with /permissions."
        )
    session_id = request.session_id
    if session_id is None:
        if name not in OPEN_A_SESSION and not agent["sharedSession"]:
            raise RoostError(f"/{name} needs a session. Name one with --session.")
        opened = await connection.request("POST", "/v1/sessions", {"agentId": agent["id"]})
        session_id = str(opened["id"])
    body = {"text": request.message, "attended": attended}
    body["attachments"] = [file.model_dump() for file in request.attachments]
    path = route("/v1/sessions/{}/commands", session_id)
    return CommandReply.model_validate(await connection.request("POST", path, body))


def print_reply(reply: CommandReply, asked_in: str | None, as_json: bool) -> None:
    """Prints a reply. A choice, which a chat shows as a button, becomes the command to type."""
    if as_json:
        return print_json(reply.model_dump(mode="json"))
    again = f"roost run -s {reply.session_id}"
    for part in filter(None, (reply.text, reply.code)):
        out(part.rstrip("\n"))
    for choice in reply.choices:
        out(f"  {choice['label']}: {again} {shlex.quote(choice['command'])}")
    if reply.draft:
        say(f"Send it with: {again} {shlex.quote(reply.draft + 'MESSAGE')}", "dim")
    elif reply.session_id != asked_in and not reply.choices:
        say(f"Go on with: {again} MESSAGE", "dim")


async def _commands(connection: NodeConnection) -> list[Json]:
    commands: list[Json] = await connection.request("GET", "/v1/commands")
    return commands
