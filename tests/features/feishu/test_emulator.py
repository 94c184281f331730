"""Holds the long connection to OpenClaw's emulator, which closes it at any wrong frame."""

import asyncio
import json

import pytest

from roost.features.channels.channel import Address, BadCredentials, Incoming
from roost.features.feishu.channel import FeishuChannel
from roost.features.feishu.settings import Feishu
from roost.network.sessions import open_session
from support.channels_threaded import Listener, listening
from support.emulators import running

pytestmark = pytest.mark.emulators
SCRIPT = """
import { startFeishuServer } from "@openclaw/crabline";
const onEvent = (event) => console.log(JSON.stringify(event.body));
const server = await startFeishuServer({ recorderPath: process.argv[1], onEvent });
console.log(JSON.stringify(server.manifest));
"""


class Emulator:
    def __init__(self, output):
        self._output, self._seen = output, []
        self.manifest = json.loads(output.readline())

    def channel(self, **changed):
        given = {name: self.manifest[name] for name in ("appId", "appSecret")}
        return FeishuChannel(Feishu(**given | changed, apiUrl=self.manifest["baseUrl"]))

    async def say(self, **message):
        url = self.manifest["endpoints"]["adminInboundUrl"]
        headers = {"Authorization": f"Bearer {self.manifest['adminToken']}"}
        async with open_session() as http, http.post(url, json=message, headers=headers) as answer:
            assert answer.status == 200

    async def records(self, **fields):
        """Waits until it has noted something with these fields."""
        while not any(fields.items() <= one.items() for one in self._seen):
            self._seen.append(json.loads(await asyncio.to_thread(self._output.readline)))


@pytest.fixture(scope="module")
def emulator(tmp_path_factory):
    record = tmp_path_factory.mktemp("crabline") / "record.jsonl"
    with running("@openclaw/crabline", SCRIPT, record) as process:
        yield Emulator(process.stdout)


async def test_pings_are_answered_and_events_are_joined_and_acknowledged(emulator):
    channel, text = emulator.channel(), "你好，世界 " * 500 + "end"  # noqa: RUF001
    await emulator.say(messageId="om_early", chatId="oc_1", senderId="ou_1", text="early")
    async with listening(channel) as listener:
        early = Incoming(id="om_early", sender="ou_1", address=Address("ou_1"), text="early")
        assert await listener.heard.get() == early
        await emulator.records(stage="sdk.ack", messageId="om_early", code=200)
        await emulator.records(stage="websocket.pong")

        group = {"chatId": "oc_2", "chatType": "group", "senderId": "ou_1"}
        cut = {"fragments": 7, "fragmentOrder": [3, 6, 0, 5, 1, 4, 2]}
        await emulator.say(messageId="om_long", text=text, **group, **cut)
        heard = await listener.heard.get()
        assert (heard.text, heard.address) == (text, Address("oc_2", "om_long", True))
        await emulator.records(stage="sdk.ack", messageId="om_long", code=200)

    quoting = early.model_copy(update={"quoted_message": "om_long"})
    assert (await channel.with_quote(quoting)).quote == text
    await channel.close()


async def test_a_wrong_secret_is_named(emulator):
    channel = emulator.channel(appSecret="wrong")
    with pytest.raises(BadCredentials, match="appSecret"):
        await channel.listen(Listener())
    await channel.close()
