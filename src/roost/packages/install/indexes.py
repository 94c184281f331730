"""Reads how the operator signs in to an index, where pip and npm would find it."""

import base64
import netrc
import os
import re
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote, urlsplit

from roost.packages.install.download import without_credentials
from roost.packages.install.index_relay import Index

NPM_SIGN_IN = re.compile(r"(?m)^\s*(//\S+?)/?:(_authToken|_auth)\s*=\s*\"?([^\s\"]+)")


def pip_index(written: str, is_flat: bool = False) -> Index:
    if not re.match(r"https?://|file:", written):
        return Index(Path(written).expanduser().absolute().as_uri(), is_flat=is_flat)
    authorization = _in_address(written) or _in_netrc(urlsplit(written).hostname)
    return Index(without_credentials(written), authorization, is_flat=is_flat)


def npm_index(written: str, settings: Path) -> Index:
    """Gives a registry, with the token that the user's `settings` file has for it."""
    url, authorization = without_credentials(written), _in_address(written)
    place = url.partition(":")[2].rstrip("/") + "/"
    found = NPM_SIGN_IN.findall(settings.read_text(errors="replace")) if settings.is_file() else []
    for start, kind, value in sorted(found, key=lambda one: len(one[0])):
        if place.startswith(f"{start}/"):
            scheme = "Bearer" if kind == "_authToken" else "Basic"
            authorization = f"{scheme} {os.path.expandvars(value)}"
    return Index(url, authorization, is_npm=True)


def _in_address(url: str) -> str | None:
    parts = urlsplit(url)
    if parts.username is None:
        return None
    return _basic(unquote(parts.username), unquote(parts.password or ""))


def _in_netrc(host: str | None) -> str | None:
    with suppress(OSError, netrc.NetrcParseError):
        entries = netrc.netrc(os.environ.get("NETRC") or str(Path.home() / ".netrc"))
        if host and (entry := entries.hosts.get(host)):
            return _basic(entry[0], entry[2])
    return None


def _basic(user: str, password: str) -> str:
    return "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode()
