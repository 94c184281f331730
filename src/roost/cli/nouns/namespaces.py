"""Declares the verbs of `roost namespaces`."""

from typing import Annotated, Literal

import typer

from roost.cli.asking import Yes, add_or_replace, agree
from roost.cli.base import AsJson, Config, Item, Limit, fetch, noun, print_list, request, route
from roost.cli.commands.people import DayUsd, MonthUsd, budget_of, show_budget
from roost.cli.ui.output import out, print_fields, print_json

app = noun("List, create and delete namespaces, and say who belongs to them.")
Name = Annotated[str, typer.Argument(metavar="NAMESPACE", help="The namespace's name.")]
User = Annotated[str, typer.Argument(metavar="USER", help="The user's name.")]


@app.command("list")
def list_namespaces(limit: Limit = 100, config: Config = None, as_json: AsJson = False) -> None:
    """List the namespaces, with their members."""
    found = fetch(config, "/v1/namespaces", limit)
    print_list(found, as_json, "No namespaces.", ("NAMESPACE", "BUDGET", "MEMBERS"), _row)


@app.command()
def create(
    name: Name,
    day_usd: DayUsd = None,
    month_usd: MonthUsd = None,
    yes: Yes = False,
    config: Config = None,
    as_json: AsJson = False,
) -> None:
    """Create a namespace.

    If the name exists, the command asks on a terminal, and in a script it says so and goes on.
    """
    body = {"name": name, "budget": budget_of(day_usd, month_usd)}
    question = "Go on, and give it this budget?" if body["budget"] else "Go on with that one?"
    created = add_or_replace(config, "POST", "/v1/namespaces", body, question, yes)
    return print_json(created) if as_json else out(f"The namespace {name} is ready.")


@app.command()
def budget(
    name: Name, day_usd: DayUsd = None, month_usd: MonthUsd = None, config: Config = None
) -> None:
    """Replace a namespace's budget. With no amounts, remove it."""
    body = {"budget": budget_of(day_usd, month_usd)}
    changed = request(config, "PATCH", route("/v1/namespaces/{}", name), body)
    out(f"The budget of {name}: {show_budget(changed['budget']) or 'none'}")


@app.command()
def add(
    name: Name,
    user: User,
    role: Annotated[
        Literal["admin", "member", "viewer"], typer.Option(help="The role to give.")
    ] = "member",
    yes: Yes = False,
    config: Config = None,
) -> None:
    """Give a user a role in a namespace, or change it.

    If the user has a role there, the command asks on a terminal, and in a script it says so and
    goes on.
    """
    path = route("/v1/namespaces/{}/members/{}", name, user)
    add_or_replace(config, "PUT", path, {"role": role}, f"Give them the role {role}?", yes)
    out(f"{user} now has the role {role} in {name}.")


@app.command()
def remove(name: Name, user: User, config: Config = None) -> None:
    """Take a user out of a namespace, and cancel their runs there."""
    request(config, "DELETE", route("/v1/namespaces/{}/members/{}", name, user))
    out(f"{user} is no longer in {name}.")


@app.command()
def show(name: Name, config: Config = None, as_json: AsJson = False) -> None:
    """Show what a namespace holds, and what deleting it would do."""
    contents = request(config, "GET", route("/v1/namespaces/{}/contents", name))
    return print_json(contents) if as_json else _print_contents(contents)


@app.command()
def delete(name: Name, yes: Yes = False, config: Config = None) -> None:
    """Delete a namespace with its roles, secrets, agents and schedules.

    The command first lists what the namespace holds. Its unfinished runs are cancelled. Its
    sessions, notes, spend, audit log and files stay, and only the owner sees them. Its joined hosts
    and its agents in the configuration have to go first.
    """
    contents = request(config, "GET", route("/v1/namespaces/{}/contents", name))
    if not contents["obstacles"]:
        _print_contents(contents)
        agree(f"Delete the namespace {name}?", yes)
    request(config, "DELETE", route("/v1/namespaces/{}", name, discard=True))
    out(f"Deleted {name}.")


def _print_contents(contents: Item) -> None:
    print_fields(
        {
            "Deleted with it": "; ".join(contents["deleted"]) or "nothing",
            "Kept for the owner": "; ".join(contents["kept"]) or "nothing",
            "In the way": " ".join(contents["obstacles"]) or None,
        }
    )


def _row(namespace: Item) -> list[object]:
    members = ", ".join(f"{user} ({role})" for user, role in namespace["members"].items())
    return [namespace["name"], show_budget(namespace["budget"]), members]
