"""Lists the kinds of runtime, and says what each must declare about itself."""

from collections.abc import Iterator, Mapping
from functools import cache, lru_cache
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from roost.core.base import Json
from roost.core.errors import RoostError
from roost.core.permissions.policy import Policy
from roost.core.settings.provider import Api

if TYPE_CHECKING:
    from roost.core.messages import Message
    from roost.core.run import RunOptions
    from roost.core.settings.agent import Agent
    from roost.core.settings.config import Config, ResolvedAgent, SecretValues

# Each module lists its kinds in `KINDS`. Loading a configuration imports them, so they are light.
MODULES = (
    "roost.runtimes.kind",
    "roost.runtimes.builtin.kind",
    "roost.runtimes.acp.kind",
    "roost.runtimes.command.kind",
    "roost.features.packages.kind",
    "roost.features.a2a_agents.kind",
    "roost.features.inbox.kind",
    "roost.features.remote_hosts.kind",
    "roost.features.workflows.kind",
)
# These stand for the kinds that a configuration cannot name.
PYTHON_OBJECT, ADDED_PROGRAM, REMOTE = "<object>", "<added>", "<remote>"


class RuntimeKind:
    """Declares a runtime's settings and capabilities, which are known without running it."""

    name = ""
    description = ""
    aliases: tuple[str, ...] = ()
    login_alias: str | None = None
    """The alias that also means `provider: login`."""
    runtime_class: str | None = None
    """The `LocalRuntime` that performs its runs, as MODULE:CLASS, unless a feature brings one."""
    not_taken: tuple[str, ...] = ()
    """The fields of `Agent` that it cannot honour. Setting one is an error."""
    own_settings: Mapping[str, str] = {}
    """The fields of `Agent` that only it takes, each with the error for any other runtime."""
    needs_provider = False
    """A provider is chosen for an agent that names none."""
    needs_repository = False
    """A `cwd` that is no git repository is an error at load."""
    is_open_to_api = False
    """An agent that is set up through the API may have it."""
    why_no_switch: str | None = None
    """Why a session cannot switch to it, or switch its runtime, model or effort."""
    why_not_on_host: str | None = None
    """Why a joined host cannot offer its agents."""

    is_own_loop = False
    """Roost's own loop does the work, so the log holds all that the model saw."""
    reports_tools = False
    """Each tool call of the agent is sure to be in the log."""
    takes_corrections = False
    """It can be asked for a better answer within a run, without doing its work again."""
    is_told_schema = True
    """An output schema is stated after its message, which is so a prompt and not data."""
    is_installed = False
    """Installing a package adds such an agent, without the configuration naming it."""
    is_program = False
    """It starts another program for the agent, so its runs go to a host."""
    keeps_process = False
    """Its process stays between a session's runs, so a cluster prefers the same replica."""
    is_remote = False
    """It runs on a joined host, whose file defines it and sets its loosest permission mode."""
    is_external = False
    """Something outside Roost does the work, and goes on when the server stops."""
    pulls_tasks = False
    """A worker fetches its runs, which stay queued until then."""
    calls_other_server = False
    """Its messages go to a server that this node does not control."""

    coding_agent: str | None = None
    """The coding agent that it starts, by the name under which that is installed and signed in."""
    api_formats: tuple[Api, ...] = ()
    """The API formats that its program can use. None listed means any."""
    maker: str | None = None
    """The preset of the company that makes its program, if that prefers its own models."""

    def why_not_taken(self, runtime: str) -> str:
        """Gives the error for a setting that is in `not_taken`."""
        return f"runtime {runtime} does not take this setting. Remove it."

    def implied(self, written: Json) -> Json:
        """Gives the defaults that differ for an agent that is written so, by their keys in YAML."""
        return {}

    def faults(
        self, agent: "Agent", config: "Config"
    ) -> Iterator[tuple[str | tuple[str | int, ...], str]]:
        """Yields the key, or keys, and the error of each other setting that is always wrong."""
        yield from ()

    def resolve(self, agent: "Agent", secrets: "SecretValues") -> "Agent":
        """Fills in the variables of an external agent's settings. Raises `Unavailable`."""
        return agent

    def is_sandboxed(self, agent: "Agent") -> bool:
        """Says whether the agent's processes run only in a sandbox."""
        return agent.sandbox_mode != "off"

    def has_modes(self, agent: "Agent") -> bool:
        """Says whether a session can choose among modes of the runtime's own."""
        return False

    def calls_models_itself(self, agent: "Agent") -> bool:
        """Says whether an agent with no provider still calls models, where Roost cannot see it."""
        return False

    def has_price(self, agent: "Agent") -> bool | None:
        """Says whether the agent's model has a price. None leaves that to this node's prices."""
        return None

    def urls(self, agent: "Agent") -> dict[str, str]:
        """Gives the URLs in the runtime's own settings, by key."""
        return {}

    def with_overrides(self, found: "ResolvedAgent", changes: Json) -> "ResolvedAgent | None":
        """Applies a session's runtime, model and effort. None leaves that to the configuration."""
        return None

    def problem(self, home: Path, found: "ResolvedAgent") -> str | None:
        """Says why the agent cannot run on this machine."""
        return None

    def unenforceable(self, agent: "Agent", policy: Policy) -> str | None:
        """Says why the agent cannot be held to the policy."""
        return None

    def refusal(
        self, agent: "Agent", options: "RunOptions", message: "Message"
    ) -> RoostError | None:
        """Gives the error for a request that the runtime cannot take."""
        return None

    def caveats(self, found: "ResolvedAgent") -> list[str]:
        """Lists the protections that do not hold for the agent, as sentences."""
        return []


@cache
def all_kinds() -> dict[str, RuntimeKind]:
    """Gives every kind by its name."""
    return {kind.name: kind for module in MODULES for kind in import_module(module).KINDS}


def runtime_names() -> list[str]:
    """Lists the names that `runtime` takes, without aliases and those added under `runtimes`."""
    return [name for name in all_kinds() if name not in (PYTHON_OBJECT, ADDED_PROGRAM, REMOTE)]


@cache
def runtime_aliases() -> dict[str, str]:
    """Gives the name that each alias stands for."""
    return {alias: kind.name for kind in all_kinds().values() for alias in kind.aliases}


def unaliased(runtime: str) -> str:
    return runtime_aliases().get(runtime, runtime)


def kind_of(runtime: object) -> RuntimeKind:
    """Gives the kind of a `runtime` setting. An unknown name is one added under `runtimes`."""
    return kind_named(runtime if isinstance(runtime, str) else PYTHON_OBJECT)


@lru_cache(maxsize=256)
def kind_named(name: str) -> RuntimeKind:
    kinds = all_kinds()
    return kinds.get(name) or kinds.get(unaliased(name)) or kinds[ADDED_PROGRAM]
