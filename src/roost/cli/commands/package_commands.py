"""Declares the top-level commands for packages. `roost --help` loads it, so imports wait."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from roost.cli.base import AsJson, Config, print_list

# As in `core.settings.packages`, which is slow to import.
Trust = Literal["unverified", "verified", "trusted", "curated"]
Name = Annotated[str, typer.Argument(metavar="NAME", help="The installed package.")]
Registry = Annotated[str | None, typer.Option(metavar="NAME", help="Look only in this registry.")]

app = typer.Typer()


@app.command()
def install(
    source: Annotated[
        str,
        typer.Argument(
            metavar="SOURCE", help="A folder, an archive, GIT_URL[@REF][#FOLDER] or NAME[@VERSION]."
        ),
    ],
    trust: Annotated[
        Trust | None,
        typer.Option(
            help="How far to trust it, and the packs that come from beside it. "
            "Default: what its registry confers, or else unverified."
        ),
    ] = None,
    yes: Annotated[
        bool,
        typer.Option(
            "--yes",
            "-y",
            help="Consent to the package, the packs that it names, and the secrets of each. "
            "Without a terminal, nothing is installed unless you give this.",
        ),
    ] = False,
    secret: Annotated[
        list[str] | None,
        typer.Option(
            metavar="VARIABLE=NAME",
            help="Give the variable this secret, or none if NAME is empty. You can repeat it.",
        ),
    ] = None,
    no_packs: Annotated[
        bool, typer.Option("--no-packs", help="Leave out the packs that an agent names.")
    ] = False,
    registry: Registry = None,
    config: Annotated[
        Path | None,
        typer.Option(
            "--config",
            "-c",
            metavar="PATH",
            help="Build dependencies in this file's `sandbox`. No file is searched for, since the "
            "working folder may be the package's. Default: bubblewrap, or else Landlock.",
        ),
    ] = None,
) -> None:
    """Install or upgrade a package: an agent, a tool pack, an MCP server or a pipeline.

    It shows what the package asks for, and asks for your consent. Then it offers each missing pack
    that the package names, from beside the package or else from a registry. A pack that cannot be
    installed gives a warning.

    SOURCE is a folder, a .tar.gz or .zip on disk or at a URL, a git URL, or a name in a registry.
    A git URL is written as `https://example.com/packs.git@v1#agents/triage`, or as pip or a browser
    writes it. A folder comes before a registry's package of the same name. `--registry` chooses
    the registry instead, and is needed when two hold the name.

    A community package's build follows pip's `index-url`, `extra-index-url`, `find-links`,
    `no-index`, `trusted-host` and `cert`, and npm's `_authToken` or `_auth`. The dependency
    `agentnode-sdk` is always skipped.

    It changes ROOST_HOME directly, with or without a server, so ROOST_URL does not apply.
    """
    from roost.cli.commands.packages import install

    install(source, trust, registry, secret or [], yes, packs=not no_packs, config=config)


@app.command()
def inspect(name: Name, config: Config = None, as_json: AsJson = False) -> None:
    """Show a package's trust, permissions and risk, and what policy would decide.

    It also shows the source, the secrets, whether the files are as installed, and a hash of the
    content, which is the same from any source. Each tool is judged before any arguments are seen.
    For an agent, the tools are those of its installed packs. For an MCP package, they are those
    that its manifest lists.

    It reads your shell's configuration and environment, which may differ from a running server's.
    """
    from roost.cli.commands.packages import inspect

    inspect(name, config, as_json)


@app.command()
def remove(name: Name) -> None:
    """Remove an installed package. Agents that name it become unavailable."""
    from roost.cli.commands.packages import remove

    remove(name)


@app.command()
def search(
    words: Annotated[
        list[str] | None, typer.Argument(metavar="[WORDS]", help="Default: list every package.")
    ] = None,
    registry: Registry = None,
    as_json: AsJson = False,
) -> None:
    """Find packages in your registries, by name, summary and tags.

    It lists the newest release of each package that has all the words.
    """
    from roost.config.home import roost_home
    from roost.packages.registry.client import registries, search

    found = [
        offer.release.model_dump(include={"name", "version", "kind", "summary", "tags"})
        | {"trust": offer.trust, "registry": offer.registry.name}
        for offer in search(roost_home(), words or [], registry)
    ]
    empty = "Nothing matches." if registries(roost_home()) else "First `roost registry add` one."
    keys = ("name", "version", "kind", "trust", "registry", "summary")
    print_list(found, as_json, empty, [*map(str.upper, keys)], lambda one: [one[k] for k in keys])
