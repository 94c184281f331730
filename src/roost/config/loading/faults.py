"""Says what is wrong with a configuration, and where."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from difflib import get_close_matches
from pathlib import Path
from typing import NamedTuple

from roost.core.errors import ConfigError

MAX_REPORTED = 20

# The keys and indexes that lead to a setting, spelt as in YAML.
KeyPath = tuple[str | int, ...]


class ConfigProblem(NamedTuple):
    """Says what is wrong with one setting. Its text never holds a value that could be a key."""

    keys: KeyPath
    text: str


class InvalidSettings(ConfigError):
    """Holds the problems that its message lists, for a form that shows each beside its field."""

    def __init__(self, message: str, problems: list[ConfigProblem]) -> None:
        super().__init__(message)
        self.problems = problems


class Unavailable(Exception):
    """Says that this machine lacks something that one agent needs. The other agents still load."""


@dataclass(frozen=True)
class Source:
    """Says where a configuration was written. Only YAML has lines."""

    path: Path | None = None
    lines: Mapping[KeyPath, int] = field(default_factory=dict)

    def error(self, faults: Iterable[ConfigProblem]) -> ConfigError:
        ordered = sorted(dict.fromkeys(faults), key=lambda fault: self._line(fault.keys))
        report = [self._describe(fault) for fault in ordered[:MAX_REPORTED]]
        if len(ordered) > MAX_REPORTED:
            report.append(f"... and {len(ordered) - MAX_REPORTED} more.")
        return InvalidSettings("\n".join(report), ordered)

    def error_at(self, keys: KeyPath, text: str) -> ConfigError:
        return self.error([ConfigProblem(keys, text)])

    def _line(self, keys: KeyPath) -> int:
        while keys and keys not in self.lines:
            keys = keys[:-1]
        return self.lines.get(keys, 0)

    def _describe(self, fault: ConfigProblem) -> str:
        line = self._line(fault.keys)
        where = f"{self.path}:{line}" if line else str(self.path or "")
        steps = (f"[{step}]" if isinstance(step, int) else f".{step}" for step in fault.keys)
        setting = "".join(steps).removeprefix(".")
        return printable(": ".join(filter(None, [where, setting, fault.text])))


def printable(text: str) -> str:
    """Spells out the control and invisible characters in text from a file."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def closest(word: str, choices: Iterable[str]) -> str | None:
    by_lower_case = {choice.lower(): choice for choice in choices}
    found = get_close_matches(word[:100].lower(), by_lower_case, n=1, cutoff=0.7)
    return by_lower_case[found[0]] if found else None


def suggest(word: str, choices: Iterable[str]) -> str:
    choices = list(dict.fromkeys(choices))
    if near := closest(word, choices):
        return f"Did you mean `{near}`?"
    return f"Use one of: {', '.join(choices[:50])}."
