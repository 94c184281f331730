"""A workflow on the page, from its message to what landed."""

from playwright.sync_api import expect

from support.cart import MENDED, bash, make_shop, start_workflow


def test_a_workflow_is_followed_sent_back_and_approved(serve, visit, tmp_path):
    shop = make_shop(tmp_path)
    owner = start_workflow(serve)
    alice = owner.user("alice", default="member")
    run = alice.submit("fix", "The cart total is wrong")
    page = visit(owner, f"/runs/{run['runId']}")
    steps, card = (
        page.get_by_role("region", name="Steps"),
        page.get_by_label("Approval", exact=True),
    )
    build = steps.get_by_role("listitem", name="build")
    expect(steps.locator("li b")).to_have_text(["build", "review", "sign-off", "land"])

    # A step's own approval is answered where the workflow is shown.
    expect(card).to_contain_text("coder wants to use Bash")
    expect(build).to_have_attribute("data-state", "running")
    card.get_by_role("button", name="Allow", exact=True).click()
    expect(build).to_contain_text("2 tries")
    build.get_by_text("failed with 1").click()
    expect(build.locator("pre")).to_contain_text("test_30 ok\nFAILED test_total: 3 is not 6")
    expect(steps.locator("> header")).to_contain_text("2 of 4 passed$0.0")
    expect(card.get_by_label("Checks")).to_contain_text("sh scripts/test passedreviewer approved")

    # She may read it, but only the owner may approve for an agent with no sandbox.
    hers = visit(alice, "/approvals")
    expect(hers.locator(".line").filter(has_text=MENDED)).to_be_visible()
    expect(hers.locator(".approval footer")).to_contain_text("waits for someone who may approve")
    expect(hers.locator(".approval footer button")).to_have_count(0)
    hers.close()

    page.goto(f"{owner.url}/#/chat/{run['sessionId']}")
    expect(page.get_by_role("log")).to_be_visible()
    card.locator(".line").filter(has_text=MENDED).locator(".gutter").click()
    page.get_by_label("Comment", exact=True).fill(bash("sed -i s/cents/pence/ src/cart.py"))
    card.get_by_role("button", name="Request changes").click()
    page.get_by_role("dialog").get_by_role("button", name="Send").click()
    sign_off = steps.get_by_role("listitem", name="sign-off")
    expect(sign_off).to_contain_text("src/cart.py, line 10:")
    expect(sign_off).to_contain_text("Back to build")
    expect(page.locator(".page-scroll")).to_be_focused()
    expect(card).to_contain_text("Prices are in pence")

    card.get_by_role("link", name="Open the review").click()
    expect(page.get_by_role("navigation", name="Files")).to_be_visible()
    expect(page.locator(".comment")).to_have_count(0)
    page.get_by_role("button", name="Approve").click()
    expect(page.locator(".review-outcome")).to_have_text("Merged into main.")
    assert "pence" in shop("cat src/cart.py")

    page.get_by_role("link", name="Open the chat").click()
    expect(page.locator(".landed")).to_contain_text(f"main as {shop('git rev-parse @')[:8]}")
    build.get_by_role("link", name="Open the run").first.click()
    expect(page.locator(".timeline")).to_contain_text("touch begun")
