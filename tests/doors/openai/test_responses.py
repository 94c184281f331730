"""The Responses format, through the official client."""

import base64
import json

import openai
import pytest
from openai.types.responses import Response, ResponseStreamEvent
from pydantic import TypeAdapter

from support.chats import Chat, assistant, client_of, user
from support.model import call
from support.server import until

PNG = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="  # noqa: E501
COUNT = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}


@pytest.fixture(scope="module")
def client(server):
    with client_of(server, max_retries=0) as client:
        yield client


def run_of(server, response):
    return server.get(f"/v1/runs/{response.id.removeprefix('resp_')}")


def told(server, response):
    events = server.events(run_of(server, response))
    return json.dumps([event for event in events if "sender" in str(event)])


def test_a_response_is_the_same_whole_streamed_and_fetched(server, client):
    asked = {"model": "a", "input": call("Bash", command="echo hi") + "[[stream 3 0]]"}
    whole = client.responses.create(**asked, instructions="Be brief.", metadata={"k": "v"})
    Response.model_validate(whole.to_dict())
    assert (whole.status, whole.output_text) == ("completed", "w0 w1 w2 ")
    assert whole.output[0].summary[0].text == 'Bash {"command": "echo hi"}'
    assert whole.usage.output_tokens == run_of(server, whole)["usage"]["output_tokens"] > 0
    assert "Be brief." in told(server, whole) and whole.metadata == {"k": "v"}
    assert client.responses.retrieve(whole.id, include=["reasoning.encrypted_content"]) == whole
    with pytest.raises(openai.BadRequestError, match="include"):
        client.responses.retrieve(whole.id, include=["message.output_text.logprobs"])

    events = list(client.responses.create(**asked, stream=True))
    kinds = TypeAdapter(ResponseStreamEvent)
    assert [kinds.validate_python(one.to_dict()).sequence_number for one in events] == [
        *range(len(events))
    ]
    deltas = [one.delta for one in events if one.type == "response.output_text.delta"]
    streamed = events[-1].response
    assert "".join(deltas) == streamed.output_text == whole.output_text
    assert list(client.responses.retrieve(streamed.id, stream=True, starting_after=3)) == events[4:]


def test_images_and_files_reach_the_model_and_outlast_a_branch(server, client, model):
    notes = base64.b64encode(b"the key is under the mat").decode()
    parts = [
        {"type": "input_image", "image_url": f"data:image/png;base64,{PNG}", "detail": "auto"},
        {"type": "input_file", "filename": "notes.txt", "file_data": notes},
    ]
    first = client.responses.create(model="a", input=[user(parts)])
    assert model.requests()[-1]["has_image"] and "under the mat" in told(server, first)
    client.responses.create(model="a", input="later", previous_response_id=first.id)
    branch = client.responses.create(model="a", input="instead", previous_response_id=first.id)
    assert run_of(server, branch)["sessionId"] != run_of(server, first)["sessionId"]
    assert model.requests()[-1]["has_image"]
    assert "under the mat" in told(server, branch) and "later" not in told(server, branch)


def test_each_way_to_go_on_stays_in_the_session(server, client):
    system = {"role": "system", "content": "It is Monday."}
    first = client.responses.create(model="a", input=[system, user("by id")], instructions="Hum.")
    second = client.responses.create(model="a", input="[[count]]", previous_response_id=first.id)
    assert second.output_text == "count=2"
    # System messages hold for later responses, and `instructions` do not.
    assert "It is Monday." in told(server, second) and "Hum." not in told(server, second)

    history = [user(call("Bash", command="true"))]
    history += client.responses.create(model="a", input=history).output
    second = client.responses.create(model="a", input=(history := [*history, user("two")]))
    history += [{"type": "item_reference", "id": second.output[0].id}, user("[[count]]")]
    assert client.responses.create(model="a", input=history).output_text == "count=3"


def test_nobody_reads_or_goes_on_from_the_response_of_another(server, client):
    first = client.responses.create(model="a", input="mine")
    other = client_of(server.user("rex", default="member")).responses
    reference = {"type": "item_reference", "id": first.output[0].id}
    for attempt in (
        lambda: other.retrieve(first.id),
        lambda: other.cancel(first.id),
        lambda: other.create(model="a", input="x", previous_response_id=first.id),
        lambda: other.create(model="a", input=[reference, user("x")]),
        lambda: client.responses.create(model="a", input="x", previous_response_id="resp_\0"),
    ):
        with pytest.raises(openai.NotFoundError):
            attempt()


def test_a_background_response_outlasts_its_client_until_it_is_cancelled(server, client):
    begun = client.responses.create(model="a", input="[[say soon]]", background=True)
    until(lambda: client.responses.retrieve(begun.id).output_text == "soon")
    assert client.responses.cancel(begun.id).status == "completed"

    slow = {"model": "a", "input": "[[stream 100000 20]]", "stream": True}
    with client.responses.create(**slow, background=True) as stream:
        kept = next(stream).response
    with client.responses.create(**slow) as stream:
        left = next(stream).response
    until(lambda: client.responses.retrieve(left.id).status == "cancelled")
    assert client.responses.retrieve(kept.id).status == "in_progress"
    assert client.responses.cancel(kept.id).status == "cancelled"


def test_a_failure_is_an_error_in_every_form(client):
    with pytest.raises(openai.RateLimitError):
        client.responses.create(model="poor", input="hi")
    stream = client.responses.create(model="poor", input="streamed", stream=True)
    begun = next(stream).response
    with pytest.raises(openai.APIError, match="runTokens"):
        list(stream)
    failed = client.responses.retrieve(begun.id)
    assert (failed.status, failed.error.code) == ("failed", "budget_exceeded")


def test_a_structured_answer_is_only_its_checked_json_in_both_formats(client):
    script = "[[say Let me look.]]" + call("Bash", command="true") + '[[say {"n": "x"} ]]'
    script += '[[again]] [[say Here: {"n": 1} ]]'
    named = {"name": "count", "schema": COUNT}
    text = {"format": {"type": "json_schema", **named}}
    with client.responses.stream(model="a", input=script, text=text) as stream:
        assert stream.get_final_response().output_text == '{"n": 1}'
    script += " in a chat"
    chat = Chat(client, "a", response_format={"type": "json_schema", "json_schema": named})
    assert chat.say(script, stream=True) == '{"n": 1}'
    later = Chat(client, "a", [user(script), assistant('{"n": 1}')])
    assert later.say("[[count]]") == "count=3" and later.session == chat.session
    with pytest.raises(openai.APIStatusError) as refused:
        Chat(client, "a", response_format={"type": "json_object"}).say("[[say no]]")
    assert (refused.value.status_code, refused.value.code) == (424, "output_invalid")


def part(**fields):
    return {"input": [user([fields])]}


@pytest.mark.parametrize(
    ("changes", "name"),
    [
        ({"temperature": 0}, "temperature"),
        ({"max_output_tokens": 50}, "max_output_tokens"),
        ({"tools": [{"type": "web_search"}]}, "tools"),
        ({"tool_choice": "required"}, "tool_choice"),
        ({"store": False}, "store"),
        ({"conversation": "conv_1"}, "conversation"),
        ({"include": ["message.output_text.logprobs"]}, "include"),
        ({"reasoning": {"effort": "high"}}, "reasoning.effort"),
        ({"text": {"verbosity": "low"}}, "text.verbosity"),
        ({"prompt": {"id": "p"}}, "prompt"),
        ({"extra_body": {"invented": 1}}, "invented"),
        ({"input": [{"type": "function_call_output", "call_id": "c"}]}, "input.0.type"),
        (part(type="input_file", file_id="f"), "input.0.content.0.file_id"),
        (part(type="input_image", image_url="a.png"), "input.0.content.0.image_url"),
        (part(type="input_audio"), "input.0.content.0.type"),
        ({"text": {"format": {"type": "grammar"}}}, "text.format.type"),
        (
            {"text": {"format": {"type": "json_schema", "schema": {"type": 1}}}},
            "text.format.schema",
        ),
        ({"input": []}, "input"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(client, model, changes, name):
    with pytest.raises(openai.BadRequestError) as refused:
        client.responses.create(**{"model": "a", "input": "hi", **changes})
    assert refused.value.param == name and name in refused.value.body["message"]
    assert model.requests() == []
