"""Performs the chat command /mcp."""

from roost.core.errors import RoostError
from roost.engine.engine import Caller
from roost.features.mcp_oauth.operations import McpSignIns, ServerState

USAGE = "Send /mcp, /mcp login NAME, /mcp done ADDRESS or /mcp logout NAME."


async def reply(sign_ins: McpSignIns, caller: Caller, words: str) -> str:
    """Acts on the words after /mcp. Where others read along, it shows and changes nothing."""
    if caller.principal.group:
        return f"Sign-ins are personal. Send /mcp in a private chat, or open {sign_ins.link()}"
    verb, _, rest = words.partition(" ")
    match verb.lower(), rest.strip():
        case ("" | "list", ""):
            lines = [_line(one) for one in await sign_ins.list_mcp_servers(caller)]
            return "\n".join([*lines, USAGE]) if lines else "No MCP server here needs a sign-in."
        case ("login", name) if name:
            started = await sign_ins.start_mcp_sign_in(caller, server=name)
            return (
                f"To sign in to {started.name}, open this link within 30 minutes. It is yours "
                f"alone.\n\n{started.url}\n\nIf the last page does not say that you are signed in, "
                "or does not load, copy its address and send: /mcp done ADDRESS"
            )
        case ("done", address) if address:
            found = await sign_ins.finish_mcp_sign_in(caller, callback_url=address)
            return f"Signed in to {found.name}. Your next message gets its tools."
        case ("logout", name) if name:
            return f"Signed out of {(await sign_ins.end_mcp_sign_in(caller, server=name)).name}."
    raise RoostError(USAGE)


def _line(server: ServerState) -> str:
    state = server.state.replace("_", " ")
    return f"{server.name} ({server.server_id}, for {', '.join(server.agents)}): {state}"
