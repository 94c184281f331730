"""Declares the verbs of `roost agents`."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from roost.cli.asking import Yes, agree
from roost.cli.base import AsJson, Config, Item, noun, print_list, request, route
from roost.cli.ui.output import one_line, out, print_fields, print_json, say
from roost.core.errors import RoostError

app = noun("List, show, add, edit and remove agents.")
Settings = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="KEY=VALUE...",
        help="Such as budget.dayUsd=5. A value is JSON, or else text. KEY= removes one.",
    ),
]
DIFF_STYLES = {"+": "green", "-": "red", "@": "dim"}
Address = Annotated[str, typer.Argument(metavar="[NAMESPACE:]ID", help="The agent's id.")]


@app.command("list")
def list_agents(config: Config = None, as_json: AsJson = False) -> None:
    """List the agents, with those that are unavailable."""
    agents = request(config, "GET", "/v1/agents?all=true")
    header = ("AGENT", "STATUS", "PRESENCE", "RUNTIME", "PROVIDER", "MODEL", "ABOUT")
    print_list(agents, as_json, "No agents.", header, _row)


@app.command()
def show(
    agent_id: Annotated[str, typer.Argument(metavar="AGENT", help="The agent's id.")],
    config: Config = None,
    as_json: AsJson = False,
) -> None:
    """Show one agent."""
    agent = request(config, "GET", route("/v1/agents/{}", agent_id))
    if as_json:
        return print_json(agent)
    print_fields(
        {
            "Agent": agent["id"],
            "Name": agent["name"],
            "DID": agent["did"],
            "Description": agent["description"],
            "Status": agent["status"],
            "Problem": agent["problem"],
            "Host": agent["host"],
            "Presence": agent["presence"],
            "Task": agent["task"],
            "Runtime": agent["runtime"],
            "Provider": agent["provider"],
            "Model": agent["model"],
            "Namespace": agent["namespace"],
            "Permission mode": agent["permissionMode"],
            "Approvals": agent["approvals"],
            "Sandbox": "on" if agent["sandboxed"] else "off",
            "Caveats": " ".join(agent["caveats"]) or None,
        }
    )


@app.command("set")
def set_agent(
    address: Address,
    file: Annotated[Path, typer.Argument(metavar="FILE", help="One agent, in YAML or JSON.")],
    config: Config = None,
) -> None:
    """Create or replace an agent that runs in the sandbox, on a provider of its own."""
    from roost.config.loading import document

    definition, _ = document.read(file)
    if not isinstance(definition, dict) or "agents" in definition:
        raise RoostError(f"{file} must hold one agent's `key: value` lines, and no `agents:`.")
    agent = request(config, "PUT", _route(address), definition)
    problem = f", but is unavailable. {agent['problem']}" if agent["problem"] else "."
    say(one_line(f"{agent['id']} is set up{problem}"))


@app.command()
def settings(address: Address, config: Config = None, as_json: AsJson = False) -> None:
    """Show an agent's settings as they are written, with no secret."""
    found = request(config, "GET", route("/v1/agents/{}/settings", address))
    print_json(found if as_json else found["settings"])


@app.command()
def schema(
    stored: Annotated[bool, typer.Option("--stored", help="Those of a stored agent.")] = False,
    config: Config = None,
) -> None:
    """Print the JSON Schema of the settings that `add` and `edit` take."""
    source = "stored" if stored else "file"
    print_json(request(config, "GET", route("/v1/agent-schema", source=source)))


@app.command()
def add(
    address: Address, settings: Settings = None, yes: Yes = False, config: Config = None
) -> None:
    """Add an agent to agents.yaml, after showing the diff."""
    namespace, _, agent_id = address.rpartition(":")
    body: Item = {"id": agent_id, "namespace": namespace or "default", "source": "file"}
    body |= {"settings": _changes(settings or [])}
    _edit(lambda more: request(config, "POST", "/v1/agents", body | more), yes)
    say(one_line(f"Added {address}."))


@app.command()
def edit(address: Address, settings: Settings, yes: Yes = False, config: Config = None) -> None:
    """Change an agent's settings. For one of agents.yaml, the diff is shown first."""
    path, body = route("/v1/agents/{}/settings", address), {"changes": _changes(settings or [])}
    _edit(lambda more: request(config, "PATCH", path, body | more), yes)
    say(one_line(f"Saved {address}."))


@app.command()
def remove(address: Address, yes: Yes = False, config: Config = None) -> None:
    """Remove an agent, and cancel its runs. Its sessions stay."""
    try:  # A stored one goes first, also where an agent of the file has taken its id.
        request(config, "DELETE", _route(address))
    except RoostError as error:
        if error.status != 404:
            raise
        _edit(lambda more: request(config, "DELETE", route("/v1/agents/{}", address, **more)), yes)
    say(one_line(f"Removed {address}."))


def _edit(send: Callable[[Item], Item], yes: bool) -> None:
    """Previews an edit, asks if it changes the file, and makes it on the version that was shown."""
    preview = send({"preview": True})
    for line in (preview["diff"] or "").splitlines():
        out(line, DIFF_STYLES.get(line[:1]))
    for note in preview["notes"]:
        say(one_line(note), "yellow")
    if preview["diff"]:
        agree("Write this to the file?", yes)
    for note in send({"version": preview["version"]})["notes"]:
        if note not in preview["notes"]:
            say(one_line(note), "yellow")


def _changes(pairs: list[str]) -> Item:
    changes: Item = {}
    for pair in pairs:
        key, equals, text = pair.partition("=")
        *outer, name = key.split(".")
        if whole := {"outputSchema", "extraBody"}.intersection(outer):
            raise RoostError(f"Give {whole.pop()} whole, as one JSON object.")
        place: Any = changes
        for step in outer:
            place = place.setdefault(step, {}) if isinstance(place, dict) else None
        if not (equals and isinstance(place, dict)):
            raise RoostError("Write each setting once, as KEY=VALUE, such as budget.dayUsd=5.")
        try:
            place[name] = json.loads(text or "null")
        except ValueError:
            place[name] = text
    return changes


def _route(address: str) -> str:
    namespace, _, agent_id = address.rpartition(":")
    return route("/v1/namespaces/{}/agents/{}", namespace or "default", agent_id)


def _row(agent: Item) -> list[object]:
    facts = [agent[key] for key in ("id", "status", "presence", "runtime", "provider", "model")]
    return [*facts, agent["problem"] or agent["description"]]
