"""Declares the A2A settings: an agent elsewhere, an agent's card, and what two Roosts add."""

from typing import Annotated

from pydantic import ConfigDict, Field, field_validator
from pydantic.alias_generators import to_snake

from roost.core.base import CamelRecord, Settings
from roost.core.budget import RunBudget, Usage
from roost.core.permissions.policy import PermissionMode
from roost.core.settings.provider import is_http_url

A2A = "a2a"
DELEGATION = "urn:roost:delegation:1"
BREAK = "\n\n"
"""Starts each text of a message but the first, since readers join them."""
MAX_EXACT_INTEGER = 2**53
"""A data part holds every number as a double."""
Did = Annotated[str, Field(pattern=r"^did:key:z6Mk[1-9A-HJ-NP-Za-km-z]{44}$")]
Words = Annotated[str, Field(min_length=1)]


class A2AServer(Settings):
    """Says where an agent with `runtime: a2a` sends its work.

    `url`, `token` and `tenant` take `${VARIABLE}` and `${secret:NAME}`. The agent also takes
    `name`, `description`, `namespace`, `sharedSession`, `timeoutSeconds`, `approvals`, `approvers`,
    `permissionMode`, `budget`, `fallback`, `outputSchema`, `public` and `card`. Any other setting
    could not hold on another server, and is an error.
    """

    url: str = Field(repr=False)
    """The remote agent's address. Roost reads the card from `/.well-known/agent-card.json` below
    it, or from the address itself if that ends in `.json`. A card or a redirect that names another
    origin fails the run."""
    token: str | None = Field(None, repr=False)
    """The credential, which is sent with every request, also for the card. It goes to no other
    origin, and is redacted from logs and events."""
    token_header: str | None = Field(None, pattern=r"^[A-Za-z0-9-]{1,64}$")
    """A header that takes the bare token, such as `X-API-Key`. By default the token is sent in
    `Authorization`, as a bearer."""
    tenant: str | None = None
    """The tenant that each request names. By default it is the one in the card."""
    did: Did | None = None
    """The Ed25519 DID that must have signed the card. For a Roost, this is the `id` in its
    `/.well-known/did.json`. It proves who wrote the card, not who answers, so use HTTPS too."""


class DelegatedLimits(CamelRecord):
    """The extension's metadata on a message. Each field can only take something away."""

    model_config = ConfigDict(allow_inf_nan=False)

    callers: list[Did] = Field([], max_length=100)
    """The agents that the task has passed, the first first. They count towards the depth of
    delegation, and go on with any further task."""
    permission_mode: PermissionMode | None = None
    run_usd: float | None = Field(None, ge=0)
    run_tokens: int | None = Field(None, ge=0, le=10**15)

    @property
    def budget(self) -> RunBudget | None:
        budget = RunBudget(run_usd=self.run_usd, run_tokens=self.run_tokens)
        return None if budget == RunBudget() else budget


class RemoteCost(CamelRecord):
    """The metadata of a task that has ended."""

    model_config = ConfigDict(allow_inf_nan=False)

    cost_usd: float | None = Field(None, ge=0, le=10**6)
    usage: Usage = Usage()
    code: str | None = None

    @field_validator("usage", mode="before")
    @classmethod
    def _is_credible(cls, counts: object) -> Usage:
        given = counts.items() if isinstance(counts, dict) else ()
        usage = Usage.model_validate({to_snake(kind): count for kind, count in given})
        if not all(0 <= count <= 10**12 for _, count in usage):
            raise ValueError("no task has such a count")
        return usage


class CardSkill(Settings):
    """Describes something that a caller can ask of the agent."""

    id: Words
    """The name by which programs know the skill."""
    name: Words | None = None
    """The name that people see. By default it is the id."""
    description: Words
    """What the agent does when it is asked for this."""
    tags: list[Words] = []
    """Keywords for the skill. By default the id is the only one."""
    examples: list[Words] = []
    """Messages that ask for the skill, such as "Where is order 7?"."""


class Card(Settings):
    """Sets what an agent's A2A card says, besides the agent's name and description."""

    version: Words = "1.0.0"
    """The version of the agent, not of the protocol."""
    skills: list[CardSkill] = []
    """What callers can ask of the agent. By default one skill is made from its description."""
    documentation_url: str | None = None
    """The address of a page about the agent."""
    icon_url: str | None = None
    """The address of a picture for the agent."""

    @field_validator("documentation_url", "icon_url")
    @classmethod
    def _is_an_address(cls, url: str | None) -> str | None:
        if url is not None and not is_http_url(url):
            raise ValueError("must be an http:// or https:// URL")
        return url
