"""Names and removes the folders that each session has to itself in an agent's home."""

from pathlib import Path

from roost.core.settings.packages import PACKAGE_FILES
from roost.sandbox import files

CONVERSATIONS = ".roost/conversations"
ATTACHMENTS = ".roost/attachments"
GROK_CLI = ".grok-cli"


def remove(home: Path, session_id: str) -> None:
    for place in (CONVERSATIONS, ATTACHMENTS, GROK_CLI, PACKAGE_FILES):
        files.remove_folders(home, home / place, session_id)
