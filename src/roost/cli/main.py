"""The commands."""

from pathlib import Path

import typer

app = typer.Typer()


@app.callback()
def roost() -> None:
    """A self-hosted home for AI agents."""


@app.command()
def serve(
    config: Path | None = None, host: str | None = None, port: int | None = None, auth: bool = True
) -> None:
    """Run the server."""
    import uvloop

    from roost.cli.serve import serve

    uvloop.run(serve(config, host, port, auth))


def main() -> None:
    app()
