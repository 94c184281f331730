"""Declares the verbs of `roost secrets`."""

import sys
from typing import Annotated

import typer

from roost.cli.asking import Yes, add_or_replace
from roost.cli.base import AsJson, Config, noun, print_list, request, route
from roost.cli.ui.output import say
from roost.core.errors import RoostError

app = noun("Store secrets, which settings name as ${secret:NAME}.")
Name = Annotated[
    str, typer.Argument(metavar="NAME", help="The secret's name: up to 128 letters, digits and _.")
]
Namespace = Annotated[
    str, typer.Option(metavar="NAME", help="The namespace that holds the secrets.")
]
MAX_BYTES = 2**17


@app.command("list")
def list_secrets(
    namespace: Namespace = "default", config: Config = None, as_json: AsJson = False
) -> None:
    """List the names of the secrets. A value cannot be read back."""
    found = request(config, "GET", route("/v1/namespaces/{}/secrets", namespace))
    header = ("SECRET", "SET AT")
    print_list(found, as_json, "No secrets.", header, lambda one: (one["name"], one["updatedAt"]))


@app.command("set", context_settings={"allow_extra_args": True, "ignore_unknown_options": True})
def set_secret(
    context: typer.Context,
    name: Name,
    namespace: Namespace = "default",
    yes: Yes = False,
    config: Config = None,
) -> None:
    """Store a secret. Its value comes from a hidden prompt, or from standard input.

    A value has 8 to 16,384 characters, and white space around it is dropped. A namespace holds up
    to 200 secrets. If the name exists, the command asks on a terminal, and in a script it says so
    and replaces the value.
    """
    if context.args or not name.isidentifier():  # The usual error would print the value.
        raise RoostError(
            "Give only the name, such as GITHUB_TOKEN. Type the value when asked, or pipe it in: "
            "other users can see a command's arguments."
        )
    path = route("/v1/namespaces/{}/secrets/{}", namespace, name)
    add_or_replace(config, "PUT", path, {"value": _read_value(name)}, "Replace it?", yes)
    say(f"Stored. Settings can name it as ${{secret:{name}}}.")


@app.command()
def remove(name: Name, namespace: Namespace = "default", config: Config = None) -> None:
    """Remove a secret. Agents that name it become unavailable."""
    request(config, "DELETE", route("/v1/namespaces/{}/secrets/{}", namespace, name))
    say(f"Removed {name}.")


def _read_value(name: str) -> str:
    if sys.stdin.isatty():
        return str(typer.prompt(f"Value of {name}", hide_input=True, err=True))
    try:
        return sys.stdin.buffer.read(MAX_BYTES).decode("utf-8-sig")
    except UnicodeDecodeError:
        raise RoostError("The value is not UTF-8 text. Save it as UTF-8, or in base64.") from None
