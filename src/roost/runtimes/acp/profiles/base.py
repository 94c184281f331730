"""Declares what may differ between agents. The defaults suit one that follows the protocol."""

import json
from dataclasses import dataclass, field
from pathlib import Path

from roost.config.data.prices import context_window
from roost.core.base import Json
from roost.core.lenient_json import as_text
from roost.core.permissions.policy import Policy
from roost.core.runtime import Turn
from roost.core.settings.agent import Agent
from roost.core.settings.mcp_server import McpServer
from roost.sandbox.instance import python
from roost.tools.files import withheld
from roost.tools.files.call_files import kept_from_searches

RETRIES = 2
# Invisible, and keeps an agent from seeing its own syntax in a text.
WORD_JOINER = "\u2060"
DEFAULT_WINDOW = 128_000
TOKEN_VARIABLE = "ROOST_GATEWAY_TOKEN"
TOOL_OF_KIND = {
    "read": "Read",
    "edit": "Edit",
    "delete": "Edit",
    "move": "Edit",
    "search": "Grep",
    "execute": "Bash",
    "fetch": "WebFetch",
}


@dataclass(frozen=True)
class ProcessStart:
    """Holds what a profile is given to set up one process."""

    turn: Turn
    folder: Path
    """For the settings of this process alone. It goes when the process does."""
    kept: Path
    """For the agent's own record of the conversation. It goes when the session does."""
    url: str | None
    """The gateway's. None when the agent uses its own sign-in."""
    token: str
    system_prompt: str
    lent: list[Path]
    """Folders outside the workspace that it may read: its skills and attachments."""
    has_skills: bool

    def offers(self, tool: str) -> bool:
        """Says whether a tool is offered. A skill is a file, so Read comes with skills too."""
        return self.turn.policy.offers(tool) or (tool == "Read" and self.has_skills)

    @property
    def context_window(self) -> int:
        agent, endpoint = self.turn.agent, self.turn.endpoint
        known = context_window(endpoint, agent.model) if endpoint and agent.model else None
        return agent.context_window or known or DEFAULT_WINDOW

    def search_hook(self) -> tuple[list[str], dict[Path, str | Json]]:
        """Gives the command that lists what a search has to skip, and the file that it needs."""
        program, patterns = self.folder / "withheld.py", json.dumps(kept_from_searches(self.turn))
        command = [python(self.turn.confinement), "-I", "-S", "-Xutf8", str(program), patterns]
        return command, {program: Path(withheld.__file__).read_text()}

    @property
    def mcp_seconds(self) -> int:
        servers = self.turn.agent.mcp_servers.values()
        return round(max((server.timeout_seconds for server in servers), default=300)) or 1


@dataclass
class ProfileInput:
    args: list[str] = field(default_factory=list)
    env: dict[str, str] = field(default_factory=dict)
    files: dict[Path, str | Json] = field(default_factory=dict)
    links: dict[Path, Path] = field(default_factory=dict)
    """To what outlasts the process. A target with no suffix is a folder, and is made."""
    session: Json = field(default_factory=dict)
    """More parameters for making or loading the conversation."""
    auth_method: str = ""
    """One to name in `authenticate`. The agent may refuse it, and then works all the same."""
    first_message: str = ""
    """Goes before the first prompt of a conversation."""
    warnings: list[str] = field(default_factory=list)


class Profile:
    title = ""
    tools: dict[str, str] = {}
    """The agent's tools that are offered, and Roost's name for each."""
    modes: tuple[str, ...] = ("default", "plan")
    """Those that leave the asking alone. The first is the one it starts in."""
    mode_option = "mode"
    notes: tuple[str, ...] = ()
    """A repository's instructions, which the agent skips along with the repository's settings."""
    refusal = 402
    """The HTTP status after which it does not try a model call again."""
    asks_first = False
    """Every call that runs is preceded by a request for permission."""
    describes_late = False
    """A request for permission can come before the call's input."""
    cancels_tools = False
    """A cancel ends the processes of a running tool."""
    inline_types: tuple[str, ...] = ("image/",)
    """The media types that it takes in a prompt."""
    rename = ""
    """The method that gives a conversation a title, for which it would otherwise ask a model."""
    worker = ""
    """For an adapter: a word in the command line of the agent that it starts."""
    hides_crashes = False
    """When its worker dies, it says nothing, or ends the turn as if all were well."""
    is_known = True
    """Roost is tested with it. Of any other, it knows only what the agent declares."""
    reports_plans = True
    excludes_by_glob = False
    """A hook adds the files that a search has to skip to its `glob`."""
    filters_searches = False
    """An extension takes those files out of a search's result."""
    mcp_ready = ""
    """The notification that its MCP servers are connected, if it does not wait for them itself."""

    def setup(self, start: ProcessStart) -> ProfileInput:
        setup = ProfileInput()
        if start.system_prompt:
            setup.first_message = f"<instructions>\n{start.system_prompt}\n</instructions>"
        if model := start.turn.agent.model:
            setup.env |= {f"{maker}_MODEL": model for maker in ("ANTHROPIC", "OPENAI", "GEMINI")}
        if start.url:
            setup.env |= {
                "ANTHROPIC_BASE_URL": start.url,
                "ANTHROPIC_API_KEY": start.token,
                "OPENAI_BASE_URL": f"{start.url}/v1",
                "OPENAI_API_KEY": start.token,
                "GOOGLE_GEMINI_BASE_URL": start.url,
                "GEMINI_API_KEY": start.token,
            }
        return setup

    def offered(self, start: ProcessStart) -> list[str]:
        """Lists the agent's own names for the tools that the model is to see."""
        return [own for own, tool in self.tools.items() if start.offers(tool)]

    def model_id(self, start: ProcessStart) -> str | None:
        """Gives the model as the agent's own selector names it."""
        return start.turn.agent.model

    def literal(self, text: str, workspace: Path) -> str:
        """Escapes a leading slash, which starts a command. Some commands turn the asking off."""
        return WORD_JOINER + text if text.lstrip().startswith("/") else text

    def describe(self, call: Json, agent: Agent) -> tuple[str, object]:
        """Gives the agent's name for the tool, and its input. `call` is the sum of its reports."""
        return as_text(call.get("name")), call.get("rawInput")

    def regex_of(self, search: Json) -> str | None:
        """Gives what a Grep looks for in each line, or None if that is not certain."""
        is_plain = not any(search.get(key) for key in ("multiline", "literal", "fixed_strings"))
        return as_text(search.get("pattern")) if is_plain and self.tools else None

    def asked_about(self, call: Json) -> Json:
        """Gives the report that comes with a request for permission, in the usual form."""
        return call

    def complaint(self, update: Json) -> str | None:
        """Gives an update's error, for an agent that ends a failed turn as if all were well."""
        return None

    def is_aside(self, update: Json) -> bool:
        """Says whether an update is text that is no part of the answer."""
        return False

    def unasked(self, agent: Agent) -> list[str]:
        return []

    def unenforceable(self, agent: Agent, policy: Policy) -> str | None:
        return None


class Custom(Profile):
    is_known = False

    def unasked(self, agent: Agent) -> list[str]:
        return [
            f"{agent.runtime_name} decides for itself what it asks about. "
            "Permission modes and tool lists apply only to the calls that it asks about."
        ]


def own_server(turn: Turn) -> str | None:
    """Gives the name of the MCP server that has the engine's tools."""
    return next(reversed(turn.agent.mcp_servers)) if turn.operations else None


def mcp_entry(name: str, server: McpServer) -> Json:
    """Gives a server as the protocol describes it."""
    if server.transport == "stdio":
        stdio = {"command": server.command, "args": server.args}
        return {"name": name, **stdio, "env": _pairs(server.env)}
    remote = {"type": server.transport, "url": server.url}
    return {"name": name, **remote, "headers": _pairs(server.headers)}


def _pairs(values: dict[str, str]) -> list[Json]:
    return [{"name": name, "value": value} for name, value in values.items()]


def toml(tables: dict[str, Json]) -> str:
    """Writes flat tables. Strings, numbers, booleans and lists of them are spelt as in JSON."""
    lines = []
    for name, table in tables.items():
        lines.append(f"[{name}]" if name else "")
        lines += [f"{key} = {quoted(value)}" for key, value in table.items() if value is not None]
    return "\n".join(lines) + "\n"


def quoted(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
