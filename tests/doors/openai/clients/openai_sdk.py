"""Chats, streams, goes on, asks for a structured answer and stops, with the `openai` package."""

import json

from openai import OpenAI
from pydantic import BaseModel, Field


class Person(BaseModel):
    name: str
    age: int = Field(ge=0)


STRUCTURED = '[[say {"name": "Ada", "age": -1} ]] [[again]] [[say {"name": "Ada", "age": 36} ]]'
responses = OpenAI().responses

first = responses.create(model="a", input="[[say hello]]")
seen = {"chat": first.output_text}
with responses.stream(model="a", input="[[stream 3 0]]") as stream:
    seen["stream"] = "".join(one.delta for one in stream if one.type.endswith("output_text.delta"))
seen["continue"] = responses.create(
    model="a", input="[[count]]", previous_response_id=first.id
).output_text
parsed = responses.parse(model="a", input=STRUCTURED, text_format=Person)
seen["structured"] = parsed.output_parsed.model_dump()
slow = responses.create(model="a", input="[[stream 100000 20]]", background=True)
responses.cancel(slow.id)
print(json.dumps(seen))
