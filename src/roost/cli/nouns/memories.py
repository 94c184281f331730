"""Declares the verbs of `roost memories`."""

from pathlib import Path
from typing import Annotated

import typer

from roost.cli import base
from roost.cli.base import AgentFilter, AsJson, Config, Item, Limit, request, route
from roost.cli.ui.output import out, print_json
from roost.core.errors import RoostError

app = base.noun("List, accept, edit and delete the notes that agents keep for you.")
MemoryId = Annotated[str, typer.Argument(metavar="NOTE", help="Its id, or the start of it.")]
ID_CHARACTERS = 12


@app.command("list")
def list_memories(
    agent: AgentFilter = None, limit: Limit = 200, config: Config = None, as_json: AsJson = False
) -> None:
    """List your notes, and those that wait for you to accept them."""
    memories = base.fetch(config, "/v1/memories", limit, agentId=agent)
    if as_json or not memories:
        empty = "No notes. An agent with `memory: true` keeps them."
        return base.print_list(memories, as_json, empty, (), list)
    # Not as a table, which would cut the text that a person is asked to accept.
    for memory in memories:
        is_proposed = memory["state"] == "proposed"
        out(_heading(memory), "yellow" if is_proposed else "bold")
        for line in memory["text"].splitlines():
            out(f"  {line}")


@app.command()
def accept(memory_id: MemoryId, config: Config = None, as_json: AsJson = False) -> None:
    """Accept a proposal. To turn one down, delete it."""
    memory = request(config, "PATCH", _path(config, memory_id), {"state": "kept"})
    if as_json:
        return print_json(memory)
    out(f"{'Forgot' if memory['forgets'] else 'Kept'}: {memory['text']}")


@app.command()
def edit(
    memory_id: MemoryId,
    text: Annotated[str, typer.Argument(metavar="TEXT", help="The new text.")],
    config: Config = None,
    as_json: AsJson = False,
) -> None:
    """Give a note a new text. A proposal stays a proposal."""
    memory = request(config, "PATCH", _path(config, memory_id), {"text": text})
    return print_json(memory) if as_json else out(f"Changed note {memory['memoryId']}.")


@app.command()
def delete(memory_id: MemoryId, config: Config = None) -> None:
    """Delete a note, or turn a proposal down."""
    request(config, "DELETE", _path(config, memory_id))
    out(f"Deleted note {memory_id}.")


def _path(config: Path | None, start: str) -> str:
    """Gives the route of the one note whose id starts so."""
    listed = base.fetch(config, "/v1/memories", 10**6) if len(start) < ID_CHARACTERS else []
    found = [one["memoryId"] for one in listed if start and one["memoryId"].startswith(start)]
    if len(found) > 1:
        raise RoostError(f"Several notes start with {start}: {', '.join(found)}")
    return route("/v1/memories/{}", found[0] if found else start)


def _heading(memory: Item) -> str:
    heading = f"{memory['memoryId']}  {memory['agentId']} for {memory['owner']}"
    if memory["state"] == "kept":
        return heading
    wish = "to forget" if memory["forgets"] else "in place of"
    change = f" {wish} {memory['replaces']}" if memory["replaces"] else ""
    return f"{heading}: proposed{change}, since {memory['reason']}"
