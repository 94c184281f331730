"""Every route, as every kind of caller. A new route fails here until it has a row."""

import re
import uuid
from pathlib import Path

from roost.doors.reference import groups
from support.model import call
from support.server import until

CALLERS = ("anonymous", "agent", "outsider", "viewer", "member", "admin", "owner")
# The objects in the paths are those of `alice`, another member of the namespace `team`.
# fmt: off
TABLE = {
    # Route                                            anon agent  out view  mem admin owner
    "GET /health":                                     (200, 200, 200, 200, 200, 200, 200),
    "GET /v1/health":                                  (200, 200, 200, 200, 200, 200, 200),
    "GET /ready":                                      (200, 200, 200, 200, 200, 200, 200),
    "GET /metrics":                                    (401, 401, 200, 200, 200, 200, 200),
    "GET /.well-known/did.json":                       (200, 200, 200, 200, 200, 200, 200),
    "POST /v1/login":                                  (401, 401, 401, 401, 401, 401, 401),
    "GET /docs":                                       (401, 401, 200, 200, 200, 200, 200),
    "POST /mcp":                                       (401, 401, 200, 200, 200, 200, 200),
    "GET /.well-known/agent-card.json":                (404, 401, 404, 404, 404, 404, 404),
    "GET /a2a/{agent_id}/.well-known/agent-card.json": (401, 401, 404, 200, 200, 200, 200),
    "GET /a2a/{agent_id}/0.3/.well-known/agent-card.json":
                                                       (401, 401, 404, 200, 200, 200, 200),
    "POST /a2a":                                       (401, 401, 200, 200, 200, 200, 200),
    "POST /a2a/{agent_id}":                            (401, 401, 404, 200, 200, 200, 200),
    "GET /events/{alias}":                             (401, 401, 404, 403, 403, 409, 409),
    "GET /v1/models":                                  (401, 401, 200, 200, 200, 200, 200),
    "GET /v1/models/{agent_id}":                       (401, 401, 404, 200, 200, 200, 200),
    "POST /v1/chat/completions":                       (401, 401, 404, 403, 200, 200, 200),
    "POST /v1/responses":                              (401, 401, 404, 403, 200, 200, 200),
    "GET /v1/responses/{response_id}":                 (401, 401, 404, 404, 404, 200, 200),
    "POST /v1/responses/{response_id}/cancel":         (401, 401, 404, 404, 404, 200, 200),
    "GET /v1/me":                                      (401, 401, 200, 200, 200, 200, 200),
    "GET /v1/agents":                                  (401, 401, 200, 200, 200, 200, 200),
    "GET /v1/agents/{agent_id}":                       (401, 401, 404, 200, 200, 200, 200),
    "POST /v1/agents":                                 (401, 401, 404, 403, 403, 200, 200),
    "DELETE /v1/agents/{agent_id}":                    (401, 401, 404, 403, 403, 403, 200),
    "GET /v1/agents/{agent_id}/settings":              (401, 401, 404, 403, 403, 403, 200),
    "PATCH /v1/agents/{agent_id}/settings":            (401, 401, 404, 403, 403, 403, 200),
    "GET /v1/agent-schema":                            (401, 401, 200, 200, 200, 200, 200),
    "GET /v1/config":                                  (401, 401, 403, 403, 403, 403, 200),
    "GET /v1/agents/{agent_id}/choices/{setting}":     (401, 401, 404, 403, 200, 200, 200),
    "POST /v1/agents/{agent_id}/runs":                 (401, 401, 404, 403, 200, 200, 200),
    "GET /v1/runs":                                    (401, 401, 200, 200, 200, 200, 200),
    "GET /v1/runs/{run_id}":                           (401, 401, 404, 404, 404, 200, 200),
    "GET /v1/runs/{run_id}/events":                    (401, 401, 404, 404, 404, 200, 200),
    "GET /v1/runs/{run_id}/timeline":                  (401, 401, 404, 404, 404, 200, 200),
    "POST /v1/runs/{run_id}/cancel":                   (401, 401, 404, 404, 404, 409, 409),
    "POST /v1/runs/{run_id}/retry":                    (401, 401, 404, 404, 404, 202, 202),
    "POST /v1/runs/{run_id}/reassign":                 (401, 401, 404, 404, 404, 202, 202),
    "GET /v1/approvals":                               (401, 401, 200, 200, 200, 200, 200),
    "GET /v1/approvals/{approval_id}":                 (401, 401, 404, 404, 404, 200, 200),
    "POST /v1/approvals/{approval_id}":                (401, 401, 404, 404, 404, 403, 200),
    "GET /v1/sessions":                                (401, 401, 200, 200, 200, 200, 200),
    "GET /v1/sessions/{session_id}":                   (401, 401, 404, 404, 404, 200, 200),
    "GET /v1/sessions/{session_id}/record":            (401, 401, 404, 404, 404, 200, 200),
    "POST /v1/sessions":                               (401, 401, 404, 403, 201, 201, 201),
    "GET /v1/sessions/{session_id}/transcript":        (401, 401, 404, 404, 404, 200, 200),
    "GET /v1/sessions/{session_id}/events":            (401, 401, 404, 404, 404, 200, 200),
    "POST /v1/sessions/{session_id}/commands":         (401, 401, 404, 404, 404, 200, 200),
    "GET /v1/sessions/{session_id}/changes":           (401, 401, 404, 404, 404, 409, 409),
    "GET /v1/sessions/{session_id}/diff":              (401, 401, 404, 404, 404, 409, 409),
    "POST /v1/sessions/{session_id}/take":             (401, 401, 404, 404, 404, 409, 409),
    "POST /v1/sessions/{session_id}/discard":          (401, 401, 404, 404, 404, 409, 409),
    "GET /v1/commands":                                (401, 401, 200, 200, 200, 200, 200),
    "PATCH /v1/sessions/{session_id}":                 (401, 401, 404, 404, 404, 200, 200),
    "DELETE /v1/sessions/{session_id}":                (401, 401, 404, 404, 404, 200, 200),
    "GET /v1/sessions/{session_id}/verification":      (401, 401, 404, 404, 404, 200, 200),
    "GET /v1/memories":                                (401, 401, 200, 200, 200, 200, 200),
    "PATCH /v1/memories/{memory_id}":                  (401, 401, 404, 404, 404, 404, 404),
    "DELETE /v1/memories/{memory_id}":                 (401, 401, 404, 404, 404, 404, 404),
    "GET /v1/records":                                 (401, 401, 403, 403, 403, 403, 200),
    "DELETE /v1/records/{session_id}":                 (401, 401, 403, 403, 403, 403, 404),
    "GET /v1/delegations":                             (401, 401, 200, 200, 200, 200, 200),
    "GET /v1/messages":                                (401, 401, 200, 200, 200, 200, 200),
    "GET /v1/packages":                                (401, 401, 403, 403, 403, 403, 200),
    "GET /v1/packages/{package}":                      (401, 401, 403, 403, 403, 403, 404),
    "POST /v1/package-offers":                         (401, 401, 403, 403, 403, 403, 400),
    "POST /v1/packages":                               (401, 401, 403, 403, 403, 403, 400),
    "DELETE /v1/packages/{package}":                   (401, 401, 403, 403, 403, 403, 404),
    "GET /v1/runtime-installs":                        (401, 401, 403, 403, 403, 403, 200),
    "POST /v1/runtime-installs":                       (401, 401, 403, 403, 403, 403, 400),
    "GET /v1/schedules":                               (401, 401, 200, 200, 200, 200, 200),
    "POST /v1/schedules":                              (401, 401, 404, 403, 201, 201, 201),
    "GET /v1/schedules/{schedule_id}":                 (401, 401, 404, 404, 404, 200, 200),
    "DELETE /v1/schedules/{schedule_id}":              (401, 401, 404, 404, 404, 200, 200),
    "PATCH /v1/schedules/{schedule_id}":               (401, 401, 404, 404, 404, 200, 200),
    "GET /v1/schedules/{schedule_id}/firings":         (401, 401, 404, 404, 404, 200, 200),
    "GET /v1/schedule-preview":                        (401, 401, 400, 400, 400, 400, 400),
    "GET /v1/ids":                                     (401, 401, 400, 400, 400, 400, 400),
    "POST /v1/schedules/{schedule_id}/run":            (401, 401, 404, 404, 404, 202, 202),
    "POST /v1/webhooks/{webhook_id}":                  (401, 401, 401, 401, 401, 401, 401),
    "GET /v1/metrics":                                 (401, 401, 200, 200, 200, 200, 200),
    "GET /v1/usage":                                   (401, 401, 200, 200, 200, 200, 200),
    "GET /v1/audit":                                   (401, 401, 200, 200, 200, 200, 200),
    "GET /v1/users":                                   (401, 401, 403, 403, 403, 403, 200),
    "POST /v1/users":                                  (401, 401, 403, 403, 403, 403, 201),
    "PATCH /v1/users/{user}":                          (401, 401, 403, 403, 403, 403, 200),
    "DELETE /v1/users/{user}":                         (401, 401, 403, 403, 403, 403, 200),
    "PUT /v1/users/{user}/timezone":                   (401, 401, 404, 404, 404, 404, 200),
    "PUT /v1/users/{user}/password":                   (401, 401, 404, 404, 404, 404, 200),
    "GET /v1/tokens":                                  (401, 401, 200, 200, 200, 200, 200),
    "POST /v1/tokens":                                 (401, 401, 403, 403, 403, 403, 201),
    "DELETE /v1/tokens/{token_id}":                    (401, 401, 404, 404, 404, 404, 200),
    "POST /v1/sign-in-links":                          (401, 401, 201, 201, 201, 201, 201),
    "GET /v1/mcp-servers":                             (401, 401, 200, 200, 200, 200, 200),
    "POST /v1/mcp-servers/{server}/sign-in":           (401, 401, 404, 404, 400, 400, 400),
    "DELETE /v1/mcp-servers/{server}/sign-in":         (401, 401, 404, 404, 200, 200, 200),
    "POST /v1/mcp-sign-ins":                           (401, 401, 404, 404, 404, 404, 404),
    "GET /v1/hosts":                                   (401, 401, 200, 200, 200, 200, 200),
    "DELETE /v1/hosts/{host}":                         (401, 401, 403, 403, 403, 403, 200),
    "GET /v1/setup":                                   (401, 401, 403, 403, 403, 403, 200),
    "POST /v1/setup":                                  (401, 401, 403, 403, 403, 403, 409),
    "GET /v1/channels":                                (401, 401, 403, 403, 403, 403, 200),
    "GET /v1/pairings":                                (401, 401, 403, 403, 403, 403, 200),
    "POST /v1/pairings":                               (401, 401, 403, 403, 403, 403, 404),
    "DELETE /v1/pairings/{account}":                   (401, 401, 403, 403, 403, 403, 404),
    "GET /v1/namespaces":                              (401, 401, 200, 200, 200, 200, 200),
    "POST /v1/namespaces":                             (401, 401, 403, 403, 403, 403, 201),
    "GET /v1/namespaces/{namespace}":                  (401, 401, 404, 200, 200, 200, 200),
    "PATCH /v1/namespaces/{namespace}":                (401, 401, 403, 403, 403, 403, 200),
    "GET /v1/namespaces/{namespace}/contents":         (401, 401, 403, 403, 403, 403, 200),
    "DELETE /v1/namespaces/{namespace}":               (401, 401, 403, 403, 403, 403, 409),
    "PUT /v1/namespaces/{namespace}/members/{user}":   (401, 401, 404, 403, 403, 200, 200),
    "DELETE /v1/namespaces/{namespace}/members/{user}":(401, 401, 404, 403, 403, 200, 200),
    "GET /v1/namespaces/{namespace}/secrets":          (401, 401, 404, 403, 403, 200, 200),
    "PUT /v1/namespaces/{namespace}/secrets/{name}":   (401, 401, 404, 403, 403, 200, 200),
    "DELETE /v1/namespaces/{namespace}/secrets/{name}":(401, 401, 404, 403, 403, 200, 200),
    "PUT /v1/namespaces/{namespace}/agents/{agent_id}":(401, 401, 404, 403, 403, 200, 200),
    "DELETE /v1/namespaces/{namespace}/agents/{agent_id}":
                                                       (401, 401, 404, 403, 403, 200, 200),
}
# fmt: on
# Where a host's token can be an inbox agent's worker. Each tool of /mcp then checks that.
FOR_HOSTS = {"POST /mcp": 200, "GET /events/{alias}": 403}
# It is never run, so nothing dials that port.
DEFINITION = {"provider": {"api": "anthropic", "baseUrl": "http://127.0.0.1:9"}, "model": "m"}
BODIES = {
    "PUT /v1/namespaces/{namespace}/agents/{agent_id}": lambda: DEFINITION,
    "POST /v1/agents": lambda: {"id": fresh(), "namespace": "team", "settings": DEFINITION},
    "PATCH /v1/agents/{agent_id}/settings": lambda: {"changes": {"name": "A"}, "preview": True},
    "POST /v1/package-offers": lambda: {"source": "./nonesuch"},
    "POST /v1/runtime-installs": lambda: {"runtime": "nonesuch"},
    "POST /v1/packages": lambda: {"source": "./nonesuch", "digest": ""},
    "POST /v1/chat/completions": lambda: {
        "model": "team:a",
        "messages": [{"role": "user", "content": "hi"}],
    },
    "POST /v1/responses": lambda: {"model": "team:a", "input": "hi"},
    "POST /v1/mcp-sign-ins": lambda: {"callbackUrl": "http://127.0.0.1/?state=s&code=c"},
    "POST /v1/setup": lambda: {"provider": "custom", "model": "m"},
    "POST /v1/pairings": lambda: {"code": "AAAA-AAAA", "user": "alice"},
    "POST /mcp": lambda: {"jsonrpc": "2.0", "id": 1, "method": "tools/list"},
    "POST /v1/login": lambda: {"user": fresh(), "password": "a guess"},
    "POST /v1/agents/{agent_id}/runs": lambda: {"message": "hi", "stream": False},
    "POST /v1/runs/{run_id}/reassign": lambda: {"agentId": "team:a"},
    "POST /v1/approvals/{approval_id}": lambda: {"decision": "allow_once"},
    "PATCH /v1/sessions/{session_id}": lambda: {"permissionMode": "plan"},
    "PATCH /v1/memories/{memory_id}": lambda: {"text": "changed"},
    "POST /v1/sessions": lambda: {"agentId": "team:a"},
    "POST /v1/sessions/{session_id}/commands": lambda: {"text": "/status"},
    "POST /v1/schedules": lambda: {"agentId": "team:a", "message": "hi", "runAt": "2999-01-01"},
    "PATCH /v1/schedules/{schedule_id}": lambda: {"paused": True},
    "POST /v1/users": lambda: {"name": fresh()},
    "PATCH /v1/users/{user}": lambda: {"budget": None},
    "PUT /v1/users/{user}/timezone": lambda: {"timezone": "Asia/Tokyo"},
    "PUT /v1/users/{user}/password": lambda: {"password": "long enough"},
    "POST /v1/tokens": lambda: {"user": "alice"},
    "POST /v1/namespaces": lambda: {"name": fresh()},
    "PATCH /v1/namespaces/{namespace}": lambda: {"budget": None},
    "PUT /v1/namespaces/{namespace}/members/{user}": lambda: {"role": "viewer"},
    "PUT /v1/namespaces/{namespace}/secrets/{name}": lambda: {"value": "a secret value"},
}
# Writes down the only credential that an agent has, and keeps its run going.
HOLDER = {
    "id": "holder",
    "namespace": "team",
    "runtime": "command",
    "command": "sh",
    "args": ["-c", "printenv ANTHROPIC_API_KEY ANTHROPIC_AUTH_TOKEN | head -1 > token; sleep 600"],
    "cwd": ".",
    "permissionMode": "bypassPermissions",
}
# It is not HTTPS, so a sign-in is refused before any request is made.
SIGNS_IN = {
    "id": "signs-in",
    "namespace": "team",
    "mcpServers": {"tracker": {"url": "http://tracker.invalid/mcp", "auth": "oauth"}},
}


def fresh():
    return uuid.uuid4().hex


class Objects:
    """Makes a new object for each `{name}` that a path asks for."""

    def __init__(self, owner, alice, route):
        self.owner, self.alice, self.route = owner, alice, route

    def __getitem__(self, name):
        return getattr(self, name)()

    def agent_id(self):
        if self.route == "DELETE /v1/agents/{agent_id}":
            return "team:spare"
        if "{namespace}" not in self.route:
            return "team:a"
        assert self.owner.request("PUT", "/v1/namespaces/team/agents/own", DEFINITION).status == 200
        return "own"

    def alias(self):
        return "team:a"  # With an inbox agent, the stream would never end.

    def setting(self):
        return "agent"

    def namespace(self):
        return "team"

    def run_id(self):
        return self.alice.run("team:a", "hi")["runId"]

    def response_id(self):
        return self.alice.post("/v1/responses", BODIES["POST /v1/responses"]()).body["id"]

    def session_id(self):
        return self.alice.run("team:a", "hi")["sessionId"]

    def approval_id(self):
        run = self.alice.submit("team:a", call("Bash", command="true"))
        return self.alice.approval(run)["approvalId"]

    def memory_id(self):
        self.alice.run("team:a", call("remember", text=fresh()))
        return self.alice.get("/v1/memories")[0]["memoryId"]

    def schedule_id(self):
        return self.alice.post("/v1/schedules", BODIES["POST /v1/schedules"]()).body["scheduleId"]

    def webhook_id(self):
        return "hook"

    def user(self):
        return self.owner.user(fresh(), team="member").get("/v1/me")["name"]

    def host(self):
        return self.owner.post("/v1/tokens", {"host": fresh()}).body["host"]

    def account(self):
        return "telegram:1"

    def server(self):
        return "tracker"

    def package(self):
        return "nonesuch"

    def token_id(self):
        return self.owner.post("/v1/tokens", {"user": "alice"}).body["tokenId"]

    def name(self):
        body = {"value": "a secret value"}
        assert self.owner.request("PUT", "/v1/namespaces/team/secrets/KEY", body).status == 200
        return "KEY"


class MadeUp:
    def __getitem__(self, name):
        return "agent" if name == "setting" else "nonesuch"


def test_every_route_answers_each_caller_as_the_table_says(serve, tmp_path):
    agents = [
        {"id": "a", "namespace": "team", "memory": True},
        {"id": "a", "namespace": "other"},
        {"id": "spare", "namespace": "team"},
        HOLDER,
    ]
    owner = serve(*agents, SIGNS_IN, privateAddresses=["127.0.0.1:9"])
    paths = owner.get("/docs")["paths"]
    served = {f"{method.upper()} {path}" for path in paths for method in paths[path]}
    assert served | {"GET /docs"} == set(TABLE)

    alice = owner.user("alice", team="member")
    alice.submit("team:holder", "go")
    held = until(lambda: (tmp_path / "token").exists() and (tmp_path / "token").read_text().strip())
    callers = {
        "anonymous": owner.holding(""),
        "agent": owner.holding(held),
        "outsider": owner.user("outsider", other="admin"),
        **{role: owner.user(role, team=role) for role in ("viewer", "member", "admin")},
        "owner": owner,
    }
    host = owner.holding(owner.post("/v1/tokens", {"host": "box"}).body["token"])
    found = {}
    for route in TABLE:
        method, template = route.split()
        body, path, statuses = BODIES.get(route, lambda: None), None, []
        for name in CALLERS:
            path = path or template.format_map(Objects(owner, alice, route))
            reply = callers[name].request(method, path, body(), {"Accept": "*/*"})
            statuses.append(reply.status)
            if reply.status == 404:
                made_up = callers[name].request(method, template.format_map(MadeUp()), body())
                assert (reply.status, reply.body) == (made_up.status, made_up.body), (route, name)
            elif reply.status < 300:
                path = None  # The object may be used up.
        found[route] = tuple(statuses)
        # A host's token is only for the link and an inbox.
        if statuses[0] == 401:
            reply = host.request(method, template.format_map(MadeUp()), body(), {"Accept": "*/*"})
            assert reply.status == FOR_HOSTS.get(route, 401), route
    assert found == TABLE


def test_the_manual_says_of_each_route_who_may_call_it_as_the_table_does():
    page = (Path(__file__).parents[3] / "docs/reference/generated/routes.md").read_text()
    said = dict(re.findall(r"^### `(.+?)`$.*?^\*\*Who:\*\* (.+?)\.", page, re.M | re.S))
    refused_by_wording = {
        groups.ANYONE: [],
        groups.USER: ["anonymous"],
        groups.VIEWER: ["anonymous", "outsider"],
        groups.MEMBER: ["anonymous", "outsider", "viewer"],
        groups.ADMIN: ["anonymous", "outsider", "viewer", "member"],
        groups.OWNER: ["anonymous", "outsider", "viewer", "member", "admin"],
    }
    for route, statuses in TABLE.items():
        # Where even the owner is refused, the test's request says nothing about roles.
        if said[route] in refused_by_wording and statuses[-1] not in (401, 404):
            answers = dict(zip(CALLERS, statuses, strict=True))
            del answers["agent"]
            refused = [name for name, status in answers.items() if status in (401, 403, 404)]
            assert refused == refused_by_wording[said[route]], route
