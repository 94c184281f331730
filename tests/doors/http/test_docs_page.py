"""`/docs` is a page for a browser, and the OpenAPI document for a program."""

import re
import subprocess
from pathlib import Path

import httpx
from fastapi import APIRouter, FastAPI

from roost import Config, Roost
from roost.doors.reference.page import html_of
from roost.doors.reference.text import RouteReference

BROWSER = {"Accept": "text/html,application/xhtml+xml,application/xml;q=0.9,*/*;q=0.8"}
OF_PROGRAMS = ["*/*", "application/json", "application/json, text/html", "text/html;q=0", ""]


async def test_a_browser_gets_the_page_and_a_program_needs_a_token_for_the_document(model):
    async with Roost(Config.model_validate(model.config({"id": "my-agent"}))) as node:
        node.app.add_api_route("/v1/runs-of-mine", lambda: "mine", description="Private.")
        outer = FastAPI()
        outer.mount("/roost", node.app)
        address = "http://localhost/roost/"
        http = httpx.AsyncClient(transport=httpx.ASGITransport(outer), base_url=address)
        token = {"Authorization": f"Bearer {node.token}"}

        page = await http.get("docs", headers=BROWSER)
        assert (page.status_code, page.headers["vary"]) == (200, "Accept")
        assert "default-src 'none'" in page.headers["content-security-policy"]
        assert (await http.get("docs", headers=BROWSER | token)).text == page.text
        assert "runs-of-mine" not in page.text and "my-agent" not in page.text

        for accept in OF_PROGRAMS:
            assert (await http.get("docs", headers={"Accept": accept})).status_code == 401
            document = (await http.get("docs", headers={"Accept": accept} | token)).json()
        for method, path in [("HEAD", "docs"), ("GET", "docs/"), ("GET", "v1/agents")]:
            assert (await http.request(method, path, headers=BROWSER)).status_code == 401

        del document["paths"]["/v1/runs-of-mine"]
        for path, methods in document["paths"].items():
            for method in methods:
                assert f"<code>{method.upper()} {path}</code></h3>" in page.text
        ids = re.findall(r' id="([^"]+)"', page.text)
        assert len(ids) == len(set(ids))
        for target in set(re.findall(r' (?:href|src)="([^"]+)"', page.text)):
            if target.startswith("#"):
                assert target[1:] in ids
            else:
                assert "//" not in target and (await http.get(target)).status_code == 200


def test_a_docstring_stays_text():
    routes = APIRouter()
    written = "<b>a</b> *.example.com or *.org, _b_ [c](d) &amp; x|y"

    @routes.get("/v1/runs", description=f"{written} `<i>|*`")
    def list_runs(limit: int = 1) -> None: ...

    shown = "&lt;b&gt;a&lt;/b&gt; *.example.com or *.org, _b_ [c](d) &amp;amp; x|y"
    page = html_of(RouteReference(routes.routes).markdown())
    assert f"<p>{shown} <code>&lt;i&gt;|*</code></p>" in page


def test_the_manuals_first_request_works_as_written(serve):
    server = serve({"id": "assistant"}, env={"ROOST_OWNER_TOKEN": ""})
    page = (Path(__file__).parents[3] / "docs/reference/http.md").read_text()
    example = page.split("```sh\n")[1].split("```")[0]
    script = example.replace("http://127.0.0.1:3000", server.url)
    assert script != example

    printed = subprocess.run(["sh", "-ec", script], capture_output=True, text=True, check=True)
    assert '"state":"completed"' in printed.stdout
    assert printed.stdout.endswith("event: done\ndata: {}\n\n")
