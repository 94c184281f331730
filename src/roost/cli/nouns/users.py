"""Declares the verbs of `roost users`."""

from typing import TYPE_CHECKING, Annotated

import typer

from roost.cli.base import (
    AsJson,
    Config,
    Item,
    Limit,
    connected,
    fetch,
    noun,
    print_list,
    request,
    route,
)
from roost.cli.commands.people import DayUsd, MonthUsd, ask_secret, budget_of, show_budget
from roost.cli.ui.output import out, print_json

if TYPE_CHECKING:
    from roost.cli.connection import NodeConnection

app = noun("List, create and remove users.")
Name = Annotated[str, typer.Argument(metavar="USER", help="The user's name.")]


@app.command("list")
def list_users(limit: Limit = 100, config: Config = None, as_json: AsJson = False) -> None:
    """List the users, with their roles."""
    users = fetch(config, "/v1/users", limit)
    print_list(users, as_json, "No users.", ("USER", "ROLES", "BUDGET", "PASSWORD"), _row)


@app.command()
def create(
    name: Name,
    day_usd: DayUsd = None,
    month_usd: MonthUsd = None,
    config: Config = None,
    as_json: AsJson = False,
) -> None:
    """Create a user.

    A name is in lower case. The user can do nothing until they have a role in a namespace.
    """
    body = {"name": name, "budget": budget_of(day_usd, month_usd)}

    async def send(connection: "NodeConnection") -> tuple[Item, list[Item]]:
        user = await connection.request("POST", "/v1/users", body)
        return user, await connection.request("GET", "/v1/agents?all=true")

    user, agents = connected(config, send)
    if as_json:
        return print_json(user)
    with_agents = {agent["namespace"] for agent in agents}
    namespace = with_agents.pop() if len(with_agents) == 1 else "NAMESPACE"
    out(f"Created {name}. Give them a role and a way in:")
    out(f"  roost namespaces add {namespace} {name}\n  roost tokens create {name}")


@app.command()
def budget(
    name: Name, day_usd: DayUsd = None, month_usd: MonthUsd = None, config: Config = None
) -> None:
    """Replace a user's budget. With no amounts, remove it.

    The budget covers the user's runs in every namespace.
    """
    body = {"budget": budget_of(day_usd, month_usd)}
    user = request(config, "PATCH", route("/v1/users/{}", name), body)
    out(f"The budget of {name}: {show_budget(user['budget']) or 'none'}")


@app.command()
def timezone(
    name: Name,
    zone: Annotated[
        str | None, typer.Argument(metavar="ZONE", help="An IANA name, such as Asia/Tokyo.")
    ] = None,
    config: Config = None,
) -> None:
    """Set a user's time zone. With no zone, they get the node's.

    Users can set their own, and the owner can set anyone's.
    """
    user = request(config, "PUT", route("/v1/users/{}/timezone", name), {"timezone": zone})
    out(f"The time zone of {name}: {user['timezone'] or 'that of the node'}")


@app.command()
def password(name: Name, config: Config = None) -> None:
    """Set a password, from a prompt or from stdin.

    A password has at least 8 characters. Users can set their own, and the owner can set anyone's.
    The user's earlier sign-ins end.
    """
    me, body = request(config, "GET", "/v1/me"), {}
    if me["hasPassword"] and me["name"] != "owner":
        body["currentPassword"] = ask_secret("Current password")
    body["password"] = ask_secret("New password", twice=True)
    request(config, "PUT", route("/v1/users/{}/password", name), body)
    out(f"{name} can now sign in with `roost login`.")


@app.command()
def remove(name: Name, config: Config = None) -> None:
    """Remove a user with their tokens, roles and schedules.

    Their unfinished runs are cancelled. Their sessions stay, and their name stays taken.
    """
    request(config, "DELETE", route("/v1/users/{}", name))
    out(f"Removed {name}.")


def _row(user: Item) -> list[object]:
    roles = ", ".join(f"{role} of {namespace}" for namespace, role in user["roles"].items())
    return [user["name"], roles, show_budget(user["budget"]), "set" if user["hasPassword"] else ""]
