"""Edits the agents of agents.yaml."""

import hashlib
import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from roost.config.loading import document, trust
from roost.config.loading.faults import ConfigProblem, InvalidSettings
from roost.config.loading.load import load_edited
from roost.core.base import Json
from roost.core.errors import ConfigError, NotFound, RoostError
from roost.core.settings.config import ResolvedConfig
from roost.features.agent_editor.changes import invalid
from roost.features.agent_editor.splicing import spliced


@dataclass(frozen=True)
class ConfigFile:
    """Holds the file as it is on disk, or as an edit would leave it. Its methods block."""

    path: Path
    text: str
    data: Any
    loaded: ResolvedConfig

    @classmethod
    def read(cls, in_force: ResolvedConfig) -> Self:
        """Reads the file. One that Roost would not load is refused, so no edit vouches for it."""
        path = in_force.path
        if path is None or path.suffix == ".py":
            raise RoostError("This server has no agents.yaml.", "not_editable", 409)
        try:
            if in_force.was_found:
                trust.check(path)
            content = path.read_bytes()
            loaded = replace(load_edited(path, content), was_found=in_force.was_found)
            return cls(path, content.decode(), document.parse(path, content)[0], loaded)
        except ConfigError as error:
            raise RoostError(f"Mend the file first. {error}", "config_broken", 409) from None
        except UnicodeDecodeError:
            raise RoostError(f"Save {path} as UTF-8 first.", "config_broken", 409) from None
        except OSError as error:
            why = f"{path} cannot be read: {error.strerror}."
            raise RoostError(why, "config_broken", 409) from None

    @property
    def version(self) -> str:
        return hashlib.sha256(self.text.encode()).hexdigest()

    def index_of(self, address: str) -> int:
        if address not in self.loaded.agents:
            raise NotFound("agent")
        return list(self.loaded.agents).index(address)

    def settings_of(self, address: str) -> Json:
        return dict(self.data["agents"][self.index_of(address)])

    def with_agent(self, address: str | None, settings: Json | None) -> Self:
        """Gives the file with that agent replaced, added (no address) or removed (no settings)."""
        agents = list(self.data["agents"])
        index = len(agents) if address is None else self.index_of(address)
        agents[index : index + 1] = [] if settings is None else [settings]
        if not agents:
            raise RoostError("The file needs one agent. Add another first.", "in_use", 409)
        data = self.data | {"agents": agents}
        text = spliced(self.text, self.data, data)
        try:
            loaded = load_edited(self.path, text.encode())
        except InvalidSettings as error:
            if settings is None:
                raise _still_named(error, data) from None
            own = ("agents", index)
            if any(keys[:2] != own for keys, _ in error.problems):
                raise
            raise invalid(ConfigProblem(keys[2:], why) for keys, why in error.problems) from None
        return replace(self, text=text, data=data, loaded=loaded)

    def write_over(self, before: "ConfigFile") -> None:
        """Writes in place, so that its links, owner, mode and a sandbox's mount all stay."""
        old, new = before.text.encode(), self.text.encode()
        try:
            with self.path.open("r+b", buffering=0) as file:
                if file.read() != old:
                    raise changed_meanwhile(str(self.path))
                # Room is taken first, so that a full disk leaves the old text whole.
                padding = b"\n" * (len(new) - len(old))
                if padding and file.write(padding) != len(padding):
                    file.truncate(len(old))
                    raise RoostError(f"The disk of {self.path} is full.", "not_editable", 409)
                file.seek(0)
                file.write(new.ljust(len(old), b"\n"))
                file.truncate(len(new))
                os.fsync(file.fileno())
        except OSError as error:
            why = f"{self.path} cannot be written: {error.strerror}."
            raise RoostError(why, "not_editable", 409) from None


def changed_meanwhile(what: str) -> RoostError:
    why = f"{what} has changed since it was read, so nothing was saved. Look at it again."
    return RoostError(why, "changed_meanwhile", 409)


def _still_named(error: InvalidSettings, data: Any) -> RoostError:
    """Words the problems of a removal by what names the agent, since their lines have moved."""
    places = dict.fromkeys(keys[:2] for keys, _ in error.problems)
    if not all(len(one) == 2 and one[0] in ("agents", "schedules", "webhooks") for one in places):
        return error
    users = [f"the {str(part)[:-1]} {data[part][index].get('id')}" for part, index in places]
    why = f"It is still named in the file by {', '.join(users)}. Change that first."
    return RoostError(why, "in_use", 409)
