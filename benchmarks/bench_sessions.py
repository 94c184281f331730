"""What a turn costs in a long session (goal: 2.5), and in one that holds images (goal: 1.5).

The server is that of `runs`. Each turn has a message and an answer of 60 words, and nothing is
compacted. Turns 481 to 520 of one session alternate, ten at a time, with turns 6 to 15 of four
others. What still grows is the request, which holds the whole history and is written anew for each
call. The first turn after a restart also loads the session whole.

For the disk, one session gets ten images of 1 MB and another gets none. Then they take turns at 20
turns of text. The figure is the kernel's count of the bytes that the server wrote.
"""

import asyncio
import base64
import io
import random

import PIL.Image
from benchmarks.harness import ROUNDS, cpu_seconds, report
from benchmarks.servers import WARM_UP, Conversation, Roost, play, serving

from support.model import ScriptedModel

BLOCKS = 4
BLOCK_TURNS = 10
IMAGES = 10
IMAGE_SIDE = 580  # Of noise, so about 1 MB.
DISK_TURNS = 20


async def cpu_of_turns(server, http):
    """Gives the ms of turns 481 to 520 of one session, and of turns 6 to 15 of four others."""
    long, late, early = Conversation(Roost(), http), 0, 0
    await long.talk(500 - BLOCKS * BLOCK_TURNS // 2)
    for _ in range(BLOCKS):
        await (young := Conversation(Roost(), http)).talk(10 - BLOCK_TURNS // 2)
        before = cpu_seconds(server)
        await young.talk(BLOCK_TURNS)
        between = cpu_seconds(server)
        await long.talk(BLOCK_TURNS)
        early, late = early + between - before, late + cpu_seconds(server) - between
    await long.check_history()
    return [seconds * 1000 / (BLOCKS * BLOCK_TURNS) for seconds in (late, early)]


def image(seed):
    noise = random.Random(seed).randbytes(3 * IMAGE_SIDE**2)
    PIL.Image.frombytes("RGB", (IMAGE_SIDE, IMAGE_SIDE), noise).save(file := io.BytesIO(), "PNG")
    return {"name": f"{seed}.png", "data": base64.b64encode(file.getvalue()).decode()}


async def disk_of_turns(server, http):
    """Gives the kB that a turn of text writes in a session with images, and in one without."""
    sessions = pictures, plain = Conversation(Roost(), http), Conversation(Roost(), http)
    for session in sessions:  # Or the scripted model would count an image's bytes as text.
        await session.answer("[[tokens 20000]]")
    for seed in range(IMAGES):
        await pictures.talk(1, attachments=[image(seed)])
    await plain.talk(IMAGES + DISK_TURNS)  # Meanwhile the images move out of SQLite's log.
    written = dict.fromkeys(sessions, 0)
    for session in sessions * DISK_TURNS:
        before = server.io_counters().write_bytes
        await session.talk(1)
        written[session] += server.io_counters().write_bytes - before
    return [size / 1000 / DISK_TURNS for size in written.values()]


async def measure(model):
    async with serving(Roost(), model) as (server, http):
        await play(Roost(), http, WARM_UP)
        return await cpu_of_turns(server, http), await disk_of_turns(server, http)


def main(rounds=ROUNDS):
    model = ScriptedModel()
    try:
        cpu, disk = zip(*(asyncio.run(measure(model)) for _ in range(rounds)), strict=True)
    finally:
        model.stop()
    for figure, names, taken in [
        ("CPU ms a turn", ("Turn 500", "Turn 10"), cpu),
        ("kB written a turn", ("With images", "Without"), disk),
    ]:
        report({name: [{figure: pair[n]} for pair in taken] for n, name in enumerate(names)})
