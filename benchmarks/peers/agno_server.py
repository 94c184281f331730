"""Agno's side of the benchmarks: `python agno_server.py PORT`."""

import sys

from agno.agent import Agent
from agno.db.sqlite import SqliteDb
from agno.models.anthropic import Claude
from agno.os import AgentOS


def get_weather(city: str) -> str:
    """Give the weather in a city."""
    return f"It is mild in {city}."


agent = Agent(
    id="bench",
    model=Claude(id="claude-sonnet-4-6"),
    instructions="Be brief.",
    tools=[get_weather],
    db=SqliteDb(db_file="agno.db"),
    add_history_to_context=True,
    num_history_runs=1000,  # Roost sends the whole session too. The default is 3.
    telemetry=False,
)
system = AgentOS(agents=[agent], telemetry=False)
system.serve(system.get_app(), host="127.0.0.1", port=int(sys.argv[1]))
