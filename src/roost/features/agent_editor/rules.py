"""Says which settings of an agent in agents.yaml the page may change.

Whoever has the owner's sign-in should not gain the machine with it. So nothing here names a path,
a program, a variable of the node, or an address that the server would call.
"""

from roost.core.base import Json
from roost.core.errors import RoostError
from roost.core.settings.agent import Agent
from roost.core.settings.config import ResolvedAgent, ResolvedConfig
from roost.core.settings.kinds import all_kinds, kind_of
from roost.core.settings.provider import LOCAL, LOGIN

# Listed one by one, so that a setting that agents gain later is refused until it is added.
OPEN = (
    *("name", "description", "provider", "model", "effort", "thinking", "systemPrompt"),
    *("maxTurns", "maxOutputTokens", "contextWindow", "timeoutSeconds", "budget", "fallback"),
    *("sandbox", "network", "limits", "memory", "sharedSession", "outputSchema"),
)
# With no sandbox, these decide what the agent does on the machine.
OPEN_IN_SANDBOX = (
    *("runtime", "permissionMode", "tools", "allowedTools", "disallowedTools", "approvals"),
    *("skills", "packs", "delegates", "maySchedule", "mayAttach"),
)
IN_FILE = "This reaches outside the sandbox, so it is set only in the file."


def open_keys(agent: Agent | None) -> tuple[str, ...]:
    """Lists what may be changed of this agent, or be given to a new one."""
    if agent is None or not (agent.root or agent.sandbox == "off"):
        return OPEN + OPEN_IN_SANDBOX
    return OPEN


def runtimes() -> list[str]:
    return [name for name, kind in all_kinds().items() if kind.is_open_to_api]


def check_changes(agent: Agent | None, changes: Json) -> None:
    """Refuses a change that could take the agent outside the sandbox."""
    known = {field.alias for field in Agent.model_fields.values()}
    for key in changes:
        if key not in open_keys(agent):
            raise refusal(key, IN_FILE if key in known else "This is not a known setting.")
    if changes.get("sandbox") == "off":
        raise refusal("sandbox", "The sandbox is turned off only in the file.")
    runtime = changes.get("runtime")
    if runtime is not None and runtime not in runtimes():
        raise refusal("runtime", f"Outside the file, this must be one of {', '.join(runtimes())}.")
    if agent and "runtime" in changes and not kind_of(agent.runtime).is_open_to_api:
        raise refusal("runtime", f"A {agent.runtime_name} agent changes runtime only in the file.")


def check_provider(found: ResolvedAgent, before: ResolvedConfig) -> None:
    """Refuses what the machine itself provides, unless an agent of the file has that already."""
    agent, provider = found.agent, _provider(found)
    alike = [one.agent for one in before.agents.values() if _provider(one) == provider]
    # The name of a local model says what this machine downloads or opens.
    if provider == LOCAL and not any(one.model == agent.model for one in alike):
        raise refusal("model", "A new local model is named only in the file.")
    lent = [(one.runtime, one.namespace) for one in alike]
    if provider == LOGIN and (agent.runtime, agent.namespace) not in lent:
        why = "It would run on your own sign-in, which is first lent in the file. Name a provider."
        raise refusal("provider", why)


def refusal(key: str, sentence: str) -> RoostError:
    error = RoostError(f"`{key}`: {sentence}", "file_only", 403)
    error.fields = {key: sentence}
    return error


def _provider(found: ResolvedAgent) -> str | None:
    return found.endpoint.name if found.endpoint else found.agent.provider
