"""Brings a person the outcome of work that began outside their chat."""

from sqlalchemy import Connection, insert, select

from roost.core.access import GROUP, OWNER
from roost.core.rows import RunRow
from roost.core.run import Run
from roost.features.channels import outgoing, pairing, places
from roost.features.channels.places import Place
from roost.features.chat.outgoing import Choice, OutgoingMessage
from roost.identity.key import NodeKey
from roost.store import locks, people, runs
from roost.store.db.statements import lock
from roost.store.tables.chats import chat_watches, pairings

# A schedule that fires all through an outage must not fill the disk.
MAX_WAITING = 1000


def watch(connection: Connection, channel: str, run: RunRow) -> None:
    """Has the run's approvals come to its owner there. Whoever calls this also calls `tell`."""
    for account in pairing.accounts_of(connection, run.owner, channel):
        connection.execute(insert(chat_watches).values(account=account, run_id=run.id))


def tell(connection: Connection, key: NodeKey, account: str, heading: str, run: Run | None) -> None:
    """Stores an outcome for an account, unless the run's session is in its chat anyway."""
    if run and account in places.telling(connection, run.run_id):
        return
    if outgoing.count(connection, account) >= MAX_WAITING:
        return
    messages = [OutgoingMessage(text=heading.strip())]
    if run and run.text:
        messages.append(OutgoingMessage(text=run.text, is_markdown=True))
    if run:
        messages = [one.model_copy(update={"session_id": run.session_id}) for one in messages]
        reply = Choice("Reply", f"/sessions {run.session_id}")
        messages[-1] = messages[-1].model_copy(update={"choices": [reply]})
    for message in messages:
        outgoing.enqueue(connection, key, Place(account), message)


def tell_those_who_asked(connection: Connection, key: NodeKey, ended: RunRow) -> None:
    """Tells the owner's accounts that have said `/notify all`."""
    watching = select(chat_watches.c.account).filter_by(run_id=ended.id)
    query = select(pairings.c.account).filter_by(user=ended.owner, notify="all")
    accounts = connection.scalars(query.where(pairings.c.account.not_in(watching))).all()
    if not accounts or not _is_own_work(connection, ended):
        return
    run = runs.view(connection, runs.find(connection, ended.id))
    heading = f"{run.agent_id} has {run.state} “{run.summary[:80]}”. {run.error or ''}"
    lock(connection, *map(locks.of_chat, accounts))
    for account in [] if run.state == "cancelled" else accounts:
        tell(connection, key, account, heading, run)


def _is_own_work(connection: Connection, run: RunRow) -> bool:
    """Says whether its answer is for its owner, not an agent or a group, and they may see it."""
    is_task = runs.find(connection, run.root_run_id).session_id != run.session_id
    may_see = run.owner == OWNER or run.namespace in people.roles_of(connection, run.owner)
    return may_see and not is_task and not run.session_owner.startswith(GROUP)
