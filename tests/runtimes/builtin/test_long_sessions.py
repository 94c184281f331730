"""A turn of a long session does little work again, and sends what a fresh start would."""

import json
import random
import tracemalloc
from contextlib import asynccontextmanager

import PIL.Image
import psutil
import pytest
from sqlalchemy import NullPool, create_engine

from roost import Agent, Assistant, Config, Message, Roost, Text
from roost.core.cache import MAX_BYTES, MAX_SESSION_BYTES, MIN_ENTRIES
from roost.identity.key import NodeKey
from roost.runtimes.builtin.histories import Histories
from roost.runtimes.builtin.history import History
from roost.store.checkpoints import Checkpoints
from roost.store.tables.work import checkpoints
from support.picky_model import FACT, Chat, error, fact, is_summary_request

pytestmark = pytest.mark.slow
TURNS = MIN_ENTRIES // 2 + 2


async def lengthen(talk, first=0):
    for number in range(first, first + TURNS):
        assert (await talk.say(fact(number))).state == "completed"


def count_calls(monkeypatch, owner, name):
    calls, method = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *given: calls.append(name) or method(*given))
    return calls


async def test_a_turn_decrypts_and_applies_only_what_is_new(start, monkeypatch):
    talk = Chat(await start(tools=[]))
    await lengthen(talk)
    decrypted = count_calls(monkeypatch, NodeKey, "decrypt")
    applied = count_calls(monkeypatch, History, "apply")
    await talk.say("hi")
    # The last turn's prompt and answer, and this turn's message, or its prompt and answer.
    assert (len(decrypted), len(applied)) == (3, 4)


async def test_what_is_remembered_follows_repair_compaction_and_a_restart(
    sloppy, tmp_path, database
):
    agent = {"id": "a", "provider": "p", "model": "claude-sonnet-4-6", "cwd": str(tmp_path)}
    providers = {"p": sloppy.provider("anthropic")}
    config = Config(providers=providers, agents=[agent | {"tools": []}], database=database)

    @asynccontextmanager
    async def started(talk):
        async with Roost(config) as talk.node:
            yield

    def sent():
        """Gives the latest request's messages, without the marks for the provider's cache."""
        messages = json.loads(sloppy.sent)["messages"]
        return [[block["text"] for block in message["content"]] for message in messages]

    talk = Chat(None)
    async with started(talk):
        await lengthen(talk)
        sloppy.rule = lambda text: error(400, "Refused") if fact(3) in text else None
        assert (await talk.say("repair")).text == "ok" and "left out" in talk.warnings
        sloppy.rule = lambda text: None
        await talk.say("after the repair")
        assert FACT.findall(sloppy.sent) == [fact(n) for n in range(TURNS) if n != 3]

        sloppy.replies.append(error(400, "prompt is too long: 300000 tokens > 200000 maximum"))
        await talk.say("compact")
        await lengthen(talk, 100)
        remembered = sent()
        assert "A summary of our work so far" in sloppy.sent and not is_summary_request(sloppy.sent)
    async with started(talk):
        await talk.say("after the restart")
    assert sent()[: len(remembered)] == remembered and len(sent()) == len(remembered) + 2


def test_a_replica_sees_what_another_stored_even_under_the_same_numbers():
    here, there = (Checkpoints(NodeKey(bytes(32))) for _ in range(2))

    def add(connection, name, count):
        for number in range(count):
            there.add(connection, "s", "r", json.dumps({name: number}).encode())
        return [{name: number} for number in range(count)]

    with create_engine("sqlite://", poolclass=NullPool).begin() as connection:
        checkpoints.create(connection)
        for name, count in [
            ("a", MIN_ENTRIES),
            ("b", MIN_ENTRIES),
            ("c", 3 * MIN_ENTRIES),
            ("d", 0),
        ]:
            there.clear(connection, "s")
            stored = add(connection, name, count)
            assert here.entries(connection, "s") == here.entries(connection, "s") == stored
            if name != "a":
                stored += add(connection, "later", 2)
                assert here.entries(connection, "s") == stored


async def test_a_runtime_that_changes_its_checkpoints_gets_the_stored_ones_next_time():
    class Careless:
        async def run(self, turn, context):
            marks = [entry["marks"].pop() for entry in turn.checkpoints]
            await context.checkpoint({"marks": [len(marks)]})
            await context.checkpoint({"marks": [len(marks) + 1]})
            yield Assistant(message=Message(role="assistant", content=[Text(text=str(marks))]))

    async with Roost(Config(agents=[Agent(id="a", runtime=Careless())])) as node:
        talk = Chat(node)
        await lengthen(talk)
        assert (await talk.say("hi")).text == str(list(range(2 * TURNS)))


async def test_a_turn_does_not_write_the_earlier_images_again(start, tmp_path):
    talk, paths = Chat(await start(tools=[])), [tmp_path / f"{n}.png" for n in range(4)]
    for seed, path in enumerate(paths):
        noise = random.Random(seed).randbytes(3 * 500**2)
        PIL.Image.frombytes("RGB", (500, 500), noise).save(path)
        await talk.say("Look", attachments=[path])
    process, written = psutil.Process(), []
    for _ in range(3):  # In one of them SQLite may move its log into the database.
        before = process.io_counters().write_bytes
        assert (await talk.say("And now?")).text == "ok"
        written.append(process.io_counters().write_bytes - before)
    assert min(written) < 1_000_000


def test_remembered_histories_stay_within_their_memory():
    def entries(size):
        texts = ({"type": "text", "text": "x" * (size // MIN_ENTRIES)} for _ in range(MIN_ENTRIES))
        messages = ({"role": "user", "content": [text]} for text in texts)
        return [{"kind": "prompt", "run": "r", "message": message} for message in messages]

    histories = Histories()
    tracemalloc.start()
    try:
        histories.of("huge", entries(MAX_SESSION_BYTES))
        assert tracemalloc.get_traced_memory()[0] < 100_000
        for number in range(40):
            histories.of(str(number), entries(2**21))
        assert 2**21 < tracemalloc.get_traced_memory()[0] < MAX_BYTES
    finally:
        tracemalloc.stop()
