"""Environment variables, read directly and through ${NAME}."""

import os
import re
from typing import Any, TypeVar

from roost.config.faults import Unavailable
from roost.core.base import Settings

REFERENCE = re.compile(r"\$\$\{|\$\{(?:([A-Za-z_][A-Za-z0-9_]*)\})?")

S = TypeVar("S", bound=Settings)


def variable(*names: str | None) -> str | None:
    """The first that is not blank, less the line end that an .env file can leave on it."""
    values = (os.environ.get(name, "").strip() for name in names if name)
    return next(filter(None, values), None)


def expand(text: str) -> str:
    """Fill in each ${NAME}. $${ stands for a literal ${."""

    def fill(match: re.Match[str]) -> str:
        if match[0] == "$${":
            return "${"
        if match[1] is None:
            raise Unavailable("A ${ is not a plain ${NAME}. Write $${ to keep it as text.")
        if match[1] not in os.environ:
            raise Unavailable(f"${{{match[1]}}} is not set. Set it where Roost starts.")
        return os.environ[match[1]]

    return REFERENCE.sub(fill, text)


def expand_settings(settings: S, *names: str) -> S:
    """A copy with variables filled in, in the named settings and everything under them."""
    return settings.model_copy(update={name: _expand(getattr(settings, name)) for name in names})


def _expand(value: Any) -> Any:
    if isinstance(value, Settings):
        return expand_settings(value, *type(value).model_fields)
    if isinstance(value, dict):
        return {key: _expand(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_expand(item) for item in value]
    return expand(value) if isinstance(value, str) else value
