"""Slips in tool lists. An entry of `disallowedTools` that matches nothing would block nothing."""

import difflib
import re
from collections.abc import Iterator

from roost.config.faults import Fault
from roost.core.agent import Agent

BUILT_IN = ("Bash", "Read", "Write", "Edit", "Glob", "Grep", "WebFetch", "WebSearch", "Skill")
_BY_FOLDED = {name.lower(): name for name in BUILT_IN}


def faults(agent: Agent) -> Iterator[Fault]:
    functions = {function.name for function in agent.functions}
    for key in ("tools", "allowed_tools", "disallowed_tools"):
        for index, entry in enumerate(getattr(agent, key) or []):
            if isinstance(entry, str) and entry not in functions and (why := _slip(entry)):
                yield Fault((Agent.model_fields[key].alias or key, index), why)


def _slip(entry: str) -> str | None:
    if "(" in entry:
        return "a rule names a whole tool, not its arguments. Write the name alone."
    if re.search(r"[\s,]", entry):
        return "a tool's name has no comma or space. Put each on a line of its own."
    if entry in BUILT_IN or re.search(r"[*?\[_]", entry):
        return None
    near = (n for n in difflib.get_close_matches(entry.lower(), _BY_FOLDED, cutoff=0.75))
    meant = next((_BY_FOLDED[name] for name in near if abs(len(name) - len(entry)) <= 1), None)
    return meant and f"there is no such tool. Did you mean `{meant}`?"
