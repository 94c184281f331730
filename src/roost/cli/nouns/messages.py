"""Declares the verbs of `roost messages`."""

from roost.cli.base import AsJson, Config, Item, Limit, fetch, noun, print_list
from roost.cli.ui.output import local_time

app = noun("List what agents have sent each other.")


@app.command("list")
def list_messages(limit: Limit = 30, config: Config = None, as_json: AsJson = False) -> None:
    """List the tasks between agents and the notes left for them, the newest first."""
    header = ("SENT", "FROM", "TO", "STATE", "RUN", "TEXT")
    print_list(fetch(config, "/v1/messages", limit), as_json, "No messages.", header, _row)


def _row(sent: Item) -> list[object]:
    text = sent["text"]
    if sent["state"] in ("failed", "expired") and sent["answer"]:
        text = f"{sent['answer']} Task: {text}"
    route = sent["sender"].removeprefix("agent:"), sent["agentId"]
    return [local_time(sent["createdAt"]), *route, sent["state"] or "note", sent["runId"], text]
