"""Searching, renaming and the Memories view, in a real browser."""

from playwright.sync_api import expect

from support.model import call

HOSTILE = '<img src=x onerror="alert(1)">'


def press(within, name):
    within.get_by_role("button", name=name, exact=True).click()


def test_a_search_opens_at_its_match_and_a_session_is_renamed(serve, visit):
    server = serve({"id": "a"})
    first = server.run("a", "Plan the trip")
    said = f"🙂 {HOSTILE} " + "filler " * 600 + "meet in Zürich"
    server.run("a", said, sessionId=first["sessionId"])
    for _ in range(45):  # The match is then on an earlier page of the transcript.
        server.run("a", "More", sessionId=first["sessionId"])
    server.run("a", "Another [[stream 3]]")
    page = visit(server, "/sessions")

    page.get_by_role("searchbox").fill("zurich")
    expect(page.locator("tbody mark")).to_have_text(["Zürich"])
    page.get_by_role("link", name="Plan the trip").click()
    expect(page.locator(".found")).to_contain_text("meet in Zürich")
    is_in_view = """() => {
      const { top } = [...CSS.highlights.get("found")][0].getBoundingClientRect();
      return top > 48 && top < innerHeight;
    }"""
    assert page.evaluate(is_in_view)

    press(page, "Rename")
    page.get_by_label("Title").fill(f"Trip {HOSTILE}")
    page.keyboard.press("Enter")
    expect(page.locator("h1")).to_have_text(f"Trip {HOSTILE}")

    page.keyboard.press("Control+k")
    page.keyboard.type("ONERROR img filler")
    expect(page.get_by_role("option").locator("mark").first).to_have_text("img")
    box = page.get_by_role("combobox", name="Jump to")
    box.dispatch_event("keydown", {"key": "Enter", "isComposing": True})  # As an input method does.
    box.fill("w2")
    expect(page.get_by_role("option").locator("mark")).to_have_text(["w2"])
    page.keyboard.press("Enter")
    expect(page.locator(".found")).to_have_text("w0 w1 w2")

    page.goto(f"{server.url}/#/runs?search=meet")
    expect(page.locator("tbody mark")).to_have_text(["meet"])
    page.get_by_role("link", name="Open the session at the match").click()
    expect(page.locator(".found")).to_contain_text("meet in Zürich")


def test_notes_are_accepted_edited_and_deleted(serve, visit):
    server = serve({"id": "a", "memory": True})
    server.run("a", call("remember", text="Likes tea"))
    [kept] = server.get("/v1/memories")
    writes = call("remember", text=f"{HOSTILE}\u202e", replaces=kept["memoryId"])
    server.run("a", writes + call("remember", text="Unwanted"), permissionMode="plan")
    page = visit(server, "/memories")
    cards = page.locator(".memory")

    expect(cards.first).to_contain_text(f"{HOSTILE}U+202EIn place of:Likes tea")
    press(cards.filter(has_text="Unwanted"), "Turn down")
    expect(cards).to_have_count(2)
    press(page, "Accept")
    expect(cards).to_have_count(1)
    press(page, "Edit")
    page.get_by_role("textbox").fill("Likes coffee")
    press(page, "Save")
    expect(cards).to_contain_text("Likes coffee")
    assert [(n["text"], n["state"]) for n in server.get("/v1/memories")] == [
        ("Likes coffee", "kept")
    ]
    press(cards, "Delete")
    press(page.get_by_role("dialog"), "Delete")
    expect(page.get_by_text("No notes")).to_be_visible()
