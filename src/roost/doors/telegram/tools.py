"""The tools with which an agent writes to the person that it works for, and to nobody else."""

import asyncio
from contextlib import suppress
from functools import partial
from typing import Annotated

from pydantic import Field
from sqlalchemy import Connection

from roost.core.base import Json
from roost.core.config import ResolvedAgent
from roost.core.errors import RoostError
from roost.core.remote import RemoteAgent
from roost.core.runtime import Turn
from roost.engine import reach
from roost.engine.agent_tools import AgentTool, Invocation
from roost.engine.chat.letters import Letter, post
from roost.engine.engine import Engine
from roost.engine.operations.base import Caller, Operation, operation
from roost.engine.operations.tools import call_with, offer_of
from roost.runtimes.builtin.tools.base import ToolError
from roost.runtimes.builtin.tools.workspace import Workspace, open_regular
from roost.store import pairings, runs, telegram

MAX_FILE_BYTES = 20 * 2**20
MAX_WAITING = 50
Path = Annotated[str, Field(description="A file in your workspace.")]
Caption = Annotated[str, Field(max_length=1000)]


@operation("reach")
async def telegram_send(
    caller: Caller, text: Annotated[str, Field(pattern=r"\S", max_length=20_000)]
) -> str:
    """Send the person a Markdown message on Telegram now, before your turn has ended."""
    return await _post(caller, text)


@operation("reach")
async def telegram_send_photo(caller: Caller, path: Path, caption: Caption = "") -> str:
    """Show the person an image on Telegram."""
    return await _post(caller, caption, path, is_photo=True)


@operation("reach")
async def telegram_send_file(caller: Caller, path: Path, caption: Caption = "") -> str:
    """Send the person a file on Telegram, of up to 20 MiB."""
    return await _post(caller, caption, path)


def telegram_tools(engine: Engine, resolved: ResolvedAgent) -> list[AgentTool]:
    """They show a person only what an answer could, so to the permission modes each is reading."""
    if engine.parts.configured.config.channels.telegram is None or resolved.agent.package:
        return []
    policy = resolved.agent.policy
    # Another machine's paths would name this one's files.
    may_read = policy.offers("Read") and not isinstance(resolved.agent, RemoteAgent)
    files = [telegram_send_photo, telegram_send_file] if may_read else []
    return [
        AgentTool(offer_of(each, "read", camel=False), partial(_call, engine, each))
        for each in (telegram_send, *files)
        if policy.offers(each.name)
    ]


async def _call(engine: Engine, tool: Operation, invocation: Invocation, given: Json) -> object:
    person = await engine.parts.directory.of_user(invocation.run.owner)
    return await call_with(tool, Caller(engine, person, invocation), given, camel=False)


async def _post(caller: Caller, text: str, path: str | None = None, is_photo: bool = False) -> str:
    assert caller.invocation
    parts, run = caller.parts, caller.invocation.run
    redactor, name, data = parts.secrets.redactor(run.namespace), None, None
    if path is not None:
        name, data = await asyncio.to_thread(_read, caller.invocation.turn, path)
        with suppress(UnicodeDecodeError):
            data = (await asyncio.to_thread(redactor.text, data.decode())).encode()
    letter = Letter(
        text=redactor.text(text),
        is_markdown=True,
        file_name=name and redactor.text(name),
        is_photo=is_photo,
    )

    def store(connection: Connection) -> None:
        reach.run(connection, caller.principal, run.id)
        root = runs.find(connection, run.root_run_id)
        known = telegram.places_of(connection, root.session_id)
        known += telegram.places_of(connection, run.session_id)
        threads = dict(known)
        if not (accounts := pairings.accounts_of(connection, run.owner, "telegram")):
            raise RoostError(f"{run.owner} is not on Telegram. Say it in your answer.")
        for account in [one for one in accounts if one in threads] or accounts:
            if pairings.count_letters(connection, account) >= MAX_WAITING:
                raise RoostError("Too many messages wait for Telegram. Say it in your answer.")
            addressed = letter.model_copy(update={"thread": threads.get(account, 0)})
            post(connection, parts.key, account, addressed, data)

    await parts.database.write(store)
    return "It is on its way."


def _read(turn: Turn, given: str) -> tuple[str, bytes]:
    try:
        path = Workspace.of(turn).resolve(given)
        with open_regular(path) as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except ToolError as error:
        raise RoostError(str(error)) from None
    except OSError as error:
        raise RoostError(f"{given}: {error.strerror}") from None
    if not 0 < len(data) <= MAX_FILE_BYTES:
        raise RoostError(f"{given} is empty, or over {MAX_FILE_BYTES // 2**20} MiB.")
    return "".join(c if c.isprintable() and c not in '"\\' else "_" for c in path.name), data
