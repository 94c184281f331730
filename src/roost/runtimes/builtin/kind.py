"""Declares `runtime: builtin`."""

from roost.core.settings.kinds import RuntimeKind


class BuiltinKind(RuntimeKind):
    name = "builtin"
    description = "Roost's own loop, with file, shell, web and MCP tools"
    aliases = ("http-api",)
    is_own_loop = reports_tools = needs_provider = is_open_to_api = True
    takes_corrections = True
    runtime_class = "roost.runtimes.builtin.loop:BuiltinRuntime"


KINDS = [BuiltinKind()]
