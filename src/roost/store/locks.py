"""Names the locks that guard a run's writes on PostgreSQL, where replicas write side by side.

A transaction takes them in the order of this file, which is also the sorted order of their names.
Where one cannot, PostgreSQL breaks the deadlock and the transaction is run again. A write that
names no lock is exclusive, so none of these has to guard against it.
"""

from roost.core.base import Json
from roost.core.rows import RunRow


def of_key(owner: str, key: str) -> str:
    """Guards that one request makes one run."""
    return f"1/key/{owner}/{key}"


def of_session_name(agent_id: str, name: str) -> str:
    """Guards that a named or a shared session is opened once."""
    return f"2/name/{agent_id}/{name}"


def of_tree(root_run_id: str) -> str:
    """Guards a tree's caps, cancels, answers, relayed events and budgets for one run."""
    return f"3/tree/{root_run_id}"


def of_session(session_id: str) -> str:
    """Guards the order of a session's runs, its placement, its approvals and its record."""
    return f"4/session/{session_id}"


def of_run(run: RunRow) -> list[str]:
    return [of_tree(run.root_run_id), of_session(run.session_id)]


QUEUE = "5/queue"
"""Guards the last places in the cluster's queue."""


def of_retries(run_id: str) -> str:
    """Guards the list of a run's retries, which may be stored in any session."""
    return f"5/retries/{run_id}"


def of_schedule(schedule_id: str) -> str:
    """Guards that a schedule has one unreported run, though any replica may fire it by hand."""
    return f"5/schedule/{schedule_id}"


WAITS = "5/waits"
"""Guards the search for tasks that wait for one another, which crosses trees."""


def of_budget(scope: Json) -> str:
    """Guards that no two runs hold the same part of a day's or a month's budget."""
    return f"6/budget/{sorted(scope.items())}"


def of_chat(chat: str) -> str:
    """Guards that the messages of one outcome follow one another."""
    return f"7/chat/{chat}"


def of_leader_call(call_id: str) -> str:
    """Guards that a call which was passed to the leader is not answered while it is dropped."""
    return f"8/call/{call_id}"
