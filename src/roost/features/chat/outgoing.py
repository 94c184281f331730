"""Declares a message for a person, such as the reply to a command."""

from typing import Annotated, NamedTuple

from pydantic import BeforeValidator

from roost.core.base import Record

# Messages that were stored at database revision 0002 have numbers here, with 0 for none.
Id = Annotated[str, BeforeValidator(lambda value: str(value or ""))]


class Choice(NamedTuple):
    label: str
    command: str
    """The command that picking it runs."""


class OutgoingMessage(Record):
    text: str = ""
    is_markdown: bool = False
    code: str = ""
    """It is shown after the text, exactly as it is."""
    language: str = ""
    choices: list[Choice] = []
    file_name: str | None = None
    is_photo: bool = False
    thread: Id = ""
    approval_id: str | None = None
    """The approval that it asks for."""
    session_id: str | None = None
    """The session that a reply to it carries on."""
    written_in: str | None = None
    """The session whose answer it is, if a reply stays in the session of its own place."""
    replaces: Id = ""
    """An earlier message, which becomes this one. With no text, it is deleted."""
