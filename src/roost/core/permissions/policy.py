"""Decides which tools an agent is offered, and whether a call runs, asks or is refused."""

from typing import Annotated, Literal, get_args

from pydantic import BeforeValidator

from roost.core.base import Record
from roost.core.permissions.rules import includes, matches

# From strict to loose.
Mode = Literal["plan", "dontAsk", "default", "acceptEdits", "auto", "bypassPermissions"]
MODES: tuple[Mode, ...] = get_args(Mode)
MODE_ALIASES = {"ask": "default", "bypass": "bypassPermissions"}
PermissionMode = Annotated[Mode, BeforeValidator(lambda mode: MODE_ALIASES.get(str(mode), mode))]

# Reading in the workspace, editing in the workspace, or anything else.
Access = Literal["read", "edit", "other"]
Ruling = Literal["run", "ask", "refuse"]


def is_stricter(mode: Mode, than: Mode) -> bool:
    return MODES.index(mode) < MODES.index(than)


class Policy(Record):
    mode: Mode
    allowed: list[str]
    disallowed: list[str]
    offered: list[str] | None
    """None offers every tool."""
    sandboxed: bool = False

    def offers(self, tool: str) -> bool:
        if self.disallowed and matches(tool, self.disallowed):
            return False
        return self.offered is None or matches(tool, self.offered)

    def rule(self, tool: str, access: Access) -> Ruling:
        """Decides for a tool as a whole. `calls.ruling` also looks at a call's arguments."""
        if matches(tool, self.disallowed):
            return "refuse"
        if access == "read":
            return "run"
        if self.mode == "plan":
            return "refuse"
        if matches(tool, self.allowed) or self.mode == "bypassPermissions":
            return "run"
        if self.mode == "auto" and self.sandboxed:
            return "run"
        if self.mode == "dontAsk":
            return "refuse"
        return "run" if access == "edit" and self.mode != "default" else "ask"

    def in_mode(self, mode: Mode | None) -> "Policy":
        """Changes the mode. A stricter one drops the pre-approvals, or it would tighten nothing."""
        if mode is None or mode == self.mode:
            return self
        allowed = [] if is_stricter(mode, self.mode) else self.allowed
        return self.model_copy(update={"mode": mode, "allowed": allowed})

    def within(self, outer: "Policy") -> "Policy":
        """Gives a policy no looser than `outer`, for an agent that takes over another's run."""
        mode = outer.mode if is_stricter(outer.mode, self.mode) else self.mode
        is_free = outer.mode == "bypassPermissions"
        offered = self.offered if outer.offered is None else outer.offered
        if self.offered is not None and outer.offered is not None:
            offered = _common(self.offered, outer.offered)
        unasked = ["*"] if self.mode == "bypassPermissions" else self.allowed
        return Policy(
            mode=mode,
            allowed=self.allowed if is_free else _common(unasked, outer.allowed),
            disallowed=[*self.disallowed, *outer.disallowed],
            offered=offered,
        )


def _common(these: list[str], those: list[str]) -> list[str]:
    """Gives patterns that match only what both lists match."""
    return [p for p in these if includes(those, p)] + [p for p in those if includes(these, p)]
