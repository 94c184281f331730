"""Offers to install the coding agents that are missing, and shows an install's progress."""

import asyncio
import os
import sys
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from roost.cli.ui.output import is_terminal, say
from roost.cli.ui.prompts import can_ask, read_line
from roost.config.home import roost_home
from roost.core.errors import RoostError
from roost.core.settings.config import ResolvedConfig
from roost.core.settings.kinds import kind_of
from roost.runtimes.programs import locate
from roost.runtimes.programs.install import install
from roost.runtimes.programs.installing import Report, Step
from roost.transport import Transport

INSTALLS = "/v1/runtime-installs"
POLL_SECONDS = 0.25


async def offer_to_install(runtimes: Iterable[str]) -> bool:
    """Offers to install those that are missing here, and says whether none is missing now."""
    missing = (locate.missing(roost_home(), runtime) for runtime in runtimes)
    return await _offer(list(dict.fromkeys(filter(None, missing))), install_with_progress)


async def offer_for_agents(resolved: ResolvedConfig) -> bool:
    """Offers to install what a configuration's agents lack here, and says if any was installed."""
    lacked = (locate.missing_for(roost_home(), found) for found in resolved.agents.values())
    names = list(filter(None, lacked))
    await offer_to_install(names)
    return any(not locate.missing(roost_home(), name) for name in names)


async def offer_on_node(transport: Transport, agent_id: str) -> None:
    """Offers to install what an agent or its steps lack, on the machine where the node runs."""
    try:
        installs = await transport.request("GET", INSTALLS)
    except RoostError as error:
        if error.status in (403, 404):  # Only the owner installs, and an older server cannot.
            return
        raise
    names = [one["runtime"] for one in installs if agent_id in one["agents"]]
    await _offer(names, partial(_install_on_node, transport))


async def _install_on_node(transport: Transport, name: str) -> None:
    now = await transport.request("POST", INSTALLS, {"runtime": name})
    with _progress() as report:
        while now and now["state"] == "installing":
            report(Step(now["step"], now["fraction"], now["detail"]))
            await asyncio.sleep(POLL_SECONDS)
            installs = await transport.request("GET", INSTALLS)
            now = next((one for one in installs if one["runtime"] == name), None)
    if now:
        raise RoostError(now["problem"] or f"{now['title']} is still missing on the server.")


async def install_with_progress(runtime: str) -> Path:
    """Installs it on this machine, and gives its folder. Raises `RoostError`."""
    with _progress() as report:
        return await install(roost_home(), runtime, report)


async def _offer(names: list[str], install_one: Callable[[str], Awaitable[object]]) -> bool:
    if not names:
        return True
    if not (_is_attended() and await _agrees(names)):
        return False
    for name in names:
        try:
            await install_one(name)
        except RoostError as error:
            say(str(error), "red")
            return False
        say(f"{kind_of(name).description} is installed.", "green")
    return True


def _is_attended() -> bool:
    """Says whether a person can answer. A background job that reads the terminal is stopped."""
    try:
        return can_ask() and os.tcgetpgrp(sys.stdin.fileno()) == os.getpgrp()
    except OSError:  # The terminal does not control this process, so it cannot stop it either.
        return True


async def _agrees(names: list[str]) -> bool:
    titles = " and ".join(kind_of(name).description for name in names)
    verb, pronoun = ("is", "it") if len(names) == 1 else ("are", "them")
    question = f"{titles} {verb} not installed. Install {pronoun} now? [Y/n] "
    while (line := await read_line(question)) is not None:
        if line.lower() in ("", "y", "yes", "n", "no"):
            return not line.lower().startswith("n")
    return False


@contextmanager
def _progress() -> Iterator[Report]:
    """Shows a bar on a terminal, and elsewhere a line for each stage."""
    if not is_terminal(sys.stderr):
        said = set()

        def say_once(step: Step) -> None:
            if step.text not in said:
                said.add(step.text)
                say(f"{step.text}.")

        yield say_once
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    columns = TextColumn("{task.description}"), BarColumn(24), TimeElapsedColumn()
    detail = TextColumn("{task.fields[detail]}", style="dim")
    with Progress(*columns, detail, console=Console(stderr=True), transient=True) as bar:

        def show(step: Step) -> None:
            if not bar.tasks or bar.tasks[0].description != step.text:
                for task in bar.task_ids:
                    bar.remove_task(task)
                bar.add_task(step.text, total=None, detail="")
            total = None if step.fraction is None else 1
            bar.update(bar.task_ids[0], total=total, completed=step.fraction, detail=step.detail)

        yield show
