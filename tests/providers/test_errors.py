import socket
import time
from email.utils import formatdate

import pytest

from roost.providers.calls import ProviderError
from support.model_calls import KEY, ask, endpoint
from support.sloppy_model import Reply, chat, events, sse, whole

PAGE = b"<!doctype html><html><title>Sign in</title></html>"


def error(status, message="", headers=None, **fields):
    return whole({"error": {"message": message, **fields}}, status, **headers or {})


@pytest.fixture
def fails(play):
    async def fails(api, reply):
        with pytest.raises(ProviderError) as caught:
            await play(api, reply)
        return caught.value

    return fails


@pytest.mark.parametrize(
    ("kind", "reply"),
    [
        *(("transient", error(status)) for status in (408, 429, 500, 503, 529)),
        ("transient", error(429, "Exceeds the maximum number of tokens a minute")),
        ("transient", error(429, "You exceeded your current quota", status_="RESOURCE_EXHAUSTED")),
        ("transient", error(400, headers={"x_should_retry": "true"})),
        ("transient", Reply(PAGE, 502)),
        ("transient", Reply(b"")),
        ("transient", Reply(b'{"choices": [')),
        ("transient", sse(b"{not json", chat("stop"))),
        ("transient", sse(b"[" * 50_000)),
        ("transient", sse(chat("error", content="a"), b"[DONE]")),
        ("quota", error(402)),
        ("quota", error(429, code="insufficient_quota")),
        ("quota", error(429, details=[{"quotaId": "GenerateRequestsPerDayPerProject"}])),
        ("quota", error(400, "Your credit balance is too low")),
        ("quota", sse({"error": {"code": "insufficient_quota"}})),
        (
            "quota",
            whole({"base_resp": {"status_code": 1008, "status_msg": "insufficient balance"}}),
        ),
        ("overflow", Reply(PAGE, 413)),
        ("overflow", error(400, "prompt is too long: 210000 tokens > 200000 maximum")),
        ("overflow", error(400, code="context_length_exceeded")),
        ("overflow", error(400, "The input token count exceeds the maximum number of tokens")),
        ("overflow", error(400, "This model's maximum prompt length is 131072")),
        ("overflow", error(500, "Context size has been exceeded.")),
        ("overflow", sse({"type": "error", "code": "context_length_exceeded"})),
        ("rejected", error(400, "Could not process image")),
        ("rejected", whole({"detail": []}, 422)),
        ("rejected", sse({"error": {"type": "invalid_request_error"}})),
        *(("refused", error(status)) for status in (401, 403, 404)),
        ("refused", error(400, details=[{"reason": "API_KEY_INVALID"}])),
        ("refused", error(500, headers={"x_should_retry": "false"})),
        ("refused", Reply(PAGE, 400)),
    ],
    ids=lambda value: value if isinstance(value, str) else str(value.status),
)
async def test_failures_are_classified(fails, sloppy, kind, reply):
    failure = await fails("openai", reply)
    assert failure.kind == kind
    assert f"work ({sloppy.url}/v1)" in str(failure)
    assert len(sloppy.requests) == 1


@pytest.mark.parametrize("reply", [Reply(PAGE), Reply(b"It works"), whole({"status": "ok"})])
async def test_an_answer_from_something_else_says_what_to_check(api, fails, reply):
    failure = await fails(api, reply)
    assert failure.kind == "refused"
    assert "baseUrl" in str(failure)


@pytest.mark.parametrize("then", ["end", "drop"])
async def test_a_stream_that_ends_early_is_transient(api, fails, then):
    assert (await fails(api, sse(*events(api, "a", "b", "c")[:3], then=then))).kind == "transient"


@pytest.mark.parametrize(
    "event",
    [
        {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}},
        {"type": "response.failed", "response": {"error": {"message": "Overloaded"}}},
        {"error": "Overloaded"},
    ],
)
async def test_an_error_in_mid_stream_is_transient(api, fails, event):
    failure = await fails(api, sse(*events(api, "a", "b", "c")[:3], event))
    assert failure.kind == "transient"
    assert "Overloaded" in str(failure)


async def test_silence_is_transient(fails, monkeypatch):
    monkeypatch.setattr("roost.providers.client.SILENCE_SECONDS", 0.05)
    failure = await fails("openai", sse(chat(content="a"), then="hang"))
    assert failure.kind == "transient"
    assert "silent" in str(failure)


@pytest.mark.parametrize(
    ("reply", "seconds"),
    [
        (error(429, headers={"retry_after": "7"}), 7),
        (error(429, headers={"retry_after": "7", "retry_after_ms": "1500"}), 1.5),
        (error(429, headers={"retry_after": "Thu, 01 Jan 1970 00:00:00 GMT"}), 0),
        (error(429, headers={"retry_after": formatdate(time.time() + 1e6, usegmt=True)}), 86_400),
        (error(429, headers={"retry_after": "nan"}), None),
        (error(429, details=[{"retryDelay": "31s"}]), 31),
    ],
)
async def test_the_wait_that_is_asked_for_is_passed_on(fails, reply, seconds):
    assert (await fails("gemini", reply)).retry_after == seconds


async def test_a_message_is_one_short_line_without_the_key(fails):
    message = str(await fails("anthropic", error(401, f"Bad key {KEY}\n\x1b[2J" + "x" * 9000)))
    assert "Bad key [hidden]" in message
    assert "apiKey" in message
    assert message.isprintable()
    assert len(message) < 800


async def test_a_redirect_is_not_followed(fails, sloppy):
    failure = await fails("anthropic", Reply(b"", 307, {"location": f"{sloppy.url}/v1/messages"}))
    assert failure.kind == "refused"
    assert len(sloppy.requests) == 1


async def test_a_provider_that_is_down_is_transient(client, sloppy):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        url = f"http://me:hunter2@127.0.0.1:{unused.getsockname()[1]}"
        with pytest.raises(ProviderError, match="cannot be reached") as caught:
            await ask(client, endpoint(sloppy, "anthropic", base_url=url))
    assert caught.value.kind == "transient"
    assert "hunter2" not in str(caught.value)


async def test_settings_that_cannot_work_are_refused(client, sloppy):
    https = sloppy.url.replace("http", "https")
    for fields in ({"base_url": "nowhere"}, {"base_url": https}, {"api_key": "sk-one\ntwo"}):
        with pytest.raises(ProviderError, match="baseUrl") as caught:
            await ask(client, endpoint(sloppy, "openai", **fields))
        assert caught.value.kind == "refused"
        assert "sk-one" not in str(caught.value)
