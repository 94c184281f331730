"""Environment variables and secrets, as ${NAME} and ${secret:NAME} name them."""

import os
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, TypeVar

from roost.config.faults import Unavailable
from roost.core.access import SYSTEM
from roost.core.agent import DEFAULT_NAMESPACE
from roost.core.base import Settings
from roost.core.config import SecretValues

NAME = "[A-Za-z_][A-Za-z0-9_]*"
REFERENCE = re.compile(rf"\$\$\{{|\$\{{(?:(?P<variable>{NAME})\}}|secret:(?P<secret>{NAME})\}})?")

S = TypeVar("S", bound=Settings)


class Scope(NamedTuple):
    """The secrets that a setting can name."""

    namespace: str
    secrets: Mapping[str, str]

    @classmethod
    def of(cls, secrets: SecretValues, namespace: str = DEFAULT_NAMESPACE) -> "Scope":
        """The node's own settings, and its root agents, have the default namespace's."""
        namespace = DEFAULT_NAMESPACE if namespace == SYSTEM else namespace
        return cls(namespace, secrets.get(namespace, {}))

    def secret(self, name: str) -> str:
        if name not in self.secrets:
            where = "" if self.namespace == DEFAULT_NAMESPACE else f" --namespace {self.namespace}"
            raise Unavailable(
                f"The secret {name} is not set. Run `roost secrets set {name}{where}`."
            )
        return self.secrets[name]


def variable(*names: str | None) -> str | None:
    """The first that is not blank, less the line end that an .env file can leave on it."""
    values = (os.environ.get(name, "").strip() for name in names if name)
    return next(filter(None, values), None)


def expand(text: str, scope: Scope | None = None) -> str:
    """Fill in each ${NAME} and ${secret:NAME}. $${ stands for a literal ${."""

    def fill(match: re.Match[str]) -> str:
        if match[0] == "$${":
            return "${"
        if match["secret"]:
            if scope is None:
                raise Unavailable("${secret:NAME} does not work here. Use ${VARIABLE}.")
            return scope.secret(match["secret"])
        if (name := match["variable"]) is None:
            raise Unavailable("A ${ is not a plain ${NAME}. Write $${ to keep it as text.")
        if name not in os.environ:
            raise Unavailable(f"${{{name}}} is not set. Set it where Roost starts.")
        return os.environ[name]

    return REFERENCE.sub(fill, text)


def expand_settings(settings: S, scope: Scope | None, *names: str) -> S:
    """A copy with references filled in, in the named settings and everything under them."""
    filled = {name: _expand(getattr(settings, name), scope) for name in names}
    return settings.model_copy(update=filled)


def references(value: Any, kind: str) -> Iterator[str]:
    """The name of each "variable" or each "secret" in a setting and everything under it."""
    if isinstance(value, str):
        yield from filter(None, (match[kind] for match in REFERENCE.finditer(value)))
    elif isinstance(value, Settings | dict | list):
        for item in value if isinstance(value, list) else dict(value).values():
            yield from references(item, kind)


def _expand(value: Any, scope: Scope | None) -> Any:
    if isinstance(value, Settings):
        return expand_settings(value, scope, *type(value).model_fields)
    if isinstance(value, dict):
        return {key: _expand(item, scope) for key, item in value.items()}
    if isinstance(value, list):
        return [_expand(item, scope) for item in value]
    return expand(value, scope) if isinstance(value, str) else value
