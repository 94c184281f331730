"""The official A2A client, and short ways to write and read its types."""

import contextlib
import uuid

import httpx
from a2a import types
from a2a.client import A2ACardResolver, ClientConfig, ClientFactory
from google.protobuf.json_format import MessageToDict, ParseDict

BINDINGS = [(name, version) for version in ("1.0", "0.3") for name in ("JSONRPC", "HTTP+JSON")]


@contextlib.asynccontextmanager
async def connect(
    server, agent, binding=BINDINGS[0], tenant="", verifier=None, headers=(), **config
):
    """A client of the interface that the agent's card gives for `binding`."""
    name, version = binding
    headers = {"Authorization": f"Bearer {server.token}", **dict(headers)}
    # Nothing here has TLS, and loading the certificates would be most of the work.
    async with httpx.AsyncClient(
        headers=headers, timeout=120, verify=False, trust_env=False
    ) as http:
        base = f"{server.url}/a2a/{agent}" + ("/0.3" if version == "0.3" else "")
        card = await A2ACardResolver(http, base).get_agent_card(signature_verifier=verifier)
        offered = {(i.protocol_binding, i.protocol_version): i for i in card.supported_interfaces}
        url = f"{server.url}/a2a" if tenant else offered[binding].url
        card.ClearField("supported_interfaces")
        card.supported_interfaces.add(
            url=url, protocol_binding=name, protocol_version=version, tenant=tenant
        )
        settings = ClientConfig(httpx_client=http, supported_protocol_bindings=[name], **config)
        yield ClientFactory(settings).create(card)


def message(*parts, configuration=None, **fields):
    parts = [{"text": part} if isinstance(part, str) else part for part in parts]
    sent = {"messageId": uuid.uuid4().hex, "role": "ROLE_USER", "parts": parts} | fields
    request = {"message": sent, "configuration": configuration}
    return ParseDict(request, types.SendMessageRequest())


async def stream(client, *parts, **fields):
    return [event async for event in client.send_message(message(*parts, **fields))]


async def send(client, *parts, **fields):
    """The task, as it is when the call returns."""
    first, *_ = await stream(client, *parts, **fields)
    return await get(client, first.task.id)


async def get(client, task_id, **fields):
    return await client.get_task(types.GetTaskRequest(id=task_id, **fields))


def state(holder):
    return types.TaskState.Name(holder.status.state).removeprefix("TASK_STATE_")


def states(events):
    holders = (e.task if e.HasField("task") else e.status_update for e in events)
    return [state(holder) for holder in holders if holder.HasField("status")]


def answer(events):
    """The text of the artifact `answer`, put together as the protocol says."""
    text = ""
    for event in events:
        update = event.artifact_update
        for artifact in (*event.task.artifacts, update.artifact):
            if artifact.artifact_id == "answer":
                text = (text if update.append else "") + artifact.parts[0].text
    return text


def said(task):
    return answer([types.StreamResponse(task=task)])


def asked(task):
    """The approval that the task waits on."""
    assert state(task) == "INPUT_REQUIRED", task
    return MessageToDict(task.status.message.parts[1].data)


def decision(task, decision):
    return {"data": {"approvalId": asked(task)["approvalId"], "decision": decision}}
