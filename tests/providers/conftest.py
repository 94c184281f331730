import pytest

from roost.providers.client import ModelClient
from support.model_calls import ask, endpoint
from support.sloppy_model import APIS, SloppyModel


@pytest.fixture
async def client(tmp_path):
    client = ModelClient(tmp_path)
    yield client
    await client.close()


@pytest.fixture
def sloppy():
    with SloppyModel() as model:
        yield model


@pytest.fixture(params=APIS)
def api(request):
    return request.param


@pytest.fixture
def play(client, sloppy):
    """Makes one call that gets this reply."""

    async def play(api, reply, *messages, **settings):
        sloppy.play(reply)
        return await ask(client, endpoint(sloppy, api), *messages, **settings)

    return play
