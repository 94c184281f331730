"""A2A 0.3, whose JavaScript and Python SDKs disagree about REST."""

import base64
from pathlib import Path

import pytest

from support import clients
from support.a2a_client import connect, send
from support.model import call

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
        "files": ["test", "[file attachment]"],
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


async def test_the_python_sdk_sends_and_gets_files_over_rest(server):
    async with connect(server, "coder", ("HTTP+JSON", "0.3")) as client:
        notes = {"raw": base64.b64encode(b"test").decode(), "mediaType": "text/plain"}
        task = await send(client, call("attach_file", path="dot.png"), notes)
    assert task.history[0].parts[1].text.endswith("\ntest")
    assert task.artifacts[-1].parts[0].raw == base64.b64decode(PNG)


def test_a_file_that_is_not_base64_is_refused(server):
    content = [{"file": {"fileWithBytes": "not base64!"}}]
    message = {"messageId": "m", "role": "ROLE_USER", "content": content}
    assert server.post("/a2a/coder/v1/message:send", {"message": message}).status == 400
