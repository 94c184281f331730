"""`Roost` and `Client` have the same calls, and a program can bring its own runtime."""

import asyncio

import pytest

import roost
from roost import (
    Agent,
    ApprovalRequested,
    Call,
    Client,
    Config,
    Done,
    Error,
    Init,
    Roost,
    RoostError,
)
from support.model import call
from support.server import TOKEN


@pytest.fixture(params=["embedded", "client"])
async def node(request, serve, model):
    if request.param == "client":
        opened = Client(serve({"id": "a"}).url, TOKEN)
    else:
        opened = Roost(Config.model_validate(model.config({"id": "a"})))
    async with opened as node:
        yield node


async def test_run_stream_decide_and_cancel(node):
    first = await node.run("a", "[[say hello]]")
    assert (first.state, first.text) == ("completed", "hello")
    assert (await node.run("a", "[[count]]", session_id=first.session_id)).text == "count=2"
    assert (await node.run("a", "[[fail 400]]")).code == "provider_error"
    bash = call("Bash", command="echo ran")
    assert len((await node.run("a", bash)).denied) == 1

    heard = []
    async for event in node.stream("a", bash * 2, approvals="wait"):
        heard.append(event)
        asked = [each for each in heard if isinstance(each, ApprovalRequested)]
        if event in asked[:1]:
            await node.decide(event.approval_id, "allow_once")
        elif event in asked:
            await node.cancel(heard[0].run_id)
    assert [event.id for event in heard] == list(range(1, len(heard) + 1))
    assert (type(heard[0]), heard[-2].state, type(heard[-1])) == (Init, "cancelled", Done)
    results = [event.result for event in heard if event.type == "tool_result"]
    assert [result.is_error or result.output for result in results] == ["ran", True]

    for agent, options, code in [
        ("nobody", {}, "agent_not_found"),
        ("a", {"permission_mode": "wild"}, "invalid_request"),
        ("a", {"attachments": ["missing.png"]}, "invalid_request"),
    ]:
        with pytest.raises(RoostError) as caught:
            await node.run(agent, "hi", **options)
        assert caught.value.code == code


async def test_a_client_rides_out_a_crash(serve):
    server = serve({"id": "a"})
    heard = []
    async with Client() as client:
        async for event in client.stream("a", "[[stream 50 20]]"):
            heard.append(event)
            if event.id == 5:
                server.kill()
                restarted = asyncio.create_task(asyncio.to_thread(server.start))
    await restarted
    assert [event.id for event in heard] == list(range(1, len(heard) + 1))
    assert heard[-2].state == "completed"


class Counter:
    async def run(self, turn, context):
        if turn.message.text == "break":
            raise KeyError("oops \ud83d")
        verdict = await context.approve(Call(id="1", tool_name="Count", input={}))
        await context.checkpoint({"allowed": verdict.allowed})
        text = str([entry["allowed"] for entry in turn.checkpoints])
        yield roost.Assistant(
            message={"role": "assistant", "content": [{"type": "text", "text": text}]}
        )


async def test_a_runtime_of_ones_own_gets_policy_checkpoints_and_a_clear_crash():
    async with Roost(Config(agents=[Agent(id="a", runtime=Counter())])) as node:
        session = (await node.run("a", "one")).session_id
        await node.run("a", "two", session_id=session, permission_mode="bypass")
        assert (await node.run("a", "three", session_id=session)).text == "[False, True]"
        *_, result, error, _ = [event async for event in node.stream("a", "break")]
    assert (result.code, type(error)) == ("runtime_crashed", Error)
    assert "KeyError" in error.error


def test_every_public_name_loads():
    assert all(getattr(roost, name).__name__ == name for name in roost.__all__)
    assert not hasattr(roost, "Engine")


class Repeater:
    """Gives one id to each of its calls, as some providers do."""

    async def run(self, turn, context):
        for command in ("first", "first", "second"):
            await context.approve(Call(id="0", tool_name="Bash", input={"command": command}))
            yield roost.ToolResult(result={"tool_use_id": "0", "tool_name": "Bash", "output": ""})


async def test_one_decision_never_covers_a_later_call_with_the_same_id():
    asked = []
    async with Roost(Config(agents=[Agent(id="a", runtime=Repeater())])) as node:
        async for event in node.stream("a", "go", approvals="wait"):
            if isinstance(event, ApprovalRequested):
                asked.append(event.input["command"])
                await node.decide(event.approval_id, "allow_once")
    assert asked == ["first", "first", "second"]
