"""`roost init`: a few questions, and a commented agents.yaml."""

import json
import re
from collections.abc import Callable
from pathlib import Path

from rich.console import Console
from rich.prompt import Confirm, Prompt
from rich.text import Text

from roost.config import files
from roost.config.endpoints import is_set_up
from roost.config.faults import printable
from roost.config.load import STARTER_ID, load
from roost.config.presets import PRESETS
from roost.core.agent import RUNTIMES
from roost.core.errors import RoostError
from roost.core.provider import LOCAL, STARTER_MODEL, Api, is_http_url

CUSTOM = "custom"
APIS: list[Api] = ["openai", "anthropic", "openai-responses", "gemini"]

HEADER = """\
# Roost's agents. `roost doctor` checks this file, and a running server reloads it when you save.
# Keep keys in the environment, not here.

# server: {host: 127.0.0.1, port: 3000}

"""
CUSTOM_PROVIDER = """\
providers:
  custom:
    api: {api}
    baseUrl: {url}
    {key}

"""
AGENT = """\
agents:
  - id: {id}  # its name in routes and commands
    runtime: {runtime}
    provider: {provider}  # {about}
    model: {model}
    systemPrompt: You are a helpful assistant.  # or systemPromptFile: ./prompt.md

    # cwd: .  # the folder it works in; default: one of its own
    # tools: [Read, Glob, Grep]  # the tools it is offered; [] is none
    # permissionMode: acceptEdits  # by default it reads freely and asks before anything else
    # maxTurns: 20  # model calls a run; default 10
    # budget: {{runTokens: 500000}}  # also runUsd, dayUsd and monthUsd
"""


def init(folder: Path) -> None:
    console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
    path = folder.expanduser().absolute() / "agents.yaml"
    try:
        if not _may_write(console, path):
            console.print("Nothing was changed.")
            return
        content = _interview(console)
    except EOFError:
        raise RoostError(
            "The answers ran out, so nothing was written. Answer each question."
        ) from None
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content, encoding="utf-8")
    except OSError as error:
        raise RoostError(printable(f"{path} cannot be written: {error.strerror}.")) from None
    console.print(printable(f"Wrote {path}."))
    if path.with_name(files.PYTHON_NAME).exists():
        console.print(f"{files.PYTHON_NAME} in that folder comes first: pass --config to use this.")
    if problem := load(path).agents[STARTER_ID].problem:
        console.print(problem)
    console.print('Next: `roost doctor`, then `roost run "Hello"` or `roost serve`.')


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
    runtime = _choose(console, "Runtime", RUNTIMES, next(iter(RUNTIMES)))
    providers = {name: _about(name) for name in (*PRESETS, LOCAL, CUSTOM)}
    menu = {
        name: f"{about} (set)" if name in PRESETS and is_set_up(name) else about
        for name, about in providers.items()
    }
    provider = _choose(console, "Provider", menu, next(filter(is_set_up, PRESETS), LOCAL))
    custom = _custom_provider(console) if provider == CUSTOM else ""
    default = PRESETS[provider].model if provider in PRESETS else ""
    if provider == LOCAL:
        console.print("Give a Hugging Face repo with GGUF files, repo:quant, or a path.")
        console.print("The default model is tiny: it only chats, and is often wrong.")
        default = STARTER_MODEL
    model = _ask(console, "Model", default, bool, "Type the model's name.")
    return (HEADER + custom) + AGENT.format(
        id=STARTER_ID,
        runtime=runtime,
        provider=provider,
        about=providers[provider],
        model=json.dumps(model, ensure_ascii=False),
    )


def _about(provider: str) -> str:
    if provider == LOCAL:
        return "a model that Roost runs on this machine"
    if provider == CUSTOM:
        return "another address that speaks a known API"
    keys = PRESETS[provider].key_variables
    return f"key in {keys[0]}" if keys else "needs no key"


def _custom_provider(console: Console) -> str:
    api = Prompt.ask("API", console=console, choices=list(APIS), default=APIS[0])
    url = _ask(
        console,
        "Base URL (with /v1 for openai, without for anthropic)",
        "",
        lambda url: is_http_url(url) and not set(url) & set("@?$"),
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
    return CUSTOM_PROVIDER.format(api=api, url=json.dumps(url, ensure_ascii=False), key=key)


def _choose(console: Console, question: str, choices: dict[str, str], default: str) -> str:
    console.print()
    for name, about in choices.items():
        console.print(Text.assemble((f"  {name:<12}", "bold"), about))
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
