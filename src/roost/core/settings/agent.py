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
from roost.core.settings.kinds import PYTHON_OBJECT, RuntimeKind, kind_named, kind_of, unaliased
from roost.core.settings.mcp_server import McpServer
from roost.core.settings.provider import LOGIN
from roost.core.settings.sandbox import DOMAIN, Limits, Network
from roost.features.github.settings import Repository
from roost.features.workflows.settings import ProtectedPath, WorkflowStep

DEFAULT_NAMESPACE = "default"
MAX_ID_BYTES = 128
PROMPT = "{prompt}"


def address_of(namespace: str, agent_id: str) -> str:
    return agent_id if namespace in (DEFAULT_NAMESPACE, SYSTEM) else f"{namespace}:{agent_id}"


class Launch(Settings):
    """How a runtime's program is started."""

    command: str = Field(min_length=1)
    """The program: a name on PATH, or a path, which is relative to the configuration."""
    args: list[str] = []
    """The program's arguments, which are passed as they are. It starts in the workspace."""
    env: dict[str, str] = Field({}, repr=False)
    """Variables for the program. The values take `${NAME}`."""


class WebSearch(Settings):
    """The service behind the WebSearch tool."""

    searxng_url: str | None = None
    """The address of a SearXNG instance that has `json` under `search.formats` in its settings."""
    brave_key: str | None = Field(None, repr=False)
    """A Brave Search API key."""


class ThinkingSettings(Settings):
    """Whether the model thinks before it answers.

    At Anthropic this sets the kind of thinking. On `openai-responses` it asks for summaries of the
    reasoning, and on `gemini` for the thoughts. On `openai` it turns thinking on or off at
    DeepSeek, GLM, Kimi and OpenRouter, and other services need `effort` instead.
    """

    type: Literal["adaptive", "enabled", "disabled"]
    """With `adaptive` the model decides how much to think, and with `enabled` it has a budget."""
    budget_tokens: PositiveInt | None = None
    """The most tokens to think with, when `type` is `enabled`. Anthropic's models get 8,192 by
    default."""


class Agent(Settings):
    """A named definition: runtime, model, prompt, tools and limits."""

    id: str
    """The agent's name in routes and commands. It is unique, ignoring case, and has up to 128 bytes
    in any script. It may not hold a slash, a backslash, any of `: ? # %` or an invisible character,
    start with a dot, or start or end with a space."""
    name: str | None = None
    """The name that people see, and the author of the agent's commits. The default is the id."""
    description: str = ""
    """What the agent is for. People see this, and so do the agents that may send it tasks."""
    runtime: Annotated[Any, Field(json_schema_extra={"type": "string"})] = "builtin"
    """What performs a run: `builtin`, a coding agent (`claude`, `codex`, `grok`, `pi`, `opencode`
    or `gemini`), `grok-build-cli`, `command`, `workflow`, `package`, `inbox`, `a2a`, or a name
    under `runtimes`. In Python it can also be an object that implements `Runtime`."""
    command: str | None = None
    """The program that `runtime: command` starts for each turn, with no shell. The default is the
    entry `runtimes.command`."""
    args: list[str] = []
    """The arguments of `command`. `{prompt}` stands for the prompt, up to 120,000 bytes, which
    otherwise goes to standard input. A prompt that starts with `-` gets a space in front, unless an
    earlier argument is `--`. `{prompt}` may not be in the script of `sh -c` or the like, where it
    would run as code."""
    package: str | None = None
    """The installed package that `runtime: package` runs."""
    a2a: A2AServer | None = Field(None, alias=A2A)
    """The remote agent that `runtime: a2a` calls."""
    steps: list[WorkflowStep] = []
    """The steps of `runtime: workflow`, in order."""
    protect: list[ProtectedPath] = []
    """Patterns, as in .gitignore, of the files that a workflow's work may not add, change or
    delete. A pattern that starts with `!` lets the work change a file, and the last pattern that
    matches decides."""
    provider: str | None = None
    """Where model calls go: a name under `providers`, a preset, `local` for a model on this
    machine, or `login` for a coding agent's own sign-in. By default Roost chooses by the model's
    name and the keys that are set."""
    model: str | None = None
    """The model, by the provider's name for it. The default is the provider's default model."""
    effort: str | None = None
    """How hard the model reasons, in the provider's own words, such as `low` or `high`."""
    thinking: ThinkingSettings | None = None
    """Whether the model thinks before it answers. Only the built-in loop takes this."""
    system_prompt: str | None = None
    """The agent's standing instructions. The built-in loop has a short default."""
    system_prompt_file: str | None = None
    """A UTF-8 file of up to 1 MiB, relative to the configuration, in place of `systemPrompt`."""
    output_schema: OutputSchema | None = None
    """A JSON Schema that each answer has to meet. A run's `output` is then the answer's value."""
    max_turns: PositiveInt | None = None
    """The most model calls in one run, 50 by default. A run that finishes on the last call
    completes. This cannot be set with `provider: login`."""
    max_output_tokens: PositiveInt | None = None
    """The most tokens in one model call's answer. By default the API `anthropic` asks for the
    model's maximum (16,384 if that is unknown), a local model stops at 2,048, and other providers
    decide. Codex and Gemini CLI do not take this."""
    context_window: PositiveInt | None = None
    """The most tokens in one request. The default is the model's own window, or 128,000 if that is
    unknown. Claude Code and Gemini CLI do not take this."""
    timeout_seconds: PositiveFloat = 3600
    """The longest that a run may work. Waiting for a person or another agent does not count."""
    cwd: str | None = None
    """The workspace: a folder that exists, relative to the configuration. By default Roost makes a
    folder for each agent and user."""
    workspace: Literal["shared", "clone"] = "shared"
    """With `shared`, all sessions work in `cwd` itself. With `clone`, each session gets its own git
    clone of `cwd`, which must be the top folder of a repository."""
    setup: str | None = Field(None, pattern=r"^[^\x00]+$")
    """A bash command that runs once in each new clone, before the first turn, with the agent's
    sandbox, `env` and `network`. If it fails, the run fails with `setup_failed`, and the next
    message tries again."""
    copy_files: list[str] = Field([], alias="copy")
    """Untracked files or folders of `cwd` that each clone gets before `setup`. They never count as
    its work. A missing file, a symbolic link or a part of Roost's configuration fails the run."""
    ignore: list[ProtectedPath] = []
    """Patterns, as in .gitignore, that each clone ignores beside those of the repository. Name what
    `setup` and the tests leave behind, so that it does not count as work."""
    repositories: list[Repository] = []
    """The repositories that the agent may clone, push to and call the API for, as the `github` App.
    Each is OWNER/NAME, in any case and with no globs."""
    env: dict[str, str] = Field({}, repr=False)
    """Variables for the agent's commands. The values take `${NAME}` and `${secret:NAME}`."""
    permission_mode: PermissionMode = "default"
    """Which tool calls run, ask or are refused. `default` (or `ask`) asks for all but reading,
    `acceptEdits` also runs edits, `auto` runs anything in the sandbox, and `bypassPermissions` (or
    `bypass`) never asks. `plan` and `dontAsk` refuse what `default` would ask about."""
    tools: list[str | Function] | None = None
    """The runtime's own tools that are offered, beside those of `mcpServers`. The default is all of
    them, and `[]` is none."""
    allowed_tools: list[str] = []
    """Tools, and rules such as `Bash(git status:*)`, that run without asking. Globs work in names,
    as in `mcp__github__*`. If this names a whole tool and there is no `tools`, only these tools and
    those of `mcpServers` are offered, and all of them run unasked. A list that holds only rules
    leaves all tools on offer."""
    disallowed_tools: list[str] = []
    """Tools that are never offered, and rules such as `Bash(git push:*)` whose calls never run.
    This also holds for the agent's fallback and its tasks."""
    approvals: Literal["wait", "deny"] | None = None
    """What happens to a call that asks: `wait` waits for a person, and `deny` refuses the call. The
    default depends on the door."""
    mcp_servers: dict[str, McpServer] = {}
    """The MCP servers whose tools are offered, by name."""
    packs: list[str] = []
    """The installed tool packs whose tools are offered, as `pack__PACK__TOOL`."""
    skills: list[str] | None = None
    """The skills that are offered, by id or name. The default is all that are found, and `[]` is
    none."""
    web_search: WebSearch | None = None
    """The service behind the built-in loop's WebSearch tool. By default it comes from SEARXNG_URL
    or BRAVE_API_KEY, and with neither the tool is not offered."""
    hooks: dict[HookEvent, list[Hook | HookGroup]] = {}
    """Python functions that the built-in loop calls, by event. Only Python can set them."""
    sandbox: Literal["auto", "required", "off"] = "auto"
    """`auto` and `required` run the agent's programs in the sandbox. Where no sandbox works, `auto`
    fails only the runs that need a program, and `required` fails every run. With `off`, programs
    have all your rights. `mounts`, `limits` or a `network` other than `public` turn `auto` into
    `required`, and are errors with `off`."""
    network: Network = "public"
    """What the sandbox reaches: `public` addresses, `none`, or a list of domains. `example.com` is
    that name alone, and `*.example.com` is every name below it."""
    mounts: list[str] = []
    """More paths that the sandbox may read, relative to the configuration."""
    limits: Limits = Limits()
    """The most memory and processes that the sandbox may use."""
    budget: Budget = Budget()
    """The most that the agent may spend. This cannot be set with `provider: login`."""
    fallback: str | None = None
    """The id of the agent that takes a run when this agent's quota is spent or its provider is
    down. That agent can have a fallback too, but a circle is an error."""
    delegates: Literal["*"] | list[str] = []
    """The agents that this agent may send tasks to. `"*"` is its whole namespace, except that a
    root agent must be named, and so must an unsandboxed agent if this agent is sandboxed."""
    may_schedule: bool = False
    """Gives the agent tools that keep schedules for itself and its `delegates`."""
    memory: bool = False
    """Gives the agent notes that outlast a session, and tools that search its earlier sessions.
    Packages, inboxes, remote A2A agents and workflows do not take this."""
    may_attach: bool = False
    """Gives the agent tools that return files and data beside its answer."""
    namespace: Slug = DEFAULT_NAMESPACE
    """The namespace whose members reach the agent. Naming a namespace creates it. Outside
    `default`, the agent is addressed as NAMESPACE:ID."""
    shared_session: bool = False
    """Everyone who reaches the agent talks to one lasting session, in one workspace. The model is
    told who sent each message, and members can cancel only their own runs."""
    approvers: list[str] = []
    """The users who, beside the node's owner, may merge the agent's work, and may decide its tool
    calls when it has no sandbox. On a workflow, only they and the owner answer `approve` steps."""
    public: bool = False
    """Anyone may read the agent's A2A card. Sending the agent work still takes a token."""
    card: Card = Card()
    """What the agent's A2A card says, beside its name and description."""
    root: bool = False
    """Makes this a root agent, which only the owner reaches, and which has the node's operations as
    tools. It must name its `model`, can have no `fallback`, and has one session, whose settings
    cannot be switched. A node can have several."""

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
        if self.workspace != "clone" and self.ignore:
            raise ValueError("`ignore` is for a clone, so it needs `workspace: clone`")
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
        given = sorted(self.model_fields_set & {"network", "mounts", "limits"}, reverse=True)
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
        return kind_named(self.runtime if isinstance(self.runtime, str) else PYTHON_OBJECT)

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
