"""A2A 0.3, whose JavaScript and Python SDKs disagree about REST."""

import base64
import uuid
from pathlib import Path

import pytest
from a2a.utils.errors import A2AError

from support import clients
from support.a2a_client import connect, send
from support.model import call

ENCODING = "X-Roost-File-Encoding"
PNG = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="  # noqa: E501


@pytest.fixture(autouse=True)
def picture(server):
    (server.folder / "work" / "dot.png").write_bytes(base64.b64decode(PNG))


@pytest.mark.clients
def test_the_javascript_sdk_works_over_both_transports(server, receiver):
    push = f"http://{receiver.place}/legacy"
    seen = clients.run(
        Path(__file__).with_name("legacy_client.mjs"),
        CARD_URL=f"{server.url}/a2a/coder/0.3/",
        TOKEN=server.token,
        PUSH_URL=push,
        PNG=PNG,
    )
    expected = {
        "card": ["token"],
        "answer": "hello",
        "count": "count=2",
        "streamed": ["completed", True],
        "files": ["a test", "[file attachment]"],
        "returned": PNG,
        "output": {"n": 2},
        "question": ["input-required", True],
        "push": push,
        "pushes": [1, 0],
        "decided": "completed",
        "cancelled": ["canceled", True],
        "errors": [True, True, True],
    }
    for of_transport in seen:
        assert of_transport == expected


def encoded(data):
    return base64.b64encode(data).decode()


async def test_the_python_sdk_gets_no_file_misread_over_rest(server):
    rest, attach = ("HTTP+JSON", "0.3"), call("attach_file", path="dot.png")
    notes = {"raw": encoded(b"test"), "mediaType": "text/plain"}
    own = {"User-Agent": "mine"}
    for headers in ({}, own | {ENCODING: "twice"}):
        async with connect(server, "coder", rest, headers=headers) as client:
            task = await send(client, attach, notes)
        assert task.history[0].parts[1].text.endswith("\ntest")
        assert task.artifacts[-1].parts[0].raw == base64.b64decode(PNG)

    async with connect(server, "coder", rest, headers=own, streaming=False) as client:
        task = await send(client, attach, {"raw": PNG, "mediaType": "image/png"})
        assert task.artifacts[-1].parts[0].url == f"data:image/png;base64,{PNG}"
        with pytest.raises(A2AError, match=f"{ENCODING}: twice"):
            await send(client, "Read", notes)


@pytest.mark.parametrize("agent", ["python-httpx/0.28", "curl/8"])
def test_a_client_that_follows_the_protocol_gets_no_file_misread(server, agent):
    def sending(data, **headers):
        file = {"fileWithBytes": encoded(data), "mimeType": "text/plain"}
        content = [{"text": call("attach_file", path="dot.png")}, {"file": file}]
        message = {"messageId": uuid.uuid4().hex, "role": "ROLE_USER", "content": content}
        body = {"message": message, "configuration": {"blocking": True}}
        return server.post("/a2a/coder/v1/message:send", body, headers | {"User-Agent": agent})

    def seen(reply):
        task = reply.body["task"]
        read = task["history"][0]["content"][1]["text"].rpartition("\n")[2]
        return read, task["artifacts"][-1]["parts"][0]["file"]

    read, file = seen(sending(b"a test"))
    assert (read, file["fileWithUri"]) == ("a test", f"data:image/png;base64,{PNG}")
    read, file = seen(sending(b"dGVzdA==", **{ENCODING: "once"}))
    assert (read, file["fileWithBytes"]) == ("dGVzdA==", PNG)
    for refused in (sending(b"dGVzdA=="), sending(b"a test", **{ENCODING: "thrice"})):
        assert refused.status == 400 and ENCODING in str(refused.body)


def test_a_file_that_is_not_base64_is_refused(server):
    content = [{"file": {"fileWithBytes": "not base64!"}}]
    message = {"messageId": "m", "role": "ROLE_USER", "content": content}
    assert server.post("/a2a/coder/v1/message:send", {"message": message}).status == 400
