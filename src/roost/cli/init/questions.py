"""Asks the questions of `roost init`."""

import re
from collections.abc import Callable

from rich.console import Console
from rich.prompt import Prompt
from rich.text import Text

from roost.config.data import api_formats, signins
from roost.config.data.presets import PRESETS
from roost.config.data.programs import PROGRAMS
from roost.config.home import roost_home
from roost.config.resolving.endpoints import is_set_up
from roost.config.template import APIS, CUSTOM, about, address, is_plain_url
from roost.core.settings.kinds import kind_of
from roost.core.settings.provider import Provider
from roost.runtimes.programs import locate


def choose_runtime(console: Console, default: str) -> str:
    runtimes = {name: _about_runtime(name) for name in ("builtin", *PROGRAMS)}
    return choose(console, "Runtime", runtimes, default)


def choose_provider(console: Console, runtime: str, keyless: list[str], default: str) -> str:
    """Asks for a preset that fits the runtime, one of the `keyless` providers, or a custom one."""
    presets = [name for name in PRESETS if not api_formats.mismatch(runtime, name, Provider())]
    menu = {
        name: about(name) + (" (set)" if name in PRESETS and is_set_up(name) else "")
        for name in (*presets, *keyless, CUSTOM)
    }
    return choose(console, "Provider", menu, default)


def ask_model(console: Console, default: str) -> str:
    return ask(console, "Model", default, bool, "Type the model's name.")


def _about_runtime(name: str) -> str:
    home, kind = roost_home(), kind_of(name)
    if not kind.is_program:
        return kind.description
    state = "not installed" if locate.problem(home, name, None) else "installed"
    return f"{kind.description} ({state}{', signed in' if signins.source(home, name) else ''})"


def custom_provider(console: Console, runtime: str) -> list[str]:
    apis: list[str] = list(kind_of(runtime).api_formats or APIS)
    api = Prompt.ask("API", console=console, choices=apis, default=apis[0])
    url = ask(
        console,
        "Base URL (with /v1 for openai, without for anthropic)",
        "",
        is_plain_url,
        "Type an address that starts with http:// or https://, with no key in it.",
    )
    name = ask(
        console,
        "Name of the variable that holds its key (empty for none)",
        "",
        lambda name: bool(re.fullmatch(r"([A-Z_][A-Z0-9_]*)?", name)),
        "Type a variable's name in capitals, such as WORK_KEY, and not the key itself.",
    )
    key = f"apiKey: ${{{name}}}" if name else "# apiKey: ${WORK_KEY}"
    return [*address(api, url), key]


def choose(console: Console, question: str, choices: dict[str, str], default: str) -> str:
    console.print()
    for name, text in choices.items():
        console.print(Text.assemble((f"  {name:<16}", "bold"), text))
    advice = "Type one of the names above."
    answer = ask(console, question, default, lambda name: name.lower() in choices, advice)
    return answer.lower()


def ask(
    console: Console, question: str, default: str, fits: Callable[[str], bool], advice: str
) -> str:
    while True:
        answer = Prompt.ask(
            Text(question), console=console, default=default, show_default=bool(default)
        )
        answer = answer.strip() or default  # a piped CRLF line is not empty to Rich
        if answer.isprintable() and fits(answer):
            return answer
        console.print(advice, style="red")
