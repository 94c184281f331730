"""The OpenAI door, through the official client."""

import base64
import json
import time
from concurrent.futures import ThreadPoolExecutor

import httpx2
import openai
import pytest

from support.chats import Chat, assistant, client_of, user
from support.model import call
from support.server import until

PNG = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="  # noqa: E501
IMAGE = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{PNG}"}}
TOOL = {"type": "function", "function": {"name": "f"}}


@pytest.fixture(scope="module")
def client(server):
    with client_of(server) as client:
        yield client


def told(server, chat):
    """The last message that the agent was given."""
    said = server.get(f"/v1/sessions/{chat.session}")["messages"]
    last = [message for message in said if message["sender"]][-1]
    return "".join(block.get("text", "") for block in last["content"])


def held(name):
    """A call that notes its start, and goes on once the file NAME.go is there."""
    return call("Bash", command=f"echo x >> {name}; until [ -e {name}.go ]; do sleep 0.02; done")


def test_models_are_the_agents_that_the_caller_can_use(server, client):
    assert {"a", "team:t"} < {model.id for model in client.models.list()}
    assert client.models.retrieve("a").name == "Ada"
    member = client_of(server.user("mia", team="member", default="viewer"))
    assert [model.id for model in member.models.list()] == ["team:t"]
    assert Chat(member, "team:t").say("[[say hello]]") == "hello"


def test_an_answer_is_the_same_streamed_or_whole_and_has_usage(server, client):
    prompt, chat = call("Bash", command="echo hi") + "[[stream 5 0]]", Chat(client, "a")
    whole = chat.send(prompt, temperature=0.2, max_tokens=9, tools=[TOOL], extra_body={"new": 1})
    run, message = server.get(f"/v1/runs/{chat.run}"), whole.choices[0].message
    assert (message.content, whole.choices[0].finish_reason) == ("w0 w1 w2 w3 w4 ", "stop")
    assert message.reasoning_content == 'Bash {"command": "echo hi"}'
    assert whole.usage.prompt_tokens == run["usage"]["input_tokens"] > 0
    assert whole.usage.completion_tokens == run["usage"]["output_tokens"] > 0

    options = {"stream_options": {"include_usage": True}}
    with client.chat.completions.stream(model="a", messages=[user(prompt)], **options) as stream:
        streamed = stream.get_final_completion()
    assert streamed.choices[0].message.content == message.content
    assert streamed.choices[0].message.reasoning_content == message.reasoning_content
    assert streamed.usage.completion_tokens == whole.usage.completion_tokens


def test_images_and_files_reach_the_model_and_outlast_an_edit(server, client, model):
    notes = base64.b64encode(b"the key is under the mat").decode()
    document = {"type": "file", "file": {"filename": "notes.txt", "file_data": notes}}
    chat = Chat(client, "a")
    chat.say([IMAGE, document])
    assert model.requests()[-1]["has_image"] and "under the mat" in told(server, chat)
    edited = Chat(client, "a", [chat.messages[0], assistant("something else")])
    edited.say("and now?")
    assert edited.session != chat.session
    assert model.requests()[-1]["has_image"] and "under the mat" in told(server, edited)


def test_a_history_continues_its_session_however_a_client_tidies_it(server, client):
    chat = Chat(client, "a", [{"role": "system", "content": "It is Monday."}])
    documents = "### Task:\nRespond to the user query.\n<context>tides</context>\n\n"
    chat.say(documents + "[[stream 3 0]] tidy", stream=True)
    session = chat.session
    assert "It is Monday." in told(server, chat) and "tides" in told(server, chat)

    chat.messages[1:] = [
        user([{"type": "text", "text": "[[stream 3 0]] tidy\n"}]),
        assistant("<think>hm</think>\nw0 w1 w2"),
    ]
    assert (chat.say("[[count]]"), told(server, chat)) == ("count=2", "[[count]]")
    chat.messages[0] = {"role": "developer", "content": "It is Tuesday."}
    server.kill()
    server.start()
    assert (chat.say("[[count]]", stream=True), chat.session) == ("count=3", session)
    assert "It is Tuesday." in told(server, chat)


def test_an_edit_or_a_regeneration_starts_a_session_with_a_recap(server, client):
    chat = Chat(client, "a")
    chat.say("my word is heron")
    chat.say("[[say second]]")
    again = Chat(client, "a", chat.messages[:2])
    assert again.say("[[count]]") == "count=1"
    assert "user: my word is heron\nassistant: ok\n</recap>" in told(server, again)
    assert "second" not in told(server, again)
    summary = server.get(f"/v1/sessions/{again.session}")["metadata"]["summary"]
    assert summary == "[[count]]"

    edited = Chat(client, "a", [user("my word is crane"), *chat.messages[1:]])
    edited.say("go on")
    assert "crane" in told(server, edited) and "heron" not in told(server, edited)
    # Each branch goes on in its own session.
    sessions = [each.session for each in (chat, again, edited)]
    assert [each.say("[[count]]") for each in (chat, again, edited)] == [
        f"count={n}" for n in (3, 2, 2)
    ]
    assert [each.session for each in (chat, again, edited)] == sessions
    assert len(set(sessions)) == 3

    server.request("DELETE", f"/v1/sessions/{chat.session}")
    assert chat.say("[[say back]]") == "back" and "heron" in told(server, chat)


def test_chats_that_begin_alike_are_never_mixed(server, client):
    def begun(prompt, *chats):
        for chat in chats:
            chat.say(prompt)
        first = [chat.session for chat in chats]
        with ThreadPoolExecutor() as pool:
            list(pool.map(lambda chat: chat.say("next"), chats))
        return first, [chat.session for chat in chats]

    _, then = begun("hello twins", Chat(client, "a"), Chat(client, "a"))
    assert len(set(then)) == 2
    # What a tool returned is in one session only, and the history does not say in which.
    work = call("Bash", command="echo $RANDOM") + "[[say done]]"
    first, then = begun(work, Chat(client, "a"), Chat(client, "a"))
    assert len({*first, *then}) == 4
    told_apart = [
        Chat(client, "a", user="ann"),
        Chat(client, "a", extra_headers={"X-Chat-ID": "1"}),
        Chat(client, "a", extra_headers={"X-OpenWebUI-Chat-Id": "1"}),
        Chat(client_of(server.user("bo", default="member")), "a"),
    ]
    first, then = begun(work, *told_apart)
    assert first == then


def test_a_shared_session_gets_no_recap(server, client):
    chat = Chat(client, "shared", [user("old"), assistant("older")])
    chat.say("new")
    assert told(server, chat) == "new"


def test_stop_stops_the_run_and_the_chat_goes_on_in_its_session(server, client):
    chat = Chat(client, "a")
    with chat.send(held("stopped") + "[[say finished]]", stream=True):
        until((server.folder / "stopped").exists)
    run, session = chat.run, chat.session
    assert server.get(f"/v1/runs/{run}?wait=30")["state"] == "cancelled"
    assert (chat.say("[[say next]]"), chat.session) == ("next", session)

    chat = Chat(client, "a")
    with chat.send("[[stream 9000 20]]", stream=True) as stream:
        heard = next(text for chunk in stream if (text := chunk.choices[0].delta.content))
    assert server.wait({"runId": chat.run})["state"] == "cancelled"
    session, chat.messages = chat.session, [*chat.messages, assistant(heard)]
    assert (chat.say("[[say on]]"), chat.session) == ("on", session)


@pytest.mark.slow
def test_a_retry_joins_the_run_of_its_first_try_and_no_older_one(server, client):
    def retried(prompt, first_try):
        class Lossy(httpx2.HTTPTransport):
            def handle_request(self, request):
                if request.headers["x-stainless-retry-count"] != "0":
                    return super().handle_request(request)
                first_try(lambda: super(Lossy, self).handle_request(request))
                raise httpx2.ReadTimeout("lost")

        chat = Chat(client_of(server, http_client=httpx2.Client(transport=Lossy())), "a")
        chat.send(prompt, stream=True).close()
        return chat.run

    def breaks(send):
        response = send()
        runs.append(response.headers["x-run-id"])
        return response

    def times_out(send):
        breaks(send).read()
        server.sql(f"UPDATE runs SET created_at = {time.time() - 600} WHERE id = '{runs[-1]}'")

    runs = []
    assert retried(held("retried"), lambda send: breaks(send).close()) == runs[-1]
    (server.folder / "retried.go").touch()
    assert retried("lost on its way", times_out) == runs[-1]
    # This first try never arrives, so the same question was last asked by someone who is served.
    earlier = Chat(client, "a")
    earlier.say("how is it now?")
    assert retried("how is it now?", lambda send: None) != earlier.run


def test_a_failed_run_is_not_retried_and_costs_the_chat_nothing(server, client):
    with pytest.raises(openai.APIStatusError) as failed:
        Chat(client, "a").say(call("Bash", command="echo x >> failed") + "[[fail 400]]")
    assert (failed.value.status_code, failed.value.code) == (424, "provider_error")
    assert failed.value.request.headers["x-stainless-retry-count"] == "0"
    assert (server.folder / "failed").read_text() == "x\n"

    chat = Chat(client, "a")
    chat.say("before a failure")
    session = chat.session
    with pytest.raises(openai.APIError) as failed:
        chat.say("[[fail 400]]", stream=True)
    assert failed.value.code == "provider_error"
    chat.messages.pop()
    assert (chat.say("[[say well]]"), chat.session) == ("well", session)


def test_an_idempotency_key_makes_one_run(client):
    chats = [Chat(client, "a", extra_headers={"Idempotency-Key": "k"}) for _ in range(2)]
    assert [chat.say("[[say once]]") for chat in chats] == ["once", "once"]
    assert chats[0].run == chats[1].run


def test_nobody_is_asked_unless_the_agent_says_so(server, client):
    write, chat = call("Write", file_path="x", content="x"), Chat(client, "a")
    with pytest.raises(openai.APIStatusError, match="nobody could be asked") as failed:
        chat.say(write)
    assert failed.value.code == "approval_needed"

    chat = Chat(client, "asks")
    with chat.send(write + "[[say written]]", stream=True) as stream:
        approval = server.approval({"runId": chat.run})
        server.decide(approval, "allow_once")
        deltas = [chunk.choices[0].delta.to_dict() for chunk in stream]
    assert approval["approvalId"] in "".join(d.get("reasoning_content", "") for d in deltas)
    assert "".join(delta.get("content", "") for delta in deltas) == "written"


def test_a_request_for_a_title_or_tags_starts_no_work(client, model):
    chat = "USER: Delete the old logs in the shop folder\nASSISTANT: Done."
    task = "### Task:\nName it.\n### Output:\n{}\n<chat_history>\n" + chat + "\n</chat_history>"
    title = "Provide a concise, 5-word-or-less title for the conversation.\n\nUser: Fix it\nAI: ok"
    named = Chat(client, "a").say(task.format('{ "title": "here" }'))
    assert json.loads(named) == {"title": "Delete the old logs in the"}
    assert Chat(client, "a").say(task.format('{ "tags": [] }')) == '{"tags": []}'
    assert Chat(client, "a").say(title, stream=True) == "Fix it"
    assert Chat(client, "talker").say(title) == "Fix it"
    assert model.requests() == []


@pytest.mark.parametrize(
    ("changes", "status", "code", "words"),
    [
        ({"model": "nobody"}, 404, "model_not_found", "not found"),
        ({"model": "poor"}, 429, "budget_exceeded", "runTokens"),
        ({"n": 2}, 400, "unsupported_parameter", "of n "),
        ({"tools": [TOOL], "tool_choice": "required"}, 400, "unsupported_parameter", "own tools"),
        ({"response_format": {"type": "json_schema"}}, 400, "invalid_request", "schema is req"),
        ({"messages": []}, 400, "invalid_request", "messages"),
        ({"messages": [{"role": "king"}]}, 400, "invalid_request", "messages.0.role"),
        ({"messages": [user(" ")]}, 400, "invalid_request", "empty"),
        ({"messages": [user("a"), assistant("b")]}, 400, "invalid_request", "last message"),
        ({"messages": [user("x" * 1_000_001)]}, 413, "too_large", "1,000,000"),
        ({"extra_body": {"messages": [user([0] * 20_001)]}}, 413, "too_large", "20,000"),
        (
            {"messages": [user([{"type": "image_url", "image_url": {"url": "a.png"}}])]},
            400,
            "unsupported_attachment",
            "data: URL",
        ),
        ({"extra_headers": {"Authorization": "Bearer x"}}, 401, "unauthorized", "token"),
    ],
)
def test_errors_have_openais_shape(client, changes, status, code, words):
    with pytest.raises(openai.APIStatusError) as refused:
        client.chat.completions.create(**{"model": "a", "messages": [user("hi")], **changes})
    error = refused.value
    assert (error.status_code, error.code) == (status, code)
    assert words in error.body["message"] and error.type


def test_so_have_the_guards_and_those_in_a_stream(server, client):
    big = server.post("/v1/chat/completions", b"", {"Content-Length": str(2**26)})
    assert (big.status, big.body["error"]["code"]) == (413, "too_large")
    half = b'{"model": "a", "messages": [{"role": "user", "content": "\\ud800"}]}'
    for body in (b"{", half):
        assert server.post("/v1/chat/completions", body).body["error"]["code"] == "invalid_request"
    with pytest.raises(openai.NotFoundError) as missing:
        client.embeddings.create(model="a", input="x")
    assert missing.value.code == "not_found"

    server.user("cy", default="member")
    token = server.post("/v1/tokens", {"user": "cy"}).body
    chat = Chat(client_of(server.holding(token["token"])), "a")
    with chat.send(held("revoked"), stream=True) as stream:
        server.request("DELETE", f"/v1/tokens/{token['tokenId']}")
        with pytest.raises(openai.APIError, match="no longer valid"):
            list(stream)
    (server.folder / "revoked.go").touch()
