"""Writes what an agent is told: its system prompt, and each prompt."""

import base64
import contextlib
import hashlib
import mimetypes
from pathlib import Path

from roost.core.base import Json
from roost.core.messages import Block, File, as_text
from roost.core.runtime import Turn
from roost.runtimes.acp.profiles.base import Profile
from roost.runtimes.programs.session_files import ATTACHMENTS
from roost.sandbox import files
from roost.tools.base import ToolError
from roost.tools.files.workspace import Workspace, open_regular
from roost.tools.skills import Skill

MAX_NOTES_BYTES = 40_000
# The protocol carries no reason with a refusal.
READ_AGAIN = (
    "A change to a file is refused when someone else has changed that file since you read it. "
    "After such a refusal, read the file again to see whether that is why."
)


def system_prompt(turn: Turn, profile: Profile, skills: list[Skill]) -> str:
    parts = [turn.agent.system_prompt or ""]
    if listed := [s for s in skills if s.for_model]:
        listing = [f"- {s.id} ({s.folder / 'SKILL.md'}): {s.description}" for s in listed]
        parts.append("\n".join(["When one of these skills fits, read its file first.", *listing]))
    if profile.tools and any(map(turn.policy.offers, ("Write", "Edit"))):
        parts.append(READ_AGAIN)
    workspace = Workspace.of(turn)
    for name in profile.notes:
        with contextlib.suppress(OSError, ToolError):
            with open_regular(workspace.resolve(name)) as file:
                notes = file.read(MAX_NOTES_BYTES).decode("utf-8-sig", "replace")
            parts.append(f"The workspace's {name} says:\n\n{notes}")
            break
    return "\n\n".join(filter(None, [*parts, turn.memory])).encode(errors="replace").decode()


def attachments_of(turn: Turn) -> Path:
    return turn.home / ATTACHMENTS / turn.session_id


def blocks(
    turn: Turn, profile: Profile, inline_types: tuple[str, ...], parts: list[Block]
) -> list[Json]:
    """Gives a prompt's content. A file that the agent cannot take in it is saved for it to read."""
    content = []
    for part in parts:
        if isinstance(part, File) and part.media_type.startswith(inline_types):
            content.append({"type": "image", "mimeType": part.media_type, "data": part.data})
        elif isinstance(part, File):
            where = f"The attached file {part.name} is at {_save(turn, part)}"
            content.append({"type": "text", "text": f"<attachment>{where}</attachment>"})
        else:
            content.append({"type": "text", "text": as_text(part)})
    for block in content:
        if block["type"] == "text":
            block["text"] = profile.literal(block["text"], turn.workspace)
    return content


def _save(turn: Turn, file: File) -> Path:
    data = base64.b64decode(file.data)
    suffix = mimetypes.guess_extension(file.media_type) or ""
    path = attachments_of(turn) / (hashlib.sha256(data).hexdigest()[:16] + suffix)
    files.write(turn.home, path, data)
    return path
