"""How a browser holds its token: half in an HttpOnly cookie, and half in a header.

Script cannot read the cookie, and no other site can read the header's half. So the cookie alone
opens nothing, which matters since a browser also sends it to every other port of the same host.
"""

from starlette.requests import HTTPConnection
from starlette.responses import Response

from roost.doors.common import engine_of
from roost.engine.operations.credentials import LOGIN_SECONDS

HEADER = "x-csrf-token"


def start(request: HTTPConnection, response: Response, token: str) -> str:
    """Gives the half that the page keeps."""
    middle = len(token) // 2
    _set_cookie(request, response, token[:middle], LOGIN_SECONDS)
    return token[middle:]


def end(request: HTTPConnection, response: Response) -> None:
    _set_cookie(request, response, "", 0)


def token_of(request: HTTPConnection) -> str | None:
    header = request.headers.get(HEADER)
    cookie = header and request.cookies.get(_cookie_name(request))
    return cookie + header if cookie and header else None


def _cookie_name(request: HTTPConnection) -> str:
    """Two nodes on one machine share the browser's cookies."""
    return f"roost_{engine_of(request).parts.key.fingerprint[:8]}"


def _set_cookie(request: HTTPConnection, response: Response, value: str, seconds: int) -> None:
    # A proxy may hide the scheme and the prefix. The browser knows both: it names the first in
    # Origin, and gives a cookie with no path the folder of the URL that it asked for.
    is_https = request.headers.get("origin", request.url.scheme).startswith("https")
    name = _cookie_name(request)
    response.set_cookie(
        name, value, seconds, path=None, secure=is_https, httponly=True, samesite="strict"
    )
