"""Keeps the files that go with the next message."""

import shlex
from pathlib import Path

from roost.core.errors import RoostError
from roost.core.run import MAX_ATTACHMENTS, Attachment
from roost.options import read_attachment

COMMANDS = {"attach": "Send files with the next message", "unattach": "Take those files off again"}


def read_files(words: str, attached: int) -> list[Attachment]:
    """Reads the files that `/attach` names, quoted as a shell or a dropped file has them."""
    try:
        names = [words] if Path(words).expanduser().is_file() else shlex.split(words)
        paths = [Path(name).expanduser() for name in names]
    except (ValueError, RuntimeError, OSError) as error:
        raise RoostError(f"Those are not the names of files: {error}") from None
    if not paths:
        raise RoostError("Name the files, as in: /attach notes.md screenshot.png")
    if attached + len(paths) > MAX_ATTACHMENTS:
        raise RoostError(f"A message may have {MAX_ATTACHMENTS} attachments at most.")
    return [read_attachment(path) for path in paths]


def names_of(files: list[Attachment]) -> str:
    return ", ".join(file.name for file in files)
