"""Declares `runtime: a2a`."""

from importlib.util import find_spec

from roost.config.loading.faults import Unavailable
from roost.config.loading.variables import Scope, expand_settings
from roost.core.extras import install_command
from roost.core.settings.a2a import A2A
from roost.core.settings.agent import Agent, settings_other_than
from roost.core.settings.config import ResolvedAgent, SecretValues
from roost.core.settings.kinds import RuntimeKind
from roost.core.settings.provider import is_http_url

ELSEWHERE = (
    "It runs on another server. Budgets and the permission mode hold, and its cost is counted, "
    "only if that server is a Roost and keeps its word."
)


class A2AKind(RuntimeKind):
    name = A2A
    description = "An agent elsewhere, which speaks A2A"
    not_taken = settings_other_than(
        "a2a", "approvers", "budget", "fallback", "output_schema", "permission_mode"
    )
    is_external = calls_other_server = is_open_to_api = True
    why_no_switch = "With runtime a2a, only the remote agent chooses what does the work."
    why_not_on_host = "An A2A agent belongs on the hub, which calls it itself."

    def why_not_taken(self, runtime: str) -> str:
        return "cannot hold for runtime a2a, whose agent runs elsewhere. Remove it."

    def resolve(self, agent: Agent, secrets: SecretValues) -> Agent:
        assert agent.a2a
        if find_spec("a2a") is None:
            raise Unavailable(f"`runtime: a2a` needs an extra: {install_command('a2a')}")
        scope = Scope.of(secrets, agent.namespace)
        server = expand_settings(agent.a2a, scope, "url", "token", "tenant", under="a2a")
        if not is_http_url(server.url):
            raise Unavailable("`a2a.url` must start with http:// or https://.")
        token = server.token and server.token.strip()
        # An HTTP library would quote a token that no header can hold.
        if token is not None and not (token and token.isascii() and token.isprintable()):
            raise Unavailable("`a2a.token` is empty, or holds more than visible ASCII.")
        return agent.model_copy(update={"a2a": server.model_copy(update={"token": token})})

    def urls(self, agent: Agent) -> dict[str, str]:
        return {"a2a.url": agent.a2a.url} if agent.a2a else {}

    def calls_models_itself(self, agent: Agent) -> bool:
        return True

    def caveats(self, found: ResolvedAgent) -> list[str]:
        return [ELSEWHERE]


KINDS = [A2AKind()]
