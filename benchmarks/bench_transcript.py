"""The largest page of a transcript with long messages, beside the limit of 256 KiB. Goal: 1.

A session has six messages and six answers of 75 kB. The client reads all its pages, with
`limit=1000`.
"""

import asyncio
import json

from benchmarks.harness import report
from benchmarks.servers import Conversation, Roost, serving

from support.model import ScriptedModel

TURNS = 6
TEXT = "語" * 25_000  # Each takes three bytes.


async def measure(model):
    async with serving(Roost(), model) as (_, http):
        await (session := Conversation(Roost(), http)).talk(TURNS, TEXT)
        sizes, answers, query = [], 0, {"limit": 1000}
        while query.get("before", "") is not None:
            async with http.get(f"/v1/sessions/{session.id}/transcript", params=query) as response:
                page = json.loads(body := await response.read())
            sizes.append(len(body))
            answers += sum(entry["type"] == "assistant" for entry in page["entries"])
            query["before"] = page["older"]
        assert answers == TURNS
        return max(sizes) / 1024


def main():
    model = ScriptedModel()
    try:
        report({"Largest page": [{"KiB": asyncio.run(measure(model))}], "Limit": [{"KiB": 256}]})
    finally:
        model.stop()
