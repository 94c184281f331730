"""Declares the tools that the engine performs for an agent, whatever its runtime."""

import logging
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from functools import partial

from pydantic import ValidationError
from pydantic_core import to_json

from roost.core.base import Json
from roost.core.errors import RoostError
from roost.core.rows import RunRow
from roost.core.runtime import Call, Context, OperationTool, Outcome, Turn
from roost.store.db.database import retry_on_outage

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Invocation:
    run: RunRow
    turn: Turn
    context: Context
    call_id: str
    waiting: Callable[[], AbstractAsyncContextManager[None]]
    """Inside it the run holds no slot, and its clock stands still."""


@dataclass(frozen=True)
class AgentTool:
    offer: OperationTool
    call: Callable[[Invocation, Json], Awaitable[object]]
    """Gives text, an `Outcome`, or a value for JSON. A `RoostError` is told to the model."""
    repeatable: bool = False
    """Calling it twice with one id does no harm, so its result is not stored."""
    hidden: bool = False
    """Only the runtime calls it, and no model is offered it."""
    judge: Callable[[Turn, Call], Call] | None = None
    """Adds Guard's judgement to a call, before the policy is applied."""
    is_for: Callable[[RunRow], bool] | None = None
    """Picks the runs that have it. None gives it to every run of the agent."""

    async def perform(self, invocation: Invocation, arguments: Json) -> Outcome:
        try:
            call = partial(self.call, invocation, arguments)
            result = await (retry_on_outage(call) if self.repeatable else call())
        except RoostError as error:
            return Outcome(text=str(error), code=error.code)
        except ValidationError as error:
            problems = (f"{'.'.join(map(str, p['loc']))}: {p['msg']}" for p in error.errors()[:5])
            return Outcome(text=f"Wrong arguments. {'; '.join(problems)}", code="invalid_request")
        except Exception:
            logger.exception("The tool %s failed", self.offer.name)
            return Outcome(text="Roost failed. Its log has the cause.", code="internal_error")
        if isinstance(result, Outcome):
            return result
        return Outcome(text=result if isinstance(result, str) else to_json(result).decode())


@dataclass(frozen=True)
class RunTools:
    """Holds the tools that a feature has found for one run, and what the log says of that."""

    tools: list[AgentTool] = field(default_factory=list)
    servers: list[Json] = field(default_factory=list)
    """The MCP servers that they are from, as the `init` event lists them."""
    warnings: list[str] = field(default_factory=list)
