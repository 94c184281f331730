"""Implements `roost service install`, which writes a systemd user unit or a launchd agent."""

import os
import plistlib
import re
import shlex
import sys
from dataclasses import dataclass
from pathlib import Path

from roost.cli.ui.output import out, say
from roost.config.data.presets import PRESET_VARIABLES
from roost.config.home import roost_home
from roost.config.resolving.endpoints import OPENAGENT_KEYS, REGION_VARIABLES
from roost.core.errors import RoostError
from roost.core.settings.config import ResolvedConfig
from roost.identity.key import write_private
from roost.network import certificates, proxies

SETTINGS = (
    *OPENAGENT_KEYS,
    *REGION_VARIABLES,
    "OPENAGENT_BASE_URL",
    "OPENAGENT_API_TYPE",
    "OPENAGENT_MODEL",
    "OPENAGENT_HTTP_API_KEY",
    "SEARXNG_URL",
    "BRAVE_API_KEY",
    "ROOST_AGENT_SANDBOX",
    "FORWARDED_ALLOW_IPS",
    "CODEX_HOME",
    "CLAUDE_CONFIG_DIR",
    "NODE_EXTRA_CA_CERTS",
    *certificates.VARIABLES,
    *proxies.VARIABLES,
)
TUNING = re.compile(r"ROOST_\w+_SECONDS|OTEL_\w+", re.ASCII)
# Both managers start this, which reads the variables: a unit is no place for a secret.
READ_AND_RUN = 'set -a && . "$1" && shift && exec "$@"'


@dataclass(frozen=True)
class Service:
    name: str
    command: list[str]
    is_server: bool


def variables_of(resolved: ResolvedConfig, *more: str) -> dict[str, str]:
    """Gives this shell's variables that the configuration needs, since a service gets none."""
    names = ["PATH", *SETTINGS, *PRESET_VARIABLES, *more, *resolved.variables]
    names += filter(TUNING.fullmatch, os.environ)
    found = {name: os.environ[name] for name in names if name in os.environ}
    return found | {"ROOST_HOME": str(roost_home())}


def install(
    name: str, arguments: list[str], variables: dict[str, str], manager: str | None
) -> None:
    folder = roost_home() / "services"
    kept = folder / f"{name}.env"
    roost = [sys.executable, "-P", "-m", "roost", *arguments]
    command = ["/bin/sh", "-c", READ_AND_RUN, name, str(kept), *roost]
    if not all(word.isprintable() for word in (*command, str(Path.cwd()))):
        raise RoostError("A path or an option holds a control character, which a service cannot.")
    service = Service(name, command, arguments[0] == "serve")
    is_launchd = manager == "launchd" or (manager is None and sys.platform == "darwin")
    for private in (roost_home(), folder):
        private.mkdir(mode=0o700, parents=True, exist_ok=True)
    write_private(kept, "".join(f"{k}={shlex.quote(v)}\n" for k, v in variables.items()))
    path, text, start = _launchd(service, folder) if is_launchd else _systemd(service)
    path.parent.mkdir(parents=True, exist_ok=True)
    write_private(path, text)
    out(f"Wrote {path}")
    out(f"Wrote {kept}, which only you can read, with {', '.join(variables)}")
    out("Start it, now and at every sign-in:")
    for line in start:
        out(f"  {line}")
    if not is_launchd:
        say("To keep it running while you are signed out: loginctl enable-linger", "dim")


def _systemd(service: Service) -> tuple[Path, str, list[str]]:
    def word(text: str) -> str:
        for special, plain in (("\\", "\\\\"), ('"', '\\"'), ("%", "%%"), ("$", "$$")):
            text = text.replace(special, plain)
        return f'"{text}"'

    # The server's local host lives on through a restart, and with it the coding agents. A host
    # ends its own agents, and exits with 3 when it is not to come back.
    own = "KillMode=process" if service.is_server else "KillMode=mixed\nRestartPreventExitStatus=3"
    # Without OOMPolicy, one agent that is killed for its memory would stop the whole unit.
    # The closing slash keeps a space or a backslash at the end of the name.
    text = f"""\
[Unit]
Description=Roost {"server" if service.is_server else "host"}
StartLimitIntervalSec=0

[Service]
ExecStart={" ".join(map(word, service.command))}
WorkingDirectory={str(Path.cwd()).rstrip("/").replace("%", "%%")}/
Restart=on-failure
RestartSec=5
OOMPolicy=continue
{own}

[Install]
WantedBy=default.target
"""
    settings = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")
    start = ["systemctl --user daemon-reload", f"systemctl --user enable --now {service.name}"]
    return settings / "systemd" / "user" / f"{service.name}.service", text, start


def _launchd(service: Service, folder: Path) -> tuple[Path, str, list[str]]:
    log = str(folder / f"{service.name}.log")
    job = {
        "Label": service.name,
        "ProgramArguments": service.command,
        "WorkingDirectory": str(Path.cwd()),
        "RunAtLoad": True,
        # launchd cannot tell exit codes apart, and a host that was replaced must stay away.
        "KeepAlive": {"SuccessfulExit": False} if service.is_server else {"Crashed": True},
        "AbandonProcessGroup": service.is_server,
        "ExitTimeOut": 60,
        "StandardOutPath": log,
        "StandardErrorPath": log,
    }
    path = Path.home() / "Library" / "LaunchAgents" / f"{service.name}.plist"
    start = [f"launchctl bootstrap gui/{os.getuid()} {shlex.quote(str(path))}"]
    return path, plistlib.dumps(job).decode(), start
