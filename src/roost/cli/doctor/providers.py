"""Checks and calls the providers and models that agents use, for `roost doctor`."""

import asyncio
import secrets
from dataclasses import replace
from importlib.util import find_spec
from typing import Literal, NamedTuple

import aiohttp
from yarl import URL

from roost.config.data.prices import price
from roost.config.home import roost_home
from roost.config.loading.faults import closest
from roost.core.budget import Usage
from roost.core.errors import RoostError
from roost.core.extras import install_command
from roost.core.lenient_json import as_object, as_objects, as_text, parse
from roost.core.messages import Block, Text, ToolReturn, ToolUse
from roost.core.settings.agent import Agent
from roost.core.settings.config import ResolvedConfig
from roost.core.settings.provider import LOCAL, LOGIN, STARTER_MODEL, Endpoint
from roost.providers.calls import Answer, HistoryMessage, ModelCall, ProviderError, ToolSchema
from roost.providers.client import CONNECTION_ERRORS, ModelClient

PROBE_SECONDS = 10
MAX_LIST_BYTES = 16 << 20
MODEL_LISTS = {
    "anthropic": "/v1/models?limit=1000",
    "openai": "/models",
    "openai-responses": "/models",
    "gemini": "/v1beta/models?pageSize=1000",
}
LOCAL_EXTRA = ("gguf", "huggingface_hub", "numpy", "xllamacpp")
CALL_SECONDS = 180
OUTPUT_TOKENS = 4096
TOOL = ToolSchema(
    "get_code",
    "Gives the code of a door.",
    {"type": "object", "properties": {"door": {"type": "string"}}, "required": ["door"]},
)
QUESTION = "Call get_code for the door `front`, and then tell me the code."
SECOND_QUESTION = "Say the code once more."


class Finding(NamedTuple):
    level: Literal["ok", "note", "fail"]
    text: str


async def check_providers(resolved: ResolvedConfig, live: bool) -> list[Finding]:
    """Checks each provider. With `live`, it also has a short conversation with each model."""
    users: dict[str, tuple[Endpoint, list[Agent]]] = {}
    for found in resolved.agents.values():
        if found.endpoint and found.endpoint.name != LOGIN:
            key = found.endpoint.model_dump_json()
            users.setdefault(key, (found.endpoint, []))[1].append(found.agent)
    client = ModelClient(roost_home())
    try:
        checks = (_check(client, endpoint, agents, live) for endpoint, agents in users.values())
        findings = [finding for found in await asyncio.gather(*checks) for finding in found]
    finally:
        await client.close()
    if any(endpoint.name == LOCAL for endpoint, _ in users.values()):
        findings.append(_local_extra())
    return list(dict.fromkeys(findings))


async def _check(
    client: ModelClient, endpoint: Endpoint, agents: list[Agent], live: bool
) -> list[Finding]:
    findings: list[Finding] = []
    listed: list[str] = []
    if endpoint.name != LOCAL:
        reached, listed = await _list_models(client, endpoint)
        findings.append(reached)
        if reached.level == "fail":
            return findings
    if live:
        settings = {(one.model, one.effort, one.thinking): one for one in agents}
        for agent in settings.values():
            findings += await try_conversation(client, endpoint, agent, listed)
    elif listed:
        for model in dict.fromkeys(agent.model or "" for agent in agents):
            if model not in listed:
                findings += await try_name(client, endpoint, model, listed)
    return findings


def _local_extra() -> Finding:
    if all(map(find_spec, LOCAL_EXTRA)):
        return Finding("ok", "The extra for `provider: local` is installed.")
    return Finding("fail", f"`provider: local` needs an extra: {install_command('local')}")


async def _list_models(client: ModelClient, endpoint: Endpoint) -> tuple[Finding, list[str]]:
    """Asks for the list of models, which is free. No answer is shown: it may echo the key."""
    who = f"Provider {endpoint.name}"
    try:
        who += f" at {URL(endpoint.base_url).with_user(None).with_query(None)}"
        async with (
            asyncio.timeout(PROBE_SECONDS),
            await client.send(endpoint, MODEL_LISTS[endpoint.api], None, {}) as response,
        ):
            return _judge(who, endpoint, response), await _names_in(response)
    except aiohttp.ClientSSLError:
        advice = "For a private certificate authority, set SSL_CERT_FILE."
        return Finding("fail", f"{who} failed the TLS check. {advice}"), []
    except (*CONNECTION_ERRORS, ProviderError, ValueError):
        advice = "Check its address, that it is running, and your network or proxy."
        return Finding("fail", f"{who} cannot be reached. {advice}"), []


async def _names_in(response: aiohttp.ClientResponse) -> list[str]:
    body = bytearray()
    while len(body) < MAX_LIST_BYTES and (chunk := await response.content.readany()):
        body += chunk
    try:
        listing = as_object(parse(bytes(body)))
    except ValueError:
        return []
    models = as_objects(listing.get("data") or listing.get("models"))
    names = (as_text(model.get("id") or model.get("name")) for model in models)
    return [name.removeprefix("models/").removesuffix(":latest") for name in names if name]


def _judge(who: str, endpoint: Endpoint, response: aiohttp.ClientResponse) -> Finding:
    status, has_key = response.status, bool(endpoint.api_key or endpoint.auth_token)
    if status == 200 and response.content_type != "text/html":
        return Finding("ok", f"{who} answers" + (", with the key sent." if has_key else "."))
    # Gemini and xAI answer a wrong key with 400.
    if status in (400, 401, 403):
        what = "refused the key" if has_key else "wants a key"
        advice = "Set a valid one in its key variable, or in `apiKey`."
        return Finding("fail", f"{who} {what} (HTTP {status}). {advice}")
    address = "Check `baseUrl`: with /v1 for openai, without for anthropic and gemini."
    if status in (404, 405):
        untested = "so the key and the model are untested: `roost doctor --live` tests them."
        return Finding("note", f"{who} lists no models, {untested} {address}")
    if status < 400:
        return Finding("fail", f"{who} answers with a web page or a redirect. {address}")
    return Finding("fail", f"{who} answers HTTP {status}. Check your quota and its status page.")


class CheckFailed(Exception):
    """Says what the model or its provider did."""


async def try_name(
    client: ModelClient, endpoint: Endpoint, model: str, listed: list[str]
) -> list[Finding]:
    """Calls a model that is not in the provider's list, since its name may be an alias."""
    call = ModelCall(model, "", [_user(Text(text="Say OK."))], max_output_tokens=16)
    try:
        await _Conversation(client, endpoint, call).ask()
    except CheckFailed as error:
        what = f"Model {model} is not among those of provider {endpoint.name}."
        return [Finding("fail", f"{what}{_hint(model, listed)} {error}")]
    return []


async def try_conversation(
    client: ModelClient, endpoint: Endpoint, agent: Agent, listed: list[str]
) -> list[Finding]:
    """Makes a streamed tool call, gives its result, and then takes a second turn."""
    model = agent.model or ""
    who = f"Model {model} from {endpoint.name}"
    call = ModelCall(
        model,
        "You are being tested. Be brief.",
        [_user(Text(text=QUESTION))],
        [] if model == STARTER_MODEL else [TOOL],
        min(agent.max_output_tokens or OUTPUT_TOKENS, OUTPUT_TOKENS),
        agent.effort,
        agent.thinking,
    )
    conversation = _Conversation(client, endpoint, call)
    step = "the first call"
    try:
        await client.prepare(endpoint, model)
        answer = await conversation.ask()
        if call.tools:
            step = "the tool call"
            uses = _calls_in(answer)
            step = "the tool's result"
            code = str(1000 + secrets.randbelow(9000))
            results = (ToolReturn(tool_use_id=u.id, tool_name=u.name, content=code) for u in uses)
            answer = await conversation.ask(*results)
            if code not in _text_of(answer):
                raise CheckFailed("Its answer does not hold what the tool gave.")
        step = "the second turn"
        _text_of(await conversation.ask(Text(text=SECOND_QUESTION)))
    except (CheckFailed, RoostError) as error:
        return [Finding("fail", f"{who} failed at {step}. {error}{_hint(model, listed)}")]
    did = "made a streamed tool call" if call.tools else "answered, with no tools,"
    done = Finding("ok", f"{who} {did} and took a second turn. {conversation.describe_cost()}")
    return [done, *(Finding("note", f"{who}: {note}") for note in conversation.notes)]


class _Conversation:
    def __init__(self, client: ModelClient, endpoint: Endpoint, call: ModelCall) -> None:
        self.notes: list[str] = []
        self._client = client
        self._endpoint = endpoint
        self._call = call
        self._usage = Usage()

    async def ask(self, *blocks: Block) -> Answer:
        if blocks:
            self._add(_user(*blocks))
        try:
            async with asyncio.timeout(CALL_SECONDS):
                *_, answer = [one async for one in self._client.stream(self._endpoint, self._call)]
        except ProviderError as error:
            raise CheckFailed(str(error)) from None
        except TimeoutError:
            raise CheckFailed(f"No answer came in {CALL_SECONDS} seconds.") from None
        assert isinstance(answer, Answer)
        self._add(answer.message)
        self.notes += answer.warnings
        if answer.usage is None:
            self.notes.append("It reports no usage, so Roost has to estimate its tokens.")
        self._usage += answer.usage or Usage()
        return answer

    def describe_cost(self) -> str:
        cost = price(self._endpoint, self._call.model, self._usage)
        usd = "at an unknown price" if cost is None else f"for ${cost:.4f}"
        return f"That took {self._usage.total:,} tokens, {usd}."

    def _add(self, message: HistoryMessage) -> None:
        self._call = replace(self._call, messages=[*self._call.messages, message])


def _calls_in(answer: Answer) -> list[ToolUse]:
    uses = [block for block in answer.message.content if isinstance(block, ToolUse)]
    if answer.broken:
        raise CheckFailed(next(iter(answer.broken.values())))
    if not uses:
        _text_of(answer)
        advice = "The model, or the server's settings, may not support tools."
        raise CheckFailed(f"It answered without calling the tool. {advice}")
    return uses


def _text_of(answer: Answer) -> str:
    if answer.stop == "refusal":
        raise CheckFailed(f"It refused. {answer.refusal}".strip())
    if any(isinstance(block, ToolUse) for block in answer.message.content):
        raise CheckFailed("It called the tool again in place of an answer.")
    if not answer.message.text.strip():
        why = "Its answer was empty" if answer.stop == "end" else "Its answer was cut off"
        raise CheckFailed(f"{why}.")
    return answer.message.text


def _hint(model: str, listed: list[str]) -> str:
    near = None if model in listed else closest(model, listed)
    return f" Did you mean `{near}`?" if near else ""


def _user(*blocks: Block) -> HistoryMessage:
    return HistoryMessage(role="user", content=list(blocks))
