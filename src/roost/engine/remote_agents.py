"""From a joined host's offers to agents of this node."""

from collections.abc import Container
from dataclasses import replace

from pydantic import ValidationError

from roost.core.agent import address_of
from roost.core.base import Json
from roost.core.config import ResolvedAgent
from roost.core.errors import RoostError
from roost.core.provider import Endpoint
from roost.core.remote import Offer, RemoteAgent
from roost.runtimes.package_agents import BY_NAME


def admit(
    host: str, namespace: str, offers: list[Offer], taken: Container[str]
) -> tuple[list[Offer], list[str]]:
    """The offers that stand, and why each of the others does not."""
    admitted: dict[str, Offer] = {}
    refused = []
    for offer in offers:
        if offer.id in admitted or address_of(namespace, offer.id) in taken:
            why = "another agent on the hub has that id. Give it a new one"
        elif offer.namespace not in (None, namespace):
            why = f"the host's token is for the namespace {namespace}. Remove `namespace`"
        elif not _is_valid(host, namespace, offer):
            why = "an agent cannot have that id"
        else:
            admitted[offer.id] = offer
            continue
        refused.append(f"The agent {offer.id} is left out: {why}.")
    return list(admitted.values()), refused


def agents_of(host: str, namespace: str, offers: list[Offer]) -> dict[str, ResolvedAgent]:
    found = {}
    for offer in offers:
        agent = _agent(host, namespace, offer, may_fall_back=not _falls_in_circles(offer, offers))
        problem = f"It cannot run on its host, {host}. `roost doctor` there says why."
        # No address and no key: the hub only shows the provider's name and judges its metering.
        endpoint = offer.provider and Endpoint(name=offer.provider, api="openai", base_url="")
        found[agent.address] = ResolvedAgent(
            agent, endpoint or None, None if offer.is_ready else problem
        )
    return found


def varied_remotely(found: ResolvedAgent, offer: Offer, changes: Json) -> ResolvedAgent:
    """With a session's `runtime`, `model` and `effort`."""
    if "effort" in changes or changes.get("runtime", offer.runtime) != offer.runtime:
        raise RoostError("Only its host's file sets this agent's runtime and effort.")
    model = changes.get("model", offer.model)
    if model not in (offer.model, *offer.models):
        known = ", ".join(offer.models) or "none"
        raise RoostError(f"Its host's file does not name that model. It names: {known}.")
    return replace(found, agent=found.agent.model_copy(update={"model": model}))


def _falls_in_circles(offer: Offer, offers: list[Offer]) -> bool:
    following = {one.id: (one.fallback or "").rpartition(":")[2] for one in offers}
    name = offer.id
    for _ in offers:
        name = following.get(name, "")
    return name in following


def _is_valid(host: str, namespace: str, offer: Offer) -> bool:
    try:
        _agent(host, namespace, offer, may_fall_back=False)
    except ValidationError:
        return False
    return not offer.id.startswith(BY_NAME)


def _agent(host: str, namespace: str, offer: Offer, may_fall_back: bool) -> RemoteAgent:
    """It may send tasks to no agent outside its namespace."""

    def bare(name: str) -> str:
        return name.removeprefix(f"{namespace}:")

    near = [name for name in map(bare, offer.delegates) if ":" not in name]
    return RemoteAgent(
        host=host,
        offer=offer,
        id=offer.id,
        namespace=namespace,
        name=offer.name,
        description=offer.description,
        runtime="remote",
        provider=offer.provider,
        model=offer.model,
        timeout_seconds=offer.timeout_seconds,
        permission_mode=offer.policy.mode,
        allowed_tools=offer.policy.allowed,
        approvals=offer.approvals,
        approvers=offer.approvers,
        sandbox="off",  # Of this machine's.
        budget=offer.budget,
        fallback=offer.fallback if may_fall_back else None,
        delegates="*" if offer.delegates == "*" else near,
        shared_session=offer.shared_session,
    )
