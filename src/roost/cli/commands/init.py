"""Implements `roost init`, which asks a few questions and writes a commented agents.yaml."""

import re
from collections.abc import Callable, Iterator
from pathlib import Path

from rich.console import Console
from rich.prompt import Confirm, Prompt
from rich.text import Text

from roost.config.data import api_formats, signins
from roost.config.data.presets import PRESETS
from roost.config.data.programs import PROGRAMS
from roost.config.home import roost_home
from roost.config.loading import files, trust
from roost.config.loading.faults import printable
from roost.config.loading.load import STARTER_ID, load, starter_runtime
from roost.config.resolving.endpoints import is_set_up, natural_presets
from roost.config.template import APIS, CUSTOM, about, address, first_file, is_plain_url
from roost.core.errors import RoostError
from roost.core.settings.kinds import kind_of
from roost.core.settings.provider import LOCAL, LOGIN, STARTER_MODEL, Provider
from roost.runtimes.programs import locate

TELEGRAM = """
channels:
  telegram:
    token: ${secret:TELEGRAM_TOKEN}
# repos: {shop: ~/code/shop}  # what /new offers to clone
"""
TELEGRAM_STEPS = "For Telegram, get a token from @BotFather, and run `roost init telegram`."


def init(folder: Path) -> None:
    console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
    path = folder.expanduser().absolute() / "agents.yaml"
    try:
        if not _may_write(console, path):
            console.print("Nothing was changed.")
            return
        write_first_file(console, path, offers_telegram=True)
    except EOFError:
        why = "The answers ran out, so nothing was written. Answer each question."
        raise RoostError(why) from None
    console.print('Next: `roost doctor`, then `roost run "Hello"` or `roost serve`.')


def write_first_file(console: Console, path: Path, offers_telegram: bool) -> None:
    content = _interview(console)
    content += TELEGRAM if offers_telegram and _wants_telegram(console) else ""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content, encoding="utf-8")
    except OSError as error:
        raise RoostError(printable(f"{path} cannot be written: {error.strerror}.")) from None
    trust.add(path)  # Not the folder, which may hold someone else's agent_config.py.
    console.print(printable(f"Wrote {path}."))
    if path.with_name(files.PYTHON_NAME).exists():
        console.print(f"{files.PYTHON_NAME} in that folder comes first: pass --config to use this.")
    for problem in filter(None, _problems(path)):
        console.print(problem)
    if TELEGRAM in content:
        console.print(TELEGRAM_STEPS)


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
    runtimes = {name: _about_runtime(name) for name in ("builtin", *PROGRAMS)}
    runtime = _choose(console, "Runtime", runtimes, starter_runtime())
    presets = [name for name in PRESETS if not api_formats.mismatch(runtime, name, Provider())]
    keyless = LOGIN if kind_of(runtime).coding_agent else LOCAL
    menu = {
        name: about(name) + (" (set)" if name in PRESETS and is_set_up(name) else "")
        for name in (*presets, keyless, CUSTOM)
    }
    ready = filter(is_set_up, natural_presets(runtime))
    provider = _choose(console, "Provider", menu, next(ready, keyless))
    custom = _custom_provider(console, runtime) if provider == CUSTOM else []
    default = PRESETS[provider].model if provider in PRESETS else ""
    if provider == LOCAL:
        console.print("Give a Hugging Face repo with GGUF files, repo:quant, or a path.")
        console.print("The default model is tiny: it only chats, and is often wrong.")
        default = STARTER_MODEL
    model = None
    if provider != LOGIN:
        model = _ask(console, "Model", default, bool, "Type the model's name.")
    return first_file(runtime, provider, custom, model)


def _wants_telegram(console: Console) -> bool:
    try:
        return Confirm.ask("Reach it from Telegram too?", console=console, default=False)
    except EOFError:  # A script's answers need not go this far.
        return False


def _about_runtime(name: str) -> str:
    home, kind = roost_home(), kind_of(name)
    if not kind.is_program:
        return kind.description
    state = "not installed" if locate.problem(home, name, None) else "installed"
    return f"{kind.description} ({state}{', signed in' if signins.source(home, name) else ''})"


def _custom_provider(console: Console, runtime: str) -> list[str]:
    apis: list[str] = list(kind_of(runtime).api_formats or APIS)
    api = Prompt.ask("API", console=console, choices=apis, default=apis[0])
    url = _ask(
        console,
        "Base URL (with /v1 for openai, without for anthropic)",
        "",
        is_plain_url,
        "Type an address that starts with http:// or https://, with no key in it.",
    )
    name = _ask(
        console,
        "Name of the variable that holds its key (empty for none)",
        "",
        lambda name: bool(re.fullmatch(r"([A-Z_][A-Z0-9_]*)?", name)),
        "Type a variable's name in capitals, such as WORK_KEY, and not the key itself.",
    )
    key = f"apiKey: ${{{name}}}" if name else "# apiKey: ${WORK_KEY}"
    return [*address(api, url), key]


def _choose(console: Console, question: str, choices: dict[str, str], default: str) -> str:
    console.print()
    for name, text in choices.items():
        console.print(Text.assemble((f"  {name:<16}", "bold"), text))
    advice = "Type one of the names above."
    answer = _ask(console, question, default, lambda name: name.lower() in choices, advice)
    return answer.lower()


def _ask(
    console: Console, question: str, default: str, fits: Callable[[str], bool], advice: str
) -> str:
    while True:
        answer = Prompt.ask(question, console=console, default=default, show_default=bool(default))
        answer = answer.strip() or default  # a piped CRLF line is not empty to Rich
        if answer.isprintable() and fits(answer):
            return answer
        console.print(advice, style="red")
