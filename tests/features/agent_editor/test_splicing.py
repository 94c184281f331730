"""Edits of a YAML document change what was asked for, and nothing else."""

import copy
import json
import random
import re
from pathlib import Path

import pytest

from roost.config.loading import document
from roost.core.errors import RoostError
from roost.features.agent_editor.splicing import spliced

BLOCK = """\
# The team.
x-base: &base
  maxTurns: 9   # plenty
agents:
  # Writes.
  - id: writer   # the first
    model: 'small'   # cheap
    description:
    systemPrompt: |   # its voice
      Be brief.

      Be kind.
        # after the prompt
    allowedTools:
      # reading
      - Read
      - Grep   # fast
    budget: {dayUsd: 5, runUsd: 1}   # tight
    env:
      HOME_PAGE: ${PAGE:-none}

  - {id: flow, tools: [Read, Edit]}   # one line
  - name: Ünï 😀
    <<: *base
    id: heir
# The end.
timezone: UTC
"""
FLUSH = "agents:\n- id: a\n  tools:\n  - Read\n- id: b\n  name: >\n    folded\n    text"
DOCUMENTS = {
    "block": BLOCK,
    "crlf with a bom": "\ufeff" + BLOCK.replace("\n", "\r\n"),
    "flush with no last line end": FLUSH,
    "json": json.dumps({"agents": [{"id": "a", "tools": ["Read"]}, {"id": "b"}]}, indent=1),
    "flow with comments": "agents: [\n  {id: a, # one\n   name: A}, # two\n  {id: b},\n]\n",
}
TEXTS = ["plain", "a, b", "a: b", "#x", "true", "1.10", "null", "", " lead", "two\nlines", "end\n"]
TEXTS += ["${X}", "q\"'\\", "tab\there\nx ", "\u2028😀", "*star", "Bash(git status:*)", "a\r\nb"]
TEXTS += [" a\nb", "a\n\n", "x\n# y\n---\nz", "e3", "-", "off"]


def data_of(text):
    return document.parse(Path(), text.encode())[0]


def edited(text, change):
    after = copy.deepcopy(before := data_of(text))
    change(after["agents"])
    return spliced(text, before, after)


@pytest.mark.parametrize(
    ("change", "old", "new"),
    [
        (lambda a: a[0].update(model="big"), "'small'   # cheap", "big   # cheap"),
        (lambda a: a[0].update(description="Hi"), "description:", "description: Hi"),
        (
            lambda a: a[0].update(model="a\nb"),
            "'small'   # cheap",
            "|-   # cheap\n      a\n      b",
        ),
        (lambda a: a[0]["budget"].update(dayUsd=7.5), "dayUsd: 5", "dayUsd: 7.5"),
        (lambda a: a[0]["budget"].pop("runUsd"), ", runUsd: 1", ""),
        (lambda a: a[0]["allowedTools"].append("Glob"), "# fast\n", "# fast\n      - Glob\n"),
        (lambda a: a[0]["allowedTools"].remove("Read"), "      - Read\n", ""),
        (lambda a: a[0].update(memory=True), ":-none}\n", ":-none}\n    memory: true\n"),
        (lambda a: a[1].update(name="F"), "Edit]}", "Edit], name: F}"),
        (lambda a: a[2].update(maxTurns=3), "heir\n", "heir\n    maxTurns: 3\n"),
        (lambda a: a[2].pop("maxTurns"), "heir\n", "heir\n    maxTurns: null\n"),
        (lambda a: a[2].pop("name"), "name: Ünï 😀\n    ", ""),
        (lambda a: a.pop(1), "  - {id: flow, tools: [Read, Edit]}   # one line\n", ""),
        (lambda a: a.append({"id": "n", "name": "N"}), "heir\n", "heir\n  - id: n\n    name: N\n"),
    ],
)
def test_only_the_changed_part_of_the_text_changes(change, old, new):
    expected = BLOCK.replace(old, new, 1)
    assert edited(BLOCK, change) == expected
    for end in ("\r\n", "\r"):
        assert edited(BLOCK.replace("\n", end), change) == expected.replace("\n", end)


def test_a_change_that_an_anchor_would_spread_is_refused():
    text = "agents:\n  - &a\n    id: a\n    model: m\n  - {<<: *a, id: b}\n"
    for change in (lambda a: a[0].update(model="n"), lambda a: a.pop(0)):
        with pytest.raises(RoostError, match="anchor"):
            edited(text, change)


@pytest.mark.parametrize("name", DOCUMENTS)
def test_any_series_of_edits_reads_back_and_keeps_the_form_of_the_file(name):
    chance = random.Random(name)
    values = [
        lambda: chance.choice(TEXTS),
        lambda: chance.choice(TEXTS),
        lambda: chance.sample(TEXTS, chance.choice([0, 1, 3, 12])),
        lambda: {key: chance.randrange(3) for key in chance.sample(["dayUsd", "runUsd", "z"], 2)},
    ]
    for _ in range(6):
        text = DOCUMENTS[name]
        for step in range(5):
            after = copy.deepcopy(before := data_of(text))
            agents = after["agents"]
            agent, roll = chance.choice(agents), chance.random()
            key = chance.choice([*sorted({*agent} - {"id", "maxTurns", "env"}), "name", "tools"])
            if roll < 0.1 and len(agents) > 1:
                agents.remove(agent)
            elif roll < 0.2:
                agents.append({"id": f"new{step}", key: chance.choice(values)()})
            elif roll < 0.4:
                agent.pop(key, None)
            else:
                agent[key] = chance.choice(values)()
            text = spliced(text, before, after)
            assert data_of(text) == after
            assert text.endswith("\n") == DOCUMENTS[name].endswith("\n")
            assert ("# The end." in text) == ("# The end." in DOCUMENTS[name])
            assert "crlf" not in name or not re.search("(?<!\r)\n", text)
            assert name != "json" or json.loads(text) == after
