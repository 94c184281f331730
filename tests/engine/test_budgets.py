"""Budgets are reserved before a model call and settled after it."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from support.databases import on_both
from support.model import call
from support.server import notices, of_type

pytestmark = on_both

# A dollar for 1,000 tokens out, so that a call's estimate of 500 is half a dollar.
PRICES = {"m": {"input": 0, "output": 1000}}
AGENT = {"id": "a", "provider": "priced", "model": "m"}


@pytest.fixture
def priced(serve, model):
    providers = {"priced": model.provider(prices=PRICES)}
    return lambda *agents, **config: serve(*agents, providers=providers, **config)


def model_calls(model):
    """Counts the calls, and not the requests that ask a server on this machine for its window."""
    return [request["method"] for request in model.requests()].count("POST")


@pytest.mark.parametrize("whose", ["agent", "node"])
def test_of_eight_runs_against_a_budget_for_one_call_one_reaches_the_provider(priced, model, whose):
    budget = {"budget": {"dayUsd": 0.75}}
    server = priced(AGENT | budget) if whose == "agent" else priced(AGENT, **budget)
    with ThreadPoolExecutor(8) as pool:
        runs = list(pool.map(lambda _: server.run("a", "[[stream 500 1]]"), range(8)))
    assert sorted(run["code"] or "" for run in runs) == [""] + ["budget_exceeded"] * 7
    assert model_calls(model) == 1
    assert server.get("/v1/usage")["budgets"][0]["spentUsd"] == pytest.approx(0.5)


@pytest.mark.fast
def test_what_a_call_did_not_use_is_given_back(priced):
    server = priced(AGENT | {"budget": {"monthUsd": 0.6}})
    assert [server.run("a", "[[stream 40]]")["code"] for _ in range(4)] == [
        *[None] * 3,
        "budget_exceeded",
    ]


def test_a_warning_comes_at_80_percent_and_deleting_sessions_refunds_nothing(priced):
    server = priced(AGENT | {"budget": {"dayUsd": 1}}, AGENT | {"id": "other"})
    assert notices(server.stream("a", "[[stream 400]]")) == []
    (warning,) = notices(server.stream("a", "[[stream 410]]"))
    assert "dayUsd" in warning
    assert "80%" in warning
    assert "$" not in warning
    for session in server.get("/v1/sessions"):
        server.request("DELETE", f"/v1/sessions/{session['id']}")
    refused = server.stream("a", "hi")
    assert of_type(refused, "result")[0]["subtype"] == "error_max_budget_usd"
    assert notices(refused) == []
    assert "0.81" not in server.run("a", "hi")["error"]  # Others may have spent that.
    assert server.run("other", "hi")["state"] == "completed"


def test_a_run_that_uses_up_a_budget_is_told_that_it_is_all_spent(priced):
    server = priced(AGENT | {"budget": {"runTokens": 20_000}})
    (warning,) = notices(server.stream("a", "[[tokens 30000]]"))
    assert warning.startswith("Agent a's budget runTokens is all spent: 30,00")


def test_a_run_budget_stops_between_calls_and_a_request_cannot_raise_it(priced, model):
    server = priced(AGENT | {"budget": {"runUsd": 0.7}})
    script = "[[stream 300]]" + call("Glob", pattern="*") + "[[say more]]"
    run = server.run("a", script, budget={"runUsd": 100})
    assert (run["code"], run["numTurns"]) == ("budget_exceeded", 1)
    assert server.run("a", "hi", budget={"runTokens": 10})["code"] == "budget_exceeded"
    assert model_calls(model) == 1
    assert server.run("a", "[[count]]", sessionId=run["sessionId"])["text"] == "count=2"


def test_an_unknown_price_is_null_and_takes_no_budget_in_usd(priced):
    server = priced(AGENT | {"model": "mystery"})
    assert server.run("a", "hi")["costUsd"] is None
    metrics = server.get("/v1/metrics")
    assert (metrics["totalCost"], metrics["unpricedCalls"]) == (None, 1)
    reply = server.post("/v1/agents/a/runs", {"message": "hi", "budget": {"runUsd": 1}})
    assert reply.status == 400
    assert "no known price" in reply.body["error"]
