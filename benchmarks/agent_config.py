"""Roost's side of the benchmarks. All that is not named here is at its default."""

import os

from roost import Agent, Config


def get_weather(city: str) -> str:
    """Give the weather in a city."""
    return f"It is mild in {city}."


agent = Agent(
    id="bench",
    model="claude-sonnet-4-6",
    system_prompt="Be brief.",
    tools=[get_weather],
    allowed_tools=["get_weather"],
    budget={"run_usd": 1, "day_usd": 100_000},
)
database = os.environ.get("DATABASE") or None
config = Config(agents=[agent], server={"max_running": 1000}, database=database)
