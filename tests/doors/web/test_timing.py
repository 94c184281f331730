"""In a real browser, a slip of timing does nothing, and drafts stay private."""

import json
import re

import pytest
from playwright.sync_api import expect

from support.browser import DESKTOP, PHONE, Visitor
from support.model import call
from support.server import module_server, until

NOTE = {"name": "note.txt", "mimeType": "text/plain", "buffer": b"from the note"}
# Presses a button in the instant in which it appears, as a key does and as a finger does.
PRESS_ON_SIGHT = """(name) => new Promise((resolve) => {
    new MutationObserver((_, observer) => {
        const button = [...document.querySelectorAll("button")].find((b) => b.textContent === name);
        if (!button) return;
        observer.disconnect();
        button.click();
        button.dispatchEvent(new PointerEvent("pointerdown", {bubbles: true}));
        button.dispatchEvent(new MouseEvent("click", {bubbles: true, detail: 1}));
        resolve();
    }).observe(document.body, {childList: true, subtree: true});
})"""


@pytest.fixture(scope="module")
def server(tmp_path_factory, scripted_model):
    agents = {"id": "a"}, {"id": "boss", "delegates": ["a"], "allowedTools": ["*"]}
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


def middle(locator):
    found = locator.bounding_box()
    return found["x"] + found["width"] / 2, found["y"] + found["height"] / 2


def posts_of(page):
    posted = []
    page.on("request", lambda sent: sent.method == "POST" and posted.append(sent.url))
    return lambda part: sum(part in url for url in posted)


def catch_up(page):
    """Returns once the test has heard of the requests that the page has made so far."""
    return page.evaluate("fetch('health').then(() => true)")


def kept(page):
    return page.evaluate("JSON.stringify([{...sessionStorage}, {...localStorage}])")


def test_a_draft_ends_with_its_sign_in_in_every_tab(server, visit):
    visit.tolerate("status of 401")
    alice, bob = (server.user(name, default="member") for name in ("alice", "bob"))

    def sign_in(page, user):
        page.get_by_label("Token").fill(user.token)
        page.keyboard.press("Enter")
        page.locator(".sidebar").get_by_role("link", name="Chat").click()
        expect(box(page)).to_have_value("")

    page = visit.blank()
    page.goto(server.url)
    sign_in(page, alice)
    box(page).fill("private words")
    other = page.context.new_page()
    other.goto(f"{server.url}/#/chat")
    box(other).fill("private words, in another tab")
    page.get_by_label("Sign out").click()
    for tab in (page, other):
        expect(tab.get_by_text("Sign in to Roost")).to_be_visible()
        assert "private" not in kept(tab)
    other.close()

    sign_in(page, bob)
    box(page).fill("private words")
    server.request("DELETE", f"/v1/tokens/{bob.get('/v1/me')['tokenId']}")
    expect(page.get_by_text("Sign in to Roost")).to_be_visible()
    assert kept(page).count("roost.") == 1  # The dead half of the sign-in.

    sign_in(page, alice)
    box(page).fill("private words")
    page.goto(f"{server.url}/#link={server.post('/v1/sign-in-links').body['url'].split('=')[1]}")
    expect(page.locator(".sidebar footer")).to_contain_text("owner")
    assert "private" not in kept(page)


def test_a_bare_plan_in_a_new_chat_opens_the_session_that_plans(server, visit):
    page = visit(server, "/chat?agent=a")
    box(page).fill("/plan ")
    page.keyboard.press("Enter")
    expect(page).to_have_url(re.compile("#/chat/."))
    expect(page.get_by_label("Permissions:")).to_have_text("plan")


@pytest.mark.parametrize("files", [[NOTE], []], ids=["with a file", "commands not loaded"])
def test_plan_with_a_message_plans(server, visit, files):
    page, held = visit(server, "/runs"), []
    if not files:
        page.route("**/v1/commands", lambda route: held.append(route), times=1)
    page.goto(f"{server.url}/#/chat?agent=a")
    box(page).fill("/plan [[say a plan]]")
    page.locator("input[type=file]").set_input_files(files)
    button(page, "Send").click()
    catch_up(page)
    for route in held:
        route.continue_()
    expect(page.locator(".markdown")).to_have_text("a plan")
    session = server.get(f"/v1/sessions/{page.url.rpartition('/')[2]}")
    assert session["metadata"]["permissionMode"] == "plan"
    assert ("from the note" in json.dumps(session["messages"])) == bool(files)


def test_a_chat_stays_live_when_the_offers_to_install_come_late(server, visit):
    session = server.run("a", "[[say first]]")["sessionId"]
    page, held = visit(server, "/runs"), []
    page.route("**/v1/runtime-installs", lambda route: held.append(route), times=1)
    page.goto(f"{server.url}/#/chat/{session}")
    until(lambda: catch_up(page) and held)
    server.run("a", "[[say second]]", sessionId=session)
    catch_up(page)
    held[0].continue_()
    expect(box(page)).to_be_visible()
    server.run("a", "[[say third]]", sessionId=session)
    expect(page.locator(".markdown")).to_have_text(["first", "second", "third"])


def test_a_message_does_not_overtake_the_setting_that_was_picked(server, visit):
    page, held = visit(server, "/chat?agent=a"), []
    count = posts_of(page)
    page.route("**/v1/sessions", lambda route: held.append(route))
    page.get_by_label("Permissions:").click()
    page.locator(".option", has_text="Only reads").click()
    box(page).fill("[[say a plan]]")
    page.keyboard.press("Enter")
    until(lambda: catch_up(page) and held)
    assert count("/runs") == 0
    held[0].continue_()
    expect(page.locator(".markdown")).to_have_text("a plan")
    expect(page.get_by_label("Permissions:")).to_have_text("plan")


def test_retry_starts_one_run_however_it_is_pressed(server, visit):
    run = server.run("a", "[[fail 400]]")
    page = visit(server, "/runs")
    # With no news of the new run, the button stays where it is.
    page.route("**/events", lambda route: route.fulfill(status=204))
    page.goto(f"{server.url}/#/chat/{run['sessionId']}")
    count, retry = posts_of(page), button(page, "Retry")
    with page.expect_response("**/retry"):
        retry.dblclick(delay=100)
    expect(retry).not_to_have_attribute("aria-busy", "true")
    page.mouse.click(*middle(retry))
    catch_up(page)
    assert count("/retry") == 1


@pytest.mark.parametrize("screen", [DESKTOP, PHONE], ids=["desktop", "phone"])
def test_cancel_does_not_turn_into_retry(server, visit, screen):
    run = server.submit("a", "[[stream 100000 120]]")
    page = visit(server, f"/runs/{run['runId']}", **screen)
    count, place = posts_of(page), middle(button(page, "Cancel"))
    server.cancel(run)
    expect(button(page, "Retry")).to_be_enabled()
    page.mouse.click(*place)
    catch_up(page)
    assert count("/v1/runs/") == 0


def test_allow_takes_no_press_as_it_appears(server, visit):
    page = visit(server, "/approvals")
    expect(page.get_by_text("Nothing waits on you")).to_be_visible()
    count = posts_of(page)
    page.evaluate(f"void (window.pressed = ({PRESS_ON_SIGHT})('Allow'))")
    run = server.submit("a", call("Bash", command="echo allowed"))
    page.evaluate("window.pressed")
    catch_up(page)
    assert count("/v1/approvals/") == 0
    button(page, "Allow").click()
    until(lambda: server.wait(run)["state"] == "completed")


@pytest.mark.parametrize("screen", [DESKTOP, PHONE], ids=["desktop", "phone"])
def test_allow_stands_still_while_text_streams(server, visit, screen):
    first = server.run("boss", "[[say " + "A line.\n\n" * 60 + "]]")
    page = visit(server, f"/chat/{first['sessionId']}", **screen)
    expect(page.locator(".ending")).to_be_in_viewport()
    task = call("send_task", alias="a", task=call("Bash", command="echo allowed"), wait=False)
    run = server.submit("boss", task + "[[stream 100000 10]]", sessionId=first["sessionId"])
    allow = button(page, "Allow")
    expect(allow).to_be_enabled()
    expect(allow).to_be_in_viewport()
    place, height = middle(allow), page.get_by_role("log").bounding_box()["height"]
    until(lambda: page.get_by_role("log").bounding_box()["height"] > height + 100)
    assert middle(allow) == place
    page.mouse.click(*place)
    expect(allow).to_have_count(0)
    expect(page.locator(".activity")).to_be_in_viewport()
    server.cancel(run)
