"""Small secrets that live as owner-only files."""

import os
import tempfile
from pathlib import Path


def write_private(path: Path, text: str) -> None:
    """A crash leaves the old file or the new one, never half of it."""
    with tempfile.NamedTemporaryFile("w", dir=path.parent, delete=False) as draft:
        draft.write(text)
        draft.flush()
        os.fsync(draft.fileno())
    os.replace(draft.name, path)
