"""Performs the engine's tools for an agent, which reaches them as an MCP server on its gateway.

A call is logged where it arrives, and the agent's own reports of it are dropped: they lack the
input in some agents, and no id links them to the request.
"""

import asyncio

from roost.core.runtime import NOT_RUN, Call, Outcome, Turn
from roost.core.settings.mcp_server import McpServer
from roost.gateway import mcp_server
from roost.gateway.server import AgentEndpoint
from roost.runtimes.acp.connection import AcpConnection
from roost.runtimes.acp.journal import AcpJournal
from roost.runtimes.acp.transcript import UpdateTranslator

# A call can wait for a person, or for another agent. Node's timers end at 24 days.
CALL_SECONDS = 20 * 24 * 3600


def with_server(turn: Turn, gateway: AgentEndpoint | None) -> Turn:
    """Gives the turn with Roost as the last of its agent's MCP servers."""
    if not (turn.operations and gateway):
        return turn
    name, servers = mcp_server.SERVER_NAME, turn.agent.mcp_servers
    while name in servers:
        name += "2"
    ours = McpServer(
        url=gateway.url + mcp_server.PATH,
        headers={"Authorization": f"Bearer {gateway.token}"},
        timeout_seconds=CALL_SECONDS,
    )
    agent = turn.agent.model_copy(update={"mcp_servers": servers | {name: ours}})
    return turn.model_copy(update={"agent": agent})


async def perform(
    connection: AcpConnection, journal: AcpJournal, transcript: UpdateTranslator, call: Call
) -> Outcome:
    await _caught_up(connection)
    state, context = journal.state, journal.context
    # Under its old id, the engine finds what a person allowed while the agent was gone.
    granted = next((g for g in state.granted if g == call.model_copy(update={"id": g.id})), None)
    if granted:
        state.granted.remove(granted)
    report = transcript.report({"toolCallId": call.id}, is_news=True)
    call = call.model_copy(update={"id": report.id})
    events = transcript.announce(report, call)
    state.asked[call.id] = state.started.pop(call.id)
    try:
        await journal.write(*events)
        report.verdict = await context.approve(granted or call)
        if report.is_finished:  # The prompt is over.
            return Outcome(text=NOT_RUN, code="cancelled")
        outcome = Outcome(text=report.verdict.text, code="denied")
        if report.verdict.allowed:
            state.started[call.id] = state.asked.pop(call.id)
            await journal.write(*transcript.start(report))
            outcome = await context.call_operation((granted or call).id, call.tool_name, call.input)
        report.add({"status": "failed" if outcome.code else "completed", "rawOutput": outcome.text})
        await journal.write(*transcript.finish(report))
        return outcome
    finally:
        if not report.is_finished:  # The agent gave the call up.
            await journal.write(*transcript.finish(report, cut_short=True))


async def _caught_up(connection: AcpConnection) -> None:
    """Waits until all that the agent said before its call is in the transcript."""
    done = asyncio.Event()

    async def note() -> None:
        done.set()

    connection.post(note)
    await done.wait()
