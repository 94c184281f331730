"""Pages follow the server, keep a person's place, and leave no dead end, in a real browser."""

import base64
import hashlib
import re

import pytest
from playwright.sync_api import expect

from support.browser import PHONE, Visitor
from support.model import call
from support.server import module_server
from support.shared_server import person

PNG = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAIAAAABCAIAAAB7QOjdAAAADUlEQVR4nGP4zwAE/wEHAAH/4iOeWQAAAABJRU5ErkJggg=="
)
FILES = [
    {"name": "shot.png", "mimeType": "image/png", "buffer": PNG},
    {"name": "notes.txt", "mimeType": "text/plain", "buffer": b"words in the file"},
]
ASKS = call("Bash", command="echo asked")


@pytest.fixture(scope="module")
def server(tmp_path_factory, scripted_model):
    agents = [
        {"id": "a", "delegates": ["b"]},
        {"id": "b", "mayAttach": True},
        {"id": "room", "sharedSession": True},
    ]
    yield from module_server(tmp_path_factory, scripted_model.config(*agents))


@pytest.fixture
def visit(browser, server):
    visitor = Visitor(browser)
    yield visitor
    visitor.close()


def box(page):
    return page.get_by_label("Message", exact=True)


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def send(page, message):
    box(page).fill(message)
    box(page).press("Enter")
    expect(box(page)).to_have_value("")


def show(page, path, heading):
    page.evaluate("(path) => location.hash = path", path)
    expect(page.get_by_role("heading", name=heading, exact=True).first).to_be_visible()


def reload(page):
    page.reload()
    expect(page.locator(".outlet h1")).to_be_visible()


@pytest.mark.firefox
def test_a_person_signs_in_sends_files_denies_a_call_and_unqueues_a_message(server, visit):
    page = visit.blank()
    page.goto(f"{server.url}/#/chat?agent=a")
    page.get_by_label("Token").fill(f" {server.token} ")
    page.keyboard.press("Enter")

    box(page).fill("/mod")
    box(page).press("Enter")
    expect(box(page)).to_have_value(re.compile("^/model? $"))

    page.locator("input[type=file]").set_input_files(FILES)
    expect(page.locator(".composer .chip")).to_have_text([re.compile(f["name"]) for f in FILES])
    expect(page.locator(".composer .chip img")).to_have_js_property("naturalWidth", 2)
    send(page, "See https://example.com/a. [[say Seen]]")
    expect(page.locator(".ending")).to_be_visible()

    send(page, ASKS)
    reason = page.get_by_label("Reason")
    expect(reason).to_be_visible()
    send(page, "Taken back")
    button(page, "Remove from the queue").click()
    expect(page.locator(".queue .row")).to_have_count(0)
    send(page, "[[say The last]]")
    reason.fill("not today")
    expect(button(page, "Deny")).to_be_enabled()
    reason.press("Enter")

    for _ in ("as it comes", "after a reload"):
        log = page.get_by_role("log")
        expect(log.locator(".markdown")).to_contain_text(["Seen", "not today", "The last"])
        expect(log.locator(".ending")).to_have_count(3)
        expect(log.locator(".said time")).to_have_count(3)
        expect(log).not_to_contain_text(re.compile("Taken back|words in the file"))
        expect(log.get_by_role("link", name="https://example.com/a", exact=True)).to_be_attached()
        log.get_by_role("button", name="notes.txt").click()
        expect(page.get_by_role("dialog")).to_contain_text("words in the file")
        page.keyboard.press("Escape")
        expect(log.locator(".chip img")).to_have_js_property("naturalWidth", 2)
        reload(page)
    log.get_by_role("button", name="shot.png").click()
    expect(page.get_by_role("dialog").get_by_role("img", name="shot.png")).to_be_visible()


@pytest.mark.firefox
def test_a_list_moves_by_itself_and_back_returns_to_the_same_place(server, visit):
    user = person(server)
    for number in range(52):
        user.run("b", f"Filler {number} [[say done]]")
    page = visit(user, "/runs")
    page.get_by_label("Agent").select_option("b")
    button(page, "Show more").click()
    expect(page.locator("tbody tr")).to_have_count(52)
    user.run("b", "## A **bold** `plan` [[say done]]")
    expect(page.locator("tbody tr").first).to_contain_text(re.compile("^A bold plan"))

    link, scroller = page.get_by_role("link", name="Filler 1 ["), page.locator(".page-scroll")
    link.focus()
    top = scroller.evaluate("(element) => element.scrollTop")
    assert top > 1000
    for go_back in (page.go_back, page.locator(".crumbs a").click):
        page.keyboard.press("Enter")
        expect(page.get_by_role("heading", name="Timeline")).to_be_visible()
        go_back()
        expect(link).to_be_focused()
        expect(scroller).to_have_js_property("scrollTop", top)
    reload(page)
    expect(page.get_by_label("Agent")).to_have_value("b")
    expect(scroller).to_have_js_property("scrollTop", top)


def test_many_tabs_stay_live_and_ask_only_for_what_has_changed(server, visit):
    user = person(server)
    first = visit(user, "/sessions")
    tabs = [first, *(first.context.new_page() for _ in range(6))]
    for tab in tabs[1:]:
        tab.goto(first.url)
    for tab in tabs:
        expect(tab.get_by_text("No sessions")).to_be_visible()
    asked = []
    first.on("request", lambda request: asked.append(request.url))
    server.approval(server.submit("a", ASKS))
    user.run("a", "Seen everywhere")
    for tab in tabs:
        expect(tab.locator("tbody tr")).to_have_text([re.compile("Seen everywhere")])
    assert asked and all("/v1/sessions?" in url for url in asked)

    visit.tolerate("net::ERR_")
    for tab in tabs[1:]:
        tab.close()
    server.kill()
    expect(first.get_by_text("Reconnecting")).to_be_visible()
    server.start()
    expect(first.get_by_text("Reconnecting")).to_be_hidden()
    user.run("a", "After the restart")
    expect(first.locator("tbody tr")).to_have_count(2)


def test_a_deleted_session_and_a_lost_role_leave_a_way_on(server, visit):
    visit.tolerate("status of 404")
    user = person(server)
    gone, waiting = user.run("a", "Soon gone"), user.submit("a", ASKS)
    page = visit(user, f"/chat/{gone['sessionId']}")
    expect(page.locator(".ending")).to_be_visible()
    assert server.request("DELETE", f"/v1/sessions/{gone['sessionId']}").status == 200
    expect(page.get_by_role("heading", name="Session not found")).to_be_visible()
    page.get_by_role("link", name="Go to chat").click()
    expect(box(page)).to_be_visible()

    show(page, f"/runs/{waiting['runId']}", "Timeline")
    expect(page.locator("main .spinner").first).to_be_visible()
    server.request("DELETE", f"/v1/namespaces/default/members/{user.name}")
    expect(page.get_by_text("You no longer have a role")).to_be_visible()
    expect(page.locator("main .spinner")).to_have_count(0)
    page.get_by_role("link", name="Go to runs").click()
    expect(page.get_by_text("No runs yet")).to_be_visible()
    expect(page.get_by_role("link", name="Start a chat")).to_have_count(0)
    server.request("PUT", f"/v1/namespaces/default/members/{user.name}", {"role": "member"})
    expect(page.locator("tbody tr")).to_have_count(1)


def test_a_member_in_a_shared_session_is_offered_only_what_they_may_do(server, visit):
    user = person(server)
    failed = server.run("room", "[[fail 400]]")
    page = visit(user, f"/chat/{failed['sessionId']}")
    expect(page.locator(".failure")).to_be_visible()
    expect(button(page, "Retry")).to_have_count(0)
    server.approval(server.submit("room", ASKS))
    server.submit("room", "The owner's")
    send(page, "Mine")
    expect(page.locator(".queue .row")).to_have_count(2)
    expect(page.locator(".approval")).to_contain_text("It waits for someone who may decide it")
    offered = page.locator("main button:enabled:visible")
    names = offered.evaluate_all("(all) => all.map((one) => one.ariaLabel ?? one.textContent)")
    assert names == ["No sandbox", "Remove from the queue", "Attach files"]
    expect(page.locator(".sidebar").get_by_role("link", name="Packages")).to_have_count(0)

    show(page, "/chat?agent=a", "New chat")
    page.get_by_label("Permissions:").click()
    expect(page.locator(".option > span")).to_have_text(["plan", "dontAsk", "default"])


def test_messages_between_agents_are_drawn_with_times_and_links_on_a_phone_too(server, visit):
    user = person(server)
    page = visit(user, "/messages", viewport=PHONE["viewport"])
    expect(page.get_by_text("No messages between agents")).to_be_visible()
    task = "Read `totals.py` [[say It is **right**: https://example.com/pull/1]]"
    user.run("a", call("send_task", alias="b", task=task))
    entry = page.locator(".feed > li")
    expect(entry).to_contain_text("Read totals.py")
    expect(entry.locator("blockquote strong")).to_have_text("right")
    expect(entry.locator("blockquote a")).to_have_attribute("href", "https://example.com/pull/1")
    expect(entry.locator("time")).to_be_visible()


def test_the_overview_has_the_present_task_and_an_agents_file_is_a_chip(server, visit):
    first = server.run("b", "The first matter")
    script = call("Bash", command="echo a,b > r.csv") + call("attach_file", path="r.csv")
    server.approval(server.submit("b", f"The second matter {script}", sessionId=first["sessionId"]))
    page = visit(server, "/")
    expect(page.locator(".agents tbody tr").nth(1)).to_contain_text("The second matter")
    page.evaluate("(path) => location.hash = path", f"/chat/{first['sessionId']}")
    button(page, "Allow").click()
    expect(box(page)).to_be_focused()
    expect(page.locator(".ending")).to_have_count(2)
    reload(page)
    page.get_by_title("Open r.csv").click()
    expect(page.get_by_role("dialog")).to_contain_text("a,b")


def test_a_name_signs_in_whatever_its_case(server):
    user = person(server)
    user.request("PUT", f"/v1/users/{user.name}/password", {"password": "a long password"})
    proof = {"user": f"{user.name.title()} ", "password": "a long password"}
    assert [server.post(path, proof).status for path in ("/sign-in", "/v1/login")] == [200, 200]
    assert server.post("/sign-in", proof | {"password": "A long password"}).status == 401
    assert server.post("/sign-in", {"token": f"{user.token} "}).status == 200


def test_only_images_are_given_back_and_only_to_those_who_see_the_run(server):
    alice, bob = person(server), person(server)
    sent = {"shot.png": PNG, "paper.pdf": b"%PDF-1.4 private", "notes.txt": b"private"}
    files = [{"name": name, "data": base64.b64encode(data).decode()} for name, data in sent.items()]
    run = alice.run("a", "Look", attachments=files)
    assert run["summary"] == "Look"
    image, *others = (
        f"/images/{run['runId']}/{hashlib.sha256(data).hexdigest()}" for data in sent.values()
    )
    reply = alice.request("GET", image)
    assert (reply.body, reply.headers["Content-Type"]) == (PNG, "image/png")
    assert [alice.request("GET", path).status for path in others] == [404, 404]
    assert [one.request("GET", image).status for one in (bob, bob.holding(""))] == [404, 401]
