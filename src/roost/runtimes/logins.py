"""Lend an agent a sign-in, and nothing else of the user's.

Refresh tokens rotate: once a copy is refreshed, the original is dead and its owner is signed out.
So nothing is copied, and every process reads and renews the one file.
"""

from pathlib import Path

from roost.config import signins
from roost.config.programs import program_of
from roost.core.errors import RunFailed
from roost.core.provider import Endpoint
from roost.sandbox import files

# Where each calls its models and renews its sign-in. Pi and OpenCode sign in with any of them.
DOMAINS = {
    "claude": ["*.anthropic.com", "claude.ai", "platform.claude.com"],
    "codex": ["chatgpt.com", "api.openai.com", "auth.openai.com"],
    "grok": ["*.x.ai", "*.grok.com"],
    "gemini": ["cloudcode-pa.googleapis.com", "oauth2.googleapis.com", "www.googleapis.com"],
}


def domains(runtime: str) -> list[str]:
    return DOMAINS.get(program_of(runtime)) or [one for some in DOMAINS.values() for one in some]


def lent_files(home: Path, runtime: str, endpoint: Endpoint) -> list[Path]:
    """For a sandbox. Never the sign-in's folder, whose settings run commands on the host."""
    source = signins.credentials(home, program_of(runtime))
    has_token = signins.SIGN_INS[program_of(runtime)].token_variable and endpoint.auth_token
    return [source] if source and not has_token else []


def lend(home: Path, runtime: str, endpoint: Endpoint, agent_home: Path) -> dict[str, str]:
    """Give the variables to add to the agent's environment. Raises `RunFailed`."""
    name = program_of(runtime)
    token_variable = signins.SIGN_INS[name].token_variable
    if token_variable and endpoint.auth_token:
        return {token_variable: endpoint.auth_token}
    source = signins.credentials(home, name)
    if source is None:
        advice = signins.how_to_sign_in(name)
        raise RunFailed(f"{name} is not signed in. To sign in, {advice}.", "runtime_unavailable")
    # These two can be told where the file is. Claude replaces it on renewal, breaking any link.
    if name == "claude":
        return {"CLAUDE_SECURESTORAGE_CONFIG_DIR": str(source.parent)}
    if name == "grok":
        return {"GROK_AUTH_PATH": str(source)}
    link = signins.file_under(agent_home, name)
    try:
        agent_home.mkdir(0o700, parents=True, exist_ok=True)
        files.link(agent_home, link, source)
    except OSError as error:
        why = f"The sign-in cannot be linked at {link}: {error.strerror}. Remove what is there."
        raise RunFailed(why, "runtime_unavailable") from None
    return {}
