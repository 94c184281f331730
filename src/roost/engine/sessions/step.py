"""Declares how the session of a workflow's step differs from its agent's other sessions."""

from typing import Self

from roost.core.base import Json, Record

KEY = "step"


class StepSession(Record):
    """Holds what a workflow stores among the `changes` of a step's session."""

    folder: str
    """The name of the clone to work in, whatever the agent's `cwd`."""
    allowed: list[str]
    """Rules that hold as in `allowedTools`, for as long as the agent is sandboxed."""
    timeout_seconds: float | None

    @classmethod
    def of(cls, changes: Json) -> Self | None:
        return cls.model_validate(changes[KEY]) if KEY in changes else None

    def added_to(self, changes: Json) -> Json:
        return changes | {KEY: self.model_dump()}
