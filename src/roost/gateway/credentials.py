"""Where git's credential helper asks. It is no tool, so a token does not land in a model's view."""

from aiohttp import web

from roost.core.github import CREDENTIAL_TOOL
from roost.core.runtime import Context
from roost.gateway.requests import read_body

PATH = "/git/credential"
FIELDS = ("action", "protocol", "host", "path")
MAX_FIELD_CHARACTERS = 1000


async def answer(incoming: web.BaseRequest, context: Context) -> web.Response:
    """Takes and gives git's own `key=value` lines. A refusal is a sentence for the agent."""
    if incoming.method != "POST":
        return web.Response(status=405, headers={"allow": "POST"})
    lines = (await read_body(incoming)).decode(errors="replace").split("\n", 100)[:100]
    given = {key: value for key, _, value in (line.partition("=") for line in lines)}
    asked = {key: given.get(key, "")[:MAX_FIELD_CHARACTERS] for key in FIELDS}
    outcome = await context.call_operation(CREDENTIAL_TOOL, CREDENTIAL_TOOL, asked)
    if outcome.code == "tool_not_found":
        return web.Response(status=403, text="This agent is granted no repositories.")
    if outcome.code:
        return web.Response(status=403, text=outcome.text)
    return web.Response(text=f"username=x-access-token\npassword={outcome.text}\n")
