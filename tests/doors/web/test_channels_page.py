import json

from playwright.sync_api import expect

from support.channels import settings_of
from support.channels_all import every_service
from support.server import until


def states(server):
    return {status["state"] for status in server.get("/v1/channels")}


def test_the_page_shows_whether_a_channel_is_connected_and_why_not(serve, visit):
    with every_service() as services:
        server = serve({"id": "a"}, channels=settings_of(services))
        until(lambda: states(server) == {"connected"})
        page = visit(server, "/admin/pairings")
        for row in ("Telegram @roost_bot", "Slack @roost", "Feishu Roost"):
            expect(page.get_by_role("row", name=f"{row} Connected")).to_be_visible()
        config = json.loads((server.folder / "agents.yaml").read_text())
        server.configure(config | {"channels": {one.name: one.wrong_settings for one in services}})
        until(lambda: states(server) == {"off"})
        page.reload()
        for service in services:
            expect(page.get_by_text(f"channels.{service.name}")).to_be_visible()
