from contextlib import AsyncExitStack

import pytest

from roost import Config, Roost
from support.sloppy_model import SloppyModel


@pytest.fixture
def sloppy():
    with SloppyModel() as model:
        yield model


@pytest.fixture
async def start(sloppy, tmp_path):
    """Starts Roost in this process with one agent, `a`, whose provider plays canned replies."""
    async with AsyncExitStack() as stack:

        async def start(api="anthropic", **settings):
            agent = {"id": "a", "provider": "p", "model": "claude-sonnet-4-6", "cwd": str(tmp_path)}
            config = Config(providers={"p": sloppy.provider(api)}, agents=[agent | settings])
            return await stack.enter_async_context(Roost(config))

        yield start
