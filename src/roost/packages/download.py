"""Fetch a file over HTTP, within a size and a time."""

import re
import time
from http.client import HTTPException
from urllib.request import urlopen

from roost.config.faults import printable
from roost.core.errors import RoostError

QUIET_SECONDS = 30
TOTAL_SECONDS = 600


def download(url: str, limit: int) -> bytes:
    if without_credentials(url) != url:
        raise RoostError("An address with a password works only for git. Download the file first.")
    data, deadline = bytearray(), time.monotonic() + TOTAL_SECONDS
    try:
        with urlopen(url, timeout=QUIET_SECONDS) as response:
            while chunk := response.read1(2**20):
                data += chunk
                if len(data) > limit:
                    raise OSError(f"it is larger than {limit:,} bytes")
                if time.monotonic() > deadline:
                    raise OSError(f"it took more than {TOTAL_SECONDS} seconds")
    except (OSError, HTTPException, ValueError) as error:
        why = f"Could not fetch {url.partition('?')[0]}: {getattr(error, 'reason', error)}."
        raise RoostError(printable(why), "download_failed") from None
    return bytes(data)


def without_credentials(text: str) -> str:
    return re.sub(r"(https?://)[^/\s]*@", r"\1", text)
