import json
from pathlib import Path

import jsonschema
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from ruamel.yaml import YAML

from roost.config.schema import schema
from roost.core.errors import ConfigError

DOCS = Path(__file__).parents[2] / "docs"
SAMPLE = """\
server: {host: 0.0.0.0, port: 3100}
cors: {origins: ["https://shop.example"]}
logging: {level: warn}
auth: {apiKey: second-token}
x-shared: &shared
  maxTurns: 20
  permissionMode: bypass
agents:
  - <<: *shared
    id: 翻译
    name: Café
    runtime: http-api
    maxTurns: 5
    sandbox: off
    thinking: {type: enabled, budgetTokens: 2000}
    systemPrompt: |
      Be brief.
      Keep ${HOME} as it is.
    env: {VERSION: 1.10, MASK: 0755, CI: true, DAY: 2026-01-02}
    mcpServers:
      files: {type: stdio, command: files, args: [--port, 8080]}
      env: {url: "https://mcp.example/mcp", timeoutSeconds: 5}
"""


def agent_with(*lines):
    return "agents:\n  - id: a\n" + "".join(f"    {line}\n" for line in lines)


def test_values_mean_what_was_typed(loaded):
    agent = loaded(SAMPLE).agents["翻译"].agent
    assert (agent.runtime, agent.sandbox, agent.max_turns) == ("builtin", "off", 5)
    assert agent.permission_mode == "bypassPermissions"
    assert agent.system_prompt == "Be brief.\nKeep ${HOME} as it is.\n"
    assert agent.env == {"VERSION": "1.10", "MASK": "0755", "CI": "true", "DAY": "2026-01-02"}
    assert agent.mcp_servers["files"].args == ["--port", "8080"]
    assert agent.mcp_servers["env"].transport == "http"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_a_file_saved_another_way_gives_the_same_result(loaded, encoding, line_end):
    assert loaded(SAMPLE.replace("\n", line_end).encode(encoding)) == loaded(SAMPLE)


def test_an_empty_setting_takes_its_default(loaded):
    agent = loaded("providers:\n" + agent_with("mcpServers:", "maxTurns:")).agents["a"].agent
    assert (agent.mcp_servers, agent.turn_limit) == ({}, 50)


def test_null_turns_the_merging_of_deltas_off(loaded):
    config = loaded("retention: {deltasDays: null}\n" + agent_with("maxTurns: 3")).config
    assert config.retention.deltas_days is None


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ("maxturn: 3", "Did you mean `maxTurns`?"),
        ("max_turns: 3", "Did you mean `maxTurns`?"),
        ("tols:", "Did you mean `tools`?"),
        ("maxTurns: false", "whole number"),
        ('maxTurns: "3"', "without quotes"),
        ("maxTurns: 0", "greater than 0"),
        ("timeoutSeconds: .inf", "finite"),
        ("sandbox: false", "auto, required, off"),
        ('sharedSession: "false"', "true or false"),
        ("sharedSession: no", "true or false"),
        ("permissionMode: acceptedits", "Did you mean `acceptEdits`?"),
        ("tools:", "Write [] for none"),
        ("tools: Read", "must be a list"),
        ("tools: [7]", "must be text"),
        ("model: 4.1", "Put it in quotes"),
        ("provider: antropic", "Did you mean `anthropic`?"),
        ("runtime: 3", "must be a name"),
        ("id: b", "already set on line 2"),
        ("hooks: {}", "agent_config.py"),
        ("mcpServers: {x: {transport: sse}}", "needs `url`"),
        ("mcpServers: {x: {type: sse, transport: http}}", "disagree"),
        ("mcpServers: {x: {comand: y}}", "Did you mean `command`?"),
        ("systemPrompt: !!python/name:os.getcwd [a]", "must be text"),
        ("systemPrompt: !include a.md", "tags are not supported"),
        ('cwd: "a\\0"', "no character"),
        ('cwd: "C:\\work"', "single quotes"),
        ("env: {A: ${B}}", "quote a variable"),
        ("description: Note: this", "quote text"),
    ],
)
def test_a_fault_is_named_with_its_line_and_a_remedy(refusal, line, advice):
    message = refusal(agent_with(line))
    assert message.startswith("agents.yaml:3: ")
    assert advice in message


@pytest.mark.parametrize(
    ("content", "line", "cause"),
    [
        ("", 1, "empty"),
        ("- id: a", 1, "needs `agents:`"),
        ("server: {}", 1, "agents: missing"),
        ("agents: []", 1, "at least one"),
        (r'a: "\UFFFFFFFF"', 1, "escapes"),
        ("agents:\n\t- id: a", 2, "tab"),
        ("agents:\n  - id: a\nmodel: m", 3, "Indent it under an agent"),
        ("agents:\n  - id: a\n  - id: A", 3, "has this id too"),
        ("agents: [{id: a}]\n---\nagents: []", 2, "`---`"),
        ("```yaml\nagents: []\n```", 1, "Remove the ```"),
        ('agents: [{\n  // the first\n  "id": "a"}]', 3, "comment with #"),
        ("agents:\n  - id: café".encode("cp1252"), 2, "Save the file as UTF-8"),
        (agent_with("systemPrompt: a", "systemPromptFile: b"), 2, "Keep one"),
        (agent_with("workspace: clone"), 2, "needs `cwd`"),
        ("providers: {local: {preset: ollama}}\n" + agent_with(), 1, "reserved"),
        ("providers: {w: {api: openai}}\n" + agent_with(), 1, "both `api` and `baseUrl`"),
        ("providers: {w: {api: openai, baseUrl: a.example}}\n" + agent_with(), 1, "https://"),
    ],
)
def test_a_broken_file_names_its_cause(refusal, content, line, cause):
    message = refusal(content)
    assert message.startswith(f"agents.yaml:{line}: ")
    assert cause in message


@pytest.mark.parametrize("name", ["", "a/b", "a\\b", "a:b", ".a", "a\n", "a?b", " a", "a" * 129])
def test_an_id_must_be_safe_in_a_route_and_as_a_folder(refusal, name):
    assert "agents[0].id: " in refusal(json.dumps({"agents": [{"id": name}]}))


def test_an_a2a_agent_needs_an_address_and_takes_nothing_that_cannot_hold(refusal):
    assert "`url`" in refusal(agent_with("runtime: a2a"))
    remote = ("runtime: a2a", "a2a: {url: 'http://127.0.0.1:9'}")
    assert "cannot hold for runtime a2a" in refusal(agent_with(*remote, "tools: []"))


def test_faults_come_together_in_order_and_up_to_a_count(refusal):
    lines = refusal(agent_with("maxTurns: x", "runtime: nope", "modle: m")).splitlines()
    assert [line.split(":")[1] for line in lines] == ["3", "4", "5"]
    many = refusal("agents:\n" + "".join(f"- {{id: a{n}, maxTurns: x}}\n" for n in range(30)))
    assert many.splitlines()[20:] == ["... and 10 more."]


@pytest.mark.parametrize(
    "written",
    [
        "apiKey: [KEY]",
        "apiKey: *KEY",
        "apiKey: !KEY",
        'apiKey: "KEY',
        "apikey: KEY",
        "apiKey:KEY",
        "apiKey=KEY",
        "apiKey: a, KEY",
        "apiKey: KEY, apiKey: KEY",
        "api: KEY",
        "baseUrl: KEY",
    ],
)
def test_no_error_shows_a_key(refusal, written):
    provider = written.replace("KEY", "sk-live-4f9a77c2e1")
    assert "4f9a77" not in refusal(
        f"providers: {{w: {{preset: xai, {provider} }}}}\n{agent_with()}"
    )


def test_an_error_carries_no_escape_code_from_the_file(refusal):
    message = refusal('providers: {"\\e[2J": {}}\n' + agent_with())
    assert "providers.\\x1b[2J: " in message


def doubling(template):
    rows = [template.format(n=n + 1, last=n) for n in range(25)]
    return "x-0: &a0 {k: v}\n" + "\n".join(rows)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("content", "limit"),
    [
        (doubling("x-{n}: &a{n} [*a{last}, *a{last}]"), "100,000 values"),
        (doubling("x-{n}: &a{n} {{<<: [*a{last}, *a{last}]}}"), "100,000 values"),
        (f"x-a: &a {'a' * 10_000}\nx-b: [{'*a, ' * 2000}]", "characters"),
        ("a: " + "[" * 100_000, "32 deep"),
        ("a: &a [*a]", "refers to itself"),
        ("a: &a {<<: *a}", "refers to itself"),
        ("#" * 2_000_000, "1 MiB"),
    ],
    ids=["aliases", "merges", "text", "nesting", "cycle", "merge cycle", "size"],
)
def test_a_file_past_a_limit_is_refused(refusal, content, limit):
    assert limit in refusal(content)


SCRAPS = [
    *"\t\n:-[]{}&*!|>'\"%\\?\0",
    "<<: ",
    "!!int ",
    "!!bool ",
    "~",
    "${",
    "0x",
    "0o",
    "_",
    "\\U",
]


@pytest.mark.slow
@settings(max_examples=200, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.integers(0, len(SAMPLE)), st.integers(0, 30), st.lists(st.sampled_from(SCRAPS), max_size=3)
)
def test_a_mangled_file_loads_or_gets_an_error_with_a_line(loaded, folder, at, cut, scraps):
    try:
        assert loaded(SAMPLE[:at] + "".join(scraps) + SAMPLE[at + cut :]).agents
    except ConfigError as error:
        assert str(error).removeprefix(f"{folder}/agents.yaml:")[0].isdigit()


def test_the_published_schema_is_current():
    published = json.loads((DOCS / "agents.schema.json").read_text())
    assert published == schema(), "Run scripts/docs."


def test_the_schema_and_the_loader_accept_the_manuals_examples(loaded):
    blocks = (DOCS / "reference" / "configuration.md").read_text().split("```yaml\n")[1:]
    assert blocks
    for text in [SAMPLE.replace("2026-01-02", "x"), *(block.split("```")[0] for block in blocks)]:
        jsonschema.validate(YAML(typ="safe").load(text), schema())
        assert loaded(text).agents


@pytest.mark.slow
@pytest.mark.parametrize("line", ["hooks: {}", "maxTurns: false", "max_turns: 1", "tools: [1]"])
def test_the_schema_refuses_what_the_loader_does(line):
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(YAML(typ="safe").load(agent_with(line)), schema())


@pytest.mark.parametrize(
    ("entry", "advice"),
    [
        ("bash", "`Bash`"),
        ("Wrte", "`Write`"),
        ("'Bash(rm:*'", "is spelt like"),
        ("'Write(src/**)'", "`Edit(src/**)`"),
        ("'WebFetch(https://example.com)'", "domain:"),
        ("'Read(../a)'", "no `..`"),
        ("'Skill(tea)'", "take a rule"),
        ("'Bash, Edit'", "comma"),
    ],
)
def test_a_rule_that_could_match_no_tool_is_an_error(refusal, entry, advice):
    message = refusal(agent_with() + f"    disallowedTools: [{entry}]")
    assert "disallowedTools" in message
    assert advice in message
