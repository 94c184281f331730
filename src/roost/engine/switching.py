"""Changing a session's runtime, model, mode, effort or permission mode."""

from sqlalchemy import Connection

from roost.core.base import Json
from roost.core.errors import RoostError
from roost.core.run import RunOptions, Session, SessionChanges
from roost.engine.engine import Engine
from roost.engine.terms import terms_of
from roost.runtimes.traits import has_modes
from roost.store import runs, sessions

# These mean something only to one runtime.
PER_RUNTIME = ("model", "mode", "effort")


async def switch(engine: Engine, session_id: str, asked: SessionChanges) -> Session:
    """The run that is under way is cancelled. Those behind it get the new settings."""
    parts = engine.parts
    session = await parts.database.read(lambda c: sessions.find(c, session_id))
    given = asked.model_dump(exclude_unset=True, by_alias=False)
    runtime = parts.agent(session.agent_id, _set({"runtime": asked.runtime})).agent.runtime_name
    is_new_runtime = "runtime" in given and runtime != session.runtime
    dropped = dict.fromkeys(PER_RUNTIME) if is_new_runtime else {}
    changes = _set(session.changes | dropped | given)
    choices = {} if is_new_runtime else session.choices
    for name in PER_RUNTIME:
        if given.get(name) and name in choices and given[name] not in choices[name]:
            known = ", ".join(choices[name]) or "none"
            raise RoostError(
                f"Invalid request: {given[name]} is no {name} here. There are: {known}"
            )
    terms = terms_of(parts, session.agent_id, session.agent_id, changes, RunOptions())
    agent = terms.resolved.agent
    if asked.mode and not has_modes(agent):
        advice = "To stop it from changing anything, set permissionMode to plan."
        raise RoostError(f"Invalid request: {agent.runtime_name} has no modes. {advice}")

    def store(connection: Connection) -> list[str]:
        shown = {"runtime": agent.runtime_name, "model": agent.model}
        sessions.change(connection, session_id, changes=changes, choices=choices, **shown)
        unfinished = runs.unfinished(connection, session_id)
        working = [run.id for run in unfinished if run.state != "queued"]
        for run_id in working:
            runs.change(connection, run_id, cancel_requested=True)
        return working

    if changes != session.changes:
        for run_id in await parts.database.write(store):
            await engine.interrupt(session_id, run_id)
    return await parts.database.read(lambda c: sessions.view(c, session_id))


def _set(changes: Json) -> Json:
    return {name: value for name, value in changes.items() if value is not None}
