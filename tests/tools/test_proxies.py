"""Proxies and certificates, through WebSearch and WebFetch (aiohttp) and an MCP server (httpx2)."""

import asyncio
import base64
import os
import ssl
from contextlib import closing, suppress
from functools import partial
from types import SimpleNamespace

import aiohttp
import pytest
from aiohttp import web

from roost.core.settings.agent import WebSearch
from roost.core.settings.mcp_server import McpServer
from roost.core.settings.sandbox import Confinement
from roost.gateway import egress_proxy
from roost.tools.base import ToolError
from support.certificates import make_certificate, server_context

NAME = "site.invalid"


@pytest.fixture(autouse=True)
def no_settings(monkeypatch):
    for name in list(os.environ):
        if name.upper().endswith(("_PROXY", "_CA_BUNDLE", "SSL_CERT_FILE", "SSL_CERT_DIR")):
            monkeypatch.delenv(name)


async def answer(request):
    if request.path == "/search":
        return web.json_response({"results": [{"title": "Owl"}]})
    return web.json_response({"error": "reached"}, status=401)


async def copy(reader, writer):
    with closing(writer), suppress(OSError):
        while data := await reader.read(2**16):
            writer.write(data)


@pytest.fixture
async def tunnel(tmp_path):
    """A proxy that leads every CONNECT to one site with a certificate of its own."""
    certificate, key = make_certificate(tmp_path, f"DNS:{NAME}")
    tls, heads = server_context(certificate, key), []
    runner = web.ServerRunner(web.Server(answer))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=tls).start()

    async def relay(reader, writer):
        heads.append((await reader.readuntil(b"\r\n\r\n")).decode())
        far_reader, far_writer = await asyncio.open_connection(*runner.addresses[0])
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        await asyncio.gather(copy(reader, far_writer), copy(far_reader, writer))

    proxy = await asyncio.start_server(relay, "127.0.0.1", 0)
    place = f"127.0.0.1:{proxy.sockets[0].getsockname()[1]}"
    yield SimpleNamespace(place=place, certificate=str(certificate), heads=heads)
    proxy.close()
    await runner.cleanup()


async def use_both(bench, url):
    """Gives what WebSearch says, and the warning about an MCP server at the same address."""
    bench.settings = {"mcp_servers": {"far": McpServer(url=f"{url}/mcp")}}
    [warning] = (await bench.offer()).warnings
    bench.settings = {"web_search": WebSearch(searxng_url=url)}
    try:
        return await bench.text("WebSearch", query="owls"), warning
    except ToolError as error:
        return str(error), warning


@pytest.mark.parametrize(
    ("proxy", "bundle"),
    [
        ("HTTPS_PROXY", "SSL_CERT_FILE"),
        ("https_proxy", "REQUESTS_CA_BUNDLE"),
        ("ALL_PROXY", "CURL_CA_BUNDLE"),
    ],
)
async def test_each_variable_applies_to_every_client(bench, tunnel, monkeypatch, proxy, bundle):
    monkeypatch.setenv(proxy, f"me:p%40ss@{tunnel.place}")
    for said in await use_both(bench, f"https://{NAME}"):
        assert "CERTIFICATE_VERIFY_FAILED" in said
    monkeypatch.setenv(bundle, tunnel.certificate)
    found, warning = await use_both(bench, f"https://{NAME}")
    assert found == "Owl" and "reached" in warning
    for head in tunnel.heads:
        assert head.startswith(f"CONNECT {NAME}:443 ")
        assert base64.b64encode(b"me:p@ss").decode() in head


async def test_a_sandboxs_connection_passes_the_machines_proxy(tunnel, monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", tunnel.place)
    confinement = Confinement.model_construct(network="public", private_addresses=[NAME])
    inside = partial(egress_proxy.proxy, confinement)
    with closing(await asyncio.start_server(inside, "127.0.0.1", 0)) as server:
        proxy = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        tls = ssl.create_default_context(cafile=tunnel.certificate)
        async with aiohttp.request("GET", f"https://{NAME}/search", proxy=proxy, ssl=tls) as got:
            assert "Owl" in await got.text()


async def test_a_setting_that_cannot_be_used_is_named(bench, tunnel, monkeypatch):
    monkeypatch.setenv("ALL_PROXY", f"socks5://me:hush@{tunnel.place}")
    for said in await use_both(bench, f"https://{NAME}"):
        assert "ALL_PROXY must be" in said and "hush" not in said
    monkeypatch.setenv("ALL_PROXY", tunnel.place)
    monkeypatch.setenv("CURL_CA_BUNDLE", f"{tunnel.certificate}.gone")
    for said in await use_both(bench, f"https://{NAME}"):
        assert "CURL_CA_BUNDLE names" in said


@pytest.mark.parametrize(
    ("no_proxy", "host", "is_exempt"),
    [
        ("a.invalid, site.invalid", "www.site.invalid", True),
        (".site.invalid", "site.invalid", True),
        ("site.invalid", "website.invalid", False),
        ("site.invalid:8080", "site.invalid", False),
        ("192.0.2.0/24", "192.0.2.7", True),
        ("2001:db8::1", "2001:db8::1", True),
        ("*", "site.invalid", True),
        ("", "localhost", True),
    ],
)
def test_no_proxy_takes_domains_and_ranges(monkeypatch, no_proxy, host, is_exempt):
    from roost.network.proxies import proxy_for

    monkeypatch.setenv("HTTP_PROXY", "proxy.invalid:3128")
    monkeypatch.setenv("NO_PROXY", no_proxy)
    assert (proxy_for("http", host, 80) is None) == is_exempt


async def test_a_proxy_is_no_way_around_the_address_check(bench, serve_app, monkeypatch):
    proxy, requests = await serve_app(lambda _: web.Response())
    monkeypatch.setenv("HTTP_PROXY", proxy.replace("127.0.0.1", "localhost"))
    for url in (proxy, os.environ["HTTP_PROXY"]):
        with pytest.raises(ToolError, match="not a public address"):
            await bench.call("WebFetch", url=url)
    assert not requests
