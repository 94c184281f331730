"""Chats, streams, goes on, asks for a structured answer and stops, with LangChain."""

import json

from langchain_openai import ChatOpenAI
from pydantic import BaseModel, Field


class Person(BaseModel):
    name: str
    age: int = Field(ge=0)


STRUCTURED = '[[say {"name": "Ada", "age": -1} ]] [[again]] [[say {"name": "Ada", "age": 36} ]]'


def try_all(model):
    first = model.invoke("[[say hello]]")
    seen = {"chat": first.text}
    seen["stream"] = "".join(chunk.text for chunk in model.stream("[[stream 3 0]]"))
    seen["continue"] = model.invoke(["[[say hello]]", first, "[[count]]"]).text
    seen["structured"] = model.with_structured_output(Person).invoke(STRUCTURED).model_dump()
    slow = model.stream("[[stream 100000 20]]")
    next(chunk for chunk in slow if chunk.text)
    slow.close()
    return seen


seen = try_all(ChatOpenAI(model="a"))
assert try_all(ChatOpenAI(model="talker", use_responses_api=True)) == seen
print(json.dumps(seen))
