"""A mistake in a workflow is an error at load, with its line."""

import subprocess

import pytest

FILE = """\
agents:
  - id: coder
  - {id: mail, runtime: inbox}
  - {id: team, sharedSession: true}
  - {id: cli, runtime: grok-build-cli}
  - id: fix
    runtime: workflow
    cwd: shop
    steps:
      - {id: build, agent: coder, until: scripts/test}
"""


@pytest.fixture(autouse=True)
def shop(folder):
    subprocess.run(["git", "init", "-q", folder / "shop"], check=True)


@pytest.mark.parametrize(
    ("step", "error"),
    [
        ("{id: b, run: x, back: biuld}", ".back: must be the id of this step or of one before it"),
        ("{id: b, run: x, back: c}\n      - {id: c, run: x}", ".back: must be the id of this step"),
        ("{id: b, agent: codr}", ".agent: not an agent of this file in the workflow's namespace"),
        ("{id: b, review: fix}", ".review: fix is a workflow"),
        ("{id: b, agent: mail}", ".agent: mail works outside Roost"),
        ("{id: b, agent: team}", ".agent: team has one shared session"),
        ("{id: b, review: cli}", ".review: runtime grok-build-cli cannot call give_verdict"),
        ("{id: build, run: x}", ".id: steps[0] has this id too"),
        ("{id: b}", ": needs one of `agent`, `run`"),
        ("{id: b, run: x, land: merge}", ": has both `run` and `land`"),
        ("{id: b, run: x, until: y}", ": a step with `run` takes no `until`"),
        ("{id: b, run: ' '}", ".run: "),
        ("{id: b, agent: coder, retryOn: [2]}", ": `retryOn` needs `until`"),
        ("{id: b, agent: coder, untill: x}", ".untill: not a known setting. Did you mean `until`?"),
        ("{id: b, agent: coder, tries: 0}", ".tries: must be greater than or equal to 1"),
        ("{id: b, land: push}", ".land: not a known value"),
        ("{id: b, land: pull-request}", ".land: a pull request needs `repositories"),
    ],
)
def test_a_wrong_step_is_named(refusal, step, error):
    assert f"agents.yaml:11: agents[4].steps[1]{error}" in refusal(f"{FILE}      - {step}\n")


@pytest.mark.parametrize(
    ("lines", "error"),
    [
        ("    model: gpt-5", ":11: agents[4].model: a workflow calls no model"),
        ("    workspace: shared", ":11: agents[4].workspace: a workflow always works in a clone"),
        ("    budget: {dayUsd: 5}", ":11: agents[4].budget: a workflow's budget is for one run"),
        ("    protect: [../x]", ":11: agents[4].protect[0]: must be a path in the repository"),
        ("  - {id: b, protect: [x]}", ":11: agents[5].protect: only `runtime: workflow` takes"),
        (
            "  - {id: b, runtime: workflow}",
            ":11: agents[5].runtime: `runtime: workflow` needs `cwd`",
        ),
        ("  - {id: b, fallback: fix}", ":11: agents[5].fallback: "),
        (
            "      - {id: a, land: branch}\n      - {id: b, land: merge}",
            ":12: agents[4].steps[2].land",
        ),
    ],
)
def test_a_wrong_setting_is_named(refusal, lines, error):
    assert f"agents.yaml{error}" in refusal(f"{FILE}{lines}\n")


def test_cwd_must_be_a_repository(loaded, refusal, folder):
    assert loaded(FILE).agents["fix"].problem is None
    (folder / "shop/src").mkdir()
    for name in ("shop/src", "missing"):
        said = refusal(FILE.replace("cwd: shop", f"cwd: {name}"))
        assert said.startswith(f"agents.yaml:8: agents[4].cwd: {name} is not the top folder")
