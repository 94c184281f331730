"""Says under which heading each route is listed, and who may call it."""

import re

# A route is in the first group whose pattern is found in its path.
GROUPS = {
    "Runs": r"^/v1/runs|/runs$",
    "Approvals": r"^/v1/approvals",
    "Changes": r"/(changes|diff|take|discard)$",
    "Records": r"^/v1/records|/(record|verification)$|did\.json",
    "Sessions": r"^/v1/(sessions|commands)|/choices/",
    "Agents": r"^/v1/(agent|config|delegations|messages)|^/v1/namespaces/.*/agents/",
    "Memory": r"^/v1/memories",
    "Schedules and webhooks": r"^/v1/(schedule|webhooks)",
    "Users and tokens": r"^/v1/(me$|users|tokens|login|sign-in-links|audit)",
    "Namespaces and secrets": r"^/v1/namespaces",
    "Channels": r"^/v1/(channels|pairings)",
    "Hosts": r"^/v1/(hosts|link)",
    "Packages": r"^/v1/package",
    "Signing in to MCP servers": r"^/v1/mcp-",
    "The node": r"^(/v1)?/(health|ready|metrics|usage|setup|ids|docs|runtime)",
    "The A2A door": r"^/a2a|agent-card\.json",
    "The MCP door": r"^/(mcp|events)",
    "The OpenAI door": r"^/v1/(models|chat|responses)",
}

ANYONE = "Anyone, with no token"
USER = "Any user"
VIEWER = "A viewer, member or admin of the namespace"
MEMBER = "A member or admin of the namespace"
ADMIN = "An admin of the namespace"
OWNER = "The node's owner"
ROLES = {"viewer": VIEWER, "member": MEMBER, "admin": ADMIN, "owner": OWNER}
# These routes check the caller themselves, since the role depends on what they are asked for.
# The first pattern that matches "METHOD PATH" holds.
CALLERS = {
    r"GET (/v1)?/health|GET /ready|GET /\.well-known/|POST /v1/login": ANYONE,
    r"GET /docs": "Anyone for the page, and any user for the JSON",
    r"POST /v1/webhooks/": "Anyone who has the webhook's secret",
    r"WebSocket ": "A host, with its token",
    r"GET /a2a/.*agent-card": f"{VIEWER}, or anyone if the agent is public",
    r"[A-Z, ]+ /a2a": f"{VIEWER} to read, and a member or admin to send",
    r"GET /events/": f"{ADMIN}, or a host",
    r"GET /v1/(agents|models)/\{agent_id\}$": VIEWER,
    r"POST /v1/agents$|.*/settings$|DELETE /v1/agents/": (
        f"{ADMIN} for a stored agent, and the node's owner for an agent of the file"
    ),
    r"\w+ /v1/agents/|POST /v1/(sessions|schedules|chat/completions|responses)$": MEMBER,
    r"\w+ /v1/mcp-servers/": "A user who reaches an agent that has this server",
    r"POST /v1/approvals/": "The run's sender, an admin or an approver, as `canDecide` says",
    r"\w+ /v1/(users|tokens)/": "That user, or the node's owner",
    r"\w+ /v1/memories/": "The user whose note it is, or a member of the namespace if it is shared",
    r"GET .*\{": "The user whose it is, an admin of its namespace, or a viewer if it is shared",
    r".*\{": "The user whose it is, or an admin of its namespace",
}


def group_of(path: str) -> str | None:
    return next((name for name, pattern in GROUPS.items() if re.search(pattern, path)), None)


def who_may_call(route: str, needs: str | None) -> str:
    """Takes "METHOD PATH", and the role that the route's operation declares, if it has one."""
    if needs in ROLES:
        return ROLES[needs]
    return next((who for pattern, who in CALLERS.items() if re.match(pattern, route)), USER)
