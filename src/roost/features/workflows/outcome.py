"""Declares how a try at a step can end."""

from dataclasses import dataclass, field
from typing import Literal

from roost.core.base import Json


@dataclass(frozen=True)
class Outcome:
    result: Literal["passed", "retry", "refused", "fatal", "base_moved"]
    """After `retry` the step's agent may try again. After `refused` the run goes to `back`.

    After `base_moved` the step is done again, once the checks have passed on the merged work.
    """
    text: str
    """One sentence that says what happened."""
    detail: str = ""
    """The output or the reason, for whoever has to mend it."""
    code: str = "check_failed"
    """That of the run, should this fail it."""
    back: str | None = None
    """The step to go back to, in place of the step's own `back`."""
    fields: Json = field(default_factory=dict)
    """More fields of the `step` event."""

    @property
    def in_full(self) -> str:
        return f"{self.text}\n\n{self.detail.strip()}".strip()
