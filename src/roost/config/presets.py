"""The providers that Roost knows by name."""

import re
from typing import NamedTuple

from roost.core.provider import Api


class Preset(NamedTuple):
    api: Api
    base_url: str
    key_variables: tuple[str, ...]
    model: str
    """The default."""
    price_list: str | None
    """The provider's id in genai-prices."""
    names: str | None = None
    """A pattern for the start of its models' names."""
    url_variable: str | None = None
    token_variable: str | None = None
    free: bool = False
    anthropic_path: tuple[str, str] | None = None
    """The end of its address, and what replaces that to reach its Anthropic-compatible API."""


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
    ),
    "kimi": Preset(
        "openai",
        "https://api.moonshot.ai/v1",
        ("MOONSHOT_API_KEY", "MOONSHOTAI_API_KEY"),
        "kimi-k2.6",
        "moonshotai",
        names="kimi|moonshot",
        anthropic_path=("/v1", "/anthropic"),
    ),
    "openrouter": Preset(
        "openai",
        "https://openrouter.ai/api/v1",
        ("OPENROUTER_API_KEY",),
        "anthropic/claude-sonnet-4.6",
        "openrouter",
        names=r"[\w.-]+/",
        anthropic_path=("/v1", ""),
    ),
    "xai": Preset("openai", "https://api.x.ai/v1", ("XAI_API_KEY",), "grok-4.3", "x-ai", "grok"),
    "ollama": Preset(
        "openai",
        "http://127.0.0.1:11434/v1",
        (),
        "qwen3",
        None,
        url_variable="OLLAMA_BASE_URL",
        free=True,
        anthropic_path=("/v1", ""),
    ),
}


def makers_of(model: str) -> list[str]:
    """The presets that serve a model of this name."""
    return [
        name
        for name, preset in PRESETS.items()
        if preset.names
        and re.match(preset.names, model, re.IGNORECASE)
        and ("/" in model) == ("/" in preset.model)
    ]
