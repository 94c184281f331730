"""Declares `runtime: package`."""

from collections.abc import Iterator

from roost.core.settings.agent import Agent
from roost.core.settings.config import Config
from roost.core.settings.kinds import RuntimeKind

GO_TOGETHER = "`runtime: package` and `package`, the installed agent's name, go together."


class PackageKind(RuntimeKind):
    name = "package"
    description = "An installed agent package"
    is_told_schema = False
    not_taken = (
        *("hooks", "tools", "mcp_servers", "skills", "packs"),
        *("web_search", "context_window", "memory"),
    )
    own_settings = {"package": GO_TOGETHER}
    is_installed = needs_provider = True

    def faults(self, agent: Agent, config: Config) -> Iterator[tuple[str, str]]:
        if not agent.package:
            yield "runtime", GO_TOGETHER


KINDS = [PackageKind()]
