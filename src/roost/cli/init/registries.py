"""Finds what a sandbox needs to reach the package registries that this machine uses.

A sandbox has none of the user's variables or files, and reaches no private address. Only the user's
own settings are read here: a repository must not be able to open the private network to itself.
"""

import configparser
import os
import re
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

import platformdirs

from roost.config.template import is_plain_url
from roost.packages.install import pip_npm
from roost.sandbox.addresses import is_public

CERTIFICATE_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "PIP_CERT", "NODE_EXTRA_CA_CERTS")
# Every sandbox can read these.
SYSTEM_CERTIFICATES = ("/etc/ssl/cert", "/etc/pki/tls/cert", "/etc/pki/ca-trust/", "/usr/")


class Registry(NamedTuple):
    programs: tuple[str, ...]
    variables: tuple[str, ...]
    """Each names a mirror, to one of the programs."""


NPM = Registry(("npm", "pnpm", "bun"), ("NPM_CONFIG_REGISTRY",))
YARN = Registry(("yarn",), (*NPM.variables, "YARN_NPM_REGISTRY_SERVER"))
PYPI = Registry(("python3", "uv", "poetry"), ("UV_DEFAULT_INDEX", "PIP_INDEX_URL"))
REGISTRIES = [NPM, YARN, PYPI, Registry(("go",), ("GOPROXY",))]
NPM_SECONDS = 20


@dataclass
class Access:
    """Holds the settings that let a sandbox install packages as the user does."""

    env: dict[str, str] = field(default_factory=dict)
    mounts: list[str] = field(default_factory=list)
    private_addresses: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def find_access(programs: list[str]) -> Access:
    access, places = Access(), []
    for registry in (one for one in REGISTRIES if set(one.programs) & set(programs)):
        mirror = _mirror(registry)
        if mirror and is_plain_url(first := re.split("[,|]", mirror)[0]) and "@" not in mirror:
            access.env |= dict.fromkeys(registry.variables, mirror)
            url = urlsplit(first)
            places.append((url.hostname or "", url.port or (80 if url.scheme == "http" else 443)))
            continue
        if mirror:
            access.notes.append(
                "Your package mirror is left out, since its address holds a password or is not "
                f"HTTP. To give it to the agents, add {registry.variables[0]} to `env`."
            )
        places += [(host, 443) for host in _default_hosts(registry)]
    places = list(dict.fromkeys(places))
    with ThreadPoolExecutor() as pool:
        private = list(pool.map(_is_private, places))
    for (host, port), is_private in zip(places, private, strict=True):
        if is_private:
            access.private_addresses.append(f"[{host}]:{port}" if ":" in host else f"{host}:{port}")
    for name in CERTIFICATE_VARIABLES if programs else ():
        if os.path.isabs(file := os.environ.get(name, "")) and os.path.isfile(file):
            access.env[name] = file
            if not file.startswith(SYSTEM_CERTIFICATES) and file not in access.mounts:
                access.mounts.append(file)
    return access


def _mirror(registry: Registry) -> str | None:
    """Gives the address that the user's variables or settings name in the registry's place."""
    names = [spelling for name in registry.variables for spelling in (name, name.lower())]
    if named := next(filter(None, map(os.environ.get, names)), None):
        return named
    if registry is PYPI:
        return os.environ.get("UV_INDEX_URL") or _pip_index()
    return _npm_registry() if registry in (NPM, YARN) else None


def _default_hosts(registry: Registry) -> list[str]:
    """Gives the hosts that are used when no mirror is named, where those are known."""
    urls = [pip_npm.PYPI, pip_npm.PYPI_FILES] if registry is PYPI else []
    if registry in (NPM, YARN):
        command = ["npm", "config", "get", "registry"]
        with suppress(OSError, subprocess.SubprocessError):  # Outside the repository's settings.
            urls = subprocess.check_output(command, cwd="/", text=True, timeout=NPM_SECONDS).split()
    return [host for url in urls if (host := urlsplit(url).hostname)]


def _pip_index() -> str | None:
    settings = configparser.RawConfigParser(strict=False)
    own = Path.home() / ".pip/pip.conf", platformdirs.user_config_path("pip") / "pip.conf"
    with suppress(configparser.Error, UnicodeDecodeError):
        settings.read(["/etc/pip.conf", *own], encoding="utf-8-sig")
    places = [(part, key) for part in ("install", "global") for key in ("index-url", "index_url")]
    return next(filter(None, (settings.get(*one, fallback=None) for one in places)), None)


def _npm_registry() -> str | None:
    with suppress(OSError):
        text = (Path.home() / ".npmrc").read_text("utf-8-sig", errors="replace")
        named: list[str] = re.findall(r"""(?m)^\s*registry\s*=\s*["']?([^\s"']+)""", text)
        return named[-1] if named else None
    return None


def _is_private(place: tuple[str, int]) -> bool:
    try:
        found = socket.getaddrinfo(*place, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError):
        # Where only a proxy can look names up, the name has to be listed too.
        return any(map(os.environ.get, ("HTTPS_PROXY", "https_proxy", "ALL_PROXY", "all_proxy")))
    return not all(is_public(str(entry[4][0])) for entry in found)
