"""What is sent, checked against the official SDKs' types."""

import json
from collections.abc import Iterator

import pytest
from pydantic import TypeAdapter

from roost.core.agent import ThinkingSettings
from roost.core.messages import File, Text, Thinking, ToolReturn, ToolUse
from roost.core.provider import Endpoint
from roost.providers.calls import HistoryMessage, ModelCall
from roost.providers.wires import WIRES
from support.model_calls import KEY, ask, endpoint, user
from support.sloppy_model import says, whole

IMAGE = File(media_type="image/png", data="SU1BR0Ux")
SHOT = File(media_type="image/png", data="SU1BR0Uy")
PDF = File(name="a.pdf", media_type="application/pdf", data="UERGUERG")
FOREIGN = {"kept": [{"before": 0, "item": {"signature": "foreign"}}]}


def assistant(*blocks, **fields):
    return HistoryMessage(role="assistant", content=list(blocks), **fields)


def history(api):
    other = "gemini" if api == "anthropic" else "anthropic"
    uses = [ToolUse(id=id, name="Read", input={"path": "é"}) for id in "ab"]
    return [
        user("Look", IMAGE, PDF),
        assistant(Thinking(thinking="private"), Text(text=""), *uses, api=other, opaque=FOREIGN),
        user(
            "Also",
            ToolReturn(tool_use_id="a", tool_name="Read", content="", images=[SHOT]),
            ToolReturn(tool_use_id="b", tool_name="Read", content="gone", is_error=True),
        ),
        assistant(Text(text=" \n")),
        user("Well?"),
        assistant(Text(text="Done")),
        user(""),
    ]


def settled(value):
    """Pydantic checks an Iterable only as it is read."""
    if isinstance(value, dict):
        return {key: settled(item) for key, item in value.items()}
    return [settled(item) for item in value] if isinstance(value, list | Iterator) else value


def check_with_sdk(api, body):
    if api == "gemini":
        from google.genai import types

        body = dict(body)
        for content in [*body.pop("contents"), body.pop("systemInstruction")]:
            types.Content.model_validate(content)
        types.GenerationConfig.model_validate(body.pop("generationConfig"))
        for tool in body.pop("tools"):
            types.Tool.model_validate(tool)
        assert not body
        return
    if api == "anthropic":
        from anthropic.types.message_create_params import MessageCreateParamsStreaming as Params
    elif api == "openai":
        from openai.types.chat.completion_create_params import (
            CompletionCreateParamsStreaming as Params,
        )
    else:
        from openai.types.responses.response_create_params import (
            ResponseCreateParamsStreaming as Params,
        )
    adapter = TypeAdapter(Params)
    assert settled(adapter.validate_python(body)) == body  # An unknown key would be dropped.


async def test_a_history_from_another_wire_makes_a_request_that_the_sdk_accepts(api, play, sloppy):
    thinking = ThinkingSettings(type="adaptive")
    settings = {"effort": "high", "thinking": thinking, "max_output_tokens": 2000}
    await play(api, says(api, "ok"), *history(api), **settings)
    body = sloppy.requests[0].body
    check_with_sdk(api, body)
    sent = json.dumps(body)
    for wanted in (IMAGE.data, SHOT.data, PDF.data, "Be brief.", "2000", "Well?", "(no output)"):
        assert wanted in sent
    assert "high" in sent.lower()
    assert sent.index("gone") < sent.index("Also")
    for unwanted in ("foreign", "private", '""', '" \\n"', "[]"):
        assert unwanted not in sent


@pytest.mark.parametrize(
    ("api", "path", "header", "value"),
    [
        ("anthropic", "/v1/messages", "x-api-key", KEY),
        ("openai", "/v1/chat/completions", "authorization", f"Bearer {KEY}"),
        ("openai-responses", "/v1/responses", "authorization", f"Bearer {KEY}"),
        ("gemini", "/v1beta/models/m:streamGenerateContent?alt=sse", "x-goog-api-key", KEY),
    ],
)
async def test_each_wire_has_its_path_and_header(client, sloppy, api, path, header, value):
    await ask(client, endpoint(sloppy, api, api_key=f"{KEY}\r\n"))
    await ask(client, endpoint(sloppy, api, api_key=None, auth_token="token"))
    with_key, with_token = sloppy.requests
    assert (with_key.path, with_key.headers[header]) == (path, value)
    assert with_token.headers["authorization"] == "Bearer token"
    assert with_key.port == with_token.port, "the connection is kept"


async def test_a_base_url_may_end_in_a_slash_and_carry_a_query(client, sloppy):
    await ask(client, endpoint(sloppy, "openai", base_url=f"{sloppy.url}/v1/?api-version=1"))
    assert sloppy.requests[0].path == "/v1/chat/completions?api-version=1"


async def test_anthropic_caches_tools_system_and_the_latest_messages(play, sloppy):
    await play("anthropic", says("anthropic", "ok"), *history("anthropic"))
    body = sloppy.requests[0].body
    assert json.dumps(body).count("cache_control") == 4
    for blocks in (body["tools"], body["system"], body["messages"][-1]["content"]):
        assert blocks[-1]["cache_control"] == {"type": "ephemeral"}


@pytest.mark.parametrize(
    ("limit", "budget"), [(None, 30_000), (4000, 8000), (1025, 5), (None, None)]
)
async def test_anthropic_thinking_budget_fits_the_output_limit(play, sloppy, limit, budget):
    thinking = ThinkingSettings(type="enabled", budget_tokens=budget)
    await play("anthropic", says("anthropic", "ok"), thinking=thinking, max_output_tokens=limit)
    body = sloppy.requests[0].body
    assert 1024 <= body["thinking"]["budget_tokens"] < body["max_tokens"]
    assert limit in (None, body["max_tokens"])


@pytest.mark.parametrize(
    ("url", "fields"),
    [
        ("https://api.openai.com/v1", {"max_completion_tokens": 9}),
        ("https://api.deepseek.com", {"max_tokens": 9, "thinking": {"type": "enabled"}}),
        ("https://openrouter.ai/api/v1", {"max_tokens": 9, "reasoning": {"enabled": True}}),
    ],
)
def test_chat_dialects_get_only_the_fields_that_they_know(url, fields):
    call = ModelCall("m", "", [user("Hi")], [], 9, thinking=ThinkingSettings(type="adaptive"))
    body = WIRES["openai"].request(Endpoint(name="p", api="openai", base_url=url), call)
    common = ("model", "messages", "stream", "stream_options")
    assert {name: value for name, value in body.items() if name not in common} == fields


async def test_thinking_that_the_provider_no_longer_accepts_is_left_out(client, sloppy):
    stale = {"kept": [{"before": 0, "item": {"type": "thinking", "signature": "stale"}}]}
    earlier = assistant(Text(text="Hello"), api="anthropic", opaque=stale)
    sloppy.play(whole({"error": {"message": "Invalid `signature` in `thinking` block"}}, 400))
    _, answer = await ask(client, endpoint(sloppy, "anthropic"), user("Hi"), earlier, user("Go"))
    assert answer.message.text == "ok"
    assert ["stale" in json.dumps(request.body) for request in sloppy.requests] == [True, False]


async def test_proxy_variables_are_honoured_but_not_for_loopback(client, sloppy, monkeypatch):
    monkeypatch.setenv("http_proxy", sloppy.url.replace("://", "://me:pw@"))
    await ask(client, endpoint(sloppy, "anthropic", base_url="http://provider.invalid"))
    await ask(client, endpoint(sloppy, "anthropic"))
    proxied, direct = sloppy.requests
    assert proxied.path == "http://provider.invalid/v1/messages"
    assert proxied.headers["proxy-authorization"] == "Basic bWU6cHc="
    assert direct.path == "/v1/messages"


async def test_a_lone_surrogate_in_a_prompt_is_not_sent(api, play, sloppy):
    await play(api, says(api, "ok"), system="a\ud800b")
    assert "a?b" in json.dumps(sloppy.requests[0].body)
