"""What Open WebUI 0.12 sends. Its prompts are cut down to what marks them."""

import json

import pytest

from support.chats import Chat, client_of, user

PNG = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="  # noqa: E501
IMAGE = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{PNG}"}}
FILES = (
    '<attached_files>\n<file type="file" id="1" url="1" name="tides.txt"/>\n</attached_files>\n\n'
)
DOCUMENTS = (
    "### Task:\nRespond to the user query using the provided context.\n\n"
    '<context>\n<source id="1" name="tides.txt">High water is at noon.</source>\n</context>\n\n'
)


def task(form):
    history = "<chat_history>\nUSER: Tidy the shed\nASSISTANT: Done.\n</chat_history>"
    return f"### Task:\nDo this.\n### Output:\nJSON format: {form}\n### Chat History:\n{history}"


SIDE_REQUESTS = [
    (task('{ "title": "your concise title here" }'), {"title": "Tidy the shed"}),
    (task('{ "tags": ["tag1"] }'), {"tags": []}),
    (task('{ "follow_ups": ["Suggested next message 1"] }'), {"follow_ups": []}),
    (task('{ "queries": ["query1"] }'), {"queries": ["Tidy the shed"]}),
    ("### Task:\nYou are an autocompletion system.\n<text>Tidy the</text>", {"text": ""}),
]


def text(words):
    return {"type": "text", "text": words}


@pytest.mark.parametrize("agent", ["a", "talker"])
def test_a_chat_with_a_document_and_an_image_is_one_session(server, agent):
    person = server.user(f"webui-{agent}", default="member")
    client = client_of(person)
    chat = Chat(client, agent)
    # The documents go before each text part, and only in the newest message.
    chat.say([text(DOCUMENTS + FILES), text(DOCUMENTS + "When?"), IMAGE], stream=True)
    chat.messages[0] = user([text(FILES), text("When?"), IMAGE])
    for turn in (2, 3):
        for prompt, answer in SIDE_REQUESTS:
            assert json.loads(Chat(client, agent).say(prompt)) == answer
        assert chat.say(DOCUMENTS + "[[count]]", stream=True) == f"count={turn}"
        chat.messages[-2] = user("[[count]]")

    [session] = person.get("/v1/sessions")
    assert session["summary"] == "When?" and len(person.get("/v1/runs")) == 3
    first = person.get(f"/v1/sessions/{session['id']}")["messages"][0]["content"]
    assert first[0]["text"].count("High water") == 1 and first[1]["media_type"] == "image/png"
