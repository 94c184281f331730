"""Whatever a provider does, the run ends clearly and the session's next run works."""

import json

import pytest

from roost import Notice, PartialMessage, Resumed, ToolResult
from support.sloppy_model import Reply, events, says, sse, whole


def error(status, message, **headers):
    return whole({"error": {"message": message}}, status, **headers)


def blocks(request, kind):
    content = [block for message in request.body["messages"] for block in message["content"]]
    return [block for block in content if block["type"] == kind]


async def collect(node, message="go", **options):
    return [event async for event in node.stream("a", message, **options)]


async def test_a_broken_stream_starts_again_and_both_tries_are_charged(start, sloppy):
    node = await start()
    broken = sse(*events("anthropic", "Half of", " it")[:4], then="drop")
    sloppy.play(error(529, "Overloaded"), broken, says("anthropic", "Whole"))
    heard = await collect(node)
    told = [e.partial.text if isinstance(e, PartialMessage) else type(e) for e in heard[2:6]]
    assert told == ["Half of", " it", Resumed, "Whole"]
    assert heard[-2].state == "completed"
    assert heard[-2].usage.output_tokens > heard[-3].usage.output_tokens


@pytest.mark.parametrize(
    ("reply", "tries", "code"),
    [
        (error(500, "Oops"), 4, "provider_error"),
        (error(429, "Slow down", retry_after="3600"), 1, "provider_error"),
        (error(402, "Pay up"), 1, "quota_exhausted"),
        (error(400, "That word is not allowed"), 1, "provider_error"),
        (error(400, "prompt is too long: 300000 tokens"), 1, "provider_error"),
        (
            Reply(b"<html>Sign in</html>", headers={"content-type": "text/html"}),
            1,
            "provider_error",
        ),
    ],
)
async def test_a_message_that_failed_is_not_sent_again(start, sloppy, reply, tries, code):
    node = await start()
    sloppy.play(*[reply] * tries)
    failed = await node.run("a", "poison")
    assert (failed.state, failed.code, failed.cost_usd) == ("failed", code, 0)
    assert len(sloppy.requests) == tries
    assert (await node.run("a", "next", session_id=failed.session_id)).text == "ok"
    assert [block["text"] for block in blocks(sloppy.requests[-1], "text")] == ["next"]


async def test_odd_tool_calls_each_get_an_error_and_none_runs(start, sloppy, tmp_path):
    node = await start(permission_mode="bypass")
    calls = [
        ("1", "Nothing", "{}"),
        ("1", "Write", '{"content": "x"}'),
        ("", "Write", "[1]"),
        ("4", "Read", json.dumps({"file_path": "a\0b"})),
        ("5", "Write", '{"file_path": "cut", "content": "abc'),
    ]
    sloppy.play(says("anthropic", calls=calls, cut=True))
    heard = await collect(node)
    assert [e.result.is_error for e in heard if isinstance(e, ToolResult)] == [True] * 5
    assert any(isinstance(event, Notice) and "output limit" in event.message for event in heard)
    assert list(tmp_path.iterdir()) == []
    asked = [block["id"] for block in blocks(sloppy.requests[1], "tool_use")]
    answered = [block["tool_use_id"] for block in blocks(sloppy.requests[1], "tool_result")]
    assert asked == answered
    assert len(set(asked)) == 5
    assert heard[-2].state == "completed"


async def test_odd_text_and_an_empty_answer_end_cleanly(start, sloppy):
    node = await start()
    sloppy.play(says("anthropic", "a\ud83d", "\ude00\n\ndata: x\u2028\0"), says("anthropic"))
    odd = await node.run("a", "go")
    assert odd.text.startswith("a\U0001f600\n\ndata: x\u2028")
    empty = await collect(node, session_id=odd.session_id)
    assert any(isinstance(event, Notice) and "empty" in event.message for event in empty)
    assert (await node.run("a", "next", session_id=odd.session_id)).text == "ok"
    assert all(message["content"] for message in sloppy.requests[-1].body["messages"])


async def test_an_image_that_the_provider_rejects_is_left_out_afterwards(start, sloppy, tmp_path):
    (tmp_path / "a.png").write_bytes(b"\x89PNG\r\n\x1a\n" + bytes(20))
    node = await start()
    read = says("anthropic", calls=[("1", "Read", '{"file_path": "a.png"}')])
    sloppy.play(read, error(400, "Could not process image"))
    failed = await node.run("a", "look")
    await node.run("a", "next", session_id=failed.session_id)
    assert ["base64" in json.dumps(request.body) for request in sloppy.requests] == [
        False,
        True,
        False,
    ]


async def test_what_a_cancelled_run_left_cannot_fail_the_next(start, sloppy):
    node = await start()
    sloppy.play(sse(*events("anthropic", "Hm")[:3], then="hang"), error(400, "Not allowed"))
    async for event in node.stream("a", "poison"):
        if event.id == 1:
            first = event
        elif isinstance(event, PartialMessage):
            await node.cancel(first.run_id)
    assert (await node.run("a", "next", session_id=first.session_id)).text == "ok"
    assert ["poison" in json.dumps(request.body) for request in sloppy.requests] == [
        True,
        True,
        False,
    ]
