"""Shows approvals and questions as messages with buttons. A button holds all that it needs."""

import json
import re
from contextlib import suppress
from functools import partial

from sqlalchemy import Connection

from roost.core.base import Json
from roost.core.errors import RoostError
from roost.core.run import APPROVE_CHANGE, Decision
from roost.engine.engine import Caller
from roost.features.channels import prompt_queries
from roost.features.channels.channel import units
from roost.features.channels.outgoing import enqueue
from roost.features.channels.parts import Parts
from roost.features.channels.places import Place
from roost.features.channels.prompt_queries import Prompt
from roost.features.chat.outgoing import Choice, OutgoingMessage

PREFIX = "!"
HEADING_UNITS = 1000
MAX_OPTIONS = 50
FEW_OPTIONS = 10
DECISIONS: dict[str, Decision] = {"once": "allow_once", "always": "allow_always", "deny": "deny"}
OUTCOMES = {
    "allow_once": "✅ Allowed",
    "allow_always": "✅ Allowed for this session",
    "deny": "🚫 Refused",
    "expired": "⌛ Expired",
    "cancelled": "Withdrawn",
}


async def update(parts: Parts) -> None:
    """Shows what is newly asked, and takes the buttons from what is decided, at any door."""
    database, channel = parts.database, parts.kind.name
    for prompt in await database.read(lambda c: prompt_queries.unshown(c, channel)):
        if await parts.may_read(prompt.place, prompt.approval.run_id):
            await database.write(partial(_show, parts, prompt))
    for prompt in await database.read(lambda c: prompt_queries.shown(c, channel)):
        if prompt.approval.decision and prompt.message:
            await database.write(partial(_show_decision, parts, prompt))


async def press(parts: Parts, caller: Caller, place: Place, data: str) -> list[OutgoingMessage]:
    approval_id, _, pick = data.removeprefix(PREFIX).partition(" ")
    if pick in DECISIONS:
        await caller.engine.decide(caller.principal, approval_id, DECISIONS[pick])
        return []
    prompt = await parts.database.read(lambda c: _find(c, place.chat, approval_id))
    if not prompt or prompt.approval.decision or not re.fullmatch(r"[+=][0-9a-f]+", pick):
        raise RoostError("That question is no longer open.")
    ticked = int(pick[1:], 16)
    if pick[0] == "+":
        if not _is_theirs(prompt, caller):
            raise RoostError(f"That question is for {prompt.owner}.")
        return [_asking(parts, prompt, ticked).model_copy(update={"replaces": prompt.message})]
    answer = ", ".join(option for n, option in enumerate(_options(prompt)) if ticked >> n & 1)
    await caller.engine.decide(caller.principal, approval_id, "allow_once", answer)
    return []


async def answer(parts: Parts, caller: Caller, place: Place, text: str) -> bool:
    """Answers the question that is open there, and says whether there was one."""
    for prompt in await parts.database.read(lambda c: prompt_queries.shown_in(c, place.chat)):
        approval = prompt.approval
        is_open = approval.kind == "question" and not approval.decision
        if is_open and prompt.message and prompt.place == place and _is_theirs(prompt, caller):
            with suppress(RoostError):  # Decided a moment ago, or someone else's to answer.
                await caller.engine.decide(caller.principal, approval.id, "allow_once", text)
                return True
    return False


def _is_theirs(prompt: Prompt, caller: Caller) -> bool:
    return not prompt.place.is_group or prompt.owner == caller.principal.name


def _find(connection: Connection, chat: str, approval_id: str) -> Prompt | None:
    shown = prompt_queries.shown_in(connection, chat)
    return next((prompt for prompt in shown if prompt.approval.id == approval_id), None)


def _show(parts: Parts, prompt: Prompt, connection: Connection) -> None:
    approval, place = prompt.approval, prompt.place
    if _find(connection, place.chat, approval.id):
        return
    prompt_queries.add(connection, place, approval.id)
    send = partial(enqueue, connection, parts.key, place)
    if approval.tool_name == APPROVE_CHANGE and (diff := approval.input.get("diff")):
        is_cut = approval.input.get("diffIsCut")
        start = f"The start of the change. {parts.kind.command_mark}diff has all of it."
        text = start if is_cut else "The change:"
        send(OutgoingMessage(text=text, code=str(diff), language="diff"))
    if units(whole := _details(prompt)) > _room(parts):
        send(OutgoingMessage(file_name="request.txt"), whole.encode())
    send(_asking(parts, prompt, 0))


def _show_decision(parts: Parts, prompt: Prompt, connection: Connection) -> None:
    approval = prompt.approval
    decision, answer = approval.decision or "", approval.answer or ""
    outcome = OUTCOMES[decision]
    if approval.kind == "question" and decision.startswith("allow"):
        outcome = f"✅ Answered “{answer[:200]}”"
    outcome += f" by {approval.decided_by}" if approval.decided_by else ""
    outcome += f": {approval.tool_name[:100]}" if approval.kind == "tool" else ""
    message = _message(parts, prompt, outcome).model_copy(update={"replaces": prompt.message})
    enqueue(connection, parts.key, prompt.place, message)
    prompt_queries.remove(connection, prompt.place.chat, approval.id)


def _asking(parts: Parts, prompt: Prompt, ticked: int) -> OutgoingMessage:
    approval, is_group = prompt.approval, prompt.place.is_group
    asks = f"❓ {prompt.performer} asks" + (f" {prompt.owner}" if is_group else "")
    picks = [("Allow", "once"), ("Refuse", "deny")]
    if approval.kind == "question":
        # Outside a group's threads, only a reply or a mention reaches the bot.
        how = "Your reply to this" if is_group and not prompt.place.thread else "Your next message"
        heading = f"{asks}. {how} is the answer."
        picks = [*_answers(parts, prompt, ticked), ("Skip", "deny")]
    elif approval.tool_name == APPROVE_CHANGE:
        heading = f"{asks} to approve a change"
    else:
        heading = f"{asks} to use {approval.tool_name[:100]}"
        # In a group, "always" would also hold for the other people's messages.
        rules = "" if is_group else ", ".join(approval.rules or [])
        if 0 < units(rules) < HEADING_UNITS // 2:
            heading += f"\n“Always” allows {rules} in this session."
            picks.append(("Always allow", "always"))
    choices = [Choice(label, f"{PREFIX}{approval.id} {pick}") for label, pick in picks]
    message = _message(parts, prompt, heading)
    return message.model_copy(update={"choices": choices, "approval_id": approval.id})


def _answers(parts: Parts, prompt: Prompt, ticked: int) -> list[tuple[str, str]]:
    """Gives a question's buttons, and leaves room for Done and Skip."""
    options = list(enumerate(_options(prompt)))[: parts.channel.limits.buttons - 2]
    if not prompt.approval.input.get("allow_multiselect"):
        return [(one, f"={1 << n:x}") for n, one in options]
    picks = [("✓ " * (ticked >> n & 1) + one, f"+{ticked ^ 1 << n:x}") for n, one in options]
    return [*picks, ("Done", f"={ticked:x}")] if ticked else picks


def _message(parts: Parts, prompt: Prompt, heading: str) -> OutgoingMessage:
    """Makes a prompt, always as one message so that it can be edited."""
    approval = prompt.approval
    if units(details := _details(prompt)) > _room(parts):
        heading += "\nThis is only the start. All of it is in request.txt, above."
        details = f"{details[: _room(parts) // 2]}…"
    if approval.kind == "question" or approval.tool_name == APPROVE_CHANGE:
        return OutgoingMessage(text=f"{heading}\n\n{details}")
    language = "diff" if {"new_string", "content", "changes"} & set(approval.input) else ""
    return OutgoingMessage(text=heading, code=details, language=language)


def _room(parts: Parts) -> int:
    return parts.channel.limits.message_units - HEADING_UNITS


def _options(prompt: Prompt) -> list[str]:
    options = prompt.approval.input.get("options")
    return list(map(str, options[:MAX_OPTIONS])) if isinstance(options, list) else []


def _details(prompt: Prompt) -> str:
    """Shows every argument, with nothing invisible."""
    if prompt.approval.kind == "question":
        # A button cuts a long label short, and a service has only so many.
        options = _options(prompt)
        is_listed = len(options) > FEW_OPTIONS or any(len(one) > 30 for one in options)
        listed = [f"• {one}" for one in options] if is_listed else []
        return "\n".join([str(prompt.approval.input.get("question", "")), *listed])
    given: Json = dict(prompt.approval.input)
    if prompt.approval.tool_name == APPROVE_CHANGE:
        return f"{given.get('question', '')}\n{given.get('summary', '')}"
    changes = []
    if isinstance(given.get("old_string"), str) and isinstance(given.get("new_string"), str):
        changes = _marked("-", given.pop("old_string")) + _marked("+", given.pop("new_string"))
    elif "file_path" in given and isinstance(given.get("content"), str):
        changes = _marked("+", given.pop("content"))
    command = [f"$ {given.pop('command')}"] if isinstance(given.get("command"), str) else []
    rest = [
        f"{name}: {value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)}"
        for name, value in given.items()
    ]
    text = "\n".join([*command, *rest, *changes])
    return "".join(c if c.isprintable() or c in "\n\t" else ascii(c)[1:-1] for c in text)


def _marked(mark: str, text: str) -> list[str]:
    return [mark + line for line in text.removesuffix("\n").split("\n")] if text else []
