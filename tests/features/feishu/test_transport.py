"""Feishu's `Channel`, with no core around it. tests/features/channels has what people do."""

import pytest

from roost.features.channels.channel import (
    Address,
    Button,
    Content,
    Refused,
    RemoteFile,
    ThreadGone,
    Unreachable,
    Upload,
)
from roost.features.feishu.channel import FeishuChannel
from roost.features.feishu.settings import Feishu as Settings
from support.channels import Place
from support.channels_threaded import Listener, listening, until
from support.feishu import BOT_MENTION
from support.feishu_api import HOUR
from support.feishu_cards import Refusal

LI = {"key": "@_user_2", "id": {"open_id": "ou_li"}, "name": "李雷"}
RICH = [
    [{"tag": "at", "user_id": "@_user_1"}, {"tag": "text", "text": " ask "}],
    [{"tag": "at", "user_id": "@_user_2"}, {"tag": "a", "text": "it", "href": "https://a.b"}],
    [{"tag": "code_block", "language": "PYTHON", "text": "x = 1\n"}],
]


@pytest.fixture
async def channel(feishu):
    made = FeishuChannel(Settings(**feishu.settings))
    yield made
    await made.close()


@pytest.fixture
async def listener(channel):
    async with listening(channel) as made:
        yield made


async def send(channel, to, text, buttons=(), key=""):
    (part,) = channel.render(Content(text, is_markdown=True))
    return await channel.send(to, part, buttons, key)


@pytest.mark.parametrize(
    ("kind", "content", "text", "unreadable"),
    [
        ("text", {"text": "@_user_1 /new coder"}, "/new coder", ""),
        ("text", {"text": "tell @_user_2 and @_all"}, "tell @李雷 and @all", ""),
        ("post", {"content": RICH}, "ask \n@李雷[it](https://a.b)\n```python\nx = 1\n```", ""),
        ("post", {"content": [[{"tag": "media"}]]}, "", "a video"),
        ("sticker", {"file_key": "k"}, "", "a sticker"),
        ("hologram", {}, "", "this kind of message"),
        ("text", [], "", "this kind of message"),
    ],
)
async def test_each_kind_is_read_or_named(feishu, listener, kind, content, text, unreadable):
    feishu.post(person := feishu.new_person(), Place(person), kind, content, [BOT_MENTION, LI])
    heard = await listener.heard.get()
    assert (heard.text, heard.unreadable) == (text, unreadable)


async def test_bots_notices_and_nonsense_are_acknowledged_and_dropped(feishu, listener):
    person, place = feishu.new_person(), Place(feishu.new_group())
    feishu.send_bytes(b"\xff\xff")
    feishu.post("cli_other", place, "text", {"text": "@_user_1 hello"}, [BOT_MENTION])
    feishu.post(person, place, "system", {})
    feishu.post(person, place, "text", {"text": "odd"}, [{}])
    feishu.say(person, place, "last")
    assert (await listener.heard.get()).text == "last"
    await until(lambda: feishu.unacknowledged() == 0)


async def test_a_press_has_its_messages_address_and_is_answered(feishu, channel, listener):
    member = feishu.person().within(group := feishu.new_group())
    at = Address(group, await channel.open_thread(Address(group, "", True), "A session"), True)
    message = await send(channel, at, "Go?", [Button("Yes", "y")])
    member.press(member.messages[-1], "Yes")
    heard = await listener.heard.get()
    assert (heard.address, heard.button, heard.button_message) == (at, "y", message)
    await until(lambda: feishu.connections.replies == [{}])


async def test_a_thread_is_read_up_to_the_mention(feishu, channel, listener):
    person, group = feishu.new_person(), feishu.new_group()
    card = {"schema": "2.0", "body": {"elements": [{"tag": "markdown", "content": "Disk full"}]}}
    thread = Place(group, feishu.post("cli_alerts", Place(group), "interactive", card).thread)
    feishu.say(person, thread, "Again?")
    feishu.say(person, thread, "mend it", mention=True)
    feishu.say(person, thread, "Later")
    *_, mention = [await listener.heard.get() for _ in range(2)]
    assert await channel.thread_before(mention) == f"cli_alerts: Disk full\n\n{person}: Again?"


async def test_forwarded_messages_are_read(feishu, channel, listener):
    person = feishu.new_person()
    feishu.post(person, Place(person), "merge_forward", "Merged and Forwarded Message")
    heard = await listener.heard.get()
    for sender, text in (("ou_a", "It is down"), ("ou_b", "Since noon")):
        inside = feishu.tenant.add_message(person, sender, "text", {"text": text})
        inside["upper_message_id"] = heard.id
    assert (await channel.with_quote(heard)).quote == "ou_a: It is down\n\nou_b: Since noon"


async def test_a_closed_connection_and_too_many_are_named(feishu, channel, listener):
    feishu.connections.limit = 1
    with pytest.raises(Unreachable, match="too many connections"):
        await channel.listen(Listener())
    feishu.send_bytes(None)
    with pytest.raises(Unreachable, match="closed the connection"):
        await listener.task


async def test_a_message_that_is_sent_again_shows_once(feishu, channel):
    person = feishu.person()
    first, second = [await send(channel, Address(person.id), "a", key="k" * 32) for _ in range(2)]
    assert (first, person.texts) == (second, ["a"])


async def test_refused_formatting_goes_as_plain_text_with_its_buttons(feishu, channel):
    person = feishu.person()
    feishu.refuse(person.id, "**", Refusal(230099, "Failed to create card content"))
    await send(channel, Address(person.id), "**a** [b](https://b.example)", [Button("Yes", "y")])
    (message,) = person.messages
    assert (message["text"], list(message["buttons"])) == ("a b (https://b.example)", ["Yes"])


async def test_a_limit_on_the_app_says_how_long_to_wait(feishu, channel):
    feishu.refuse(person := feishu.new_person(), "", Refusal(99991400, "frequency", reset=52))
    with pytest.raises(Unreachable) as raised:
        await send(channel, Address(person), "a")
    assert raised.value.retry_after == 52


async def test_a_token_that_has_ended_is_replaced(feishu, channel):
    person = feishu.person()
    for text in "ab":
        await send(channel, Address(person.id), text)
        await channel.upload(Address(person.id), Upload("résumé 1.bin", b"x"), "")
        feishu.tenant.later += 3 * HOUR
    assert person.texts == ["a", "résumé 1.bin", "b", "résumé 1.bin"]


async def test_a_group_without_threads_gets_a_reply_and_a_recalled_thread_is_gone(feishu, channel):
    feishu.tenant.without_threads.add(group := feishu.new_group())
    at = Address(group, feishu.say(feishu.new_person(), Place(group), "hello").thread, True)
    assert feishu.tenant.messages[await send(channel, at, "a")]["parent_id"] == at.thread
    assert await channel.has_thread(at)
    feishu.refuse(group, "deleted", Refusal(231003, "The message is not found, maybe deleted."))
    with pytest.raises(ThreadGone):
        await send(channel, at, "deleted")
    feishu.tenant.messages[at.thread]["deleted"] = True
    assert not await channel.has_thread(at)
    with pytest.raises(ThreadGone):
        await send(channel, at, "b")


async def test_no_redirect_takes_the_token_or_the_secret_elsewhere(feishu, channel):
    await send(channel, to := Address(feishu.new_person()), "a")
    feishu.tenant.redirects, new = True, FeishuChannel(Settings(**feishu.settings))
    file = RemoteFile(id="file/om_1/key", name="a")
    for call in (send(channel, to, "b"), channel.download(file, 100), new.check()):
        with pytest.raises(Unreachable, match="answered 307"):
            await call
    await new.close()


async def test_the_check_names_what_the_app_lacks(feishu, channel):
    tenant = feishu.tenant
    assert await channel.check() == ("Roost", [], [], [])
    tenant.scopes -= {"im:resource", "im:message.group_msg"}
    tenant.events, tenant.callback_type = [], "webhook"
    _, (scope,), (note,), (event, callback) = await channel.check()
    assert "scope im:resource to send files" in scope and "im:message.group_msg" in note
    assert "im.message.receive_v1" in event and "card.action.trigger" in callback
    tenant.scopes.remove("application:application:self_manage")
    assert "could not be checked" in (await channel.check()).notes[-1]
    tenant.has_bot = False
    with pytest.raises(Refused, match="no bot yet"):
        await channel.check()
    assert not feishu.connections.open


async def test_calls_and_the_socket_go_through_the_proxy(feishu, monkeypatch):
    # The stand-in also answers a request with a whole URL, as a proxy gets it.
    monkeypatch.setenv("HTTP_PROXY", feishu.tenant.url)
    feishu.tenant.url = "http://feishu.invalid"
    channel = FeishuChannel(Settings(**feishu.settings | {"apiUrl": feishu.tenant.url}))
    feishu.person().say("hello")
    async with listening(channel) as listener:
        assert (await listener.heard.get()).text == "hello"
    await channel.close()
