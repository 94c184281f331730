"""Messages that are larger than a page of the transcript, in a real browser."""

from playwright.sync_api import expect


def test_a_session_opens_at_its_last_answer_however_long_that_is(serve, visit):
    server = serve({"id": "a"})
    run = server.run("a", f"[[say {'word ' * 54_000}THE END]]")
    page = visit(server, f"/chat/{run['sessionId']}")
    expect(page.locator(".markdown")).to_contain_text("THE END")
    page.get_by_role("button", name="Show earlier").click()
    expect(page.locator(".verbatim").first).to_contain_text("[[say word")
