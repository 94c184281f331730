"""Agents, packages, namespaces and credentials, each managed to the end in a real browser."""

import json

import pytest
from playwright.sync_api import expect

from support import packages
from support.browser import DESKTOP, PHONE, Visitor
from support.server import Server

FILE = """\
providers:
  scripted: {{api: anthropic, baseUrl: "{url}", apiKey: inline-key-5b1e77c0d9}}
privateAddresses: ["{address}"]
agents:
  - id: writer   # writes
    provider: scripted
    model: claude-sonnet-4-6
    env: {{PAGE: "${{PAGE:-none}}"}}
  - {{id: far, namespace: team, provider: scripted, model: claude-sonnet-4-6}}
"""
# Refusals are a part of these jobs, and Chromium logs each.
REFUSALS = [f"status of {status}" for status in (400, 403, 404, 409)]


@pytest.fixture(scope="module")
def server(tmp_path_factory, scripted_model):
    folder, url = tmp_path_factory.mktemp("managing"), scripted_model.url
    server = Server(folder, folder / "roost", ["-c", "agents.yaml"], {"HOME": str(folder)}, None)
    server.file = folder / "agents.yaml"
    server.file.write_text(FILE.format(url=url, address=url.removeprefix("http://")))
    yield server.start()
    server.close()
    assert "Traceback" not in server.output


@pytest.fixture(scope="module")
def visitor(browser, server):
    visitor = Visitor(browser)
    visitor.tolerate(*REFUSALS)
    visitor.page = visitor(server, "/agents")
    yield visitor
    visitor.close()


@pytest.fixture
def page(visitor):
    """The owner's, which the tests share."""
    visitor.page.set_viewport_size(DESKTOP["viewport"])
    yield visitor.page
    assert not visitor.take_complaints()


def show(page, path, heading):
    page.evaluate("(path) => location.hash = path", path)
    expect(page.get_by_role("heading", name=heading, exact=True).first).to_be_visible()


def press(within, name):
    within.get_by_role("button", name=name, exact=True).last.click()


def enter(within, **values):
    """Fills in fields by their names, in which __ stands for a dot."""
    for name, value in values.items():
        field = within.locator(f"[name='{name.replace('__', '.')}']")
        is_select = field.evaluate("(field) => field.tagName") == "SELECT"
        field.select_option(value) if is_select else field.fill(value)


def dialog(page, title):
    return page.get_by_role("dialog", name=title)


def assert_beside(page, name, words):
    field = page.locator(f"[name='{name}']")
    expect(page.locator(f".field:has([name='{name}']) .field-problem")).to_contain_text(words)
    expect(field).to_be_focused()
    expect(field).to_have_attribute("aria-invalid", "true")


def assert_fits(page):
    for area in page.locator(".page-scroll, dialog").all():
        assert area.evaluate("(area) => area.scrollWidth <= area.clientWidth")


def test_a_long_hint_unfolds_and_the_reference_is_a_click_away(page):
    show(page, "/new-agent", "New agent")
    hint = page.locator(".field:has([name=permissionMode]) small")
    expect(hint).to_have_text("Which tool calls run, ask or are refused. Explain")
    press(hint, "Explain")
    expect(hint).to_contain_text("acceptEdits also runs edits")

    with page.expect_popup() as opened:
        page.get_by_role("link", name="API reference").click()
    expect(opened.value.get_by_role("heading", name="Routes", exact=True)).to_be_visible()
    opened.value.close()
    show(page, "/agents", "Agents")


@pytest.mark.firefox
def test_the_owner_adds_edits_and_removes_an_agent_of_the_file(server, page):
    before = server.file.read_text()
    page.get_by_role("link", name="New agent").click()
    press(page, "Create the agent")
    assert_beside(page, "id", "This is required.")
    enter(page, id="helper", provider="scriptd", model="claude-sonnet-4-6", systemPrompt="Be\nkind")
    press(page, "Create the agent")
    assert_beside(page, "provider", "Did you mean scripted?")
    page.keyboard.press("ControlOrMeta+a")
    page.keyboard.type("scripted\n")
    expect(dialog(page, "Add helper?").locator("pre .added")).to_contain_text("- id: helper")
    assert server.file.read_text() == before
    page.get_by_role("button", name="Write to the file").dblclick()
    expect(page.get_by_role("heading", name="helper", exact=True)).to_be_visible()
    assert server.run("helper", "[[say here]]")["text"] == "here"

    page.get_by_text("Budget and limits").click()
    enter(page, budget__dayUsd="2.5")
    page.go_back()
    page.get_by_role("link", name="helper").click()
    expect(page.locator("[name='budget.dayUsd']")).to_have_value("2.5")
    press(page, "Review the change")
    expect(dialog(page, "Change helper?")).to_contain_text("budget: {dayUsd: 2.5}")
    server.file.write_text(server.file.read_text() + "    name: By hand   # newer\n")
    press(page, "Write to the file")
    expect(page.get_by_role("alert")).to_contain_text("nothing was saved")
    expect(page.locator("[name=name]")).to_have_value("By hand")
    press(page, "Review the change")
    press(page, "Write to the file")
    expect(page.get_by_text("Saved", exact=True)).to_be_visible()
    page.reload()
    expect(page.locator("[name='budget.dayUsd']")).to_have_value("2.5")
    assert server.file.read_text().endswith("By hand   # newer\n    budget: {dayUsd: 2.5}\n")

    press(page, "Remove")
    press(dialog(page, "Remove helper?"), "Remove")
    expect(page.locator("tbody tr")).to_have_count(2)
    page.reload()
    expect(page.locator("tbody tr")).to_have_count(2)
    assert server.file.read_text() == before

    server.file.write_text(before + "    modle: x\n")
    expect(page.locator(".problems")).to_contain_text("agents.yaml:10:")
    server.file.write_text(before)
    expect(page.locator(".problems")).to_have_count(0)


def test_a_schema_is_saved_as_it_was_typed_and_a_removal_elsewhere_shows(server, page):
    before = {"type": "object", "properties": {"old": {"type": "string"}}}
    schema = {"type": "object", "properties": {"token": {"const": None}}}
    settings = {"provider": "scripted", "model": "claude-sonnet-4-6", "outputSchema": before}
    server.post("/v1/agents", {"id": "typed", "source": "file", "settings": settings})
    show(page, "/agents/typed", "typed")
    enter(page, outputSchema=json.dumps(schema))
    page.reload()
    press(page, "Review the change")
    press(page, "Write to the file")
    expect(page.get_by_text("Saved", exact=True)).to_be_visible()
    assert server.get("/v1/agents/typed/settings")["settings"]["outputSchema"] == schema
    server.request("DELETE", "/v1/agents/typed")
    page.get_by_role("link", name="Go to agents").click()


def test_on_a_phone_each_role_is_offered_what_it_may_do(server, visitor, model):
    page = visitor(server.user("ann", team="admin"), "/new-agent", **PHONE)
    enter(page, id="own", model="claude-sonnet-4-6")
    press(page, "Create the agent")
    assert_beside(page, "provider.preset", "Choose a preset")
    enter(page, provider__api="anthropic", provider__baseUrl=model.url)
    enter(page, provider__apiKey="the-key-of-the-team")
    assert_fits(page)
    assert "the-key-of" not in page.evaluate("JSON.stringify(sessionStorage)")
    press(page, "Create the agent")
    expect(page.locator("[name='provider.apiKey']")).to_have_value("…(redacted)")
    enter(page, description="Ours")
    press(page, "Save")
    expect(page.get_by_role("heading", name="Ours")).to_be_visible()
    assert server.run("team:own", "[[say ours]]")["text"] == "ours"
    show(page, "/agents/team:far", "team:far")
    expect(page.locator("main")).to_contain_text("only the owner changes")

    for role, links in (("viewer", 0), ("member", 1)):
        server.request("PUT", "/v1/namespaces/team/members/ann", {"role": role})
        page.evaluate("history.replaceState(null, '', '#/agents/team:own')")
        page.reload()
        expect(page.get_by_role("heading", name="Ours")).to_be_visible()
        expect(page.locator("main :is(form, button)")).to_have_count(0)
        expect(page.locator("main").get_by_role("link", name="Chat")).to_have_count(links)

    page.keyboard.press("ControlOrMeta+k")
    page.keyboard.type("password\n")
    press(page, "Set my password")
    enter(page, password="the first one", again="the frist one")
    press(page, "Set the password")
    assert_beside(page, "again", "not the same")
    enter(page, again="the first one")
    press(page, "Set the password")
    expect(page.get_by_role("dialog")).to_have_count(0)
    press(page, "Set my password")
    enter(page, currentPassword="a wrong one", password="the second one", again="the second one")
    press(page, "Set the password")
    assert_beside(page, "currentPassword", "is wrong")
    enter(page, currentPassword="the first one")
    press(page, "Set the password")
    expect(page.get_by_role("dialog")).to_have_count(0)
    assert server.post("/v1/login", {"user": "ann", "password": "the second one"}).status < 300
    page.close()


def test_a_package_is_installed_after_its_permissions_then_updated_and_removed(
    server, page, tmp_path
):
    packages.toolpack(tmp_path, "echo-pack")
    access = {"allowed_packages": ["echo-pack"]}
    folder = packages.agent(tmp_path, "my-agent", tool_access=access)
    page.set_viewport_size(PHONE["viewport"])
    show(page, "/packages", "No packages")
    press(page, "Install")
    enter(page, source=str(tmp_path / "nowhere"))
    page.keyboard.press("Enter")
    assert_beside(page, "source", "is no folder")
    enter(page, source=str(folder))
    page.keyboard.press("Enter")
    expect(dialog(page, "Install my-agent?")).to_contain_text("runs only in the sandbox")
    assert_fits(page)
    assert server.get("/v1/packages") == []
    press(dialog(page, "Install my-agent?"), "Install")
    press(dialog(page, "Install echo-pack?"), "Install")
    expect(page.get_by_role("heading", name="my-agent", exact=True)).to_be_visible()

    more = {"version": "2.0.0", "permissions": {"network": {"level": "unrestricted"}}}
    packages.toolpack(tmp_path, "echo-pack", **more)
    show(page, "/packages/echo-pack", "echo-pack")
    press(page, "Update")
    press(page, "Show what it asks for")
    expect(dialog(page, "Update echo-pack?")).to_contain_text("unrestrictedwas: none")
    packages.toolpack(tmp_path, "echo-pack", "def run(): return 'other code'", **more)
    press(dialog(page, "Update echo-pack?"), "Update")
    expect(page.get_by_role("alert")).to_contain_text("has changed since it was shown")
    page.keyboard.press("Escape")
    press(page, "Update")
    press(page, "Show what it asks for")
    press(dialog(page, "Update echo-pack?"), "Update")
    expect(page.locator("main .facts").first).to_contain_text("2.0.0")
    page.reload()
    expect(page.locator("main .facts").first).to_contain_text("2.0.0")

    press(page, "Remove")
    expect(dialog(page, "Remove echo-pack?")).to_contain_text("named by my-agent")
    press(dialog(page, "Remove echo-pack?"), "Remove")
    expect(page.get_by_role("heading", name="Packages")).to_be_visible()
    page.reload()
    expect(page.locator("tbody tr")).to_have_count(1)
    offer = {"source": str(folder), "trust": "trusted"}
    assert server.post("/v1/package-offers", offer).status == 400


def test_names_that_exist_are_asked_about_and_a_namespace_is_removed(server, page):
    server.post("/v1/namespaces", {"name": "old"})
    server.user("bob", old="admin")
    server.user("cat")
    url = "/v1/namespaces/old/secrets"
    first = server.request("PUT", f"{url}/KEY", {"value": "the first value"}).body
    show(page, "/admin/secrets?namespace=old", "Secrets")
    press(page, "New secret")
    enter(page, name="KEY", value="the second value")
    page.mouse.click(5, 5)
    press(page, "Store")
    press(dialog(page, "Replace KEY?"), "Cancel")
    assert_beside(page, "name", "already")
    assert server.get(url) == [first]
    press(page, "Store")
    press(dialog(page, "Replace KEY?"), "Replace")
    expect(page.get_by_role("dialog")).to_have_count(0)
    assert server.get(url) != [first]
    expect(page.get_by_role("button", name="New secret")).to_be_focused()

    show(page, "/admin/namespaces", "Namespaces")
    press(page.get_by_role("region", name="old"), "Add a member")
    server.request("PUT", "/v1/namespaces/old/members/cat", {"role": "viewer"})
    enter(page, user="cat", role="admin")
    press(page, "Add")
    press(dialog(page, "Give cat the role admin?"), "Change the role")
    expect(page.get_by_role("dialog")).to_have_count(0)
    page.reload()
    expect(page.get_by_role("listitem").filter(has_text="cat")).to_contain_text("admin")
    server.request("DELETE", "/v1/namespaces/old/members/cat")

    show(page, "/admin/tokens", "Tokens")
    press(page, "New token")
    enter(page, user="bob", label="laptop")
    press(page, "Create")
    expect(dialog(page, "The token of bob")).to_be_visible()
    page.mouse.click(5, 5)
    page.go_back()
    token = dialog(page, "The token of bob").locator("pre").inner_text()
    assert server.holding(token).get("/v1/me")["name"] == "bob"
    press(page, "I have copied it")

    show(page, "/admin/namespaces", "Namespaces")
    press(page, "New namespace")
    for name, words in (("Old One", "lower-case letters"), ("old", "exists already")):
        enter(page, name=name)
        press(page, "Create")
        assert_beside(page, "name", words)
    press(page, "Cancel")
    press(page, "Remove the namespace old")
    removal = dialog(page, "Remove the namespace old?")
    expect(removal.get_by_role("listitem")).to_have_text(["the roles of bob", "the secret KEY"])
    press(removal, "Remove")
    assert_beside(page, "typed", "Type old to confirm.")
    page.keyboard.type("old\n")
    expect(page.get_by_role("dialog")).to_have_count(0)
    page.reload()
    expect(page.locator(".namespace h3")).to_have_text(["default", "team"])

    run = server.run("writer", "A private matter")
    server.request("DELETE", f"/v1/sessions/{run['sessionId']}")
    server.request("PATCH", "/v1/agents/writer/settings", {"changes": {"name": "Writer"}})
    show(page, "/admin/audit", "Audit log")
    expect(page.locator("tbody tr").nth(1)).to_contain_text("A session of owner with writer")
    page.locator("tbody tr").first.get_by_role("link", name="writer").click()
    expect(page.locator("[name=name]")).to_have_value("Writer")
