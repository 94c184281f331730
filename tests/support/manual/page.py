"""Reads the code blocks of a page of the manual."""

import re
import subprocess
from pathlib import Path
from typing import NamedTuple

from markdown_it import MarkdownIt

DOCS = Path(__file__).parents[3] / "docs"
PROMPT = re.compile(r"(?:\[(\w+)\])?\$ (.*)")
FILE = re.compile(r"(save this as|add this to the end of)\s+`([^`]+)`", re.IGNORECASE)


class Block(NamedTuple):
    heading: str
    before: str
    """The paragraph just before the block."""
    language: str
    text: str


class Command(NamedTuple):
    machine: str
    text: str
    screen: str | None
    """What the page says that the screen shows. A `sh` block does not say."""


def pages():
    return sorted(page for part in ("start", "guides") for page in (DOCS / part).rglob("*.md"))


def name_of_test(page):
    return f"test_{page.stem.replace('-', '_')}.py"


def blocks(markdown):
    found, heading, before = [], "", ""
    tokens = MarkdownIt().parse(markdown)
    for previous, token in zip([None, *tokens], tokens, strict=False):
        if token.type == "inline":
            before = token.content
            heading = before if previous.type == "heading_open" else heading
        elif token.type in ("fence", "code_block"):
            found.append(Block(heading, before, token.info.strip(), token.content))
            before = ""
    return found


def commands(block):
    """Splits a `sh` or `console` block where the shell would find a command whole."""
    lines, found = block.text.splitlines(), []
    while lines:
        machine, text, screen = "", lines.pop(0), None
        if block.language == "console":
            prompt = PROMPT.fullmatch(text)
            assert prompt, f"A console block starts with a prompt, not with: {text}"
            machine, text = prompt[1] or "", prompt[2]
        while lines and not _is_whole(text):
            text += f"\n{lines.pop(0)}"
        if block.language == "console":
            screen = ""
            while lines and not PROMPT.fullmatch(lines[0]):
                screen += f"{lines.pop(0)}\n"
        found.append(Command(machine, text, screen))
    return found


def _is_whole(command):
    checked = subprocess.run(["bash", "-n"], input=command, capture_output=True, text=True)
    return not (command.endswith("\\") or checked.stderr)
