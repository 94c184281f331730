"""Sets up Gemini CLI."""

import re

from roost.core.base import Json
from roost.core.lenient_json import as_object, as_text
from roost.core.settings.agent import Agent
from roost.core.settings.mcp_server import McpServer
from roost.runtimes.acp.profiles.base import (
    RETRIES,
    WORD_JOINER,
    ProcessStart,
    Profile,
    ProfileInput,
    mcp_entry,
    own_server,
    toml,
)

INPUT_IN_TITLE = {"run_shell_command": "command", "glob": "pattern", "grep_search": "pattern"}


class Gemini(Profile):
    title = "Gemini CLI"
    tools = {
        "read_file": "Read",
        "write_file": "Write",
        "replace": "Edit",
        "glob": "Glob",
        "list_directory": "Glob",
        "grep_search": "Grep",
        "run_shell_command": "Bash",
        "web_fetch": "WebFetch",
        "google_web_search": "WebSearch",
        "write_todos": "TodoWrite",
    }
    notes = ("GEMINI.md", "AGENTS.md")
    asks_first = True
    inline_types = ("image/", "application/pdf")

    def setup(self, start: ProcessStart) -> ProfileInput:
        turn, folder, shared = start.turn, start.folder / ".gemini", start.turn.home / ".gemini"
        auth = "gemini-api-key" if start.url else "oauth-personal"
        settings: Json = {
            "security": {"auth": {"selectedType": auth}, "disableYoloMode": True},
            "privacy": {"usageStatisticsEnabled": False},
            "general": {
                "enableAutoUpdate": False,
                "maxAttempts": RETRIES + 1,
                "sessionRetention": {"enabled": False},
                "plan": {"modelRouting": False},
                "topicUpdateNarration": False,
            },
            "context": {"includeDirectories": list(map(str, start.lent))},
            "advanced": {"ignoreLocalEnv": True},
            "hooksConfig": {"enabled": False},
            "skills": {"enabled": False},
            "experimental": {"enableAgents": False},
        }
        setup = ProfileInput(
            links={folder / name: start.kept / "gemini" / name for name in ("tmp", "history")}
        )
        if turn.agent.model:
            setup.args += [f"--model={turn.agent.model}"]
        # Only a trusted folder gets MCP servers, and its own settings would then count too.
        has_settings = (turn.workspace / ".gemini").exists()
        trusted = bool(turn.agent.mcp_servers) and not has_settings
        if turn.agent.mcp_servers and has_settings:
            setup.warnings.append(
                "Gemini CLI gets no MCP servers here, because it would also obey the workspace's "
                ".gemini folder. Remove the folder, or use another runtime."
            )
        setup.env = {
            "GEMINI_CLI_HOME": str(start.folder),
            "GEMINI_CLI_TRUST_WORKSPACE": "true" if trusted else "false",
            "GEMINI_CLI_NO_RELAUNCH": "true",
            "NO_BROWSER": "true",
        }
        if start.url:
            setup.env |= {"GOOGLE_GEMINI_BASE_URL": start.url, "GEMINI_API_KEY": start.token}
        else:
            setup.links[folder / "oauth_creds.json"] = shared / "oauth_creds.json"
        servers = dict(turn.agent.mcp_servers)
        if own := own_server(turn):
            # Here it can have more than the ten minutes that a call gets over ACP.
            ours = servers.pop(own)
            entry = {"httpUrl": ours.url, "headers": ours.headers}
            settings["mcpServers"] = {own: entry | {"timeout": round(ours.timeout_seconds * 1000)}}
        setup.session["mcpServers"] = [
            mcp_entry(name, _literal(server)) for name, server in servers.items()
        ]
        setup.files = {
            folder / "settings.json": settings,
            folder / "policies/roost.toml": self._policy(start),
            # It would put the contents of a file, such as its sign-in, in the place of `@file`.
            folder / "GEMINI.md": re.sub(r"(?<!\S)@", f"{WORD_JOINER}@", start.system_prompt),
        }
        return setup

    def _policy(self, start: ProcessStart) -> str:
        # A rule with no pattern lets commands that look harmless run unasked.
        ask = {"decision": "ask_user", "priority": 999}
        rules: list[Json] = [{"toolName": "*", "decision": "deny", "priority": 990}]
        for tool in (*self.offered(start), "mcp_*"):
            rules.append({"toolName": tool, **ask, "priority": 995})
            rules.append({"toolName": tool, **ask, "argsPattern": "."})
        return "".join(toml({"[rule]": rule}) for rule in rules)

    def describe(self, call: Json, agent: Agent) -> tuple[str, object]:
        """Takes the input from the title, since Gemini CLI reports none."""
        meta = as_object(as_object(call.get("_meta")).get("gemini-cli"))
        if mcp := as_object(meta.get("mcp")):
            return f"mcp__{mcp.get('server_name')}__{mcp.get('tool_name')}", None
        name = as_text(call.get("toolCallId")).partition("__")[0]
        given = {INPUT_IN_TITLE[name]: call.get("title")} if name in INPUT_IN_TITLE else None
        return (name if name in self.tools else as_text(call.get("name"))), given

    def regex_of(self, search: Json) -> str | None:
        """Takes the pattern from the title's quotes, unless there are more of them."""
        quoted = re.fullmatch(r"'([^']+)'[^']*", as_text(search.get("pattern")))
        return quoted[1] if quoted else None


def _literal(server: McpServer) -> McpServer:
    """Escapes `$NAME` in a server's values, which Gemini CLI would expand."""
    escaped = {
        key: {name: text.replace("$", r"\$") for name, text in values.items()}
        for key, values in (("env", server.env), ("headers", server.headers))
    }
    return server.model_copy(update=escaped)
