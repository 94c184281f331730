"""`roost agents`."""

from typing import Annotated

import typer

from roost.cli.commands import AsJson, Config, Item, noun, print_list, request, route
from roost.cli.output import print_fields, print_json

app = noun("List and show agents.")


@app.command("list")
def list_agents(config: Config = None, as_json: AsJson = False) -> None:
    """List the agents, with those that are unavailable."""
    agents = request(config, "GET", "/v1/agents?all=true")
    header = ("AGENT", "STATUS", "RUNTIME", "PROVIDER", "MODEL", "ABOUT")
    print_list(agents, as_json, "No agents.", header, _row)


@app.command()
def show(
    agent_id: Annotated[str, typer.Argument(metavar="AGENT")],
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


def _row(agent: Item) -> list[object]:
    facts = [agent[key] for key in ("id", "status", "runtime", "provider", "model")]
    return [*facts, agent["problem"] or agent["description"]]
