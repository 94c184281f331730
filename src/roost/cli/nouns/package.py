"""Declares the verbs of `roost package`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from roost.cli.base import AsJson, noun, print_list
from roost.cli.ui.output import out, say

app = noun("List the installed packages, and write your own.")


@app.command("list")
def list_packages(as_json: AsJson = False) -> None:
    """List the installed packages, with the version, kind, trust and source of each."""
    from roost.config.home import roost_home
    from roost.packages.inspection import summary
    from roost.packages.lockfile import installed

    keys = ("name", "version", "kind", "trust", "source")
    print_list(
        [summary(package) for package in installed(roost_home()).values()],
        as_json,
        "No packages. `roost install` adds one.",
        [*map(str.upper, keys)],
        lambda package: [package[key] for key in keys],
    )


@app.command()
def init(
    folder: Annotated[Path, typer.Argument(help="The new folder. The package takes its name.")],
    kind: Annotated[
        Literal["agent", "toolpack", "mcp", "pipeline"], typer.Option(help="The kind of package.")
    ] = "agent",
) -> None:
    """Write a small package to start from."""
    from roost.packages.registry.publishing import init

    for path in init(folder, kind):
        out(str(path))
    say(f"Edit it, then `roost package check {folder}` and `roost install {folder}`.")


@app.command()
def check(
    folder: Annotated[Path, typer.Argument(help="The package's folder or archive.")] = Path(),
) -> None:
    """Find what would stop a package from installing or starting.

    It applies the rules of `roost install`, and looks for each entrypoint in the source. It runs
    none of the package's code, and does not resolve its dependencies.
    """
    from roost.packages.registry.publishing import check

    manifest, advice = check(folder)
    for line in advice:
        say(line, "yellow")
    out(f"{manifest.package_id} {manifest.version} ({manifest.kind}) has no faults.")
