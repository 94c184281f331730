"""Implements `roost init NAME`, which sets up a chat service."""

import asyncio
import json
import re
import sys
import textwrap
from pathlib import Path

from rich.console import Console
from rich.prompt import Prompt
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from roost.cli.base import request, route
from roost.cli.commands.init import write_first_file
from roost.cli.doctor.channels import check_channel
from roost.config.home import remote_url, roost_home
from roost.config.loading import files
from roost.config.loading.faults import printable
from roost.config.loading.load import load
from roost.config.resolving.secret_values import with_secrets
from roost.core.errors import RoostError
from roost.features.channels.kind import ChannelKind, Question
from roost.store.secrets import values_in

HEADING = re.compile(r"(^channels: *(?:#.*)?\r?\n)", re.MULTILINE)
PAIRING = """\
Start `roost serve`, and send the bot a direct message. It answers with a code.
Then run `roost pair approve CODE --user owner`."""


def init_channel(kind: ChannelKind) -> bool:
    """Asks for its settings, stores them, and says whether the service finds them right."""
    console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
    if remote_url():
        raise RoostError("This edits the server's own file. Run it there, without ROOST_URL.")
    console.print(f"{kind.first_steps}\n")
    written = load(None).config.channels.named().get(kind.name)
    known = written.model_dump() if written else None
    try:
        answers = {one: _ask(console, one, known) for one in kind.questions if _is_open(one, known)}
        if files.discover(None) is None:
            console.print("\nThere is no agents.yaml yet. These questions make one.")
            write_first_file(console, Path.cwd() / "agents.yaml", offers_telegram=False)
    except EOFError:
        console.print(f"\nNothing was changed. Run `roost init {kind.name}` again to go on.")
        return True
    for question, answer in answers.items():
        if question.secret and answer:
            path = route("/v1/namespaces/default/secrets/{}", question.secret)
            request(None, "PUT", path, {"value": answer})
            console.print(f"Stored the secret {question.secret}.")
    settings = {one.setting: _reference(one) or answer for one, answer in answers.items()}
    if known is None and not _add_settings(console, kind.name, settings):
        return False
    is_right = _check(console, kind)
    again = f"Mend what failed, and run `roost init {kind.name}` again."
    console.print("\n".join(filter(None, [kind.last_steps, PAIRING if is_right else again])))
    return is_right


def _reference(question: Question) -> str:
    return f"${{secret:{question.secret}}}" if question.secret else ""


def _is_open(question: Question, known: dict[str, str] | None) -> bool:
    """Says whether to ask. Of settings that the file has already, only secrets can be given."""
    return known is None or known.get(question.setting) == _reference(question)


def _ask(console: Console, question: Question, known: dict[str, str] | None) -> str:
    prompt = question.prompt + (" (empty to keep it)" if known else "")
    is_hidden = bool(question.secret) and sys.stdin.isatty()
    while True:
        default, shows = question.default, bool(question.default)
        answer = Prompt.ask(
            prompt, console=console, password=is_hidden, default=default, show_default=shows
        )
        if (answer := answer.strip() or default) or known:
            return answer


def _add_settings(console: Console, name: str, settings: dict[str, str]) -> bool:
    """Adds lines to the file and changes none, or else prints what to add."""
    path = files.discover(None)
    assert path
    lines = [f"  {setting}: {json.dumps(value)}\n" for setting, value in settings.items()]
    block = f"{name}:\n{''.join(lines)}"
    before = "" if path.suffix == ".py" else path.read_bytes().decode(errors="replace")
    if before and "\ufffd" not in before and (after := with_channel(before, block)):
        try:
            path.write_bytes(after.encode())
        except OSError as error:
            raise RoostError(printable(f"{path} cannot be written: {error.strerror}.")) from None
        console.print(printable(f"Added channels.{name} to {path}."))
        return True
    console.print(printable(f"Add this under `channels` in {path}, and run this command again:"))
    console.print(block)
    return False


def with_channel(document: str, block: str) -> str | None:
    """Gives the document with the block under `channels`, if that changes nothing else in it."""
    yaml, newline = YAML(typ="safe", pure=True), "\r\n" if "\r\n" in document else "\n"
    text = document.rstrip("\r\n") + newline
    wanted = yaml.load(text) or {}
    wanted["channels"] = (wanted.get("channels") or {}) | yaml.load(block)
    if not HEADING.search(text):
        text += f"{newline}channels:{newline}"
    start, heading, rest = HEADING.split(text, maxsplit=1)
    for indent in ("  ", "    "):
        edited = start + heading + textwrap.indent(block, indent).replace("\n", newline) + rest
        try:
            if yaml.load(edited) == wanted:
                return edited
        except YAMLError:
            continue
    return None


def _check(console: Console, kind: ChannelKind) -> bool:
    resolved = load(None)
    resolved = with_secrets(resolved, values_in(roost_home(), resolved.config.database))
    findings = asyncio.run(check_channel(kind, resolved, is_new=True))
    for level, text in findings:
        console.print(f"{level:<6}{printable(text)}")
    return all(level != "fail" for level, _ in findings)
