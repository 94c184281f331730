"""Declares the verbs of `roost registry`."""

from pathlib import Path
from typing import Annotated, cast, get_args

import typer

from roost.cli.base import AsJson, noun, print_list
from roost.cli.commands.package_commands import Trust
from roost.cli.ui.output import out, say

app = noun("Add registries of packages, and build your own.")
Name = Annotated[str, typer.Argument(metavar="NAME", help="Your name for the registry.")]


@app.command("list")
def list_registries(as_json: AsJson = False) -> None:
    """Show the registries that `search` and `install` use."""
    from roost.config.home import roost_home
    from roost.packages.registry.client import registries

    print_list(
        [registry.model_dump() for registry in registries(roost_home()).values()],
        as_json,
        "No registries. `roost registry add` adds one.",
        ("NAME", "MAX TRUST", "URL", "KEY"),
        lambda one: (one["name"], one["maxTrust"], one["url"], one["key"]),
    )


@app.command()
def add(
    name: Name,
    url: Annotated[str, typer.Argument(metavar="URL", help="Its address, or a folder.")],
    key: Annotated[
        str, typer.Option("--key", metavar="KEY", help="Its public key, from its owner.")
    ],
    max_trust: Annotated[
        Trust, typer.Option(help="A package gets the lower of this and the registry's trust in it.")
    ] = "verified",
) -> None:
    """Add a registry, or change one."""
    from roost.config.home import roost_home
    from roost.packages.registry.client import add

    index = add(roost_home(), name, url, key, max_trust)
    out(f"Added {name}. Releases: {len(index.releases)}. Highest trust: {max_trust}.")


@app.command()
def remove(name: Name) -> None:
    """Forget a registry. Its packages stay installed, and keep their trust."""
    from roost.config.home import roost_home
    from roost.packages.registry.client import remove

    remove(roost_home(), name)
    out(f"Removed {name}.")


@app.command()
def build(
    folders: Annotated[list[Path], typer.Argument(help="Packages, or folders of packages.")],
    target: Annotated[Path, typer.Option("--out", metavar="FOLDER", help="The folder to write.")],
    key: Annotated[
        Path, typer.Option(metavar="FILE", help="The private Ed25519 key. It is made if missing.")
    ],
    trust: Annotated[
        list[str] | None,
        typer.Option(
            metavar="[NAME=]LEVEL",
            help="The trust in one package, or in all. You can repeat it. Default: unverified.",
        ),
    ] = None,
    expires_days: Annotated[
        int | None,
        typer.Option(
            min=1, max=3650, metavar="N", help="The index expires after N days. Default: never."
        ),
    ] = None,
) -> None:
    """Write a signed registry that any web server can hold, and print its public key.

    The index lists exactly the packages that you give, so give old versions again to keep them.
    A package that holds a credential file is refused, except for a .pem with no private key.
    """
    from roost.packages.registry.publishing import build

    levels = {name: level for name, _, level in (one.rpartition("=") for one in trust or [])}
    if not set(levels.values()) <= set(get_args(Trust)):
        raise typer.BadParameter(f"use one of {', '.join(get_args(Trust))}.", param_hint="--trust")
    index, public = build(folders, target, key, cast(dict[str, Trust], levels), expires_days)
    say(f"Wrote {target}. Releases: {len(index.releases)}. Keep {key} secret. The public key:")
    out(public)
