"""Says who is acting, and what their roles let them do."""

from typing import Annotated, Literal, get_args

from pydantic import StringConstraints

from roost.core.base import Record

OWNER = "owner"
EVERYONE = "everyone"
"""The owner of a shared session. No user can have this name."""
GROUP = "group+"
"""The start of the owner of a chat group's sessions. No user's name has a plus sign."""
SYSTEM = "system"
"""The namespace of root agents. It has no members, so only the node's owner reaches it."""

# From least to most.
Role = Literal["viewer", "member", "admin"]
# Names of users and namespaces are also folder names, and macOS ignores case in those.
Slug = Annotated[str, StringConstraints(pattern=r"^[a-z0-9][a-z0-9._@-]{0,62}$")]


def inbox_owner(user: str) -> str:
    """Gives the owner of a user's inbox messages. No session has it, so no turn takes them."""
    return f"inbox:{user}"


def is_shared(session_owner: str) -> bool:
    """Says whether several people read a session, so that nothing private may enter it."""
    return session_owner == EVERYONE or session_owner.startswith(GROUP)


class Principal(Record):
    """Says who acts. It is always made from a credential or a run, never from an argument."""

    name: str
    kind: Literal["user", "agent", "host"] = "user"
    is_owner: bool = False
    """It may do everything, as do the node's owner, and a root agent."""
    roles: dict[str, Role] = {}
    token_id: str | None = None
    expires_at: float | None = None
    group: str | None = None
    """The chat group that it acts in. It then sees that group's sessions, and no others."""

    def acting_in(self, session_owner: str) -> "Principal":
        """Gives the principal as it acts in a session of this owner, who may be a group."""
        group = session_owner if session_owner.startswith(GROUP) else None
        return self.model_copy(update={"group": group})

    def has(self, role: Role, namespace: str) -> bool:
        if self.is_owner:
            return True
        held = self.roles.get(namespace)
        return held is not None and get_args(Role).index(held) >= get_args(Role).index(role)

    def sees(self, namespace: str, session_owner: str) -> bool:
        """Says whether a session, with its runs and approvals, exists for this principal."""
        if self.group:
            return session_owner == self.group and self.has("viewer", namespace)
        is_theirs = session_owner in (self.name, EVERYONE)
        return self.has("viewer" if is_theirs else "admin", namespace)

    def steers(self, namespace: str, *owners: str) -> bool:
        """Says whether they may change what belongs to one of `owners`."""
        return self.has("member" if self.name in owners else "admin", namespace)


THE_OWNER = Principal(name=OWNER, is_owner=True)
NOBODY = Principal(name="")
"""Whoever asks for a card with no credential. They may do nothing."""
