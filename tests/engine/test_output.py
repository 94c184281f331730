"""Structured answers: a run's output meets its schema, or the run fails."""

import json

import pytest

from support.model import call, take_refusals
from support.server import module_server, notices, until

PERSON = {
    "type": "object",
    "properties": {
        "name": {"type": "string", "pattern": "^(?!x)[A-Za-z]+$"},
        "age": {"$ref": "#/$defs/age"},
        "tags": {"type": ["array", "null"], "items": {"enum": ["a", "b"]}, "maxItems": 2},
    },
    "required": ["name", "age", "tags"],
    "$defs": {"age": {"type": "integer", "minimum": 0}},
}
ADA = {"name": "Ada", "age": 36, "tags": None}
# An agent for each: the API, its preset, the model, and whether the provider is sent a schema.
MODELS = {
    "claude": ("anthropic", None, "claude-sonnet-4-6", True),
    "old-claude": ("anthropic", None, "claude-sonnet-4-0", False),
    "chat": ("openai", None, "gpt-4.1", True),
    "responses": ("openai-responses", None, "gpt-5.5", True),
    "gemini": ("gemini", None, "gemini-3.5-flash", True),
    "old-gemini": ("gemini", None, "gemini-2.5-flash", False),
    "deepseek": ("openai", "deepseek", "deepseek-flash", False),
    "ollama": ("openai", "ollama", "qwen3", False),
}


def say(value):
    return f"[[say {json.dumps(value)} ]]"


@pytest.fixture(scope="module")
def server(tmp_path_factory, scripted_model):
    providers = {
        name: scripted_model.provider(api, **({"preset": preset} if preset else {}))
        for name, (api, preset, _, _) in MODELS.items()
    }
    agents = [
        *({"id": name, "provider": name, "model": row[2]} for name, row in MODELS.items()),
        {"id": "a", "allowedTools": ["Bash"], "cwd": ".", "maxTurns": 4},
        {"id": "typed", "outputSchema": PERSON},
        {"id": "lead", "delegates": ["a"]},
        {"id": "relayed", "provider": "deepseek", "model": "gpt-4.1"},
        {"id": "command", "runtime": "command", "command": "sh", "cwd": "."}
        | {"args": ["-c", "echo ran >> command; head -1"], "permissionMode": "bypassPermissions"},
    ]
    yield from module_server(tmp_path_factory, scripted_model.config(*agents, providers=providers))


def ended(server, agent, message, schema=PERSON):
    return server.wait(server.submit(agent, message, outputSchema=schema))


@pytest.mark.parametrize("agent", MODELS)
def test_a_provider_is_sent_as_much_of_the_schema_as_it_takes(server, model, agent):
    for schema in (PERSON, PERSON | {"required": ["name"]}):
        assert ended(server, agent, say(ADA), schema)["output"] == ADA
        assert model.requests()[-1]["has_schema"] == MODELS[agent][3]


@pytest.mark.parametrize(
    ("schema", "value"),
    [
        ({"type": "array", "items": PERSON | {"properties": {}}}, [ADA]),
        ({"type": "object", "additionalProperties": {"type": "integer"}}, {"a": 2**70}),
        ({"type": "object", "properties": {"next": {"$ref": "#"}}}, {"next": {"next": {}}}),
        ({"type": "boolean"}, False),
    ],
)
def test_a_schema_that_no_provider_can_express_still_holds(server, model, schema, value):
    assert ended(server, "responses", say(value), schema)["output"] == value
    assert not model.requests()[-1]["has_schema"]


def test_a_provider_that_refuses_the_schema_is_asked_without_it(server, model):
    assert ended(server, "relayed", say(ADA))["output"] == ADA
    assert len(take_refusals()) == 1


def test_a_wrong_answer_is_asked_for_again_and_no_work_is_repeated(server):
    script = call("Bash", command="echo x >> once") + say(ADA | {"age": -1})
    run = ended(server, "a", f"{script} [[again]] [[say Sure:\n```json\n{json.dumps(ADA)}\n```]]")
    assert (run["state"], run["output"]) == ("completed", ADA)
    [warning] = notices(server.events(run))
    assert "At /age: -1 is less than the minimum" in str(warning)
    assert (server.folder / "once").read_text() == "x\n"
    later = server.run("a", "[[say free text]]", sessionId=run["sessionId"])
    assert (later["text"], later["output"]) == ("free text", None)


def test_a_crash_while_the_agent_is_asked_again_loses_nothing(server):
    held = call("Bash", command="touch held; sleep 600")
    run = server.submit("a", f"[[say No.]] [[again]] {held} {say(ADA)}", outputSchema=PERSON)
    until((server.folder / "held").exists)
    server.kill()
    run = server.start().wait(run)
    assert (run["output"], run["numTurns"]) == (ADA, 3)


def test_a_run_whose_answers_all_miss_fails_and_keeps_its_text(server):
    run = ended(server, "a", "[[say I would rather not.]]")
    assert (run["state"], run["code"], run["output"]) == ("failed", "output_invalid", None)
    assert (run["text"], run["numTurns"]) == ("I would rather not.", 3)
    busy = ended(server, "a", call("Bash", command="true") * 3)
    assert busy["code"] == "max_turns"


def test_a_command_is_checked_and_never_run_again(server):
    (server.folder / "command").write_text("")
    assert ended(server, "command", json.dumps(ADA))["output"] == ADA
    assert ended(server, "command", "prose")["code"] == "output_invalid"
    assert (server.folder / "command").read_text() == "ran\n" * 2


def test_a_run_has_its_own_schema_or_else_the_agents(server):
    assert server.run("typed", say(ADA))["output"] == ADA
    assert ended(server, "typed", say(7), {"type": "integer"})["output"] == 7


def test_a_task_gives_its_output_to_an_agent_and_over_mcp(server):
    task = {"alias": "a", "task": say(ADA), "output_schema": PERSON}
    run = server.run("lead", call("send_task", **task))
    assert json.loads(run["text"].removeprefix("result: "))["output"] == ADA
    assert ended(server, "lead", f"send task to a: {say(ADA)}")["output"] == ADA
    body = {"jsonrpc": "2.0", "id": 1, "method": "tools/call"}
    body["params"] = {"name": "send_task", "arguments": task}
    accept = {"Accept": "application/json, text/event-stream"}
    with server.open("POST", "/mcp", body, accept) as response:
        result = json.loads(response.read().decode().partition("data:")[2])["result"]
    assert json.loads(result["content"][0]["text"])["output"] == ADA


def test_the_command_line_prints_only_the_output(server, tmp_path):
    (path := tmp_path / "person.json").write_text(json.dumps(PERSON))
    script = f"[[say No.]] [[again]] {say(ADA)}"
    done = server.roost("run", "-a", "a", "--output-schema", str(path), script)
    assert json.loads(done.stdout) == ADA


def nested(levels):
    return {"items": nested(levels - 1)} if levels else {}


DOUBLING = {f"d{n}": {"allOf": [{"$ref": f"#/$defs/d{n + 1}"}] * 2} for n in range(60)}


@pytest.mark.parametrize(
    ("schema", "words"),
    [
        ({"type": "thing"}, "not a valid JSON Schema"),
        ({"$schema": "urn:example:mine"}, "not a valid JSON Schema"),
        ([], "must be an object"),
        (nested(21), "20 levels"),
        (nested(200), "levels"),
        ({"description": "x" * 100_000}, "100,000 characters"),
        ({"$ref": "#/$defs/missing"}, "fetches nothing"),
        ({"$ref": "#"}, "circle"),
        ({"$ref": "#/$defs/d0", "$defs": DOUBLING | {"d60": {}}}, "multiply"),
        ({"pattern": "^(a*)*\\1$"}, "backreference"),
        ({"pattern": "((a{1000}){1000}){1000}"}, "repeats too much"),
    ],
)
def test_a_bad_schema_is_refused_before_any_run(server, model, schema, words):
    reply = server.post("/v1/agents/a/runs", {"message": "hi", "outputSchema": schema})
    assert reply.status == 400 and words in reply.body["error"]
    assert model.requests() == []


def test_a_reference_to_an_address_or_a_file_is_refused_and_not_followed(server, model, tmp_path):
    (path := tmp_path / "schema.json").write_text("{}")
    for address in (f"{model.url}/models", path.as_uri()):
        for schema in ({"items": {"$ref": address}}, {"$schema": address}):
            body = {"message": "hi", "outputSchema": schema}
            assert server.post("/v1/agents/a/runs", body).status == 400
    assert model.requests() == []


@pytest.mark.parametrize(
    ("schema", "answer"),
    [
        ({"pattern": "^(a+)+$"}, '"' + "a" * 100 + '!"'),
        ({"pattern": "^((?=a)a+)+$"}, '"' + "a" * 100 + '!"'),
        ({"anyOf": [{"type": "array", "items": {"$ref": "#"}}] * 2}, "[ " * 50 + "1" + " ]" * 50),
    ],
)
def test_an_answer_that_would_take_years_to_check_fails_the_run(server, schema, answer):
    run = ended(server, "command", answer, schema)
    assert run["code"] == "output_invalid"
