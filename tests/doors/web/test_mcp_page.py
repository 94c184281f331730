"""Signing in to an MCP server from the page."""

from playwright.sync_api import expect

from support.browser import PHONE
from support.model import call
from support.oauth_server import running_tracker
from support.server import tool_results


def allow(page, account):
    page.get_by_label("Account").fill(account)
    page.get_by_role("button", name="Allow").click()


def test_two_people_sign_in_and_a_link_serves_only_its_own(serve, visit):
    with running_tracker() as tracker:
        servers = {"tracker": tracker.entry()}
        server = serve({"id": "a", "mcpServers": servers, "allowedTools": ["mcp__tracker"]})
        alice, bob = (server.user(name, default="member") for name in ("alice", "bob"))
        session = alice.run("a", "hello")["sessionId"]

        hers = visit(alice, f"/chat/{session}")
        hers.locator(".notice").get_by_role("link").click()
        expect(hers.get_by_text("Not signed in")).to_be_visible()
        with hers.expect_request(f"{tracker.origin}/authorize?*") as link:
            hers.get_by_role("button", name="Sign in").click()

        visit.tolerate("status of 404")
        his = visit(bob, "/mcp", **PHONE)
        his.goto(link.value.url)
        allow(his, "Bob")
        expect(his.get_by_text("You have no such sign-in under way")).to_be_visible()
        for person in (alice, bob):
            assert person.get("/v1/mcp-servers")[0]["state"] == "signed_out"

        allow(hers, "Alice")
        his.get_by_role("button", name="Sign in").click()
        allow(his, "Bob")
        for page in (hers, his):
            expect(page.get_by_text("Signed in to tracker")).to_be_visible()
            assert page.url == f"{server.url}/#/mcp"

        whoami = call("mcp__tracker__whoami")
        script = whoami + call("mcp__tracker__expire") + whoami
        results = tool_results(alice.stream("a", script, sessionId=session))
        assert [one["output"] for one in results] == ["account Alice", "expired", "account Alice"]
        assert tracker.auth.refreshed == ["Alice"]
        assert bob.run("a", whoami)["text"] == "result: account Bob"

        his.get_by_role("button", name="Sign out").click()
        his.get_by_role("dialog").get_by_role("button", name="Sign out").click()
        expect(his.get_by_text("Not signed in")).to_be_visible()
        [listed] = alice.get("/v1/mcp-servers")
        assert listed["state"] == "signed_in"
        alice.request("DELETE", f"/v1/mcp-servers/{listed['serverId']}/sign-in")
        expect(hers.get_by_text("Not signed in")).to_be_visible()
