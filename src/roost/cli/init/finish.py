"""Makes a workflow that was just written ready to run, and says what to type next."""

import asyncio
import os
import shlex
import shutil
import sys
from contextlib import suppress
from pathlib import Path

from rich.console import Console
from rich.prompt import Confirm

from roost.cli.base import request, route
from roost.cli.commands.runtimes import log_in
from roost.cli.init.machine import Coder, secret_name
from roost.cli.init.workflow_file import CODER_ID, WORKFLOW_ID, Workflow
from roost.cli.runtime_installs import install_with_progress, offer_to_install
from roost.config.data import signins
from roost.config.home import roost_home
from roost.config.loading import files
from roost.config.loading.faults import printable
from roost.config.loading.load import load
from roost.config.resolving.secret_values import with_secrets
from roost.core.settings.kinds import kind_of
from roost.core.settings.provider import LOGIN
from roost.core.settings.sandbox import Sandbox
from roost.runtimes.programs import locate
from roost.sandbox import backends
from roost.store.secrets import values_in


def finish(console: Console, path: Path, workflow: Workflow, yes: bool) -> None:
    coder, home = workflow.coder, roost_home()
    is_found = (
        path.parent.resolve() == Path.cwd() and files.discover(None) == Path.cwd() / path.name
    )
    if coder.pasted_key:
        secret = secret_name(coder.provider) or ""
        address = route("/v1/namespaces/default/secrets/{}", secret)
        request(None if is_found else path, "PUT", address, {"value": coder.pasted_key})
        console.print(f"Stored the key as the secret {secret}.")
    resolved = load(path)
    if coder.settings:
        resolved = with_secrets(resolved, values_in(home, None))
    problems = [resolved.agents[CODER_ID].problem]
    if kind_of(coder.runtime).coding_agent:
        problems.append(_get_ready(console, coder, yes))
    if workflow.is_sandboxed and backends.problem(Sandbox()):
        problems.append(
            "No task can run until a sandbox works. `roost doctor` says how to get one."
        )
    if not workflow.project.test:
        problems.append("No test checks the work until you give the step `build` an `until`.")
    for problem in filter(None, problems):
        console.print(printable(problem), style="yellow")
    config = "" if is_found else f" --config {shlex.quote(str(path))}"
    console.print("\nNext, give it a task. It starts from your last commit.")
    command = f'{_own_command()} run{config} -a {WORKFLOW_ID} "Say what should change"'
    console.print(printable(f"  {command}"), style="bold")


def _own_command() -> str:
    """Gives the words that start Roost, which need not be on PATH."""
    started = sys.argv[0]
    is_by_path = Path(started).name == "roost" and not shutil.which("roost")
    return shlex.quote(os.path.abspath(started)) if is_by_path else "roost"


def _get_ready(console: Console, coder: Coder, yes: bool) -> str | None:
    """Installs the coding agent and signs it in, if the person agrees. Gives what is still due."""
    runtime, home = coder.runtime, roost_home()
    if locate.problem(home, runtime, None):
        asyncio.run(install_with_progress(runtime) if yes else offer_to_install([runtime]))
    if problem := locate.problem(home, runtime, None):
        return problem
    if coder.provider != LOGIN or signins.source(home, runtime):
        return None
    with suppress(EOFError):
        if Confirm.ask("Sign it in now?", console=console, default=True):
            log_in(None, runtime, [])
            return None
    return f"To sign in, {signins.how_to_sign_in(runtime)}."
