"""Declares what Roost knows of a chat service before it loads the service's library."""

from importlib import import_module
from importlib.util import find_spec
from typing import Any, ClassVar, NamedTuple

from roost.config.loading.faults import Unavailable
from roost.config.loading.variables import Scope, expand
from roost.core.extras import install_command
from roost.core.settings.channel import ChannelSettings
from roost.core.settings.channels import CHANNELS
from roost.core.settings.config import ResolvedConfig
from roost.core.settings.provider import is_http_url
from roost.features.channels.channel import Channel


class Question(NamedTuple):
    """`roost init NAME` asks a question for each setting that a channel needs."""

    setting: str
    """As it is written in the file, such as botToken."""
    prompt: str
    secret: str = ""
    """The name of the secret that is to hold the answer. With none, the file holds it."""
    default: str = ""


class ChannelKind:
    """Describes a service. Each field of `Channels` has one, as `KIND` in its folder's kind.py."""

    name: ClassVar[str]
    """Its key under `channels`, its folder, its extra and the start of its accounts."""
    title: ClassVar[str]
    channel_class: ClassVar[str]
    """As MODULE:CLASS."""
    library: ClassVar[str | None] = None
    """The module that its extra installs."""
    thread: ClassVar[str] = "thread"
    """What the service calls one."""
    command_mark: ClassVar[str] = "/"
    """What a person types before a command's name there."""
    command_hint: ClassVar[str] = ""
    """A sentence for /help, if a command is not simply typed with a slash there."""
    first_steps: ClassVar[str]
    """What `roost init NAME` prints before its questions."""
    questions: ClassVar[tuple[Question, ...]]
    last_steps: ClassVar[str] = ""
    """What is left to do at the service once `roost serve` runs, apart from pairing."""

    def problem(self, settings: Any) -> str | None:
        """Says what is plainly wrong with settings whose variables are filled in."""
        return None

    def settings(self, resolved: ResolvedConfig) -> ChannelSettings | str | None:
        """Gives its settings ready to use, or what is wrong with them, or None for none."""
        if (written := resolved.config.channels.named().get(self.name)) is None:
            return None
        if self.library and find_spec(self.library) is None:
            return f"It needs {self.library}. Install it with: {install_command(self.name)}"
        scope, filled = Scope.of(resolved.secrets), {}
        try:
            for name, field in type(written).model_fields.items():
                if isinstance(value := getattr(written, name), str):
                    where = f"channels.{self.name}.{field.alias}"
                    filled[name] = expand(value, scope, where).strip()
        except Unavailable as error:
            return str(error)
        url = filled["api_url"] = filled["api_url"].rstrip("/")
        if not is_http_url(url) or set(url) & set("{}"):
            return f"`channels.{self.name}.apiUrl` must be an address that starts with https://."
        ready = written.model_copy(update=filled)
        return self.problem(ready) or ready

    def load(self) -> Any:
        """Imports its `Channel` class, which can take seconds."""
        module, _, name = self.channel_class.partition(":")
        return getattr(import_module(module), name)

    def channel(self, settings: ChannelSettings) -> Channel[Any]:
        made: Channel[Any] = self.load()(settings)
        return made


def kind_of(name: str) -> ChannelKind:
    found: ChannelKind = import_module(f"roost.features.{name}.kind").KIND
    return found


def kinds() -> list[ChannelKind]:
    return [kind_of(name) for name in CHANNELS]
