"""Declares the verbs of `roost channels`."""

from roost.cli.base import AsJson, Config, Item, noun, print_list, request

app = noun("See whether the chat services are connected.")


@app.command("list")
def list_channels(config: Config = None, as_json: AsJson = False) -> None:
    """List the channels that are configured, and the state of each.

    A channel is `connected`, `connecting` while Roost keeps trying, or `off` when its settings have
    to change. `roost doctor` asks the service whether the bot is set up right.
    """
    empty = "No channels. `roost init telegram`, `slack` or `feishu` sets one up."
    found = request(config, "GET", "/v1/channels")
    print_list(found, as_json, empty, ("CHANNEL", "STATE", "BOT", "PROBLEM"), _row)


def _row(channel: Item) -> list[object]:
    return [channel["name"], channel["state"], channel["bot"] or "", channel["problem"] or ""]
