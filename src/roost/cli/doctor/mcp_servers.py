"""Checks the MCP servers that people sign in to, for `roost doctor`. It signs nobody in."""

import asyncio
from functools import partial
from urllib.parse import urlsplit

from roost.cli.doctor.providers import Finding
from roost.config.home import roost_home
from roost.core.settings.config import ResolvedConfig
from roost.features.mcp_oauth import servers
from roost.features.mcp_oauth.servers import OAuthServer
from roost.network import routes
from roost.network.proxies import proxy_for
from roost.sandbox.addresses import allows_name


async def check_oauth_servers(resolved: ResolvedConfig) -> list[Finding]:
    found = servers.of_node(resolved)
    checked = await asyncio.gather(*(_check(server, resolved) for server in found))
    findings = [
        Finding(level, f"MCP server {server.name}: {text}")
        for server, its_findings in zip(found, checked, strict=True)
        for level, text in its_findings
    ]
    public = resolved.config.server.public_url
    if found and public and not servers.is_safe_for_tokens(public):
        why = "`server.publicUrl` is not HTTPS, so no sign-in to an MCP server can come back to it."
        findings.append(Finding("note", f"{why} People have to paste the address that it ends at."))
    return findings


async def _check(server: OAuthServer, resolved: ResolvedConfig) -> list[Finding]:
    from mcp.client import oauth

    from roost.features.mcp_oauth.account import callback_address, client_for, explain

    if not servers.is_safe_for_tokens(server.url):
        return [Finding("fail", "`auth: oauth` needs an https:// `url`, or one on loopback.")]
    factory = partial(client_for, server, resolved)
    context = oauth.StepContext(server_url=server.url, http_client_factory=factory)
    try:
        described = (await oauth.OAuthSteps().discover(context)).authorization_server
    except oauth.OAuthError as error:
        return [Finding("fail", f"nobody can sign in. {explain(error)}.")]
    issuer = described.issuer
    callback = callback_address(servers.return_address(resolved.config, roost_home()), issuer)
    if "S256" not in described.code_challenge_methods_supported:
        finding = Finding("fail", f"nobody can sign in, since {issuer} lacks PKCE with S256.")
    elif server.settings.client_id:
        needs = f"Its client there needs the redirect address {callback}"
        finding = Finding("ok", f"people sign in at {issuer}. {needs}")
    elif described.registration_endpoint:
        finding = Finding("ok", f"people sign in at {issuer}, with `roost mcp login`.")
    else:
        advice = f"Register Roost there with the redirect address {callback}, and set `clientId`."
        finding = Finding("fail", f"{issuer} takes only registered clients. {advice}")
    return [finding, *await _unreachable(server, resolved)]


async def _unreachable(server: OAuthServer, resolved: ResolvedConfig) -> list[Finding]:
    """Finds the agents whose sandbox could not reach the server, since their calls keep to it."""
    url, findings = urlsplit(server.url), []
    host, port = url.hostname or "", url.port or (80 if url.scheme == "http" else 443)
    listed, is_allowed = resolved.config.private_addresses, True
    try:
        await routes.routes(host, port, listed, proxy_for(url.scheme, host, port))
    except (routes.NotPublic, OSError):
        is_allowed = False
    for agent in (resolved.agents[address].agent for address in server.agents):
        cannot = f"agent {agent.address} cannot reach it."
        if not allows_name(agent.network, host):
            findings.append(Finding("fail", f"{cannot} Add {host} to its `network`."))
        elif agent.kind.is_sandboxed(agent) and not is_allowed:
            findings.append(Finding("fail", f"{cannot} List {server.host} in `privateAddresses`."))
    return findings
