"""Asks the person at the terminal before a command replaces or deletes something."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from roost.cli.base import Item, request
from roost.cli.ui.output import one_line, say
from roost.core.errors import RoostError

Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")]


def agree(question: str, yes: bool) -> None:
    """Raises unless the person agrees. With no terminal, only --yes does."""
    if yes:
        return
    if not _has_terminal():
        why = "There is no terminal to ask on, so nothing was changed. Add --yes."
        raise RoostError(why, "consent_needed")
    if not typer.confirm(question, err=True):
        raise RoostError("Nothing was changed.", "declined")


def add_or_replace(
    config: Path | None, method: str, path: str, body: Item, question: str, yes: bool
) -> Any:
    """Adds something by name. If the name exists, a person is asked, and a script is only told."""
    try:
        return request(config, method, path, body | {"replace": False})
    except RoostError as error:
        if error.code not in ("name_taken", "name_removed"):
            raise
        say(one_line(str(error)), "yellow")
        agree(question, yes or (error.code == "name_taken" and not _has_terminal()))
    return request(config, method, path, body)


def _has_terminal() -> bool:
    return sys.stdin.isatty() and sys.stderr.isatty()
