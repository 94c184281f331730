"""Serves the operator's private indexes to a sandbox, which sees no password and no other file.

It relays only a package's page and the files that such a page lists, since the same password
often opens much more of that server.
"""

import html
import json
import re
import secrets
import ssl
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote, unquote, urldefrag, urljoin, urlsplit

import aiohttp
from aiohttp import web
from yarl import URL

from roost.network.errors import reason
from roost.network.sessions import Session, open_session, read_up_to

MAX_PAGE_BYTES = 128 << 20
QUIET_SECONDS = 60
# A name on PyPI or npm, as its client writes it in a path.
NAME = re.compile(r"(@\w[\w.-]*%2[fF])?\w[\w.-]*/?", re.ASCII)
HREF = re.compile(r"""(?i)(\shref\s*=\s*)("[^"]*"|'[^']*'|[^\s>]+)""")
ARCHIVES = (".whl", ".tar.gz", ".tgz", ".zip", ".tar.bz2", ".tar.xz")
METADATA = ".metadata"


class Index(NamedTuple):
    url: str
    """A `file:` or HTTP address, with no password."""
    authorization: str | None = None
    is_npm: bool = False
    is_flat: bool = False
    """It is one page of links, as pip's `find-links` takes."""


class IndexRelay:
    def __init__(self, session: Session, tls: ssl.SSLContext | None) -> None:
        self.problems: set[str] = set()
        """Why an index gave nothing, which pip would not say."""
        self.url = ""
        self._session = session
        self._tls = tls
        self._indexes: dict[str, Index] = {}
        self._files: dict[str, tuple[Index, str]] = {}

    def share(self, index: Index) -> str:
        """Gives the address that stands for an index. No other user of the machine can guess it."""
        key = secrets.token_hex(16)
        self._indexes[key] = index
        return f"{self.url}/{key}/"

    async def answer(self, request: web.BaseRequest) -> web.StreamResponse:
        key, _, rest = request.rel_url.raw_path[1:].partition("/")
        index, url = self._files.get(key) or (self._indexes.get(key), "")
        if index is None or request.method != "GET":
            raise web.HTTPNotFound
        try:
            if url:
                suffix = METADATA if rest.endswith(METADATA) else ""
                return await self._file(request, index, url, suffix)
            if index.is_flat or NAME.fullmatch(rest):
                return await self._page(index, "" if index.is_flat else rest)
        except FileNotFoundError:
            pass
        except (aiohttp.ClientError, OSError, ValueError) as error:
            self.problems.add(f"{index.url} cannot be read: {reason(error)}.")
        raise web.HTTPNotFound

    async def _page(self, index: Index, name: str) -> web.Response:
        url = f"{index.url.rstrip('/')}/{name}" if name else index.url
        if url.startswith("file:"):
            text, url = _local_page(_path(url), index.is_flat)
        else:
            accept = "application/json" if index.is_npm else "text/html"
            async with self._get(index, URL(url, encoded=True), accept) as got:
                body, url = await read_up_to(got, MAX_PAGE_BYTES), str(got.url)
            if len(body) > MAX_PAGE_BYTES:
                raise ValueError(f"a page is over {MAX_PAGE_BYTES >> 20} MiB")
            text = body.decode(errors="replace")

        def relayed(link: str) -> str:
            return self._link(index, urljoin(url, link))

        if index.is_npm:
            return web.json_response(_with_tarballs(text, relayed))
        return web.Response(text=_with_links(text, relayed), content_type="text/html")

    def _link(self, index: Index, link: str) -> str:
        url, digest = urldefrag(link)
        parts = urlsplit(url)
        if _origin(url) != _origin(index.url) or not parts.path.endswith(ARCHIVES):
            return link
        key = secrets.token_hex(16)
        self._files[key] = index, url
        return f"{self.url}/{key}/{parts.path.rpartition('/')[2]}#{digest}".removesuffix("#")

    async def _file(
        self, request: web.BaseRequest, index: Index, url: str, suffix: str
    ) -> web.StreamResponse:
        if url.startswith("file:"):
            return web.FileResponse(f"{_path(url)}{suffix}")
        path, mark, query = url.partition("?")
        async with self._get(index, URL(path + suffix + mark + query, encoded=True), "*/*") as got:
            response = web.StreamResponse()
            response.content_length = got.content_length
            await response.prepare(request)
            async for chunk in got.content.iter_any():
                await response.write(chunk)
        return response

    @asynccontextmanager
    async def _get(
        self, index: Index, url: URL, accept: str
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """Follows redirects. aiohttp drops the password at one that leads to another server."""
        headers = {"Accept": accept, "Accept-Encoding": "identity"}
        headers |= {"Authorization": index.authorization} if index.authorization else {}
        async with self._session.get(url, headers=headers, ssl=self._tls or True) as got:
            if got.status not in (200, 404):
                self.problems.add(f"{index.url} answered {got.status}.")
            if got.status != 200:
                raise web.HTTPNotFound
            yield got


@asynccontextmanager
async def open_relay(certificates: str | None) -> AsyncIterator[IndexRelay]:
    """Starts a relay on loopback. `certificates` is a file of authorities to trust too."""
    tls = None
    if certificates:
        tls = ssl.create_default_context()
        tls.load_verify_locations(certificates)
    timeout = aiohttp.ClientTimeout(connect=QUIET_SECONDS, sock_read=QUIET_SECONDS)
    session = open_session(timeout=timeout, auto_decompress=False, requote_redirect_url=False)
    relay = IndexRelay(session, tls)
    runner = web.ServerRunner(web.Server(relay.answer, access_log=None), shutdown_timeout=1)
    async with session:
        await runner.setup()
        try:
            await web.TCPSite(runner, "127.0.0.1", 0).start()
            relay.url = f"http://127.0.0.1:{runner.addresses[0][1]}"
            yield relay
        finally:
            await runner.cleanup()


def _local_page(path: Path, is_flat: bool) -> tuple[str, str]:
    """Gives a page's text and address. As for pip, a flat folder stands for its files."""
    if is_flat and path.is_dir():
        names = (file.name for file in path.iterdir() if file.name.endswith(ARCHIVES))
        return "".join(f'<a href="{quote(name)}"></a>' for name in names), f"{path.as_uri()}/"
    page = path / "index.html" if path.is_dir() else path
    return page.read_text(errors="replace"), page.as_uri()


def _with_links(page: str, relayed: Callable[[str], str]) -> str:
    def replace(found: re.Match[str]) -> str:
        link = html.unescape(found[2].strip("\"'"))
        return f'{found[1]}"{html.escape(relayed(link))}"'

    return HREF.sub(replace, page)


def _with_tarballs(page: str, relayed: Callable[[str], str]) -> object:
    about = json.loads(page)
    with suppress(KeyError, TypeError, AttributeError):  # npm says what is wrong with it.
        for version in about["versions"].values():
            version["dist"]["tarball"] = relayed(version["dist"]["tarball"])
    return about


def _origin(url: str) -> tuple[str, str | None, int | None]:
    address = URL(url)
    return address.scheme, address.host, address.port


def _path(url: str) -> Path:
    return Path(unquote(urlsplit(url).path))
