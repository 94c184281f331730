"""Finds the files that a result names and that would end with this process."""

from __future__ import annotations

import binascii
import json
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

CHUNK_BYTES = 2**20


def messages(result: str, passing: list[str], lasting: list[str]) -> Iterator[dict[str, Any]]:
    """Yields the files in pieces. `result` is JSON, and `lasting` folders may lie in `passing`."""
    # Landlock's sandbox has a second name for /tmp.
    tops = [os.getenv("TMPDIR", top) if top == "/tmp" else top for top in passing] + passing
    for path in dict.fromkeys(path for top in tops for path in _files(top, lasting)):
        if names := _names(path, result):
            with open(path, "rb") as file:
                while chunk := file.read(CHUNK_BYTES):
                    data = binascii.b2a_base64(chunk, newline=False).decode()
                    yield {"type": "file", "names": names, "data": data}


def _files(top: str, lasting: list[str]) -> Iterator[str]:
    folders = [top]  # Before Python 3.12, os.walk fails in a very deep tree.
    while folders:
        with suppress(OSError), os.scandir(folders.pop()) as entries:
            for entry in entries:
                if entry.path in lasting:
                    continue
                if entry.is_dir(follow_symlinks=False):
                    folders.append(entry.path)
                elif entry.is_file():
                    yield entry.path


def _names(path: str, result: str) -> list[str]:
    """Gives the spellings in use: a whole path anywhere, or a relative one as a whole value."""
    relative = os.path.relpath(path)
    names = [
        name
        for name in dict.fromkeys((path, os.path.realpath(path)))
        if (written := _quoted(name)[1:-1]) in result
        and re.search(re.escape(written) + r"(?![\w/-]|\.\w)", result)
    ]
    return names + [name for name in (relative, f"./{relative}") if _quoted(name) in result]


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
