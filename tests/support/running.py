"""Run installed packages on a node in the test's own process."""

from contextlib import asynccontextmanager

from roost import Config, Roost
from support.system import need

SANDBOX_ON = {"agentSandbox": {"enabled": True}}


def entry(package, **settings):
    """An entry for `agents`, whose id is the package's name."""
    return {"id": package, "runtime": "package", "package": package, **settings}


@asynccontextmanager
async def node_of(model, *agents, **config):
    if "agentSandbox" in config:
        need("bwrap")
    async with Roost(Config.model_validate(model.config(*agents, **config))) as node:
        yield node


async def value_of(node, agent, message="Go.", **options):
    """The exact value that a run returned. The run must complete."""
    events = [event async for event in node.stream(agent, message, **options)]
    [result] = [event for event in events if event.type == "result"]
    assert result.state == "completed", result.errors
    [artifact] = [event for event in events if event.type == "artifact"]
    return artifact.data["value"]
