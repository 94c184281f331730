"""Keeps on disk what a sandbox's last sweep needs, in case the process that owes it is killed.

Without that sweep, the next sandbox would take what an agent left for the user's own.
"""

import fcntl
import json
import logging
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from roost.sandbox.git.sweep import Baseline, Sweep

logger = logging.getLogger(__name__)


@contextmanager
def owed(state: Path, baseline: Baseline, guarded: list[Path]) -> Iterator[None]:
    """Holds a note of the sweep. Its lock says that this process lives."""
    state.mkdir(0o700, parents=True, exist_ok=True)
    note = state / f"sweep-{secrets.token_hex(8)}.json"
    draft = note.with_suffix(".draft")
    try:
        with draft.open("x", encoding="ascii") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            file.write(json.dumps({"baseline": vars(baseline), "guarded": list(map(str, guarded))}))
            file.flush()
            draft.rename(note)
            try:
                yield
            finally:
                note.unlink(missing_ok=True)
    finally:
        draft.unlink(missing_ok=True)


def make_up(state: Path) -> None:
    """Makes the sweeps that killed processes owe."""
    for note in state.glob("sweep-*.json"):
        try:
            with note.open(encoding="ascii") as file:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                if note.exists():
                    noted = json.load(file)
                    sweep = Sweep(Baseline(**noted["baseline"]))
                    sweep.run(list(map(Path, noted["guarded"])), is_idle=True)
                    note.unlink()
        except (BlockingIOError, FileNotFoundError):
            continue
        except ValueError:  # A power cut left it empty.
            logger.warning("%s is damaged, so a sandbox's repositories were not checked.", note)
            note.unlink(missing_ok=True)
