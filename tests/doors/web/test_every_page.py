"""What holds for every page. They are found from the router's table and by following links."""

import re

import pytest
from playwright.sync_api import expect

from support import axe
from support.browser import DESKTOP, PHONE, Visitor
from support.model import call
from support.packages import EXAMPLES, install
from support.repositories import CODER, Work, shop
from support.server import module_server

ANSWER = "## Done\n\n**Bold**, [a link](https://example.com) and `code`.\n\n```python\nx = 1\n```"
PATTERNS = "import('./assets/views/index.js').then(({ROUTES}) => Object.keys(ROUTES))"
SHOW = """async (path) => {
    const {router, refresh} = await import("./assets/lib/router.js");
    const shown = new Promise((done) => router.addEventListener("shown", done, {once: true}));
    if (location.hash === `#${path}`) refresh();
    location.hash = path;
    await shown;
}"""
LINKS = "(all) => all.map((link) => link.getAttribute('href').slice(1).split('?')[0])"
# What a narrow window hides or pushes out of itself, among cells and what can be pressed.
OUT_OF_SIGHT = """() => {
    const isOut = (one) => {
        const {left, right} = one.getBoundingClientRect();
        const isScrolledTo = one.closest(".pickers, .graph, .markdown .table, .file");
        return !one.checkVisibility() || (!isScrolledTo && (left < 0 || right > innerWidth));
    };
    return window.shownWhenWide.filter((one) => one.isConnected && isOut(one))
        .map((one) => one.outerHTML.slice(0, 150));
}"""
NOTE_SHOWN = """() => {
    const found = document.querySelectorAll("main :is(td:not(:empty), .button, select)");
    // A phone has its own way to each of these, or no use for them.
    const isSpare = (one) => one.matches(".vacant, .recent *, .review *");
    window.shownWhenWide = [...found].filter((one) => one.checkVisibility() && !isSpare(one));
}"""


@pytest.fixture(scope="module")
def server(tmp_path_factory, scripted_model):
    """Has something for each page to show. A new kind of page may need more here."""
    repository = shop(tmp_path_factory.mktemp("work"))
    agents = [
        {"id": "lead", "delegates": ["writer"], "budget": {"dayUsd": 5}, "sharedSession": True},
        {"id": "writer", "memory": True},
        CODER | {"cwd": str(repository.folder)},
    ]
    for server in module_server(tmp_path_factory, scripted_model.config(*agents)):
        install(EXAMPLES / "text-stats", "trusted", server.home)
        server.request("PUT", "/v1/namespaces/default/secrets/KEY", {"value": "a-long-value"})
        server.post("/v1/schedules", {"agentId": "writer", "message": "Hi", "cron": "0 0 1 1 *"})
        server.run("writer", call("remember", text="Likes tea"))
        Work(server, "echo 2 > price; echo new > added")
        server.run("lead", "[[fail 400]]")
        server.run("lead", call("send_task", alias="writer", task=f"Write [[say {ANSWER}]]"))
        server.run("lead", f"[[say {ANSWER}]]")
        server.approval(server.submit("lead", call("Bash", command="echo asked")))
        yield server


@pytest.fixture
def visit(browser, server):
    visitor = Visitor(browser)
    yield visitor
    visitor.close()


def walk(page, starts):
    """Shows one page of each pattern that it can reach, and each tab. Yields their addresses."""
    patterns, waiting, seen = page.evaluate(PATTERNS), list(starts), set()
    while waiting:
        path = waiting.pop(0)
        pattern = pattern_of(path, patterns)
        if (kind := path if ":tab" in pattern else pattern) not in seen:
            seen.add(kind)
            page.evaluate(SHOW, path)
            yield path
            waiting += page.locator("a[href^='#/']").evaluate_all(LINKS)


def pattern_of(path, patterns):
    return next(one for one in patterns if re.fullmatch(re.sub(r":\w+", "[^/]+", one), path))


def dialogs(page):
    """Opens each dialog that makes something new."""
    for opener in page.get_by_role("button", name=re.compile("^(New|Add|Install|Pair) ")).all():
        opener.click()
        expect(page.get_by_role("dialog")).to_be_visible()
        yield
        page.keyboard.press("Escape")


@pytest.mark.axe
@pytest.mark.timeout(400)
def test_every_page_is_accessible_in_both_themes_and_whole_on_a_phone(server, visit):
    page, faults, told = visit.blank(), {}, []
    page.on("websocket", lambda socket: socket.on("framereceived", lambda text: told.append(text)))
    page.goto(server.url)
    expect(page.get_by_label("Token")).to_be_visible()
    faults["signing in"] = axe.violations(page)
    page.get_by_label("Token").fill(server.token)
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", name="Overview")).to_be_visible()
    page.keyboard.press("Control+k")
    expect(page.get_by_role("option", name="Chat with lead")).to_be_attached()
    faults["the palette"] = axe.violations(page)
    page.keyboard.press("Escape")

    patterns, visited = page.evaluate(PATTERNS), []
    for path in walk(page, [one for one in patterns if ":" not in one]):
        visited.append(pattern_of(path, patterns))
        faults[path] = axe.violations(page)
        for _ in dialogs(page):
            faults[path] += axe.violations(page)
        page.evaluate(NOTE_SHOWN)
        page.set_viewport_size(PHONE["viewport"])
        faults[f"{path} on a phone"] = page.evaluate(OUT_OF_SIGHT)
        page.set_viewport_size(DESKTOP["viewport"])

    assert not (found := {place: some for place, some in faults.items() if some}), found
    assert set(visited) == set(patterns), "No link leads there. Give `server` something to show."
    # Nothing has changed, so an answer that differs from one read to the next would never rest.
    assert not [text for text in told if text.startswith('{"address"')]


@pytest.mark.parametrize("role", ["member", "viewer"])
def test_no_link_leads_a_person_to_a_refusal(server, visit, role):
    user = server.user(role, default="member")
    Work(user, "echo 3 > price")
    server.request("PUT", f"/v1/namespaces/default/members/{role}", {"role": role})
    page = visit(user)
    expect(page.get_by_role("heading", name="Overview")).to_be_visible()
    for path in walk(page, ["/"]):
        expect(page.locator("main"), path).not_to_contain_text(
            re.compile("Not allowed|not found|Only for|Nothing here for you")
        )


def test_the_page_of_routes_needs_no_sign_in_and_is_whole_on_a_phone(server, visit):
    page, asked = visit.blank(**PHONE), []
    page.on("request", lambda request: asked.append(request.url))
    page.goto(f"{server.url}/docs")
    page.click("nav >> text=Approvals")
    expect(page.locator("h3", has_text="POST /v1/approvals/")).to_be_attached()
    expect(page.locator("h2#approvals")).to_be_in_viewport()
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE["viewport"]["width"]
    assert all(url.startswith(server.url) for url in asked)
