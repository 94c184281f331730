"""Finds the provider keys and coding agents of this machine, and the pair that suits it best."""

import shutil
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from cryptography.exceptions import InvalidTag
from sqlalchemy.exc import DatabaseError

from roost.config.data import signins
from roost.config.data.presets import PRESETS
from roost.config.data.prices import price
from roost.config.data.programs import PROGRAMS
from roost.config.home import roost_home
from roost.config.loading.faults import Unavailable
from roost.config.loading.variables import Scope, variable
from roost.config.resolving.endpoints import choose, is_set_up, natural_presets
from roost.core.budget import Usage
from roost.core.errors import RoostError
from roost.core.settings.kinds import kind_of
from roost.core.settings.provider import LOGIN, Provider
from roost.runtimes.programs import locate
from roost.store.secrets import values_in


@dataclass(frozen=True)
class Coder:
    """Says which agent makes the changes, and on which model."""

    runtime: str
    provider: str
    model: str | None
    settings: list[str] = field(default_factory=list)
    """The lines of the provider's entry, if it needs one."""
    pasted_key: str = field(default="", repr=False)
    """A key that is still to be stored as the secret that `settings` names."""

    def has_price(self) -> bool:
        """Says whether its model's price is known, which a budget in USD needs."""
        if self.provider not in PRESETS:
            return False
        keyed = {self.provider: Provider(api_key="any")}
        with suppress(Unavailable):
            endpoint, model = choose(self.provider, self.model, keyed, Path(), Scope.of({}))
            return price(endpoint, model, Usage()) is not None
        return False


@dataclass(frozen=True)
class Machine:
    keys: dict[str, str]
    """For each preset that can be used, the variable that makes it so, or its stored secret."""
    agents: dict[str, list[str]]
    """What was found of each coding agent that is here in some way. The readiest is first."""

    @classmethod
    def examine(cls) -> Self:
        stored: dict[str, str] = {}
        with suppress(RoostError, DatabaseError, InvalidTag):  # `roost doctor` reports these.
            stored = values_in(roost_home(), None).get("default", {})
        keys = {}
        for name, preset in PRESETS.items():
            names = filter(
                None, (*preset.key_variables, preset.token_variable, preset.url_variable)
            )
            if is_set_up(name):
                keys[name] = next(filter(variable, names))
            elif (secret := secret_name(name)) in stored:
                keys[name] = f"secret:{secret}"
        found = {name: signs for name in PROGRAMS if (signs := _signs_of(name))}
        return cls(keys, dict(sorted(found.items(), key=lambda item: -len(item[1]))))

    def best_coder(self) -> Coder | None:
        """Prefers an agent that is here, and then a key, since Roost cannot meter a sign-in."""
        makers = [name for name in PROGRAMS if kind_of(name).maker]
        for runtime in [*self.agents, *makers]:
            if provider := next(
                (one for one in natural_presets(runtime) if one in self.keys), None
            ):
                return self.on_preset(runtime, provider)
            if signins.source(roost_home(), runtime):
                return Coder(runtime, LOGIN, None)
        return self.on_preset("builtin", next(iter(self.keys))) if self.keys else None

    def on_preset(self, runtime: str, provider: str) -> Coder:
        source = self.keys.get(provider, "")
        settings = [f"apiKey: ${{{source}}}"] if source.startswith("secret:") else []
        return Coder(runtime, provider, PRESETS[provider].model, settings)


def secret_name(provider: str) -> str | None:
    """Gives the name under which `roost init` stores the key of a preset that needs only a key."""
    preset = PRESETS.get(provider)
    return preset.key_variables[0] if preset and preset.key_variables and preset.base_url else None


def _signs_of(runtime: str) -> list[str]:
    home, signs = roost_home(), []
    if not locate.problem(home, runtime, None):
        signs.append("installed")
    elif shutil.which(runtime):  # The maker's own command, which may not speak ACP.
        signs.append("on PATH")
    if signins.source(home, runtime):
        signs.append("signed in")
    return signs
