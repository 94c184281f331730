"""Runs an installed agent or tool in one synchronous call, as an ordinary run."""

import asyncio
import base64
import json
import threading
import time
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, aclosing, asynccontextmanager, suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from roost.config.home import roost_home
from roost.core.access import THE_OWNER
from roost.core.base import Json
from roost.core.errors import RoostError
from roost.core.events import ApprovalRequested, Artifact, Event
from roost.core.run import Attachment, Decision, Run, RunRequest
from roost.identity.home_lock import find_server_info
from roost.transport import Transport, Unreachable, find_server

if TYPE_CHECKING:
    from roost.engine.engine import Caller

WAIT_FOR_HOME_SECONDS = 30
MODES = {
    "agent_not_found": "not_executable",
    "agent_unavailable": "policy_denied",
    "untrusted_package": "policy_denied",
    "sandbox_unavailable": "sandbox_unavailable",
    "package_changed": "lockfile_error",
}
Confirm = Callable[[ApprovalRequested], bool]
# With no server, the threads of one program take turns at ROOST_HOME.
_HOME_LOCK = threading.Lock()


@dataclass(frozen=True)
class RunToolResult:
    success: bool
    result: Any = None
    error: str | None = None
    error_code: str | None = None
    mode_used: str = ""
    duration_ms: int = 0
    timed_out: bool = False
    run_id: str | None = None
    policy: Json | None = None


def run_tool(
    slug: str,
    /,
    tool_name: str | None = None,
    *,
    timeout: float | None = None,
    confirmation_callback: Confirm | None = None,
    **arguments: Any,
) -> RunToolResult:
    """Run an installed agent with `goal=`, or a tool of an installed pack.

    It uses the running server, or else works in this process. A refusal is a result. With no
    `confirmation_callback`, a call that needs approval is refused.
    """
    work = _run(slug, tool_name, arguments, timeout, confirmation_callback)
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:  # as in a notebook
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(asyncio.run, work).result()
    return asyncio.run(work)


async def _run(
    slug: str, tool: str | None, arguments: Json, timeout: float | None, confirm: Confirm | None
) -> RunToolResult:
    try:
        request = _request(tool, arguments, confirm is not None)
        async with _open() as runs:
            return await _follow(runs, await runs.submit(f"@{slug}", request), timeout, confirm)
    except RoostError as error:
        missing = f"No package named {slug} is installed. `roost install` adds it."
        why = missing if error.code == "agent_not_found" else str(error)
        return RunToolResult(False, None, why, error.code, MODES.get(error.code, "config_error"))


def _request(tool: str | None, arguments: Json, attended: bool) -> RunRequest:
    """Makes a request whose message is the tool's name. `-` leaves that to the manifest."""
    try:
        data = json.dumps(arguments, ensure_ascii=False, allow_nan=False).encode()
    except (TypeError, ValueError) as error:
        raise RoostError(f"The arguments must be JSON values: {error}") from None
    return RunRequest(
        message=(tool or "").strip() or "-",
        attachments=[Attachment(name="arguments.json", data=base64.b64encode(data).decode())],
        approvals="wait" if attended else "deny",
    )


async def _follow(
    runs: "Transport | _InProcess", run_id: str, timeout: float | None, confirm: Confirm | None
) -> RunToolResult:
    about: Json = {}
    has_ended = False
    try:
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout), aclosing(runs.follow(run_id, "block")) as events:
                async for event in events:
                    if isinstance(event, Artifact) and event.kind == "result":
                        about = event.data
                    elif isinstance(event, ApprovalRequested) and confirm:
                        decision: Decision = "allow_once" if confirm(event) else "deny"
                        with suppress(RoostError):  # Someone else decided first.
                            await runs.decide(event.approval_id, decision)
                has_ended = True
    finally:
        if not has_ended:
            with suppress(RoostError):
                await runs.cancel(run_id)
    run = await runs.get_run(run_id)
    error, code = run.error, run.code
    if run.state == "cancelled":
        error = "The run was cancelled." if has_ended else f"No result came in {timeout} s."
        code = "cancelled" if has_ended else "timeout"
    return RunToolResult(
        success=run.state == "completed",
        result=about.get("value"),
        error=error,
        error_code=code,
        mode_used=MODES.get(code or "") or about.get("mode_used", ""),
        duration_ms=run.duration_ms,
        timed_out=code == "timeout",
        run_id=run_id,
        policy=about.get("policy"),
    )


@asynccontextmanager
async def _open() -> AsyncIterator["Transport | _InProcess"]:
    async with AsyncExitStack() as stack:
        if not await _has_server():
            stack.enter_context(_HOME_LOCK)
            if runs := await _start(stack):
                yield runs
                return
        yield await stack.enter_async_context(aclosing(Transport(find_server)))


async def _has_server() -> bool:
    """Says whether a server runs. Another command's node is none, since it may go at once."""
    try:
        target = await find_server()
    except Unreachable:
        return False
    info = find_server_info(roost_home())
    return not info or info.url != target.url or info.is_server


async def _start(stack: AsyncExitStack) -> "_InProcess | None":
    """Starts a node in this process. Gives None when a server takes the home first."""
    from roost.app import Node
    from roost.config.loading.load import load
    from roost.engine.engine import Caller

    node, deadline = Node(load(None), roost_home()), time.monotonic() + WAIT_FOR_HOME_SECONDS
    while not await _has_server():
        try:
            await node.start(is_server=False)
        except RoostError as error:
            if error.code != "home_in_use" or time.monotonic() > deadline:
                raise
            await asyncio.sleep(0.1)
        else:
            stack.push_async_callback(node.stop)
            return _InProcess(Caller(node.engine, THE_OWNER, origin="python"))
    return None


class _InProcess:
    def __init__(self, caller: "Caller") -> None:
        self._caller, self._engine = caller, caller.engine

    async def submit(self, agent_id: str, request: RunRequest) -> str:
        return (await self._engine.submit(self._caller, agent_id, request, False, None)).id

    async def follow(self, run_id: str, mode: str) -> AsyncGenerator[Event, None]:
        run = await self._engine.find(THE_OWNER, run_id)
        async with aclosing(self._engine.follow(run)) as batches:
            async for batch in batches:
                for event in batch:
                    yield event.parse()

    async def decide(self, approval_id: str, decision: Decision) -> None:
        await self._engine.decide(THE_OWNER, approval_id, decision)

    async def cancel(self, run_id: str) -> Run:
        return await self._engine.cancel(THE_OWNER, run_id)

    async def get_run(self, run_id: str) -> Run:
        return await self._engine.get(run_id)
