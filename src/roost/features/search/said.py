"""Reads what people and agents said from the logs of runs, which are redacted."""

import json
from collections import defaultdict
from collections.abc import Collection
from typing import NamedTuple

from sqlalchemy import Connection, bindparam, select

from roost.core.run import Position
from roost.store.db.statements import ask
from roost.store.tables.work import events, runs

DELTA = "partial_message"
# A run that was cut short has its last words only as deltas.
_IS_SAID = (events.c.type == "user") | (events.c.type == "assistant")
_IS_SAID |= (events.c.type == DELTA) & (runs.c.state != "completed")
_SAID = select(*events.c["run", "id", "type", "data"]).join(runs).where(_IS_SAID)
_SAID = _SAID.order_by(events.c.run, events.c.id)
_OF_RUN = _SAID.where(runs.c.number == bindparam("run"))
_OF_RUNS = _SAID.where(runs.c.number.in_(bindparam("runs", expanding=True)))


class Said(NamedTuple):
    """Holds the text of one message, without thoughts, tool calls or their results."""

    position: Position
    sender: str | None
    """It is None for the run's own agent."""
    text: str


def said_in(connection: Connection, numbers: Collection[int]) -> dict[int, list[Said]]:
    """Gives the messages of each run, in order. A run with none has an empty list."""
    if len(numbers) == 1:  # A list costs twice as much, since its SQL is written anew each time.
        rows = ask(connection, _OF_RUN, {"run": min(numbers)})()
    else:
        rows = connection.execute(_OF_RUNS, {"runs": list(numbers)}).all()
    found: dict[int, list[Said]] = defaultdict(list)
    drafts: dict[int, list[tuple[int, str]]] = defaultdict(list)
    for run, event, kind, stored in rows:
        data = json.loads(stored)  # Unlike pydantic, it reads any depth that a log can hold.
        if kind == DELTA:
            if data["partial"]["type"] == "text":
                drafts[run].append((event, data["partial"]["text"]))
            continue
        drafts.pop(run, None)
        blocks = data["message"]["content"]
        if text := "\n".join(block["text"] for block in blocks if block["type"] == "text"):
            found[run].append(Said(Position(run, event), data.get("sender"), text))
    for run, pieces in drafts.items():
        text = "".join(piece for _, piece in pieces)
        found[run].append(Said(Position(run, pieces[-1][0]), None, text))
    return found
