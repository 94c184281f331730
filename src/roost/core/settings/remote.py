"""Declares an agent that lives on a joined host, as the hub knows it."""

from typing import Annotated, Literal

from pydantic import ConfigDict, Field

from roost.core.base import Json, Record, omitted
from roost.core.budget import Budget
from roost.core.permissions.policy import Policy
from roost.core.settings.agent import Agent
from roost.core.settings.kinds import REMOTE, RuntimeKind, kind_of

Word = Annotated[str, Field(max_length=200, pattern=r"^[^\x00-\x1f\x7f-\x9f]*$")]
Words = Annotated[list[Word], Field(max_length=1000)]
Sentences = Annotated[str, Field(max_length=2000)]
# Before a host's name, where a session has the path of its workspace.
ON_HOST = "host:"


class RemoteAgentSpec(Record):
    """Holds all that a host tells the hub about one agent: no key, variable, prompt or path."""

    model_config = ConfigDict(allow_inf_nan=False)

    id: Word
    namespace: Word | None = None
    """Only if the host's file names one, which then has to be its token's."""
    name: Word | None = None
    description: Sentences = ""
    runtime: Word
    provider: Word | None = None
    model: Word | None = None
    models: Words = []
    """Those that a session may switch to."""
    unpriced: Words = []
    has_modes: bool = False
    has_clones: bool = False
    policy: Policy
    caveats: Annotated[list[Sentences], Field(max_length=20)] = []
    is_ready: bool = True
    timeout_seconds: Annotated[float, Field(gt=0)] = 3600
    budget: Budget = Budget()
    approvals: Literal["wait", "deny"] | None = None
    approvers: Words = []
    fallback: Word | None = None
    delegates: Literal["*"] | Words = []
    shared_session: bool = False
    memory: bool = False
    output_schema: Json | None = omitted()


class RemoteAgent(Agent):
    """Holds what the hub's rules need. The rest of its definition stays on its host."""

    host: str
    offer: RemoteAgentSpec

    @property
    def runtime_name(self) -> str:
        return self.offer.runtime

    @property
    def kind(self) -> RuntimeKind:
        return kind_of(REMOTE)

    @property
    def host_name(self) -> str:
        return self.host

    @property
    def policy(self) -> Policy:
        return self.offer.policy
