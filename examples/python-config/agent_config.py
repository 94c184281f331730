"""A configuration in Python, where tools and hooks are functions."""

from roost import Agent, Config, tool

LARGEST_ORDER = 100
stock = {"bolts": 120, "nuts": 8}


@tool(read_only=True)
def count_stock() -> dict[str, int]:
    """Say how many of each item are in stock."""
    return stock


@tool
async def order(item: str, quantity: int) -> str:
    """Order more of an item."""
    stock[item] = stock.get(item, 0) + quantity
    return f"There are now {stock[item]} {item}."


def refuse_large_orders(event):
    if event["toolName"] == "order" and int(event["toolInput"]["quantity"]) > LARGEST_ORDER:
        return {"block": True, "message": f"order {LARGEST_ORDER} at most"}
    return None


config = Config(
    agents=[
        Agent(
            id="storekeeper",
            model="claude-sonnet-4-6",
            system_prompt="You keep a workshop's store. Check the stock before you order.",
            tools=[count_stock, order],
            allowed_tools=["order"],  # Without this, each order waits for a person.
            hooks={"PreToolUse": [refuse_large_orders]},
        )
    ]
)
