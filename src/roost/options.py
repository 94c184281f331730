"""Declares the keyword arguments that `Roost` and `Client` share."""

import base64
from codecs import BOM_UTF8
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, TypedDict

from pydantic import ValidationError

from roost.core.base import Json
from roost.core.errors import RoostError
from roost.core.lenient_json import parse
from roost.core.run import MAX_ATTACHMENT_BYTES, Attachment, RunRequest


class Options(TypedDict, total=False):
    session_id: str | None
    attachments: Sequence[str | Path]
    permission_mode: str | None
    approvals: Literal["wait", "deny"] | None
    budget: dict[str, float] | None
    output_schema: Json | None
    idempotency_key: str | None


def read_attachment(path: Path) -> Attachment:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_ATTACHMENT_BYTES + 1)  # Enough to be refused as too large.
    except OSError as error:
        raise RoostError(f"{path} cannot be attached: {error.strerror}") from None
    name = path.name.encode(errors="replace").decode()
    return Attachment(name=name, data=base64.b64encode(content).decode())


def read_schema(path: Path) -> Json:
    try:
        schema: Json = parse(path.read_bytes().removeprefix(BOM_UTF8))
    except OSError as error:
        raise RoostError(f"{path} cannot be read: {error.strerror}") from None
    except ValueError as error:
        raise RoostError(f"{path} is not JSON: {error}") from None
    return schema


def to_request(message: str, options: Options) -> RunRequest:
    fields = {name: value for name, value in options.items() if name != "idempotency_key"}
    try:
        paths = map(Path, options.get("attachments", ()))
        fields["attachments"] = [read_attachment(path) for path in paths]
        return RunRequest.model_validate({"message": message, **fields})
    except ValidationError as error:
        problem = error.errors()[0]
        name = ".".join(map(str, problem["loc"]))
        raise RoostError(f"Invalid request: {name}: {problem['msg']}") from None
