"""Reads the entries of `allowedTools` and `disallowedTools`, which are spelt as in Claude Code."""

import re
from collections.abc import Iterable
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import NamedTuple

# The tools that take a specifier, and the tools to which such a rule applies.
APPLIES_TO = {
    "Bash": ("Bash",),
    "Read": ("Read", "Glob", "Grep"),
    "Edit": ("Edit", "Write"),
    "WebFetch": ("WebFetch",),
}


class Rule(NamedTuple):
    tool: str
    specifier: str | None
    """What is in the brackets. None stands for the whole tool."""


@lru_cache(maxsize=1024)
def parse(entry: str) -> Rule:
    found = re.fullmatch(r"(\w+)\((.*)\)", entry, re.DOTALL)
    if not found:
        return Rule(entry, None)
    return Rule(found[1], None if found[2] == "*" else found[2])


def matches(tool: str, entries: Iterable[str]) -> bool:
    """Says whether an entry names the whole tool. `mcp__x` names every tool of the server x."""
    return _matches(tool, tuple(entries))


@lru_cache(maxsize=1024)  # Every run asks this of every tool.
def _matches(tool: str, entries: tuple[str, ...]) -> bool:
    return any(
        fnmatchcase(tool, name) or (_is_server(name) and tool.startswith(f"{name}__"))
        for name, specifier in map(parse, entries)
        if specifier is None
    )


def _is_server(name: str) -> bool:
    return name.startswith("mcp__") and name.count("__") == 1


def specifiers(tool: str, entries: Iterable[str]) -> list[str]:
    return [rule.specifier for rule in map(parse, entries) if rule.tool == tool and rule.specifier]


def tools_of(entry: str) -> tuple[str, ...]:
    """Gives the tools that have to be offered for the entry to be of any use."""
    tool, specifier = parse(entry)
    return APPLIES_TO.get(tool, ()) if specifier else (tool,)


def command_prefix(specifier: str) -> str | None:
    """Gives the `git status` of `git status:*` or `git status *`, if that is the only wildcard."""
    found = re.fullmatch(r"([^*]+)[: ]\*", specifier)
    return found[1] if found else None


def includes(entries: list[str], entry: str) -> bool:
    """Says whether `entries` surely match every call that `entry` matches."""
    tool, specifier = parse(entry)
    if entry in entries or "*" in entries:
        return True
    if specifier is None:
        return not set(tool) & set("*?[") and matches(tool, entries)
    # A whole `Read` does not reach the credential files that a rule with a path can name.
    if tool != "Read" and all(matches(each, entries) for each in tools_of(entry)):
        return True
    return any(_is_wider(tool, other, specifier) for other in specifiers(tool, entries))


def _is_wider(tool: str, wide: str, narrow: str) -> bool:
    if tool == "Bash":
        # An exact rule can hold operators and options that no wildcard covers.
        prefix, words = command_prefix(wide), command_prefix(narrow) or narrow
        is_simple = words != narrow or re.fullmatch(r"\w[\w./:]*( \w[\w./:-]*)*", words)
        return bool(prefix and is_simple) and f"{words} ".startswith(f"{prefix} ")
    folder = re.fullmatch(r"(?:\./)?(\w[\w./-]*/)\*\*", wide)
    return tool == "Edit" and folder is not None and narrow.removeprefix("./").startswith(folder[1])
