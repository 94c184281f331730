"""The variables that make git in an agent's processes commit, and sign in, as the agent."""

import shlex

from roost.core.runtime import Turn
from roost.gateway import credentials
from roost.gateway.server import Line
from roost.sandbox.box import python

# It goes in a variable, so no file has to be visible in a sandbox or safe from the agent.
HELPER = f"""\
import os, socket, sys
if sys.argv[1] in ("get", "erase"):
    host, port, token = os.environ["ROOST_GIT_LINE"].split(":")
    asked = b"action=%b\\n%b" % (sys.argv[1].encode(), sys.stdin.buffer.read())
    head = b"POST {credentials.PATH} HTTP/1.0\\nAuthorization: Bearer %b\\nContent-Length: %d\\n\\n"
    try:
        with socket.create_connection((host, int(port))) as line:
            line.sendall(head.replace(b"\\n", b"\\r\\n") % (token.encode(), len(asked)) + asked)
            head, _, answer = line.makefile("rb").read().partition(b"\\r\\n\\r\\n")
    except OSError:
        head, answer = b"", b"The run is over."
    if b" 200 " not in head[:13]:
        sys.stderr.buffer.write(b"roost: %b\\n" % answer)
        answer = b"quit=1\\n"
    sys.stdout.buffer.write(answer)
"""


def needs_line(turn: Turn) -> bool:
    return bool(turn.git and turn.git.url)


def environment(turn: Turn, line: Line | None) -> dict[str, str]:
    """The agent's own `env` goes over these."""
    if (git := turn.git) is None:
        return {}
    env: dict[str, str] = {}
    for role in ("AUTHOR", "COMMITTER"):
        env |= {f"GIT_{role}_NAME": git.name, f"GIT_{role}_EMAIL": git.email}
    if not (git.url and line):
        return env
    helper = f'!{shlex.quote(python(turn.confinement))} -I -S -c "$ROOST_GIT_HELPER"'
    # The empty helper clears those that were inherited, which might store the token.
    settings = [
        f"credential.{git.url}.{s}" for s in ("helper=", f"helper={helper}", "useHttpPath=true")
    ]
    return env | {
        # What `git -c` sets. It comes after GIT_CONFIG_COUNT, which agents use for themselves.
        "GIT_CONFIG_PARAMETERS": " ".join(map(_quoted, settings)),
        "GIT_TERMINAL_PROMPT": "0",
        "ROOST_GIT_HELPER": HELPER,
        # Some agents keep a variable with TOKEN or KEY in its name from their shell.
        "ROOST_GIT_LINE": f"{line.url.removeprefix('http://')}:{line.token}",
    }


def _quoted(setting: str) -> str:
    return "'" + setting.replace("'", r"'\''") + "'"
