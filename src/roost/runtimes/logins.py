"""Lend an agent a sign-in, and nothing else of the user's.

Refresh tokens rotate: once a copy is refreshed, the original is dead and its owner is signed out.
So nothing is copied, and every process reads and renews the one file.
"""

import uuid
from pathlib import Path

from roost.config import signins
from roost.config.programs import program_of
from roost.core.errors import RunFailed
from roost.core.provider import Endpoint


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
        link.parent.mkdir(0o700, parents=True, exist_ok=True)
        fresh = link.with_name(f".{uuid.uuid4().hex}")
        fresh.symlink_to(source)
        fresh.replace(link)
    except OSError as error:
        why = f"The sign-in cannot be linked at {link}: {error.strerror}. Remove what is there."
        raise RunFailed(why, "runtime_unavailable") from None
    return {}
