"""The overview, runs, sessions, schedules, packages and administration, in a real browser."""

import re

import pytest
from playwright.sync_api import expect

from support.browser import DESKTOP, PHONE, Visitor
from support.model import call
from support.packages import install, toolpack
from support.server import Server

HOSTILE = '<img src=x onerror="alert(1)"><script>alert(2)</script>'
AGENTS = [
    {"id": "lead", "delegates": ["writer"], "budget": {"dayUsd": 5}},
    {"id": "writer"},
    {"id": "unpriced", "model": "no-such-model"},
    {"id": "odd", "name": HOSTILE, "description": HOSTILE, "delegates": ["writer"]},
    {"id": "far", "namespace": "team"},
]


@pytest.fixture(scope="module")
def server(tmp_path_factory, scripted_model):
    folder = tmp_path_factory.mktemp("pages")
    server = Server(folder, folder / "roost", env={"HOME": str(folder)})
    server.configure(scripted_model.config(*AGENTS))
    yield server.start()
    server.close()


@pytest.fixture(scope="module")
def tab(browser, server):
    """The owner's. Opening one costs seconds, so the tests share it."""
    visitor = Visitor(browser)
    yield visitor, visitor(server, "/messages")
    visitor.close()


@pytest.fixture
def page(tab):
    visitor, page = tab
    page.set_viewport_size(DESKTOP["viewport"])
    yield page
    # The last view has to stop asking before its own test ends.
    show(page, "/nowhere", "Not found")
    assert not visitor.take_complaints()


def press(within, name):
    within.get_by_role("button", name=name, exact=True).click()


def submit(page, button, **fields):
    """Fills in the open dialog by the fields' names."""
    form = page.get_by_role("dialog")
    for name, value in fields.items():
        field = form.locator(f"[name={name}]")
        is_select = field.evaluate("(field) => field.tagName") == "SELECT"
        field.select_option(value) if is_select else field.fill(value)
    press(form, button)


def show(page, path, heading):
    page.evaluate("(path) => location.hash = path", path)
    expect(page.get_by_role("heading", name=heading, exact=True).first).to_be_visible()


def fact(page, label):
    return page.locator(f".facts dt:text-is('{label}') + dd")


def row(page, text):
    return page.get_by_role("row").filter(has_text=text)


def test_a_delegation_is_followed_from_the_overview_to_a_verified_record(server, page, tab):
    task = call("send_task", alias="writer", task="Draft the notes [[say pay 10]]")
    parent = server.run("lead", task)
    server.run("unpriced", "hi")
    show(page, "/", "Overview")
    expect(row(page, "lead")).to_contain_text("No sandbox")
    expect(page.get_by_role("region", name="Budgets")).to_contain_text("of $5.00")
    by_model = page.get_by_role("region", name="Spend by model").get_by_role("listitem")
    expect(by_model.filter(has_text="no-such-model")).to_have_text("no-such-modelunknown")
    chart = page.get_by_role("slider", name="Spend by day")
    expect(chart).to_have_attribute("aria-valuemax", "29")
    chart.press("Home")
    expect(chart).to_have_attribute("aria-valuetext", re.compile(r": \$0\.00$"))

    page.get_by_role("link", name="lead to writer: 1 run").press("Enter")
    page.get_by_role("link", name="Draft the notes").click()
    expect(fact(page, "From")).to_contain_text("lead")
    expect(page.locator(".answer")).to_contain_text("pay 10")
    row(page, "send_task").get_by_role("link").click()
    expect(page).to_have_url(re.compile(parent["runId"]))
    page.locator("summary", has=page.get_by_text("send_task", exact=True)).click()
    expect(page.locator(".timeline [open]")).to_contain_text('"state":"completed"')

    fact(page, "Session").get_by_role("link").click()
    expect(page.get_by_role("log")).to_contain_text("pay 10")
    press(page, "Verify")
    expect(page.locator(".record")).to_contain_text("The record is intact")
    with page.expect_download() as saved:
        press(page, "Export")
    record = server.request("GET", f"/v1/sessions/{parent['sessionId']}/record").body
    assert saved.value.path().read_bytes() == record
    server.sql("UPDATE events SET data = replace(data, 'pay 10', 'pay 99')")
    press(page, "Verify")
    expect(page.locator(".record")).to_contain_text("does not verify")
    tab[0].tolerate(f"{parent['sessionId']}/events")  # Its stream may outlast it for a moment.
    press(page, "Delete")
    submit(page, "Delete")
    expect(page).to_have_url(re.compile("#/sessions$"))
    assert server.request("GET", f"/v1/runs/{parent['runId']}").status == 404


def test_a_run_is_found_cancelled_retried_and_reassigned(server, page):
    server.run("writer", "Something else")
    for number in range(50):
        server.run("writer", f"Filler {number}")
    show(page, "/runs?agent=writer", "Runs")
    expect(page.locator("tbody tr")).to_have_count(50)
    press(page, "Show more")
    expect(row(page, "Something else")).to_be_visible()
    page.get_by_role("searchbox").fill("endless")
    expect(page.get_by_text("No run matches")).to_be_visible()
    expect(page).to_have_url(re.compile(r"#/runs\?agent=writer&search=endless$"))
    first = server.submit("writer", "An endless story [[stream 10000 1000]]")
    page.get_by_role("link", name="An endless story").click()

    press(page, "Cancel")
    submit(page, "Cancel the run")
    expect(fact(page, "State")).to_have_text("cancelled")
    expect(page.locator(".timeline li").last).to_contain_text("Cancelled")
    press(page, "Retry")
    expect(fact(page, "Retry of")).to_have_text(first["runId"][:8])
    press(page, "Reassign")
    submit(page, "Reassign", agentId="lead")
    expect(fact(page, "Agent")).to_contain_text("lead")
    third, *earlier = server.get("/v1/runs?search=endless")
    assert [run["state"] for run in earlier] == ["cancelled", "cancelled"]
    server.cancel(third)
    expect(fact(page, "State")).to_have_text("cancelled")


def test_the_owner_administers_people_and_secrets(server, page, tab):
    show(page, "/admin", "Users")
    press(page, "New user")
    submit(page, "Create", name="editor")
    press(page, "Set the budget of editor")
    submit(page, "Save", dayUsd="2.5")
    expect(row(page, "editor")).to_contain_text("$2.50 a day")
    show(page, "/admin/namespaces", "Namespaces")
    press(page.get_by_role("region", name="team"), "Add a member")
    submit(page, "Add", user="editor", role="admin")
    expect(page.get_by_role("region", name="team")).to_contain_text("editor")

    show(page, "/admin/tokens", "Tokens")
    press(page, "New token")
    submit(page, "Create", user="editor", label="laptop")
    editor = server.holding(page.get_by_role("dialog").locator("pre").inner_text())
    assert editor.get("/v1/me")["roles"] == {"team": "admin"}
    press(page, "Close")
    expect(page.locator("body")).not_to_contain_text(editor.token)
    press(page, "Revoke laptop of editor")
    submit(page, "Revoke")
    expect(row(page, "laptop")).to_have_count(0)
    assert editor.request("GET", "/v1/me").status == 401

    press(page, "New token")
    page.get_by_role("dialog").get_by_role("combobox").first.select_option("A host")
    submit(page, "Create", host="builder")
    expect(page.get_by_role("dialog")).to_contain_text(f"roost join --hub {server.url}")
    press(page, "I have copied it")
    show(page, "/", "Overview")
    press(page, "Forget builder")
    submit(page, "Forget")
    expect(row(page, "builder")).to_have_count(0)

    show(page, "/admin/secrets", "Secrets")
    tab[0].tolerate("/secrets/API_KEY")
    press(page, "New secret")
    submit(page, "Store", name="API_KEY", value="x")
    expect(page.get_by_role("alert")).to_contain_text("A secret is text of")
    submit(page, "Store", value="a-long-secret-value")
    expect(row(page, "API_KEY")).to_be_visible()
    show(page, "/admin/audit", "Audit log")
    expect(page.get_by_role("row").nth(1)).to_contain_text("Set secret")


def test_hostile_words_stay_text_and_fit_a_phone(server, page, tmp_path):
    words = f"{HOSTILE} {'wide' * 30}"
    script = call("send_task", alias="writer", task=f"{words} [[say {words}]]")
    run = server.run("odd", words + call("send_message", alias="writer", message=words) + script)
    server.post("/v1/schedules", {"agentId": "odd", "message": words, "runAt": "2999-01-01"})
    server.post("/v1/tokens", {"user": "owner", "label": words})
    install(toolpack(tmp_path, "odd-pack", summary=words), "trusted", server.home)
    page.set_viewport_size(PHONE["viewport"])
    show(page, "/", "Overview")
    press(page, "odd")
    expect(page.get_by_role("dialog").get_by_role("heading")).to_have_text(HOSTILE)
    for path, heading in {
        "/runs": "Runs",
        f"/runs/{run['runId']}": "Timeline",
        "/sessions": "Sessions",
        f"/sessions/{run['sessionId']}": "Signed record",
        "/messages": "Messages",
        "/schedules": "Schedules",
        "/packages/odd-pack": "odd-pack",
        "/admin/tokens": "Tokens",
        "/": "Overview",
    }.items():
        show(page, path, heading)
        expect(page.locator("main")).to_contain_text(HOSTILE)
        assert not page.locator("main :is(img, script)").count(), path
        assert page.locator(".page-scroll").evaluate("(e) => e.scrollWidth <= e.clientWidth"), path


def test_a_member_sees_only_their_own_and_is_offered_only_what_they_may_do(server, visit):
    member = server.user("analyst", team="member")
    member.run("team:far", "Mine")
    others = server.run("team:far", "Theirs")
    page = visit(member)
    expect(page.locator(".agents tbody tr")).to_have_text([re.compile("team:far")])
    for path, heading in (("/runs", "Runs"), ("/sessions", "Sessions")):
        show(page, path, heading)
        expect(page.locator("tbody tr")).to_have_text([re.compile("Mine")])
    show(page, "/packages", "Only for the node's owner")
    show(page, "/admin", "Namespaces")
    expect(page.locator(".tabs a")).to_have_text(["Namespaces", "Tokens"])
    expect(page.locator("main button")).to_have_count(0)
    assert not visit.complaints
    visit.tolerate("status of 404")
    show(page, f"/runs/{others['runId']}", "Run not found")
