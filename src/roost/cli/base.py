"""Holds what commands are made from. `roost --help` loads it, so heavy imports wait for a call."""

from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NoReturn, TypeVar

import typer
from typer.core import TyperGroup

from roost.cli.ui.output import print_json, print_table, say
from roost.core.errors import RoostError

if TYPE_CHECKING:
    from roost.cli.connection import NodeConnection
    from roost.transport import Transport

T = TypeVar("T")
Item = dict[str, Any]
PAGE = 1000
UUID_LENGTH = 36
# These lists hold only what is stored, so reading them takes no configuration.
STORED = ("/v1/sessions", "/v1/runs", "/v1/approvals", "/v1/audit")

Config = Annotated[
    Path | None,
    typer.Option("--config", "-c", metavar="PATH", help="The configuration file, or its folder."),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Limit = Annotated[int, typer.Option("--limit", "-n", min=1, metavar="N", help="The most to list.")]
AgentFilter = Annotated[
    str | None, typer.Option("--agent", "-a", metavar="ID", help="Only this agent's.")
]


class _Noun(TyperGroup):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        if not args or (args[0].startswith("-") and args[0] not in ctx.help_option_names):
            args = ["list", *args]
        return super().parse_args(ctx, args)


def noun(about: str) -> typer.Typer:
    """Makes a group of verbs, which does `list` when it is given none."""
    return typer.Typer(cls=_Noun, help=about)


def connected(
    config: Path | None,
    work: Callable[["NodeConnection"], Awaitable[T]],
    starts_runs: bool = False,
    needs_config: bool = True,
) -> T:
    import asyncio

    from roost.cli.connection import NodeConnection

    async def connect() -> T:
        async with NodeConnection(config, starts_runs, needs_config) as connection:
            return await work(connection)

    return asyncio.run(connect())


def route(template: str, *ids: str, **query: object) -> str:
    """Gives a path with each `{}` filled by an id, and with the query values that are not None."""
    from urllib.parse import urlencode

    from roost.transport import segment

    given = urlencode({k: v for k, v in query.items() if v is not None}, errors="replace")
    return template.format(*map(segment, ids)) + (f"?{given}" if given else "")


def request(config: Path | None, method: str, path: str, body: Item | None = None) -> Any:
    return connected(config, lambda connection: connection.request(method, path, body))


def whole_id(config: Path | None, kind: str, start: str) -> str:
    """Gives the one id of a kind that begins so. With none, the route is left to say that."""
    if len(start) == UUID_LENGTH and start.count("-") == 4:
        return start
    return connected(config, lambda connection: find_id(connection, start, kind))


async def find_id(transport: "Transport", start: str, *kinds: str) -> str:
    from roost.transport import segment

    segment(start)  # It refuses an empty one, which would be the start of every id.
    found: list[str] = []
    for kind in kinds:
        found += await transport.request("GET", route("/v1/ids", kind=kind, start=start))
    if len(found) > 1 and start not in found:
        problem = f"Several {kinds[0]}s start with {start}. Type more of it: {', '.join(found)}"
        raise RoostError(problem, "ambiguous_id")
    return found[0] if len(found) == 1 else start


async def each_item(transport: "Transport", path: str | None) -> AsyncIterator[Item]:
    """Yields every item of a paged list."""
    while path:
        page, path = await transport.page(path)
        for item in page:
            yield item


def fetch(config: Path | None, path: str, limit: int, **query: object) -> list[Item]:
    """Fetches up to `limit` items of a paged list."""

    async def pages(connection: "NodeConnection") -> list[Item]:
        items: list[Item] = []
        following: str | None = route(path, limit=min(limit, PAGE), **query)
        while following and len(items) < limit:
            page, following = await connection.page(following)
            items += page
        if following or len(items) > limit:
            say(f"There are more than these {limit}. Raise --limit to see them.", "dim")
        return items[:limit]

    if config or path not in STORED:
        return connected(config, pages)
    from roost.cli.connection import has_state

    return connected(None, pages, needs_config=False) if has_state() else []


def start_and_watch(config: Path | None, path: str, body: Item | None, as_json: bool) -> NoReturn:
    """Posts a request that starts a run, shows the run, and exits with its code."""
    from roost.cli.ui.watch import Watcher

    async def submit(connection: "NodeConnection") -> str:
        return str((await connection.request("POST", path, body))["runId"])

    _, code = connected(config, lambda c: Watcher(c, as_json).own(submit(c)), starts_runs=True)
    raise typer.Exit(code)


def print_list(
    items: list[Item],
    as_json: bool,
    empty: str,
    header: Sequence[str],
    row: Callable[[Item], Sequence[object]],
) -> None:
    if as_json:
        print_json(items)
    elif items:
        print_table(header, map(row, items))
    else:
        say(empty)
