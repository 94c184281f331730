"""Declares the verbs of `roost audit`."""

from roost.cli.base import AsJson, Config, Item, Limit, fetch, noun, print_list
from roost.cli.ui.output import local_time

app = noun("List administrative acts.")


@app.command("list")
def list_acts(limit: Limit = 30, config: Config = None, as_json: AsJson = False) -> None:
    """List administrative acts, the newest first.

    These are the changes to users, tokens, namespaces, secrets and hosts, each sign-in, and each
    deleted session or record. An admin sees those of their namespaces.
    """
    header = ("TIME", "ACTOR", "ACTION", "NAMESPACE", "SUBJECT", "TITLE")
    print_list(fetch(config, "/v1/audit", limit), as_json, "Nothing yet.", header, _row)


def _row(act: Item) -> list[object]:
    keys = ("actor", "action", "namespace", "subject", "title")
    return [local_time(act["at"]), *(act[key] for key in keys)]
