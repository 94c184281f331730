"""Roost's side of bench_runs.py. All that is not named here is at its default."""

from roost import Agent, Config


def get_weather(city: str) -> str:
    """Give the weather in a city."""
    return f"It is mild in {city}."


agent = Agent(id="bench", model="claude-sonnet-4-6", system_prompt="Be brief.", tools=[get_weather])
config = Config(agents=[agent])
