"""Says what `roost init` has found in a repository, and offers the workflow for it."""

import os
import shutil
from dataclasses import replace
from pathlib import Path

from rich.console import Console
from rich.prompt import Confirm, Prompt
from rich.text import Text

from roost.cli.init import questions
from roost.cli.init.machine import Coder, Machine, secret_name
from roost.cli.init.projects import Project, find_project
from roost.cli.init.registries import Access, find_access
from roost.cli.init.repository import Files, committed_files
from roost.cli.init.workflow_file import Workflow
from roost.config.data.presets import PRESETS
from roost.config.home import remote_url
from roost.config.loading.faults import printable
from roost.config.loading.files import NAMES
from roost.config.resolving.endpoints import natural_presets
from roost.config.template import CUSTOM
from roost.core.errors import RoostError
from roost.core.settings.kinds import kind_of
from roost.core.settings.provider import LOGIN
from roost.core.settings.sandbox import Sandbox
from roost.sandbox import backends

OFFER = """
Roost can take a task to a merged change. A coding agent works in a clone, the tests
have to pass, a second agent reviews the work, and you approve the merge."""
CHOICES = "Set that up? [Y] yes, [e] edit first, [n] no, only an assistant"
NO_COMMIT = "This repository has no commit yet, and a workflow works in a clone."
NO_SANDBOX = """
Without a sandbox, an agent's commands and your tests can do all that you can, and can read
your keys. Roost asks you before each command of an agent."""


def as_found(console: Console, path: Path) -> Workflow:
    """Gives the workflow with no question asked, or raises if something has to be asked."""
    ask = "Run `roost init` at a terminal, without --yes."
    if taken := next((name for name in NAMES if path.with_name(name).exists()), None):
        raise RoostError(f"{path.with_name(taken)} exists, so nothing was changed. {ask}")
    if (files := committed_files(path.parent)) is None:
        raise RoostError(f"{path.parent} is not in a git repository, which --yes needs. {ask}")
    if not files.modes:
        raise RoostError(f"{NO_COMMIT} Commit your files first.")
    machine, project = Machine.examine(), find_project(files)
    access = find_access(project.programs)
    _say_what_is_here(console, machine, project, access)
    if (coder := machine.best_coder()) is None:
        raise RoostError(
            f"There is no key or sign-in. Set one such as ANTHROPIC_API_KEY. Or: {ask}"
        )
    return Workflow(_cwd(files, path), project, coder, access, is_sandboxed=True)


def as_agreed(console: Console, path: Path) -> Workflow | None:
    """Gives the workflow that the person agrees to, or None if they have no use for one."""
    if (files := committed_files(path.parent)) is None:
        return None
    if not files.modes:
        console.print(f"{NO_COMMIT} These questions set up an assistant.")
        return None
    machine = Machine.examine()
    try:
        project = find_project(files)
    except RoostError as error:
        console.print(printable(str(error)), style="yellow")
        project = Project()
    access, coder = find_access(project.programs), machine.best_coder()
    _say_what_is_here(console, machine, project, access)
    console.print(OFFER)
    answers = ("", "y", "yes", "e", "edit", "n", "no")
    answer = questions.ask(console, CHOICES, "", lambda a: a.lower() in answers, "Type y, e or n.")
    if answer.lower().startswith("n"):
        return None
    edits = answer.lower().startswith("e")
    if edits or coder is None:
        coder = _ask_coder(console, machine, coder)
    if edits or not project.test:
        project = _ask_commands(console, project)
    is_sandboxed = True
    if backends.problem(Sandbox()):
        console.print(NO_SANDBOX, style="yellow")
        is_sandboxed = not Confirm.ask("Work without a sandbox?", console=console, default=False)
    return Workflow(_cwd(files, path), project, coder, access, is_sandboxed)


def _cwd(files: Files, path: Path) -> str:
    return os.path.relpath(files.top, path.parent.resolve())


def _say_what_is_here(console: Console, machine: Machine, project: Project, access: Access) -> None:
    agents = (f"{name} ({', '.join(signs)})" for name, signs in machine.agents.items())
    rows = {
        "Keys": ", ".join(dict.fromkeys(machine.keys.values())) or "none found",
        "Coding agents": ", ".join(agents) or "none found",
        "Set-up": project.setup or "none",
        "Tests": project.test or "none found",
        "Sandbox": backends.working(Sandbox()) or backends.problem(Sandbox()),
    }
    if access.private_addresses:
        listed = ", ".join(access.private_addresses)
        rows["Registries"] = f"{listed} (on your network; the sandbox may reach them)"
    if coder := machine.best_coder():
        model = "its own sign-in" if coder.provider == LOGIN else coder.model
        kind = kind_of(coder.runtime)
        name = kind.description if kind.coding_agent else "Roost's built-in loop"
        rows["Will use"] = f"{name}, with {model}"
    for name, text in rows.items():
        console.print(Text.assemble((f"{name:<15}", "bold"), printable(str(text))))
    missing = (program for program in project.programs if not shutil.which(program))
    for note in [
        *(f"These commands need {one}, which is not on PATH." for one in missing),
        *access.notes,
    ]:
        console.print(note, style="yellow")


def _ask_coder(console: Console, machine: Machine, found: Coder | None) -> Coder:
    runtime = found.runtime if found else next(iter(machine.agents), "claude")
    runtime = questions.choose_runtime(console, runtime)
    natural = natural_presets(runtime)
    default = next((one for one in natural if one in machine.keys), natural[0])
    if found and found.runtime == runtime:
        default = found.provider
    keyless = [LOGIN] if kind_of(runtime).coding_agent else []
    provider = questions.choose_provider(console, runtime, keyless, default)
    if provider == LOGIN:
        return Coder(runtime, LOGIN, None)
    if provider == CUSTOM:
        settings = questions.custom_provider(console, runtime)
        return Coder(runtime, CUSTOM, questions.ask_model(console, ""), settings)
    model = questions.ask_model(console, PRESETS[provider].model)
    coder = replace(machine.on_preset(runtime, provider), model=model)
    secret = secret_name(provider)
    if provider in machine.keys or not secret or remote_url():
        return coder
    question = f"Paste the key, which Roost stores encrypted (empty to set {secret} yourself)"
    key = Prompt.ask(question, console=console, password=True).strip()
    if not key:
        return coder
    return replace(coder, settings=[f"apiKey: ${{secret:{secret}}}"], pasted_key=key)


def _ask_commands(console: Console, project: Project) -> Project:
    console.print("\nBoth commands run in a fresh clone. Type - for none.")
    setup = _ask_command(console, "Set-up command", project.setup)
    return replace(project, setup=setup, test=_ask_command(console, "Test command", project.test))


def _ask_command(console: Console, question: str, found: str) -> str:
    answer = questions.ask(console, question, printable(found) or "-", bool, "Type one line.")
    return "" if answer == "-" else answer
