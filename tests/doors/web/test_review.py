"""Reading, commenting on and taking an agent's work, in a real browser."""

import re

import pytest
from playwright.sync_api import expect

from support.browser import PHONE
from support.cart import CODER, EVERY_KIND, MEND, MENDED, bash, make_shop
from support.server import until


@pytest.fixture
def shop(tmp_path):
    return make_shop(tmp_path)


def work(server, command, session=None):
    run = server.run("coder", bash(command), sessionId=session)
    assert run["state"] == "completed", run
    return run["sessionId"]


def file(page, path):
    return page.get_by_role("region", name=path, exact=True)


def line(within, text):
    return within.locator(".line").filter(has_text=text)


def press(page, label):
    """Presses one of the screen's buttons, and the same in the dialog that it opens."""
    page.get_by_role("button", name=label, exact=True).click()
    page.get_by_role("dialog").get_by_role("button", name=label, exact=True).click()
    expect(page.get_by_role("dialog")).to_have_count(0)


def said(server, session):
    messages = server.get(f"/v1/sessions/{session}")["messages"]
    return [message["content"][0]["text"] for message in messages if message.get("sender")]


def test_every_kind_of_change_is_shown(serve, visit, shop):
    server = serve(CODER)
    work(server, EVERY_KIND)
    page = visit(server, "/sessions")
    page.get_by_role("link", name="Review").click()

    cart = file(page, "src/cart.py")
    mended = line(cart, MENDED)
    expect(mended.locator("[data-new]")).to_have_attribute("data-new", "10")
    expect(mended.locator("mark")).to_have_text(["* item.quantity "])
    expect(mended.locator(".token-keyword")).to_have_text(["for", "in"])
    expect(page.get_by_role("navigation", name="Files").get_by_role("button")).to_have_count(11)
    for path, text in {
        'src/naïve "name".js': "src/old name.js → ",
        "scripts/test": "Ordinary file → executable",
        "link": "Ordinary file → symbolic link",
        "logo.png": "A binary file was added",
        "empty": "An empty file was added",
        "NOTES.txt": "twoNo newline at the end",
        "dos.txt": "lastCR",
        "unused.py": "import os",
        "src/roles.py": '"userU+202E" # <img src=x>diff --git a/x b/x',
    }.items():
        expect(file(page, path)).to_contain_text(text)
    expect(page.get_by_text("Hidden characters")).to_have_count(1)
    page.get_by_role("button", name="4,403 more characters").click()
    expect(file(page, "src/bundle.js")).to_contain_text("xEND")

    # Unchanged lines unfold from either end, and after the last hunk.
    cart.get_by_label("Show the lines above").click()
    expect(line(cart, "def rule_15").locator("[data-old]")).to_have_attribute("data-old", "74")
    cart.get_by_label("Show the lines below").last.click()
    expect(cart.locator(".line").last).to_have_text("LIMIT_7 = 7")
    expect(cart.locator(".gap")).to_have_text([re.compile("^6 unch"), re.compile("^58 unch")])

    page.get_by_role("button", name="Side by side").click()
    row = cart.locator(".sides").filter(has_text=MENDED)
    expect(row.locator(".removed")).to_contain_text("item.price for")


def test_comments_outlast_a_reload_and_go_back_as_one_message(serve, visit, shop):
    server = serve(CODER)
    session = work(server, f"{MEND}; echo three >> NOTES.txt")
    page = visit(server, f"/chat/{session}")
    page.get_by_role("link", name="Review").click()
    cart, box = file(page, "src/cart.py"), page.get_by_label("Comment", exact=True)
    line(cart, "# Prices").locator(".gutter").drag_to(line(cart, MENDED).locator(".gutter"))
    box.fill("Say what a quantity is.")
    page.get_by_role("button", name="Add to the review").click()
    file(page, "NOTES.txt").get_by_label("Viewed").check()
    line(cart, "== 1").locator(".gutter").click()
    box.fill("Half a thou")

    page.reload()
    expect(cart.locator(".comment p")).to_have_text(["Say what a quantity is.", "Half a thou"])
    expect(page.get_by_text("1 of 2 viewed")).to_be_visible()
    expect(line(page, "three")).to_have_count(0)

    # New work waits to be asked for. Comments follow their lines, and a changed file is unviewed.
    work(server, "sed -i '1i # New' src/cart.py; echo four >> NOTES.txt", session)
    expect(page.get_by_text("has changed since it was shown")).to_be_visible()
    expect(page.get_by_role("button", name="Merge")).to_be_disabled()
    page.get_by_role("button", name="Show the new work").click()
    expect(cart.get_by_role("group", name="Comment on lines 10–11")).to_be_visible()  # noqa: RUF001
    expect(page.get_by_text("0 of 2 viewed")).to_be_visible()

    page.get_by_role("button", name="Request changes").click()
    page.get_by_label("On the whole change").fill("Nearly.")
    page.get_by_role("button", name="Send").click()
    expect(page.locator(".comment")).to_have_count(0)
    assert until(lambda: said(server, session)[2:]) == [
        "I reviewed your changes. Please address this.\n\nNearly.\n\n"
        "src/cart.py, lines 10–11:\n"  # noqa: RUF001
        ">      # Prices are in cents.\n"
        "> -    amount = sum(item.price for item in items)\n"
        "> +    amount = sum(item.price * item.quantity for item in items)\n"
        "Say what a quantity is.\n\n"
        "src/cart.py, removed line 95:\n> -    return cart.count == 1\nHalf a thou"
    ]


def test_take_merge_and_discard_say_what_came_of_them(serve, visit, shop):
    blind = CODER | {"id": "blind", "allowedTools": ["Bash"], "disallowedTools": ["Read"]}
    owner = serve(CODER, blind)
    alice = owner.user("alice", default="member")
    first, second = work(owner, MEND), work(alice, "sed -i 's/item.price/0/' src/cart.py")
    page = visit(owner, f"/sessions/{first}/review")
    outcome = page.locator(".review-outcome")
    visit.tolerate("status of 409")

    # Something that the agent left running changes the work, which no event tells of.
    expect(line(page, MENDED)).to_be_visible()
    (owner.home / "clones" / first / "unseen").write_text("unseen\n")
    press(page, "Merge")
    expect(outcome).to_contain_text("Nothing was done, since the work has changed")
    page.get_by_role("button", name="Show the new work").click()
    expect(file(page, "unseen")).to_be_visible()

    shop("echo mine > src/cart.py")
    press(page, "Merge")
    expect(outcome).to_contain_text("uncommitted edits that this would overwrite:src/cart.py")
    assert shop("cat src/cart.py") == "mine"
    shop("git restore .")
    press(page, "Merge")
    expect(outcome).to_have_text("Merged into main.")
    assert MENDED in shop("cat src/cart.py")

    page.goto(f"{owner.url}/#/sessions/{second}/review")
    expect(line(page, "sum(0")).to_be_visible()
    press(page, "Merge")
    expect(outcome).to_contain_text("The work conflicts with main in:src/cart.py")
    page.get_by_role("button", name="Have the agent resolve it").click()
    assert "merge origin/main" in until(lambda: said(alice, second)[1:])[0]
    page.close()

    page = visit(alice, f"/sessions/{second}")
    page.get_by_role("link", name="Review").click()
    buttons = page.locator(".review-actions button")
    expect(buttons).to_have_text(["Request changes", "Discard", "Take"])
    press(page, "Take")
    expect(page.locator(".review-outcome")).to_contain_text(f"on the branch roost/{second}")
    assert "sum(0" in shop(f"git show roost/{second}:src/cart.py")

    # With no Read tool she is shown the files' names, and not their lines.
    third = alice.run("blind", bash("echo hidden > scrap"))
    page.goto(f"{owner.url}/#/runs/{third['runId']}")
    page.get_by_role("link", name="Review").click()
    expect(page.get_by_role("row", name="scrap +1")).to_be_visible()
    press(page, "Discard")
    expect(page.get_by_role("heading", name="No changes")).to_be_visible()
    assert alice.get(f"/v1/sessions/{third['sessionId']}/changes")["files"] == []


def test_a_large_diff_is_drawn_only_where_it_is_read(serve, visit, shop):
    server = serve(CODER)
    many = "mkdir many; for n in $(seq 1000 3999); do echo $n > many/$n; done"
    page = visit(server, f"/sessions/{work(server, f'seq 50000 > long; {many}')}/review")
    expect(page.locator(".viewer-bar")).to_contain_text("3,001 files+53,000")
    expect(page.locator(".line").first).to_have_text("1")
    page.get_by_label("Find a file").fill("1000")
    page.keyboard.press("Enter")
    expect(file(page, "many/1000")).to_be_in_viewport()
    page.mouse.move(900, 400)
    page.mouse.wheel(0, -300)
    expect(line(page, "50000")).to_be_in_viewport()
    page.get_by_label("Find a file").fill("3999")
    page.keyboard.press("Enter")
    expect(line(file(page, "many/3999"), "3999")).to_be_in_viewport()
    assert page.locator(".line").count() < 1000 and page.locator(".file").count() < 200


def test_it_works_by_keyboard_and_on_a_phone(serve, visit, shop):
    server = serve(CODER)
    session = work(server, f"{MEND}; echo three >> NOTES.txt")
    page = visit(server, f"/sessions/{session}/review")
    expect(page.locator(".review-scroll")).to_be_focused()
    for key in ("v", "j", "n", "Shift+ArrowDown", "Enter"):
        page.keyboard.press(key)
    page.keyboard.type("jk next")
    page.keyboard.press("Control+Enter")
    expect(page.get_by_role("group", name="Comment on line 10")).to_contain_text("jk next")
    expect(file(page, "NOTES.txt").get_by_label("Viewed")).to_be_checked()
    page.keyboard.press("n")
    expect(line(page, "== 1")).to_be_focused()
    page.keyboard.press("x")
    expect(line(page, "== 1")).to_be_hidden()

    page = visit(server, f"/sessions/{session}/review", **PHONE)
    page.get_by_role("button", name="2 files").tap()
    page.get_by_role("navigation", name="Files").get_by_text("cart.py").tap()
    line(page, MENDED).locator(".gutter").tap()
    page.get_by_label("Comment", exact=True).fill("By thumb")
    for label in ("Add to the review", "Request changes", "Merge"):
        expect(page.get_by_role("button", name=label)).to_be_in_viewport(ratio=1)
    page.get_by_role("button", name="Request changes").tap()
    page.get_by_role("button", name="Send").tap()
    assert until(lambda: said(server, session)[1:])[0].endswith("By thumb")
