"""An agent as people define it."""

from pathlib import PurePosixPath
from typing import Annotated, Any, Literal, Self

from pydantic import Field, PositiveFloat, PositiveInt, field_validator, model_validator
from pydantic.alias_generators import to_snake

from roost.core.access import OWNER, SYSTEM, Slug
from roost.core.base import Settings
from roost.core.budget import Budget
from roost.core.output import OutputSchema
from roost.core.permissions import rules
from roost.core.permissions.policy import PermissionMode, Policy
from roost.core.settings.a2a import A2A, A2AServer, Card
from roost.core.settings.functions import (
    Function,
    FunctionTool,
    Hook,
    HookEvent,
    HookGroup,
    as_tool,
)
from roost.core.settings.kinds import RuntimeKind, kind_of, unaliased
from roost.core.settings.provider import LOGIN
from roost.core.settings.sandbox import DOMAIN, Limits, Network
from roost.features.github.settings import Repository
from roost.features.workflows.settings import ProtectedPath, WorkflowStep

DEFAULT_NAMESPACE = "default"
MAX_ID_BYTES = 128
PROMPT = "{prompt}"


def address_of(namespace: str, agent_id: str) -> str:
    return agent_id if namespace in (DEFAULT_NAMESPACE, SYSTEM) else f"{namespace}:{agent_id}"


class McpServer(Settings):
    """A server whose tools an agent is offered, as mcp__SERVER__TOOL."""

    transport: Literal["stdio", "http", "sse"] = "stdio"
    """Also spelt `type`. Default: http with a `url`, else stdio."""
    command: str | None = None
    """The program, for stdio."""
    args: list[str] = []
    env: dict[str, str] = Field({}, repr=False)
    """Variables for the program."""
    url: str | None = None
    """The address, for http and sse."""
    headers: dict[str, str] = Field({}, repr=False)
    auth: Literal["oauth"] | None = None
    """With `oauth`, each person signs in to the server, and their calls carry their own token."""
    client_id: str | None = None
    """The OAuth client that is registered for Roost. Default: Roost registers one itself."""
    client_secret: str | None = Field(None, repr=False)
    scopes: list[str] | None = None
    """What people are asked to allow. Default: what the server asks for."""
    timeout_seconds: PositiveFloat = 300
    """The longest that one call may take."""

    @model_validator(mode="before")
    @classmethod
    def _find_transport(cls, written: Any) -> Any:
        if not isinstance(written, dict):
            return written
        settings = dict(written)
        transport = settings.pop("type", "http" if settings.get("url") else "stdio")
        if transport == "streamable-http":  # The protocol's own name, as in many an .mcp.json.
            transport = "http"
        if settings.setdefault("transport", transport) != transport and "type" in written:
            raise ValueError("`type` and `transport` disagree. Keep one")
        return settings

    @model_validator(mode="after")
    def _fits_transport(self) -> Self:
        stdio, remote = ("command", "args", "env"), ("url", "headers")
        own, other = (stdio, remote) if self.transport == "stdio" else (remote, stdio)
        if not getattr(self, own[0]):
            raise ValueError(f"the {self.transport} transport needs `{own[0]}`")
        for name in other:
            if getattr(self, name):
                raise ValueError(f"the {self.transport} transport has no `{name}`. Remove it")
        return self

    @model_validator(mode="after")
    def _fits_auth(self) -> Self:
        if self.auth is None:
            if (self.client_id, self.client_secret, self.scopes) != (None, None, None):
                raise ValueError("`clientId`, `clientSecret` and `scopes` need `auth: oauth`")
            return self
        if self.transport != "http":
            raise ValueError("`auth: oauth` needs the http transport, with a `url`")
        if "authorization" in map(str.lower, self.headers):
            raise ValueError("`auth: oauth` sets the Authorization header. Remove one of them")
        if self.client_secret and not self.client_id:
            raise ValueError("`clientSecret` needs `clientId`")
        if any(scope.split() != [scope] for scope in self.scopes or []):
            raise ValueError("each of `scopes` is one word, as in [read, write]")
        return self


class Launch(Settings):
    """How a runtime's program is started."""

    command: str = Field(min_length=1)
    """A name on PATH, or a path. One that starts with ./ is relative to the configuration."""
    args: list[str] = []
    env: dict[str, str] = Field({}, repr=False)
    """Variables for the program."""


class WebSearch(Settings):
    """The service behind the WebSearch tool."""

    searxng_url: str | None = None
    """A SearXNG instance with its JSON format turned on."""
    brave_key: str | None = Field(None, repr=False)
    """A Brave Search API key."""


class ThinkingSettings(Settings):
    type: Literal["adaptive", "enabled", "disabled"]
    budget_tokens: PositiveInt | None = None
    """The most tokens to think with, when `type` is enabled."""


class Agent(Settings):
    """A named definition: runtime, model, prompt, tools and limits."""

    id: str
    """The agent's name in routes and commands."""
    name: str | None = None
    """What people see. Default: the id."""
    description: str = ""
    runtime: Annotated[Any, Field(json_schema_extra={"type": "string"})] = "builtin"
    """What performs a run. In Python it can also be an object that implements `Runtime`."""
    command: str | None = None
    """The program, for `runtime: command`."""
    args: list[str] = []
    """Its arguments. {prompt} stands for the prompt, which otherwise goes to standard input."""
    package: str | None = None
    """The installed agent, for `runtime: package`."""
    a2a: A2AServer | None = Field(None, alias=A2A)
    """The remote agent, for `runtime: a2a`."""
    steps: list[WorkflowStep] = []
    """The steps, for `runtime: workflow`."""
    protect: list[ProtectedPath] = []
    """Patterns, as in .gitignore, of the files that a workflow's work may not change."""
    provider: str | None = None
    """A name under `providers`, a preset, `local`, or `login`: a coding agent's own sign-in."""
    model: str | None = None
    """Default: the provider's."""
    effort: str | None = None
    """How hard the model reasons, in the provider's own words, such as low or high."""
    thinking: ThinkingSettings | None = None
    system_prompt: str | None = None
    system_prompt_file: str | None = None
    """A UTF-8 file, relative to the configuration, in place of `systemPrompt`."""
    output_schema: OutputSchema | None = None
    """A JSON Schema that each answer has to meet. A run's `output` is then the answer's value."""
    max_turns: PositiveInt | None = None
    """Model calls a run. Default: 50."""
    max_output_tokens: PositiveInt | None = None
    """The most tokens in one model call's answer."""
    context_window: PositiveInt | None = None
    """Tokens. Default: the model's own where it is known."""
    timeout_seconds: PositiveFloat = 3600
    """Working time a run. Waiting on a person does not count."""
    cwd: str | None = None
    """The workspace, relative to the configuration. Default: a folder for each agent and user."""
    workspace: Literal["shared", "clone"] = "shared"
    """With `clone`, each session gets its own git clone of `cwd`, on its own branch."""
    setup: str | None = Field(None, pattern=r"^[^\x00]+$")
    """A shell command that runs once in each new clone, in the sandbox, before the first turn."""
    copy_files: list[str] = Field([], alias="copy")
    """Untracked files or folders of `cwd` that each clone gets. They never count as its work."""
    repositories: list[Repository] = []
    """OWNER/NAME of those that it may push to and call the API for, as the `github` App."""
    env: dict[str, str] = Field({}, repr=False)
    """Variables for the agent's commands."""
    permission_mode: PermissionMode = "default"
    """Which tool calls run, ask or are refused."""
    tools: list[str | Function] | None = None
    """The tools that are offered. Default: all of the runtime's own."""
    allowed_tools: list[str] = []
    """Tools that run without asking. Globs work."""
    disallowed_tools: list[str] = []
    """Tools that never run."""
    approvals: Literal["wait", "deny"] | None = None
    """Whether a person is asked. The default depends on the door."""
    mcp_servers: dict[str, McpServer] = {}
    packs: list[str] = []
    """Installed tool packs, whose tools are offered as pack__PACK__TOOL."""
    skills: list[str] | None = None
    """The skills that are offered. Default: all that are found."""
    web_search: WebSearch | None = None
    """Default: from SEARXNG_URL or BRAVE_API_KEY."""
    hooks: dict[HookEvent, list[Hook | HookGroup]] = {}
    sandbox: Literal["auto", "required", "off"] = "auto"
    """`auto` uses the sandbox where it works. With `required`, runs fail where it does not."""
    network: Network = "public"
    """What the sandbox reaches: public addresses, none, or these domains. *.NAME works."""
    mounts: list[str] = []
    """More paths that the sandbox may read, relative to the configuration."""
    limits: Limits = Limits()
    budget: Budget = Budget()
    fallback: str | None = None
    """The agent that takes the run when this one's quota is spent or its provider is down."""
    delegates: Literal["*"] | list[str] = []
    """The agents that it may send tasks to. "*" is its whole namespace."""
    may_schedule: bool = False
    """Gives it tools that keep schedules for itself and its `delegates`."""
    memory: bool = False
    """Gives it notes that outlast a session, and tools that search its earlier sessions."""
    may_attach: bool = False
    """Gives it tools that return files and data beside its answer."""
    namespace: Slug = DEFAULT_NAMESPACE
    """Whose members reach it. Outside the default one it is addressed as NAMESPACE:ID."""
    shared_session: bool = False
    """One lasting session for everyone who reaches the agent."""
    approvers: list[str] = []
    """Users who may allow its tool calls. Without a sandbox, only they and the owner may."""
    public: bool = False
    """Anyone may read its A2A card. Sending it work still takes a token."""
    card: Card = Card()
    """What its A2A card says, besides its name and description."""
    root: bool = False
    """The node's own agent: for the owner alone, with the node's operations as tools."""

    @model_validator(mode="before")
    @classmethod
    def _imply_root(cls, written: Any) -> Any:
        if isinstance(written, dict) and written.get("root") is True:
            return {"namespace": SYSTEM, **written}
        return written

    @model_validator(mode="before")
    @classmethod
    def _imply_login(cls, written: Any) -> Any:
        name = written.get("runtime") if isinstance(written, dict) else None
        if not isinstance(name, str) or name != kind_of(name).login_alias:
            return written
        if written.get("provider") not in (None, LOGIN):
            raise ValueError(f"{name} means `provider: login`. Use `runtime: {unaliased(name)}`")
        return {**written, "provider": LOGIN}

    @model_validator(mode="before")
    @classmethod
    def _imply_defaults_of_kind(cls, written: Any) -> Any:
        name = written.get("runtime") if isinstance(written, dict) else None
        if not isinstance(name, str):
            return written
        implied = kind_of(name).implied(written)
        # In Python a setting may be spelt in snake_case.
        return {key: implied[key] for key in implied if to_snake(key) not in written} | written

    @field_validator("id")
    @classmethod
    def _safe_in_routes_and_folders(cls, name: str) -> str:
        if not name.isprintable() or set(name) & set("/\\:?#%"):
            raise ValueError("may not hold / \\ : ? # % or an invisible character")
        if name.startswith(".") or name != name.strip():
            raise ValueError("may not start with a dot, nor start or end with a space")
        if not 0 < len(name.encode()) <= MAX_ID_BYTES:
            raise ValueError(f"must be 1 to {MAX_ID_BYTES} bytes long")
        return name

    @field_validator("runtime")
    @classmethod
    def _name_or_object(cls, runtime: Any) -> Any:
        if isinstance(runtime, str):
            return unaliased(runtime)
        if isinstance(runtime, type) or not callable(getattr(runtime, "run", None)):
            raise ValueError("must be a name such as builtin or, in Python, a Runtime object")
        return runtime

    @field_validator("copy_files")
    @classmethod
    def _stays_in_cwd(cls, names: list[str]) -> list[str]:
        for name, path in zip(names, map(PurePosixPath, names), strict=True):
            is_inside = not (path.is_absolute() or {"..", ".git"} & set(path.parts))
            if not (is_inside and path.parts and name.isprintable()):
                raise ValueError(f"{name!r} is not a path inside `cwd`, such as .env.test")
        return names

    @field_validator("network")
    @classmethod
    def _lists_domains(cls, network: Network) -> Network:
        for name in network if isinstance(network, list) else ():
            if not DOMAIN.fullmatch(name):
                raise ValueError(f"{name!r} is not a domain such as pypi.org or *.github.com")
        return network

    @model_validator(mode="after")
    def _fits_together(self) -> Self:
        if self.sandbox == "off" and (keys := self._sandbox_keys):
            raise ValueError(f"`{keys[0]}` needs the sandbox. Remove it, or remove `sandbox: off`")
        if self.system_prompt is not None and self.system_prompt_file is not None:
            raise ValueError("has both `systemPrompt` and `systemPromptFile`. Keep one")
        if (self.runtime == A2A) != (self.a2a is not None):
            raise ValueError("`runtime: a2a` and `a2a`, with the remote agent's `url`, go together")
        if self.workspace == "clone" and self.cwd is None:
            raise ValueError("`workspace: clone` needs `cwd`, the repository to clone")
        if self.workspace != "clone" and (self.setup or self.copy_files):
            raise ValueError("`setup` and `copy` prepare a clone, so they need `workspace: clone`")
        if self.root != (self.namespace == SYSTEM):
            raise ValueError(f"root agents, and no others, are in the namespace {SYSTEM}")
        if self.root and self.public:
            raise ValueError("a root agent cannot be `public`")
        if self.root and (not self.model or self.fallback):
            raise ValueError("a root agent must name its `model`, and can have no `fallback`")
        return self

    @property
    def sandbox_mode(self) -> Literal["auto", "required", "off"]:
        """Gives `sandbox`, with what the other settings imply."""
        if self.kind.is_external:
            return "off"
        if self.sandbox != "auto":
            return self.sandbox
        return "required" if self._sandbox_keys else "auto"

    @property
    def _sandbox_keys(self) -> list[str]:
        given = [key for key in ("network", "mounts", "limits") if key in self.model_fields_set]
        return [key for key in given if getattr(self, key) != Agent.model_fields[key].default]

    @property
    def address(self) -> str:
        """Gives its name on the whole node."""
        return address_of(self.namespace, self.id)

    @property
    def principal(self) -> str:
        """Gives its name as an actor, which no user's can be."""
        return f"agent:{self.address}"

    def neighbour(self, name: str) -> str:
        """Gives the address of an agent that this one names. A bare id is in its own namespace."""
        namespace, _, agent_id = name.rpartition(":")
        return address_of(namespace or self.namespace, agent_id)

    @property
    def runtime_name(self) -> str:
        return self.runtime if isinstance(self.runtime, str) else type(self.runtime).__name__

    @property
    def kind(self) -> RuntimeKind:
        return kind_of(self.runtime)

    @property
    def host_name(self) -> str:
        """Gives the name of the joined host that it lives on, or "" if it lives here."""
        return ""

    @property
    def has_one_session(self) -> bool:
        return self.shared_session or self.root

    @property
    def turn_limit(self) -> int:
        return self.max_turns or 50

    @property
    def functions(self) -> list[FunctionTool]:
        return [as_tool(entry) for entry in self.tools or [] if not isinstance(entry, str)]

    @property
    def oauth_servers(self) -> dict[str, McpServer]:
        return {name: server for name, server in self.mcp_servers.items() if server.auth}

    @property
    def policy(self) -> Policy:
        servers = [f"mcp__{name}__*" for name in self.mcp_servers]
        allowed, offered = self.allowed_tools, None
        if self.tools is not None:
            names = [entry for entry in self.tools if isinstance(entry, str)]
            offered = [*names, *(function.name for function in self.functions), *servers]
        elif any("(" not in entry for entry in allowed):
            # As in open-agent-runtime: these and the MCP servers' tools, unasked, and no others.
            allowed = [*allowed, *servers]
            offered = [tool for entry in allowed for tool in rules.tools_of(entry)]
            offered += ["Skill"] if self.skills else []
        return Policy(
            mode=self.permission_mode,
            allowed=allowed,
            disallowed=self.disallowed_tools,
            offered=offered,
        )


def settings_other_than(*taken: str) -> tuple[str, ...]:
    """Lists the fields of `Agent`, less these and those that hold for any runtime."""
    naming = ("id", "name", "description", "runtime", "namespace", "public", "card")
    taken += (*naming, "shared_session", "timeout_seconds", "approvals")
    return tuple(name for name in Agent.model_fields if name not in taken)


def is_owners(agent: Agent, session_owner: str) -> bool:
    """Says whether a session gets the skills and scripts that the owner keeps in their home.

    None in another namespace does, as its admins read it.
    """
    return agent.root or (agent.namespace == DEFAULT_NAMESPACE and session_owner == OWNER)
