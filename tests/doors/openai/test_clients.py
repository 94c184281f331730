"""The real client libraries, which are given only a base URL and a token."""

from pathlib import Path

import pytest

from support import clients
from support.server import until

PROGRAMS = sorted(Path(__file__).with_name("clients").glob("[a-z]*.*"))


@pytest.mark.clients
@pytest.mark.parametrize("program", PROGRAMS, ids=lambda path: path.stem)
def test_a_client_chats_streams_goes_on_gets_a_structured_answer_and_cancels(server, program):
    person = server.user(program.stem, default="member")
    seen = clients.run(program, OPENAI_BASE_URL=f"{server.url}/v1", OPENAI_API_KEY=person.token)
    assert seen == {
        "chat": "hello",
        "stream": "w0 w1 w2 ",
        "continue": "count=2",
        "structured": {"name": "Ada", "age": 36},
    }

    def states():
        return [run["state"] for run in person.get("/v1/runs?agentId=a")]

    until(lambda: states() == ["cancelled", *["completed"] * 4])
