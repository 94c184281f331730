"""Says what a package asks for, in the words that the operator consents to."""

import re

from roost.core.settings.packages import Trust, is_community
from roost.packages.install.sources import Candidate
from roost.packages.lockfile import Installed
from roost.packages.manifest import Manifest


def facts(package: Candidate, old: Installed | None) -> dict[str, object]:
    """Gives all that is shown before an install, by label, but for the secrets."""
    return (
        about(package.manifest, package.source, package.trust)
        | {"Replaces": old and f"{old.manifest.version} ({old.trust}) from {old.source}"}
        | asks(package.manifest)
        | {"Installs": ", ".join(filter(None, [*package.needs.python, package.needs.npm]))}
    )


def bindings(package: Candidate, old: Installed | None) -> dict[str, str]:
    """Gives the secret that is proposed for each of the package's variables."""
    secrets = {variable: variable for variable in package.manifest.variables}
    # A binding stays with the source that it was given to, and is shown for consent again.
    if old and _origin(old.source) == _origin(package.source):
        secrets |= {key: one for key, one in old.secrets.items() if key in secrets}
    return secrets


def newest(package: Installed) -> dict[str, str | None]:
    """Gives the `source` and the `registry` from which a newer version would come."""
    if listed := re.fullmatch(r"([\w-]+)@\S+ in (\S+) \(.*\)", package.source):
        return {"source": listed[1], "registry": listed[2]}
    return {"source": _origin(package.source), "registry": None}


def _origin(source: str) -> str:
    """Gives a source without its commit or version."""
    return re.sub(r"@([0-9a-f]{40,64}|\d+\.\S+(?= in ))", "", source)


def about(manifest: Manifest, source: str, trust: Trust) -> dict[str, object]:
    where = "runs only in the sandbox" if is_community(trust) else "may run on this machine as you"
    return {
        "Package": f"{manifest.package_id} {manifest.version} ({manifest.kind})",
        "Summary": manifest.summary,
        "Publisher": manifest.publisher and f"{manifest.publisher} (by its own word)",
        "Source": source,
        "Trust": f"{trust}: {where}",
    }


def asks(manifest: Manifest) -> dict[str, object]:
    permissions, server, connector = manifest.permissions, manifest.mcp_server, manifest.connector
    domains = [f"{name} and the names below it" for name in permissions.network.allowed_domains]
    domains += server.allowed_domains if server else []
    asks: dict[str, object] = {
        "Network": permissions.network.level + (f" ({', '.join(domains)})" if domains else ""),
        "File access": permissions.filesystem.level,
        "Programs": permissions.code_execution.level,
        "Data": permissions.data_access.level,
        "Connector": connector and " ".join([connector.provider, *connector.scopes]),
        "Imports": ", ".join(manifest.imports),
        "Server": server and " ".join(server.command),
    }
    if not (agent := manifest.agent):
        return asks | {"Tools": ", ".join(tool.name for tool in manifest.capabilities.tools)}
    is_open = agent.tool_access.allowed_packages is None and not agent.orchestration
    model = f"up to {agent.llm_access.max_calls} calls" if agent.llm_access.enabled else None
    return asks | {
        "Calls": "any installed package" if is_open else ", ".join(manifest.needs) or "no package",
        "Unasked": ", ".join(agent.pre_approved_actions),
        "Model": model or ("required" if agent.llm.required else None),
        "State": "asked for, but not kept" if agent.state.persistence != "none" else None,
        "Limits": (
            f"{agent.limits.max_iterations} iterations, {agent.limits.max_tool_calls} tool calls, "
            f"{agent.limits.max_runtime_seconds} s"
        ),
    }
