"""Writes the reference of the commands, from their docstrings and their options' help."""

import inspect
import re
from collections.abc import Iterator
from typing import Any, Literal, get_args, get_origin

import typer

from roost.cli.main import add_commands, app
from roost.doors.reference.fields import literal
from roost.doors.reference.markdown import alternatives, line, link, page, paragraphs, table

INTRODUCTION = """\
Every command also takes `--help`, and `roost --version` prints the release.
[The command line](../terminal.md) says how commands behave."""
# A command that is not named here is listed in the last group.
GROUPS = {
    "Setting up": "init doctor trust runtimes agents secrets",
    "Running agents": "run attach say runs approvals sessions schedules memories",
    "Seeing what happened": "usage metrics messages delegations audit records verify",
    "The server": "serve web status stop service join hosts backup restore migrate-db",
    "People and chat": "users namespaces tokens login whoami channels pair mcp",
    "Packages and skills": "search install inspect remove package registry skills",
    "Other commands": "",
}


class CommandReference:
    def __init__(self) -> None:
        add_commands()
        root: Any = typer.main.get_command(app)
        self._commands = _below("roost", root)

    def undescribed(self) -> Iterator[str]:
        for name, command in _with_those_below(self._commands):
            if not command.help:
                yield f"the command `{name}`"
            for parameter in _shown(command):
                if not parameter.help:
                    yield f"`{_spelling(parameter)}` of `{name}`"

    def markdown(self, preface: str) -> str:
        blocks, left = ["# Commands", preface, INTRODUCTION], dict(self._commands)
        for title, words in GROUPS.items():
            names = [f"roost {word}" for word in words.split()] or list(left)
            if commands := {name: left.pop(name) for name in names}:
                blocks += [f"## {title}", _overview(commands)]
                for name, command in _with_those_below(commands):
                    blocks += _section(name, command)
        return page(blocks)


def _below(name: str, command: Any) -> dict[str, Any]:
    commands = getattr(command, "commands", {}).items()
    return {f"{name} {word}": one for word, one in commands if not one.hidden}


def _with_those_below(commands: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    for name, command in commands.items():
        yield name, command
        yield from _with_those_below(_below(name, command))


def _overview(commands: dict[str, Any]) -> str:
    rows = ([link(f"`{name}`", name), *_help(one)[:1]] for name, one in commands.items())
    return table(["Command", "Does"], ([*row, ""][:2] for row in rows))


def _section(name: str, command: Any) -> Iterator[str]:
    yield f"{'###' if name.count(' ') == 1 else '####'} `{name}`"
    yield from _help(command)
    if verbs := _below(name, command):
        yield _overview(verbs)
        return
    parameters = _shown(command)
    if parameters:
        yield f"```text\n{' '.join([name, *_usage(parameters)])}\n```"
    rows = ([f"`{_spelling(one)}`", _meaning(one)] for one in parameters)
    yield table(["Argument or option", "Meaning"], rows)


def _help(command: Any) -> list[str]:
    return paragraphs(inspect.cleandoc(command.help or "").replace("\b", ""))


def _shown(command: Any) -> list[Any]:
    shown = [parameter for parameter in command.params if not parameter.hidden]
    return sorted(shown, key=_is_option)


def _is_option(parameter: Any) -> bool:
    return bool(parameter.param_type_name == "option")


def _usage(parameters: list[Any]) -> Iterator[str]:
    for one in parameters:
        if not _is_option(one):
            yield _spelling(one) if one.required else f"[{_spelling(one)}]"
        elif one.required:
            yield f"{one.opts[0]} {_placeholder(one)}"
    if any(_is_option(one) and not one.required for one in parameters):
        yield "[OPTIONS]"


def _placeholder(parameter: Any) -> str:
    """Gives its name in a usage line, less the marks that say it is optional or repeats."""
    written = parameter.metavar or parameter.name.upper()
    return re.sub(r"^\[(.*)\]$", r"\1", written).removesuffix("...")


def _spelling(parameter: Any) -> str:
    if not _is_option(parameter):
        return _placeholder(parameter) + ("" if parameter.nargs == 1 else "...")
    names = ", ".join([*parameter.opts, *parameter.secondary_opts])
    return names if parameter.is_flag else f"{names} {_placeholder(parameter)}"


def _meaning(parameter: Any) -> str:
    sentences = [line(parameter.help or "")]
    if get_origin(kind := parameter.type_descriptor.annotation) is Literal:
        sentences.append(f"It is {alternatives([literal(one) for one in get_args(kind)])}.")
    if parameter.min is not None and parameter.max is not None:
        sentences.append(f"It is from {parameter.min} to {parameter.max}.")
    default = parameter.default
    if default and isinstance(default, str | int | float) and "Default" not in sentences[0]:
        sentences.append(f"Default: {literal(default)}.")
    return " ".join(sentences).strip()
