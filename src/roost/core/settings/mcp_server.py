"""An MCP server as people define it."""

from typing import Any, Literal, Self

from pydantic import Field, PositiveFloat, model_validator

from roost.core.base import Settings


class McpServer(Settings):
    """An MCP server whose tools an agent is offered, as `mcp__SERVER__TOOL`."""

    transport: Literal["stdio", "http", "sse"] = "stdio"
    """How Roost reaches the server. It is also spelt `type`. With a `url` the default is `http`."""
    command: str | None = None
    """The program of a stdio server, which starts in the workspace. A path that starts with ./ or
    ../ is relative to the configuration."""
    args: list[str] = []
    """The program's arguments, which are passed as they are."""
    env: dict[str, str] = Field({}, repr=False)
    """Variables for the program, beside those that the agent's commands get."""
    url: str | None = None
    """The address of an http or sse server."""
    headers: dict[str, str] = Field({}, repr=False)
    """Headers that are added to each request, such as one with a key."""
    auth: Literal["oauth"] | None = None
    """With `oauth`, each person signs in to the server, and their calls carry their own token. This
    needs the http transport, and a `url` that is HTTPS or on loopback."""
    client_id: str | None = None
    """An OAuth client that you have registered with the service. By default Roost registers a
    client itself, if the service allows that."""
    client_secret: str | None = Field(None, repr=False)
    """The secret of `clientId`. Roost sends it only to the authorization server at which it was
    first used. If the service moves to another, set a new `clientSecret` or `clientId`."""
    scopes: list[str] | None = None
    """What people are asked to allow. The default is what the server asks for. If a call needs
    more, the next sign-in asks for that too."""
    timeout_seconds: PositiveFloat = 300
    """The longest that one call may take. Claude Code and OpenCode give every server the longest of
    these times, and Grok Build and Gemini CLI keep their own limits."""

    @model_validator(mode="before")
    @classmethod
    def _find_transport(cls, written: Any) -> Any:
        if not isinstance(written, dict):
            return written
        settings = dict(written)
        transport = settings.pop("type", "http" if settings.get("url") else "stdio")
        if transport == "streamable-http":  # The protocol's own name, as in many an .mcp.json.
            transport = "http"
        if settings.setdefault("transport", transport) != transport and "type" in written:
            raise ValueError("`type` and `transport` disagree. Keep one")
        return settings

    @model_validator(mode="after")
    def _fits_transport(self) -> Self:
        stdio, remote = ("command", "args", "env"), ("url", "headers")
        own, other = (stdio, remote) if self.transport == "stdio" else (remote, stdio)
        if not getattr(self, own[0]):
            raise ValueError(f"the {self.transport} transport needs `{own[0]}`")
        for name in other:
            if getattr(self, name):
                raise ValueError(f"the {self.transport} transport has no `{name}`. Remove it")
        return self

    @model_validator(mode="after")
    def _fits_auth(self) -> Self:
        if self.auth is None:
            if (self.client_id, self.client_secret, self.scopes) != (None, None, None):
                raise ValueError("`clientId`, `clientSecret` and `scopes` need `auth: oauth`")
            return self
        if self.transport != "http":
            raise ValueError("`auth: oauth` needs the http transport, with a `url`")
        if "authorization" in map(str.lower, self.headers):
            raise ValueError("`auth: oauth` sets the Authorization header. Remove one of them")
        if self.client_secret and not self.client_id:
            raise ValueError("`clientSecret` needs `clientId`")
        if any(scope.split() != [scope] for scope in self.scopes or []):
            raise ValueError("each of `scopes` is one word, as in [read, write]")
        return self
