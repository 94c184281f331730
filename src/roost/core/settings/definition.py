"""Declares an agent as a namespace's admin may define it. They have no rights on the machine."""

import re
from typing import Any, Literal, Self

from pydantic import Field, PositiveFloat, PositiveInt, field_validator, model_validator

from roost.core.base import Body, Json
from roost.core.budget import Budget
from roost.core.errors import RoostError
from roost.core.output import OutputSchema
from roost.core.permissions.policy import PermissionMode
from roost.core.settings.a2a import A2A, A2AServer
from roost.core.settings.agent import Agent, ThinkingSettings
from roost.core.settings.kinds import all_kinds, kind_of
from roost.core.settings.mcp_server import McpServer
from roost.core.settings.provider import Provider
from roost.core.settings.sandbox import Limits, Network

OWN_PROVIDER = "own"
# The sandbox hands variables to the command alone. These are refused in case that ever slips.
STEERING = re.compile(r"PATH|(\w+_)?HOME|(BASH_)?ENV|NODE_OPTIONS|(LD|DYLD|ROOST|XDG)_\w*")


class DefinedAgent(Agent):
    """Marks an agent that was set up through the API, whose id the file may use another time."""


class Definition(Body):
    """An agent as in agents.yaml, with its provider inline. It runs only in the sandbox.

    A setting that is not listed here is refused, and so is ${VARIABLE}. The agent gets neither the
    node's skills nor its web search.
    """

    # Listed one by one, so that a setting that agents gain later is refused until it is added.
    id: str | None = None
    """It may be left out. If given, it must be the id in the path."""
    namespace: str | None = None
    """It may be left out. If given, it must be the namespace in the path."""
    name: str | None = None
    description: str = ""
    runtime: str = "builtin"
    """One of builtin, claude, codex, grok, pi, opencode, gemini and a2a, unless the node's
    `runtimes` gives that runtime `env`. A session cannot switch it.
    """
    a2a: A2AServer | None = Field(None, alias=A2A)
    provider: Provider | None = None
    """The provider, written as an entry under `providers`. A preset needs `apiKey` or `authToken`,
    usually as ${secret:NAME}, since the node's environment is never used. Leave it out for
    `runtime: a2a`.
    """
    model: str | None = None
    effort: str | None = None
    thinking: ThinkingSettings | None = None
    system_prompt: str | None = None
    output_schema: OutputSchema | None = None
    max_turns: PositiveInt | None = None
    max_output_tokens: PositiveInt | None = None
    context_window: PositiveInt | None = None
    timeout_seconds: PositiveFloat = 3600
    env: dict[str, str] = Field({}, repr=False)
    """Variables for the agent's commands. PATH, HOME, *_HOME, ENV, BASH_ENV, NODE_OPTIONS, LD_*,
    DYLD_*, XDG_* and ROOST_* are refused.
    """
    permission_mode: PermissionMode = "default"
    tools: list[str] | None = None
    allowed_tools: list[str] = []
    disallowed_tools: list[str] = []
    approvals: Literal["wait", "deny"] | None = None
    mcp_servers: dict[str, McpServer] = {}
    """Up to 20 MCP servers, each with a `url`."""
    sandbox: Literal["required"] = "required"
    network: Network = "public"
    limits: Limits = Limits()
    budget: Budget = Budget()
    fallback: str | None = None
    """Another agent of the namespace that was set up through the API."""
    shared_session: bool = False
    memory: bool = False

    @model_validator(mode="before")
    @classmethod
    def _keeps_to_the_list(cls, written: Any) -> Any:
        for name, field in Agent.model_fields.items() if isinstance(written, dict) else ():
            if name not in cls.model_fields and (field.alias in written or name in written):
                raise refused(f"`{field.alias}`")
        if isinstance(written, dict) and isinstance(written.get("provider"), str):
            example = '{"preset": "anthropic", "apiKey": "${secret:NAME}"}'
            raise refused("the node's providers", f"Write its own, as in {example}.")
        return written

    @field_validator("runtime")
    @classmethod
    def _is_open(cls, runtime: str) -> str:
        kind = kind_of(runtime)
        if not kind.is_open_to_api or runtime == kind.login_alias:
            names = (name for name, other in all_kinds().items() if other.is_open_to_api)
            raise refused("this `runtime`", f"Use one of: {', '.join(names)}.")
        return kind.name

    @model_validator(mode="after")
    def _has_provider(self) -> Self:
        if self.provider is None and not kind_of(self.runtime).is_external:
            raise ValueError("provider is required")
        return self

    @model_validator(mode="after")
    def _starts_nothing(self) -> Self:
        if any(server.transport == "stdio" for server in self.mcp_servers.values()):
            raise refused("an MCP server with a `command`", "Give it a `url`.")
        for name, value in self.env.items():
            if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII) or "\0" in value:
                raise RoostError("`env` takes names of letters, digits and _, and no NUL.")
            if STEERING.fullmatch(name):
                raise refused(f"{name} in `env`")
        return self

    def as_agent(self, namespace: str, agent_id: str) -> Agent:
        fixed: Json = {
            "id": agent_id,
            "namespace": namespace,
            "provider": OWN_PROVIDER,
            "skills": [],
        }
        if kind_of(self.runtime).is_external:  # Nothing of it runs here.
            fixed |= {"provider": self.provider and OWN_PROVIDER, "skills": None, "sandbox": "off"}
        return DefinedAgent.model_validate(dict(self) | fixed)


def refused(what: str, advice: str = "Remove it, or ask the node's owner.") -> RoostError:
    return RoostError(f"An agent that is set up through the API cannot have {what}. {advice}")
