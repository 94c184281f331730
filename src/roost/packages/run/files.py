"""Keeps the files that a package's result names, which would otherwise end with its process."""

import asyncio
import base64
import mimetypes
import re
import secrets
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

from pydantic import Base64Bytes, BaseModel, Field

from roost.core.base import Json
from roost.core.errors import RunFailed
from roost.core.events import Artifact
from roost.core.run import MAX_ATTACHMENT_BYTES, MAX_ATTACHMENTS
from roost.core.runtime import Context, Turn
from roost.core.settings.packages import PACKAGE_FILES
from roost.redaction.redactor import Redactor
from roost.sandbox import files

MAX_FILES = 200
MAX_BYTES = 48 * 2**20
MAX_NAME_BYTES = 200


def folder_of(turn: Turn) -> Path:
    """Gives where a run's files go. It is not the workspace, which a pack may have no right to."""
    return turn.home / PACKAGE_FILES / turn.session_id / turn.run_id


class _Piece(BaseModel):
    names: list[Annotated[str, Field(min_length=1, max_length=4096)]] = Field(
        min_length=1, max_length=4
    )
    """The file's path, as the result spells it."""
    data: Base64Bytes


class ReturnedFiles:
    """Collects files as the process sends them, so that Roost opens no path of its choosing."""

    def __init__(self, package: str, turn: Turn, redactor: Redactor) -> None:
        self._package = package
        self._turn = turn
        self._redactor = redactor
        self._files: dict[tuple[str, ...], bytearray] = {}

    def add(self, message: Json) -> None:
        """Takes a piece of a file. Raises `ValueError` for a malformed one."""
        piece = _Piece.model_validate(message)
        self._files.setdefault(tuple(piece.names), bytearray()).extend(piece.data)
        if len(self._files) > MAX_FILES or sum(map(len, self._files.values())) > MAX_BYTES:
            why = f"named over {MAX_FILES} files, or {MAX_BYTES >> 20} MiB, in its result."
            raise RunFailed(f"{self._package} {why}", "too_large")

    async def keep(self, value: Any, context: Context) -> Any:
        """Stores the files and records their artifacts. Gives `value` with their new paths."""
        if not self._files:
            return value
        value, artifacts = await asyncio.to_thread(self._keep, value)
        for artifact in artifacts:
            context.record(artifact)
        return value

    def _keep(self, value: Any) -> tuple[Any, list[Artifact]]:
        moved: dict[str, str] = {}
        artifacts: list[Artifact] = []
        for names, path, data in self._stored():
            moved |= dict.fromkeys(names, str(path))
            if len(data) <= MAX_ATTACHMENT_BYTES and len(artifacts) < MAX_ATTACHMENTS:
                media_type = mimetypes.guess_type(path.name)[0] or "application/octet-stream"
                about = {"name": path.name, "media_type": media_type}
                encoded = base64.b64encode(data).decode()
                artifacts.append(Artifact(kind="file", data=about | {"data": encoded}))
        whole = sorted((name for name in moved if name.startswith("/")), key=len, reverse=True)
        pattern = re.compile(rf"(?:{'|'.join(map(re.escape, whole)) or '(?!)'})(?![\w/-]|\.\w)")
        return _with_paths(value, moved, pattern), artifacts

    def _stored(self) -> Iterator[tuple[tuple[str, ...], Path, bytes]]:
        self._turn.home.mkdir(0o700, parents=True, exist_ok=True)
        for names, received in self._files.items():
            data = bytes(received)
            with suppress(UnicodeDecodeError):
                data = self._redactor.text(data.decode()).encode()
            path = folder_of(self._turn) / secrets.token_hex(4) / self._plain_name(names[0])
            try:
                files.write(self._turn.home, path, data)
            except OSError as error:
                why = f"made {path.name}, which cannot be kept: {error.strerror}."
                raise RunFailed(f"{self._package} {why}", "file_not_kept") from None
            yield names, path, data

    def _plain_name(self, path: str) -> str:
        name = re.sub(r"[^\w .-]", "_", self._redactor.text(path).rpartition("/")[2])
        return name.encode()[-MAX_NAME_BYTES:].decode(errors="ignore").lstrip(".") or "file"


def _with_paths(value: Any, moved: dict[str, str], pattern: re.Pattern[str]) -> Any:
    if isinstance(value, str):
        return moved.get(value) or pattern.sub(lambda found: moved[found[0]], value)
    if isinstance(value, list):
        return [_with_paths(item, moved, pattern) for item in value]
    if isinstance(value, dict):
        return {key: _with_paths(item, moved, pattern) for key, item in value.items()}
    return value
