"""So many streams at once that they are read together."""

import asyncio
import json

import pytest
import uvloop
from aiohttp import test_utils, web

from roost.core.settings.provider import Endpoint
from roost.providers.calls import Answer, ModelCall
from roost.providers.client import ModelClient
from roost.providers.pacing import FEW_STREAMS
from support.certificates import make_certificate, server_context
from support.model_calls import user

STREAMS = FEW_STREAMS + 10
WORDS = [f"w{number} " for number in range(5)]


def chunk(text, reason=None):
    choice = {"index": 0, "delta": {"content": text}, "finish_reason": reason}
    return f"data: {json.dumps({'choices': [choice]})}\n\n".encode()


@pytest.mark.parametrize("scheme", ["http", "https"])
@pytest.mark.parametrize("ending", ["kept alive", "closed", "cut"])
def test_each_comes_whole_with_no_wait_for_its_start_or_end(tmp_path, monkeypatch, ending, scheme):
    # So a first delta or an end that waited for the next read would hang the test.
    monkeypatch.setattr("roost.providers.pacing.SECONDS_A_STREAM", 3600)
    monkeypatch.setattr("roost.providers.pacing.MAX_SECONDS", 3600)
    certificate, key = make_certificate(tmp_path, "IP:127.0.0.1")
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    tls = server_context(certificate, key) if scheme == "https" else None
    # The server runs on uvloop, whose TLS is not asyncio's.
    uvloop.run(hear_all(ModelClient(tmp_path), ending, tls))


async def hear_all(client, ending, tls):
    all_asked, all_heard = asyncio.Barrier(STREAMS), asyncio.Barrier(2 * STREAMS)

    async def provider(request):
        response = web.StreamResponse()
        if ending == "closed":
            response.force_close()
        await response.prepare(request)
        await all_asked.wait()
        await response.write(chunk(WORDS[0]))
        await all_heard.wait()
        rest = b"".join(map(chunk, WORDS[1:])) + chunk("", "stop") + b"data: [DONE]\n\n"
        await response.write(rest)
        if ending == "cut":
            request.transport.close()
        return response

    async def hear(endpoint, is_cancelled):
        heard = []
        async for item in client.stream(endpoint, ModelCall("m", "", [user("Hi")])):
            heard.append(item.message.text if isinstance(item, Answer) else item.partial.text)
            if len(heard) == 1:
                await all_heard.wait()
                if is_cancelled:
                    asyncio.current_task().cancel()
        return heard

    app = web.Application()
    app.router.add_post("/chat/completions", provider)
    server = test_utils.TestServer(app)
    await server.start_server(ssl=tls)
    try:
        endpoint = Endpoint(name="work", api="openai", base_url=str(server.make_url("")))
        for cancelled in (0, 5):  # The first round shows how this provider ends its answers.
            streams = (hear(endpoint, at < cancelled) for at in range(STREAMS))
            results = await asyncio.gather(*streams, return_exceptions=True)
            assert all(isinstance(one, asyncio.CancelledError) for one in results[:cancelled])
            assert results[cancelled:] == [[*WORDS, "".join(WORDS)]] * (STREAMS - cancelled)
    finally:
        await client.close()
        await server.close()
