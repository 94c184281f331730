import contextlib

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from roost.features.channels.channel import Unreachable
from roost.features.telegram.kind import KIND
from roost.features.telegram.settings import Telegram as Settings
from support.telegram import TOKEN, Telegram


def test_the_bot_is_reached_through_the_proxy(serve):
    with contextlib.closing(Telegram()) as telegram:
        # The stand-in also answers a request with a whole URL, as a proxy gets it.
        server = serve(
            {"id": "a"},
            env={"HTTP_PROXY": telegram.settings["apiUrl"]},
            channels={"telegram": telegram.settings | {"apiUrl": "http://telegram.invalid"}},
        )
        assert telegram.person().pair(server).ask("[[say hello]]", "hello")["text"] == "hello"


@pytest.mark.slow
async def test_no_redirect_takes_the_token_elsewhere():
    paths = []

    async def note(request):
        paths.append(request.path)
        return web.Response()

    async def redirect(request):
        return web.Response(status=307, headers={"Location": str(elsewhere.make_url(request.path))})

    async with RawTestServer(note) as elsewhere, RawTestServer(redirect) as moved:
        channel = KIND.channel(Settings(token=TOKEN, api_url=str(moved.make_url(""))))
        with pytest.raises(Unreachable, match="redirect"):
            await channel.check()
        await channel.close()
    assert paths == []
