"""Makes Roost's Web API calls against Vercel's emulator, with only the manifest's scopes."""

import json

import pytest
from slack_sdk import WebClient

from roost.features.channels.channel import (
    Address,
    Button,
    Content,
    Incoming,
    Refused,
    RemoteFile,
    Upload,
)
from roost.features.slack.channel import SlackChannel
from roost.features.slack.manifest import SCOPES
from roost.features.slack.settings import Slack
from support.emulators import running

pytestmark = pytest.mark.emulators
PERSON, GROUP = "U000000001", "C000000001"
SEED = {
    "strict_scopes": True,
    "users": [{"name": "roost"}],
    "tokens": [
        {"token": "xoxb-roost", "user": "roost", "scopes": list(SCOPES)},
        {"token": "xoxb-mute", "user": "roost", "scopes": ["im:write"]},
        {"token": "xoxp-person", "user": "admin"},
    ],
}
SCRIPT = """
import { createEmulator } from "emulate";
const seed = { slack: JSON.parse(process.argv[1]) };
console.log((await createEmulator({ service: "slack", port: 0, seed })).url);
"""


@pytest.fixture(scope="module")
def url():
    with running("emulate", SCRIPT, json.dumps(SEED)) as process:
        yield f"{process.stdout.readline().strip()}/api"


@pytest.fixture
async def channel(url):
    made = SlackChannel(Slack(bot_token="xoxb-roost", app_token="xapp-none", api_url=url))
    yield made
    await made.close()


@pytest.mark.parametrize("chat", [Address(PERSON), Address(GROUP, is_group=True)])
async def test_threads_messages_and_files(url, channel, chat):
    person = WebClient("xoxp-person", url)
    bot = WebClient("xoxb-roost", url).auth_test()["user_id"]
    place = GROUP if chat.is_group else person.conversations_open(users=bot)["channel"]["id"]
    if chat.is_group:
        person.conversations_invite(channel=GROUP, users=bot)

    at = chat._replace(thread=await channel.open_thread(chat, "A session"))
    (status,) = channel.render(Content("Working"))
    (answer,) = channel.render(Content("**Done**\n\n| a |\n|---|\n| 1 |", is_markdown=True))
    first = await channel.send(at, status, [Button("Cancel", "/cancel")], "")
    second = await channel.send(at, status, [Button("Cancel", "/cancel")], "")
    await channel.edit(at, second, answer, [])
    await channel.delete(at, first)
    await channel.upload(at, Upload("résumé 1.bin", bytes(range(256))), "")

    title, edited, shared = person.conversations_replies(channel=place, ts=at.thread)["messages"]
    assert (title["text"], edited["blocks"]) == ("A session", answer.blocks)
    (file,) = shared["files"]
    assert file["name"] == "résumé 1.bin"
    assert await channel.download(RemoteFile(id=file["id"], name=""), 1000) == bytes(range(256))

    asked = person.chat_postMessage(channel=place, thread_ts=at.thread, text="And?")["ts"]
    incoming = Incoming(id=f"{place}/{asked}", sender=PERSON, address=at)
    assert await channel.name_of(incoming) == "Admin User @admin"
    assert (await channel.thread_before(incoming)).endswith("[file résumé 1.bin]")
    assert await channel.has_thread(at)


async def test_a_missing_scope_is_named(url):
    channel = SlackChannel(Slack(bot_token="xoxb-mute", app_token="xapp-none", api_url=url))
    with pytest.raises(Refused, match="needs the scope chat:write"):
        await channel.open_thread(Address(PERSON), "A session")
    await channel.close()
