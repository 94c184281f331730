"""Implements `roost init`, which asks a few questions and writes a commented agents.yaml."""

import sys
from collections.abc import Iterator
from pathlib import Path

from rich.console import Console
from rich.prompt import Confirm
from rich.text import Text

from roost.cli.init import offer, questions
from roost.cli.init.finish import finish
from roost.cli.init.workflow_file import Workflow, workflow_file
from roost.config.data import signins
from roost.config.data.presets import PRESETS
from roost.config.home import roost_home
from roost.config.loading import files, trust
from roost.config.loading.faults import printable
from roost.config.loading.load import STARTER_ID, load, starter_runtime
from roost.config.resolving.endpoints import is_set_up, natural_presets
from roost.config.template import CUSTOM, first_file
from roost.core.errors import RoostError
from roost.core.settings.kinds import kind_of
from roost.core.settings.provider import LOCAL, LOGIN, STARTER_MODEL
from roost.runtimes.programs import locate

TELEGRAM = """
channels:
  telegram:
    token: ${secret:TELEGRAM_TOKEN}
# repos: {shop: ~/code/shop}  # what /new offers to clone
"""
TELEGRAM_STEPS = "For Telegram, get a token from @BotFather, and run `roost init telegram`."


def init(folder: Path, yes: bool = False) -> None:
    console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
    path = folder.expanduser().absolute() / "agents.yaml"
    if yes:
        _write_workflow(console, path, offer.as_found(console, path), yes)
        return
    try:
        if not _may_write(console, path):
            console.print("Nothing was changed.")
            return
        # A script that pipes its answers in gets the same questions wherever it runs.
        if sys.stdin.isatty() and (workflow := offer.as_agreed(console, path)):
            _write_workflow(console, path, workflow, yes)
            return
        write_first_file(console, path, offers_telegram=True)
    except EOFError:
        why = "The answers ran out, so nothing was written. Answer each question."
        raise RoostError(why) from None
    console.print('Next: `roost doctor`, then `roost run "Hello"` or `roost serve`.')


def write_first_file(console: Console, path: Path, offers_telegram: bool) -> None:
    content = _interview(console)
    content += TELEGRAM if offers_telegram and _wants_telegram(console) else ""
    _write(console, path, content)
    for problem in filter(None, _problems(path)):
        console.print(problem)
    if TELEGRAM in content:
        console.print(TELEGRAM_STEPS)


def _write_workflow(console: Console, path: Path, workflow: Workflow, yes: bool) -> None:
    _write(console, path, workflow_file(workflow))
    finish(console, path, workflow, yes)


def _write(console: Console, path: Path, content: str) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content, encoding="utf-8")
    except OSError as error:
        raise RoostError(printable(f"{path} cannot be written: {error.strerror}.")) from None
    trust.add(path)  # Not the folder, which may hold someone else's agent_config.py.
    console.print(printable(f"Wrote {path}."))
    if path.with_name(files.PYTHON_NAME).exists():
        console.print(f"{files.PYTHON_NAME} in that folder comes first: pass --config to use this.")


def _problems(path: Path) -> Iterator[str | None]:
    found, home = load(path).agents[STARTER_ID], roost_home()
    runtime = found.agent.runtime
    yield found.problem
    if found.agent.kind.is_program:
        yield locate.problem(home, runtime, None)
    if found.agent.provider == LOGIN and not signins.source(home, runtime):
        yield f"To sign in, {signins.how_to_sign_in(runtime)}."


def _may_write(console: Console, path: Path) -> bool:
    other = path.with_suffix(".yml")
    if path.exists():
        question = f"{path} exists. Replace it?"
    elif other.exists():
        question = f"{other} exists, and agents.yaml would be used in its place. Go on?"
    else:
        return True
    return Confirm.ask(Text(printable(question)), console=console, default=False)


def _interview(console: Console) -> str:
    runtime = questions.choose_runtime(console, starter_runtime())
    keyless = LOGIN if kind_of(runtime).coding_agent else LOCAL
    ready = filter(is_set_up, natural_presets(runtime))
    provider = questions.choose_provider(console, runtime, [keyless], next(ready, keyless))
    custom = questions.custom_provider(console, runtime) if provider == CUSTOM else []
    default = PRESETS[provider].model if provider in PRESETS else ""
    if provider == LOCAL:
        console.print("Give a Hugging Face repo with GGUF files, repo:quant, or a path.")
        console.print("The default model is tiny: it only chats, and is often wrong.")
        default = STARTER_MODEL
    model = None if provider == LOGIN else questions.ask_model(console, default)
    return first_file(runtime, provider, custom, model)


def _wants_telegram(console: Console) -> bool:
    try:
        return Confirm.ask("Reach it from Telegram too?", console=console, default=False)
    except EOFError:  # A script's answers need not go this far.
        return False
