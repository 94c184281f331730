"""Chats, streams, goes on, asks for a structured answer and stops, with OpenAI's Agents SDK."""

import asyncio
import json

from agents import Agent, Runner, set_tracing_disabled
from pydantic import BaseModel, Field


class Person(BaseModel):
    name: str
    age: int = Field(ge=0)


STRUCTURED = '[[say {"name": "Ada", "age": -1} ]] [[again]] [[say {"name": "Ada", "age": 36} ]]'


async def deltas(run):
    async for event in run.stream_events():
        if event.type == "raw_response_event" and event.data.type == "response.output_text.delta":
            yield event.data.delta


async def main():
    set_tracing_disabled(True)  # It would send each trace, with the token, to OpenAI.
    agent = Agent(name="Helper", instructions="Be brief.", model="a")
    first = await Runner.run(agent, "[[say hello]]")
    seen = {"chat": first.final_output}
    seen["stream"] = "".join(
        [one async for one in deltas(Runner.run_streamed(agent, "[[stream 3 0]]"))]
    )
    history = [*first.to_input_list(), {"role": "user", "content": "[[count]]"}]
    seen["continue"] = (await Runner.run(agent, history)).final_output
    typed = await Runner.run(agent.clone(output_type=Person), STRUCTURED)
    seen["structured"] = typed.final_output.model_dump()
    slow = Runner.run_streamed(agent, "[[stream 100000 20]]")
    async for _ in deltas(slow):
        slow.cancel()
    print(json.dumps(seen))


asyncio.run(main())
