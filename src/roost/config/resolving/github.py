"""Makes the `github` section ready to use."""

import os
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from urllib.parse import urlsplit

from roost.config.loading import files
from roost.config.loading.faults import Unavailable
from roost.config.loading.variables import Scope, expand, expand_settings
from roost.core.settings.provider import is_http_url
from roost.features.github.settings import GitHub

MAX_KEY_BYTES = 64 * 1024


def key_files(written: GitHub | None, folder: Path) -> list[Path]:
    """Lists the key file, which is hidden and watched whether or not an agent has repositories."""
    with suppress(Unavailable):
        if written and written.private_key_file:
            return [files.relative_to(folder, expand(written.private_key_file))]
    return []


def ready(written: GitHub | None, folder: Path, scope: Scope) -> GitHub:
    """Gives the section with its variables filled in, its key read and both addresses named."""
    if written is None:
        raise Unavailable("`repositories` needs a GitHub App. Add a top-level `github` section.")
    names = ("app_id", "private_key", "url", "api_url")
    github = expand_settings(written, scope, *names, under="github")
    path = None
    if name := github.private_key_file:
        path = files.relative_to(folder, expand(name, setting="github.privateKeyFile"))
    if not (app_id := str(github.app_id).strip()):
        raise Unavailable("`github.appId` is empty. Copy it from the App's settings.")
    url = _address(github.url, "url")
    if urlsplit(url).path:
        raise Unavailable("`github.url` must have no path, as in https://github.com.")
    settings = {
        "app_id": app_id,
        "url": url,
        "api_url": _address(github.api_url or _api_of(url), "apiUrl"),
        "private_key": _checked(_read(path) if path else github.private_key or ""),
        "private_key_file": None,
    }
    return github.model_copy(update=settings)


def _api_of(url: str) -> str:
    host = urlsplit(url).netloc.lower()
    is_cloud = host == "github.com" or host.endswith(".ghe.com")
    return f"https://api.{host}" if is_cloud else f"{url}/api/v3"


def _address(written: str, key: str) -> str:
    url = written.strip().rstrip("/")
    if not is_http_url(url) or set(url) & set("@?#*="):
        raise Unavailable(f"`github.{key}` must be a plain address that starts with https://.")
    return url


def _read(path: Path) -> str:
    if not os.path.isfile(path):
        raise Unavailable(f"The key file {path} is not there. Correct `github.privateKeyFile`.")
    try:
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            return file.read(MAX_KEY_BYTES)
    except OSError as error:
        raise Unavailable(f"The key file {path} cannot be read: {error.strerror}.") from None


@lru_cache(maxsize=2)
def _checked(written: str) -> str:
    from cryptography.exceptions import UnsupportedAlgorithm
    from cryptography.hazmat.primitives.asymmetric.rsa import RSAPrivateKey
    from cryptography.hazmat.primitives.serialization import load_pem_private_key

    pem = written.replace("\\n", "\n").strip()  # as an .env file holds it, on one line
    try:
        key = load_pem_private_key(pem.encode(), None)
    except (ValueError, TypeError, UnsupportedAlgorithm):
        key = None
    if not isinstance(key, RSAPrivateKey):
        raise Unavailable(
            "The GitHub App's key is not an RSA key in PEM form, in UTF-8 and with no passphrase. "
            "Use the .pem file as GitHub gives it."
        )
    return pem
