"""Roost: a self-hosted home for AI agents. Only the names in `__all__` are public."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from roost.client import Client as Client
    from roost.core.budget import Amount as Amount
    from roost.core.budget import Charge as Charge
    from roost.core.budget import Usage as Usage
    from roost.core.errors import RoostError as RoostError
    from roost.core.errors import RunFailed as RunFailed
    from roost.core.events import ApprovalRequested as ApprovalRequested
    from roost.core.events import ApprovalResolved as ApprovalResolved
    from roost.core.events import Artifact as Artifact
    from roost.core.events import Assistant as Assistant
    from roost.core.events import Compact as Compact
    from roost.core.events import Delta as Delta
    from roost.core.events import Done as Done
    from roost.core.events import Error as Error
    from roost.core.events import Event as Event
    from roost.core.events import Init as Init
    from roost.core.events import Landed as Landed
    from roost.core.events import Notice as Notice
    from roost.core.events import PartialMessage as PartialMessage
    from roost.core.events import Result as Result
    from roost.core.events import Resumed as Resumed
    from roost.core.events import Step as Step
    from roost.core.events import ToolResult as ToolResult
    from roost.core.events import ToolStarted as ToolStarted
    from roost.core.events import User as User
    from roost.core.messages import Message as Message
    from roost.core.messages import Text as Text
    from roost.core.run import Run as Run
    from roost.core.runtime import Call as Call
    from roost.core.runtime import Context as Context
    from roost.core.runtime import Runtime as Runtime
    from roost.core.runtime import Turn as Turn
    from roost.core.settings.agent import Agent as Agent
    from roost.core.settings.config import Config as Config
    from roost.core.settings.functions import tool as tool
    from roost.embedded import Roost as Roost
    from roost.run_once import run_tool as run_tool

# Each is imported on first use, so that `roost --help` pays for none of them.
_MODULES = {
    "client": "Client",
    "core.settings.agent": "Agent",
    "core.budget": "Amount Charge Usage",
    "core.settings.config": "Config",
    "core.errors": "RoostError RunFailed",
    "core.events": "ApprovalRequested ApprovalResolved Artifact Assistant Compact Delta Done Error "
    "Event Init Landed Notice PartialMessage Result Resumed Step ToolResult ToolStarted User",
    "core.settings.functions": "tool",
    "core.messages": "Message Text",
    "core.run": "Run",
    "core.runtime": "Call Context Runtime Turn",
    "run_once": "run_tool",
    "embedded": "Roost",
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names.split()}

if not TYPE_CHECKING:
    __all__ = sorted(_HOMES)

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'roost' has no attribute {name!r}")
        return getattr(import_module(f"roost.{_HOMES[name]}"), name)
