"""Lists the providers that Roost knows by name."""

import re
from fnmatch import fnmatchcase
from typing import Literal, NamedTuple
from urllib.parse import urlsplit

from roost.core.settings.provider import Api, Endpoint

THOUGHT_FIELDS = ("reasoning_content", "reasoning", "reasoning_details", "extra_content")


class Dialect(NamedTuple):
    """Says how a service differs from the plain form of OpenAI's two APIs."""

    limit_field: str | None = None
    """The name of the output limit, where it does not depend on the model."""
    thinking_field: Literal["thinking", "reasoning"] | None = None
    """The field that turns thinking on and off."""
    thought_fields: tuple[str, ...] = THOUGHT_FIELDS
    """Those in which it takes earlier thinking back."""
    needs_thoughts: bool = False
    """Every assistant message must have `reasoning_content`, whichever model wrote it."""
    pdfs: bool = True
    """Chat Completions takes files."""
    cache_marks: bool = False
    """It passes `cache_control` on to the model."""
    cache_key: bool = False
    """It takes `prompt_cache_key`."""
    has_grammars: bool = False
    """It can hold any model's answer to a schema."""


class Preset(NamedTuple):
    api: Api
    base_url: str
    """Empty where each customer has their own. `{region}` is AWS's."""
    key_variables: tuple[str, ...]
    model: str
    """The default, or empty."""
    price_list: str | None
    """The provider's id in genai-prices."""
    names: str | None = None
    """A pattern for the start of its models' names."""
    url_variable: str | None = None
    token_variable: str | None = None
    free: bool = False
    anthropic_path: tuple[str, str] | None = None
    """The end of its address, and what replaces that to reach its Anthropic-compatible API."""
    other_hosts: tuple[str, ...] = ()
    """Globs for the service's hosts, besides that of its address."""
    default_path: str = ""
    """Added to an address that has no path."""
    has_responses: bool = True
    """It serves the Responses API beside Chat Completions."""
    dialect: Dialect = Dialect()


def _on_this_machine(port: int) -> Preset:
    return Preset(
        "openai",
        f"http://127.0.0.1:{port}/v1",
        (),
        "",
        None,
        free=True,
        anthropic_path=("/v1", ""),
        dialect=Dialect("max_tokens", pdfs=False, has_grammars=True),
    )


# An agent that names neither provider nor model takes the first of these whose key is set.
PRESETS = {
    "anthropic": Preset(
        "anthropic",
        "https://api.anthropic.com",
        ("ANTHROPIC_API_KEY",),
        "claude-sonnet-4-6",
        "anthropic",
        names="claude",
        url_variable="ANTHROPIC_BASE_URL",
        token_variable="ANTHROPIC_AUTH_TOKEN",
    ),
    "openai": Preset(
        "openai-responses",
        "https://api.openai.com/v1",
        ("OPENAI_API_KEY",),
        "gpt-5.5",
        "openai",
        names=r"gpt-(?!oss)|chatgpt|codex|o\d",
        url_variable="OPENAI_BASE_URL",
        dialect=Dialect("max_completion_tokens", thought_fields=(), cache_key=True),
    ),
    "gemini": Preset(
        "gemini",
        "https://generativelanguage.googleapis.com",
        ("GEMINI_API_KEY", "GOOGLE_API_KEY"),
        "gemini-3.5-flash",
        "google",
        names="gemini",
        url_variable="GOOGLE_GEMINI_BASE_URL",
    ),
    "deepseek": Preset(
        "openai",
        "https://api.deepseek.com",
        ("DEEPSEEK_API_KEY",),
        "deepseek-flash",
        "deepseek",
        names="deepseek",
        anthropic_path=("/v1", "/anthropic"),
        dialect=Dialect(thinking_field="thinking", needs_thoughts=True, pdfs=False),
    ),
    "minimax": Preset(
        "anthropic",
        "https://api.minimax.io/anthropic",
        ("MINIMAX_API_KEY",),
        "MiniMax-M2.7",
        "minimax",
        names="minimax",
    ),
    "minimax-cn": Preset(
        "anthropic",
        "https://api.minimaxi.com/anthropic",
        ("MINIMAX_CN_API_KEY", "MINIMAX_API_KEY"),
        "MiniMax-M2.7",
        "minimax",
        names="minimax",
    ),
    "glm": Preset(
        "openai",
        "https://api.z.ai/api/paas/v4",
        ("ZAI_API_KEY", "GLM_API_KEY"),
        "glm-5.3",
        "zai",
        names="glm",
        anthropic_path=("/paas/v4", "/anthropic"),
        other_hosts=("open.bigmodel.cn",),
        has_responses=False,
        dialect=Dialect(thinking_field="thinking", pdfs=False),
    ),
    "kimi": Preset(
        "openai",
        "https://api.moonshot.ai/v1",
        ("MOONSHOT_API_KEY", "MOONSHOTAI_API_KEY"),
        "kimi-k2.6",
        "moonshotai",
        names="kimi|moonshot",
        anthropic_path=("/v1", "/anthropic"),
        other_hosts=("api.moonshot.cn",),
        has_responses=False,
        dialect=Dialect(thinking_field="thinking", needs_thoughts=True, pdfs=False),
    ),
    "openrouter": Preset(
        "openai",
        "https://openrouter.ai/api/v1",
        ("OPENROUTER_API_KEY",),
        "anthropic/claude-sonnet-4.6",
        "openrouter",
        names=r"[\w.-]+/",
        anthropic_path=("/v1", ""),
        dialect=Dialect("max_tokens", thinking_field="reasoning", cache_marks=True),
    ),
    "xai": Preset("openai", "https://api.x.ai/v1", ("XAI_API_KEY",), "grok-4.3", "x-ai", "grok"),
    "ollama": _on_this_machine(11434)._replace(
        model="qwen3", url_variable="OLLAMA_BASE_URL", other_hosts=("ollama.com",)
    ),
    "groq": Preset(
        "openai",
        "https://api.groq.com/openai/v1",
        ("GROQ_API_KEY",),
        "openai/gpt-oss-120b",
        "groq",
        dialect=Dialect(thought_fields=("reasoning",), pdfs=False),
    ),
    "mistral": Preset(
        "openai",
        "https://api.mistral.ai/v1",
        ("MISTRAL_API_KEY",),
        "mistral-medium-latest",
        "mistral",
        names="(mis|minis|magis|devs|codes)tral-",
        has_responses=False,
        dialect=Dialect("max_tokens", thought_fields=(), pdfs=False),
    ),
    "azure": Preset(
        "openai-responses",
        "",
        ("AZURE_OPENAI_API_KEY",),
        "gpt-5.5",
        "azure",
        url_variable="AZURE_OPENAI_ENDPOINT",
        other_hosts=("*.openai.azure.com", "*.cognitiveservices.azure.com"),
        default_path="/openai/v1",
        dialect=Dialect("max_completion_tokens", thought_fields=(), pdfs=False, cache_key=True),
    ),
    "bedrock": Preset(
        "anthropic",
        "https://bedrock-runtime.{region}.amazonaws.com/anthropic",
        ("AWS_BEARER_TOKEN_BEDROCK",),
        "global.anthropic.claude-sonnet-4-6",
        "aws",
        other_hosts=("bedrock-runtime.*.amazonaws.com", "bedrock-mantle.*.api.aws"),
    ),
    "vllm": _on_this_machine(8000),
    "lmstudio": _on_this_machine(1234),
    "llamacpp": _on_this_machine(8080),
}
PRESET_VARIABLES = [
    name
    for one in PRESETS.values()
    for name in filter(None, (*one.key_variables, one.token_variable, one.url_variable))
]
# Their addresses are often changed to reach another service that has the same API.
GENERIC = ("anthropic", "openai", "gemini")


def service_at(url: str) -> str | None:
    """Gives the preset whose hosted service has this address."""
    host = urlsplit(url).hostname or ""
    for name, preset in PRESETS.items():
        own = () if preset.free else (urlsplit(preset.base_url).hostname or "",)
        if any(fnmatchcase(host, glob) for glob in (*own, *preset.other_hosts)):
            return name
    return None


def dialect_of(endpoint: Endpoint) -> Dialect:
    return PRESETS[endpoint.service].dialect if endpoint.service else Dialect()


def makers_of(model: str) -> list[str]:
    """Gives the presets that serve a model of this name."""
    return [
        name
        for name, preset in PRESETS.items()
        if preset.names
        and re.match(preset.names, model, re.IGNORECASE)
        and ("/" in model) == ("/" in preset.model)
    ]
