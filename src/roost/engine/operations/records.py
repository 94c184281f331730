"""Reading and checking a session's signed record."""

import asyncio
from collections.abc import AsyncIterator, Iterator

from roost.core.base import CamelRecord
from roost.engine import reach
from roost.engine.operations.base import Caller, operation
from roost.engine.sealing import Export
from roost.identity.did import node_signer
from roost.identity.verify import BadRecord, verify
from roost.store import runs


class Signer(CamelRecord):
    did: str
    namespace: str
    agent_id: str
    model: str | None


class Verification(CamelRecord):
    intact: bool | None
    """Null until a run has ended, since nothing is signed before that."""
    node: str
    problem: str | None = None
    runs: int = 0
    events: int = 0
    head: str | None = None
    signers: list[Signer] = []


async def export_record(caller: Caller, session_id: str) -> AsyncIterator[str]:
    """A stream, and so no tool. It refuses before the first page, while a door can say why."""
    await caller.read(lambda c: reach.session(c, caller.principal, session_id))
    return _pages(caller, Export(session_id))


@operation("reach", reads_only=True)
async def verify_record(caller: Caller, session_id: str) -> Verification:
    """Check the record as it is stored now, against this node's DID and the last receipt."""
    pages, node = await export_record(caller, session_id), node_signer(caller.parts.key).did
    receipt = await caller.read(lambda c: runs.last_receipt(c, session_id))
    if receipt is None:
        return Verification(intact=None, node=node)
    loop = asyncio.get_running_loop()

    async def next_page() -> str:
        return await anext(pages, "")

    def lines() -> Iterator[str]:
        while page := asyncio.run_coroutine_threadsafe(next_page(), loop).result():
            yield from page.removesuffix("\n").split("\n")

    try:
        found = await asyncio.to_thread(verify, lines(), node, receipt)
    except BadRecord as error:
        return Verification(intact=False, node=node, problem=str(error))
    return Verification(
        intact=True,
        node=node,
        runs=found.runs,
        events=found.events,
        head=found.head,
        signers=[Signer.model_validate(each) for each in found.statements.values()],
    )


async def _pages(caller: Caller, export: Export) -> AsyncIterator[str]:
    while page := await caller.read(export.page):
        yield page
