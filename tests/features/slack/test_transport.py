"""Slack's `Channel`, with no core around it. tests/features/channels has what people do."""

import asyncio

import pytest

from roost.features.channels.channel import (
    Address,
    BadCredentials,
    Button,
    Content,
    Refused,
    RemoteFile,
    ThreadGone,
    Unreachable,
    Upload,
)
from roost.features.slack import connection
from roost.features.slack.channel import SlackChannel
from roost.features.slack.settings import Slack as Settings
from support.channels import Place
from support.channels_threaded import Listener, listening, until
from support.slack_api import BOT, CONFIG_TOKEN
from support.slack_blocks import Refusal


@pytest.fixture
async def channel(slack):
    made = SlackChannel(Settings(**slack.settings))
    yield made
    await made.close()


@pytest.fixture
async def listener(channel):
    async with listening(channel) as made:
        yield made


async def send(channel, to, text, buttons=()):
    (part,) = channel.render(Content(text, is_markdown=True))
    return await channel.send(to, part, buttons, "key")


@pytest.mark.parametrize(
    ("sent", "read"),
    [
        (f"<@{BOT}>: a &lt;b&gt; &amp;amp;", "a <b> &amp;"),
        ("fix <http://setup.py|setup.py>, <mailto:a@b.c|a@b.c>", "fix setup.py, a@b.c"),
        ("<https://a.b/?x=1&amp;y|this> <https://c.d>", "[this](https://a.b/?x=1&y) https://c.d"),
        ("<@U7> in <#C7|dev> <!here>", "@U7 in #dev @here"),
        (f"<@{BOT}> !new coder", "/new coder"),
        (" /status", "/status"),
        ("!= is wrong", "!= is wrong"),
    ],
)
async def test_text_arrives_as_it_was_typed(slack, listener, sent, read):
    slack.post(person := slack.new_person(), Place(person), text=sent)
    assert (await listener.heard.get()).text == read


async def test_a_pasted_table_and_a_forwarded_message_arrive(slack, listener):
    bold = {"type": "rich_text", "elements": [{"elements": [{"type": "text", "text": "a"}]}]}
    table = {"type": "table", "rows": [[bold, None, {"type": "raw_text", "text": "1"}]]}
    attachments = [{"blocks": [table]}, {"is_msg_unfurl": True, "text": "It is down"}]
    slack.post(person := slack.new_person(), Place(person), text="See", attachments=attachments)
    heard = await listener.heard.get()
    assert (heard.text, heard.quote) == ("See\n\n| a |  | 1 |", "It is down")


async def test_both_events_of_a_mention_are_one_message(slack, listener):
    slack.person().within(slack.new_group()).say("look", mention=True, files={"a.txt": b"a"})
    first, second = await listener.heard.get(), await listener.heard.get()
    assert first == second
    assert first.is_for_bot


async def test_a_thread_is_read_up_to_the_mention(slack, channel, listener):
    person, group = slack.new_person(), slack.new_group()
    section = {"type": "section", "text": {"type": "mrkdwn", "text": "Disk full"}}
    alert = slack.post("U9", Place(group), bot_id="B9", text="Alert", blocks=[section])
    for text in ("x" * 20_000, "Again?", f"<@{BOT}> mend it", "Later"):
        slack.post(person, Place(group, alert.thread), text=text)
    *_, mention = [await listener.heard.get() for _ in range(3)]
    first, cut, last = (await channel.thread_before(mention)).split("\n\n")
    assert (first, cut[:3], last) == ("U9: Disk full", "…xx", f"{person}: Again?")


async def test_bots_edits_notices_and_nonsense_are_acknowledged_and_dropped(slack, listener):
    person, place = slack.new_person(), Place(slack.new_group())
    slack.post(person, place, text=f"<@{BOT}> hello", bot_id="B7")
    slack.post(person, place, text=f"<@{BOT}> hello", edited={"user": person})
    slack.post(person, place, text="has joined", subtype="channel_join")
    slack.post(person, place, text="odd", files=[{}])
    slack.post(person, place, text="last", subtype="thread_broadcast")
    assert (await listener.heard.get()).text == "last"
    await until(lambda: slack.unacknowledged() == 0)


async def test_the_slash_command_says_what_to_do_where_the_bot_may_be_absent(slack, listener):
    slack.command(slack.new_person(), group := slack.new_group(), "")
    heard = await listener.heard.get()
    assert (heard.text, heard.address) == ("/help", Address(group, "", True))
    await until(lambda: slack.workspace.replies)
    assert "invite" in slack.workspace.replies[0]["text"]


async def test_a_planned_disconnection_is_no_failure_and_leaves_no_socket(slack, listener):
    slack.disconnect("refresh_requested")
    assert await listener.task is None
    await until(lambda: not slack.workspace.sockets)


async def test_socket_mode_that_is_turned_off_is_named(slack, listener):
    slack.disconnect("link_disabled")
    with pytest.raises(BadCredentials, match="Socket Mode is off"):
        await listener.task


async def test_a_connection_that_has_pongs_but_no_events_is_noticed(
    slack, channel, listener, monkeypatch
):
    monkeypatch.setattr(connection, "EVENT_SECONDS", 0)
    slack.workspace.subscriptions.remove("message.im")
    await send(channel, Address(slack.new_person()), "hello")
    with pytest.raises(Unreachable, match=r"Subscribe the app to message\.im"):
        await listener.task


async def test_a_second_program_with_the_same_tokens_is_named(slack, listener, caplog):
    other, its_listener = SlackChannel(Settings(**slack.settings)), Listener()
    task = asyncio.create_task(other.listen(its_listener))
    await its_listener.is_connected.wait()
    slack.disconnect("warning")
    await task
    await other.close()
    assert "has 1 more connection" in caplog.text


async def test_refused_formatting_goes_as_plain_text_with_its_buttons(slack, channel):
    person = slack.person()
    slack.refuse(person.id, "bold", Refusal("invalid_blocks"))
    await send(channel, Address(person.id), "**a** [b](https://b.example)", [Button("Yes", "y")])
    (message,) = person.messages
    assert (message["text"], list(message["buttons"])) == ("a b (https://b.example)", ["Yes"])


async def test_a_locked_thread_counts_as_gone_for_messages_and_files(slack, channel):
    group = slack.new_group()
    at = Address(group, slack.post(slack.new_person(), Place(group), text="Hi").thread, True)
    slack.workspace.locked.add(at.thread)
    with pytest.raises(ThreadGone):
        await send(channel, at, "a")
    with pytest.raises(ThreadGone):
        await channel.upload(at, Upload("a.txt", b"a"), "key")


async def test_a_limit_on_edits_holds_every_edit_and_no_post(slack, channel):
    one, other = Address(slack.new_person()), Address(slack.new_person())
    first, second = await send(channel, one, "a"), await send(channel, other, "b")
    slack.refuse(one.chat, "", Refusal("ratelimited", 429, retry_after=60), "chat.update")
    for at, message in ((one, first), (other, second)):
        with pytest.raises(Unreachable) as raised:
            await channel.edit(at, message, channel.render(Content("c"))[0], [])
        assert raised.value.retry_after > 0
    await send(channel, one, "d")
    assert [message["text"] for message in slack.shown(one.chat)] == ["a", "d"]


async def test_the_token_stays_with_slack_and_a_sign_in_page_is_no_file(slack, channel):
    elsewhere = slack.workspace.elsewhere
    outside = slack.workspace.add_file("a.txt", b"a", url_private_download=elsewhere)
    moved = slack.workspace.add_file("b.txt", b"b", moved=True)
    page = slack.workspace.add_file("c.html", b"<html>", mimetype="text/html")
    with pytest.raises(Refused, match="outside Slack"):
        await channel.download(RemoteFile(**outside), 100)
    with pytest.raises(Refused, match="sign-in page"):
        await channel.download(RemoteFile(**moved), 100)
    assert await channel.download(RemoteFile(**page), 100) == b"<html>"
    slack.workspace.scopes.remove("files:read")
    with pytest.raises(Refused, match="needs the scope files:read"):
        await channel.download(RemoteFile(**page), 100)


async def test_the_check_names_what_the_app_lacks(slack, channel, monkeypatch):
    monkeypatch.setenv("SLACK_CONFIG_TOKEN", CONFIG_TOKEN)
    assert not (await channel.check()).problems
    slack.workspace.scopes.remove("files:write")
    slack.workspace.subscriptions.remove("message.groups")
    del slack.workspace.manifest["settings"]["interactivity"]
    scope, event, buttons = (await channel.check()).problems
    assert "scope files:write" in scope
    assert "not subscribed to message.groups" in event
    assert "Interactivity" in buttons
    monkeypatch.setenv("SLACK_CONFIG_TOKEN", "xoxe.xoxp-1-expired")
    assert "cannot be read (invalid_auth)" in (await channel.check()).problems[-1]
    assert not slack.workspace.sockets


async def test_a_wrong_app_token_is_told_from_a_wrong_bot_token(slack):
    channel = SlackChannel(Settings(**slack.settings | {"appToken": "xapp-1-A777-revoked"}))
    with pytest.raises(BadCredentials, match="appToken"):
        await channel.listen(Listener())
    checked = await channel.check()
    await channel.close()
    refused, mixed_up = checked.problems
    assert "does not accept `channels.slack.appToken`" in refused
    assert "different apps" in mixed_up
    assert "SLACK_CONFIG_TOKEN" in checked.notes[0]


async def test_calls_and_the_socket_go_through_the_proxy(slack, monkeypatch):
    # The stand-in also answers a request with a whole URL, as a proxy gets it.
    monkeypatch.setenv("HTTP_PROXY", slack.workspace.url)
    slack.workspace.url = "http://slack.invalid"
    channel = SlackChannel(Settings(**slack.settings | {"apiUrl": "http://slack.invalid/api"}))
    slack.person().say("hello")
    task = asyncio.create_task(channel.listen(listener := Listener()))
    assert (await listener.heard.get()).text == "hello"
    slack.disconnect("warning")
    await task
    await channel.close()


async def test_an_address_that_is_exempt_from_the_proxy_stays_so(slack, channel, monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", slack.workspace.elsewhere)
    assert (await channel.check()).bot_name == "@roost"
