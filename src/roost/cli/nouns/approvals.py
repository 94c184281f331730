"""Declares the verbs of `roost approvals`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from roost.cli.base import (
    AsJson,
    Config,
    Item,
    Limit,
    connected,
    each_item,
    fetch,
    noun,
    request,
    route,
    whole_id,
)
from roost.cli.ui.output import local_time, one_line, out, print_json, say
from roost.cli.ui.tool_calls import in_full
from roost.core.errors import RoostError

if TYPE_CHECKING:
    from roost.cli.connection import NodeConnection
    from roost.core.run import Decision

app = noun("List and decide what runs are waiting for.")
ApprovalId = Annotated[
    str, typer.Argument(metavar="APPROVAL", help="An approval's id, or a unique start of it.")
]


@app.command("list")
def list_approvals(limit: Limit = 30, config: Config = None, as_json: AsJson = False) -> None:
    """List pending approvals and questions in full, the oldest first."""
    approvals = fetch(config, "/v1/approvals", limit)
    if as_json:
        return print_json(approvals)
    if not approvals:
        say("No approvals are pending.")
    # Not a table, which would cut off the end of the command that is to be allowed.
    for number, approval in enumerate(approvals):
        if number:
            out()
        _print(approval, with_diff=False)


@app.command()
def show(approval_id: ApprovalId, config: Config = None, as_json: AsJson = False) -> None:
    """Show one approval. For a workflow's change, that includes the diff."""
    approval_id = whole_id(config, "approval", approval_id)
    approval = request(config, "GET", route("/v1/approvals/{}", approval_id))
    if as_json:
        return print_json(approval)
    _print(approval, with_diff=True)
    if approval["decision"]:
        out(f"  It is decided: {approval['decision']}", "yellow")
    elif not approval["canDecide"]:
        out("  It waits for someone who may decide it.", "yellow")


def _print(approval: Item, with_diff: bool) -> None:
    from roost.cli.ui import workflows

    approval_id, given = approval["approvalId"], approval["input"]
    what = "question" if approval["kind"] == "question" else approval["toolName"]
    lines = in_full(given)
    if workflows.is_change(approval["toolName"], given):
        hint = f"  `roost approvals show {approval_id}` prints the diff.", "dim"
        brief = iter([*workflows.summary_lines(given), hint])
        what, lines = given["question"], workflows.change_lines(given) if with_diff else brief
    out(f"{approval_id}  {one_line(what)}", "bold")
    for line, style in lines:
        out(line, style)
    if approval["rules"]:
        out(f"  --always grants {one_line(', '.join(approval['rules']))}", "dim")
    out(f"  For run {approval['runId']}, until {local_time(approval['expiresAt'])}", "dim")


@app.command()
def allow(
    approval_id: ApprovalId,
    always: Annotated[
        bool, typer.Option("--always", help="Grant the rules that `list` shows, for the session.")
    ] = False,
    config: Config = None,
) -> None:
    """Let a tool call run, or approve a workflow's change."""
    _decide(config, approval_id, "allow_always" if always else "allow_once", None, "Allowed.")


@app.command()
def deny(
    approval_id: ApprovalId,
    reason: Annotated[str | None, typer.Argument(help="What the agent is told.")] = None,
    config: Config = None,
) -> None:
    """Refuse a tool call or a change, or decline a question."""
    _decide(config, approval_id, "deny", reason, "Denied.")


@app.command()
def answer(
    approval_id: ApprovalId,
    text: Annotated[str, typer.Argument(metavar="TEXT", help="The answer.")],
    config: Config = None,
) -> None:
    """Answer a question."""
    _decide(config, approval_id, "allow_once", text, "Answered.")


def _decide(
    config: Path | None, approval_id: str, decision: "Decision", text: str | None, done: str
) -> None:
    approval_id = whole_id(config, "approval", approval_id)

    async def decide(connection: "NodeConnection") -> None:
        # To the API, an answer to a tool call would be an approval of it.
        if text is not None and decision != "deny" and await _is_tool(connection, approval_id):
            raise RoostError("That is a tool call, not a question. Use `allow` or `deny`.")
        await connection.decide(approval_id, decision, text)
        out(done)
        if connection.is_in_process:
            say("No server is running, so the run carries on at the next `roost serve`.")

    connected(config, decide)


async def _is_tool(connection: "NodeConnection", approval_id: str) -> bool:
    async for approval in each_item(connection, "/v1/approvals"):
        if approval["approvalId"] == approval_id:
            return bool(approval["kind"] == "tool")
    return False
