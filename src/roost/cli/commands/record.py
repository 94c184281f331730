"""Exports, shows and verifies a session's record, for `roost sessions` and `roost verify`."""

import json
from collections.abc import AsyncIterator
from functools import partial
from pathlib import Path

from roost.cli.base import Item, route
from roost.cli.commands.proof import report_on_commit
from roost.cli.connection import NodeConnection
from roost.cli.ui.output import columns, local_time, one_line, out, print_fields
from roost.cli.ui.run_view import DECISIONS
from roost.cli.ui.tool_calls import summary
from roost.core.run import UNFINISHED
from roost.core.settings.agent import address_of
from roost.identity.verify import MAX_LINE, Verified, verify


class Records(NodeConnection):
    async def lines(self, session_id: str) -> AsyncIterator[str]:
        # A plain request first: those outlast a handover, and explain a refused token.
        await self.request("GET", "/v1/me")
        path = route("/v1/sessions/{}/record", session_id)
        async with self._open("GET", path, None, {}) as answer:
            while line := await answer.content.readuntil(b"\n", max_size=MAX_LINE):
                yield line.decode().removesuffix("\n")


async def export(config: Path | None, session_id: str) -> None:
    async with Records(config) as connection:
        async for line in connection.lines(session_id):
            out(line)


async def print_conversation(connection: Records, transcript: Item) -> None:
    """Prints a conversation. Ended runs come from the record, which has their approvals too."""
    session = transcript["metadata"]
    runs, _ = await connection.page(route("/v1/runs", sessionId=session["id"], limit=1000))
    events: list[Item] = []
    signed: set[str] = set()
    async for text in connection.lines(session["id"]):
        line = json.loads(text)
        if line["kind"] == "event":
            events.append(line)
        elif line["kind"] == "seal":
            signer = line["statement"]
            _print_run(events, address_of(signer["namespace"], signer["agentId"]))
            events = []
            signed.add(line["runId"])
    unfinished = [r for r in runs if r["state"] in UNFINISHED and r["runId"] not in signed]
    if unfinished:
        later = {run["runId"] for run in runs[: runs.index(unfinished[-1])]}
        _print_turn(transcript["messages"], len(signed - later), session["agentId"])
        out()
    for run in reversed(unfinished):
        out(f"Run {run['runId']} is {run['state']}.", "yellow")
        for approval in run["approvals"]:
            call = summary(approval["toolName"], approval["input"])
            out(one_line(f"Approval {approval['approvalId']} is pending: {call}"), "yellow")


def _print_run(events: list[Item], agent: str) -> None:
    asked: dict[str, str] = {}
    for event in events:
        data = json.loads(event["data"]) if isinstance(event["data"], str) else event["data"]
        match event["type"]:
            case "user":
                _print_message(f"{data['sender']} · {local_time(event['at'])}", data["message"])
            case "assistant":
                _print_message(agent, data["message"])
            case "tool_result":
                _print_result(data["result"]["output"], data["result"]["is_error"])
            case "approval":
                asked[data["approval_id"]] = summary(data["tool_name"], data["input"])
            case "approval_resolved":
                _print_decision(data, asked.get(data["approval_id"], ""))
            case "step" if data["state"] in ("passed", "failed"):
                out(one_line(f"● {data['text']}"), "cyan" if data["state"] == "passed" else "red")
            case "system" if "message" in data:
                out(one_line(data["message"]), "yellow")
            case "result" if data["is_error"]:
                verb = "was cancelled" if data["state"] == "cancelled" else data["state"]
                out(one_line(f"The run {verb}. {' '.join(data['errors'])}"), "red")


def _print_turn(messages: list[Item], wanted: int, agent: str) -> None:
    """Prints one run's messages, which start with the only one that has a sender."""
    turn = -1
    for message in messages:
        if message["sender"]:
            turn += 1
        if turn == wanted:
            _print_message(message["sender"] or agent, message)


def _print_decision(resolved: Item, call: str) -> None:
    decision, answer, person = resolved["decision"], resolved["answer"], resolved["decided_by"]
    verb = "Answered" if answer and decision != "deny" else DECISIONS[decision]
    by = f" by {person}" if person else ""
    out(one_line(f"{verb}{by}: {call}", columns()), "yellow")
    if answer:
        out(f"  “{one_line(answer)}”", "yellow")


def _print_message(speaker: str, message: Item) -> None:
    if any(block["type"] != "tool_result" for block in message["content"]):
        out()
        out(one_line(speaker), "bold")
    for block in message["content"]:
        match block["type"]:
            case "text":
                # Indented, so that no text can pass for a speaker's name.
                out("  " + block["text"].strip().replace("\n", "\n  "))
            case "file":
                out("  " + one_line(f"Attached file {block['name']}"), "dim")
            case "tool_use":
                out(one_line(f"● {summary(block['name'], block['input'])}", columns()), "cyan")
            case "tool_result":
                _print_result(block["content"], block["is_error"])


def _print_result(output: str, is_error: bool) -> None:
    shown = one_line(output, max(20, columns() - 2)) or "(no output)"
    out(f"  {shown}", "red" if is_error else "dim")


def verify_file(path: Path, did: str | None, receipt: str | None, commit: str | None) -> None:
    # Bytes that are not UTF-8 are kept, so that the error can name their line.
    with path.open(encoding="utf-8-sig", errors="surrogateescape") as file:
        found = verify(iter(partial(file.readline, MAX_LINE + 1), ""), did, receipt)
    certainty = "confirmed" if did else "unconfirmed"
    out("The record is intact.", "green")
    fields: dict[str, object] = {"Session": found.session_id, "Runs": found.runs}
    fields |= {"Events": found.events, "Node": f"{found.node} ({certainty})"}
    for number, statement in enumerate(found.statements.values(), 1):
        name = f"{statement.get('namespace')}:{statement.get('agentId')}"
        model = statement.get("model") or "no configured model"
        label = f"Signer {number}" if len(found.statements) > 1 else "Signer"
        fields[label] = f"{statement['did']} ({certainty}): {name}, {model}"
    print_fields(fields | {"Head": found.head})
    if not did:
        out("Anyone can sign a record. Pass --did with the agent's or the node's DID.", "yellow")
    out(*_about_the_end(found))
    if commit is not None:
        report_on_commit(found, commit)


def _about_the_end(found: Verified) -> tuple[str, str | None]:
    if found.runs_at_receipt == found.runs:
        return "The receipt is that of the last run.", None
    if found.runs_at_receipt:
        which = f"run {found.runs_at_receipt} of {found.runs}"
        return f"The receipt is that of {which}. It says nothing of later runs.", "yellow"
    return "Whole runs may be missing from the end. Pass --receipt with the last run's.", "yellow"
