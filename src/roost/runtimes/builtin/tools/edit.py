"""The Write and Edit tools."""

import codecs
import os
import re
import stat
import threading
from bisect import bisect_left
from contextlib import suppress
from functools import partial
from pathlib import Path

from pydantic import Field

from roost.core.runtime import Turn
from roost.runtimes.builtin.tools.arguments import Arguments, define
from roost.runtimes.builtin.tools.base import Action, Output, Tool, ToolError
from roost.runtimes.builtin.tools.workspace import on_file, open_regular
from roost.runtimes.diffs import diff_of
from roost.sandbox import files

SIZE_LIMIT = 10_000_000
PLACES_LIMIT = 100_000
BOM = "\ufeff"

# Runs can share a workspace, and two edits of one file must not lose either.
_changing = threading.Lock()


class Write(Arguments):
    """Create a file in the workspace, with any folders that it needs, or replace all of one."""

    file_path: str = Field(description="Absolute, or relative to the workspace")
    content: str


class Edit(Arguments):
    """Replace exact text in a file in the workspace. Leave out the line numbers that Read adds."""

    file_path: str = Field(description="Absolute, or relative to the workspace")
    old_string: str = Field(min_length=1, description="Must occur once, unless replace_all is set")
    new_string: str
    replace_all: bool = False


def write_tool() -> Tool:
    def prepare(call: Write, turn: Turn) -> Action:
        _check_size(len(call.content))
        return on_file(turn, call.file_path, partial(_write, call), writing=True)

    return define(Write, prepare, "edit", parallel=False)


def edit_tool() -> Tool:
    def prepare(call: Edit, turn: Turn) -> Action:
        if call.old_string == call.new_string:
            raise ToolError("old_string and new_string are the same, so nothing would change.")
        return on_file(turn, call.file_path, partial(_edit, call), writing=True)

    return define(Edit, prepare, "edit", parallel=False)


def _write(call: Write, path: Path, name: str) -> Output:
    with _changing:
        existed = path.exists()
        data = _load(path) if existed else b""
        before, after = data.decode(errors="replace"), call.content
        if _uses_crlf(before):
            after = _lf(after).replace("\n", "\r\n")
        if data.startswith(codecs.BOM_UTF8):
            after = BOM + after.removeprefix(BOM)
        _save(path, after)
    summary = f"{'Replaced' if existed else 'Created'} {name}"
    return Output(summary, artifact=diff_of(name, before, after))


def _edit(call: Edit, path: Path, name: str) -> Output:
    with _changing:
        try:
            before = _load(path).decode()
        except UnicodeDecodeError:
            raise ToolError(f"{name} is not UTF-8, so it is unchanged. Convert it first.") from None
        after, count = _replace(before, call)
        _save(path, after)
    summary = f"Edited {name} in {count} place{'s' * (count > 1)}"
    return Output(summary, artifact=diff_of(name, before, after))


def _replace(text: str, call: Edit) -> tuple[str, int]:
    """Match whatever the line ends are, and leave those outside the match as they were."""
    old, new = _lf(call.old_string), _lf(call.new_string)
    plain = _lf(text)
    count = plain.count(old)
    if not count:
        raise ToolError("old_string is not in the file. Read it again and copy the text exactly.")
    if count > 1 and not call.replace_all:
        raise ToolError(f"old_string occurs {count} times. Add text around it or set replace_all.")
    if count > PLACES_LIMIT:
        raise ToolError(f"old_string occurs {count:,} times, and the limit is {PLACES_LIMIT:,}.")
    _check_size(len(text) + count * (len(new) - len(old)))
    # Where each carriage return was dropped, to map a place in the LF text back.
    dropped = [match.start() - n for n, match in enumerate(re.finditer("\r\n", text))]
    pieces, start = [], 0
    for piece in plain.split(old):
        end = start + len(piece)
        pieces.append(text[start + bisect_left(dropped, start) : end + bisect_left(dropped, end)])
        start = end + len(old)
    return (new.replace("\n", "\r\n") if _uses_crlf(text) else new).join(pieces), count


def _lf(text: str) -> str:
    return text.replace("\r\n", "\n")


def _uses_crlf(text: str) -> bool:
    return text.count("\r\n") * 2 > text.count("\n")


def _check_size(size: int) -> None:
    if size > SIZE_LIMIT:
        raise ToolError(f"Write and Edit take files of up to {SIZE_LIMIT:,} bytes.")


def _load(path: Path) -> bytes:
    with open_regular(path) as file:
        data = file.read(SIZE_LIMIT + 1)
    _check_size(len(data))
    # A rename would get past the file's own permissions.
    if not os.access(path, os.W_OK):
        raise ToolError(f"{path} is read-only.")
    return data


def _save(path: Path, text: str) -> None:
    with (
        files.folder(Path(path.anchor), path.parent, create=0o777) as folder,
        files.draft_of(folder, path.name) as draft,
        open(draft, "xb", opener=partial(os.open, mode=0o666, dir_fd=folder)) as file,
    ):
        with suppress(FileNotFoundError):
            before = os.lstat(path.name, dir_fd=folder).st_mode
            if stat.S_ISREG(before):
                os.fchmod(file.fileno(), stat.S_IMODE(before))
        file.write(text.encode())
        file.flush()
        os.fsync(file.fileno())
