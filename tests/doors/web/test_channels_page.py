import contextlib
import json

from playwright.sync_api import expect

from support.server import until
from support.telegram import Telegram


def test_the_page_shows_whether_a_channel_is_connected_and_why_not(serve, visit):
    with contextlib.closing(Telegram()) as telegram:
        server = serve({"id": "a"}, channels={"telegram": telegram.settings})
        telegram.person().pair(server)
        page = visit(server, "/admin/pairings")
        expect(page.get_by_role("row", name="Telegram @roost_bot Connected")).to_be_visible()
        config = json.loads((server.folder / "agents.yaml").read_text())
        server.configure(config | {"channels": {"telegram": telegram.wrong_settings}})
        until(lambda: server.get("/v1/channels")[0]["state"] == "off")
        page.reload()
        expect(page.get_by_text("does not accept the bot's token")).to_be_visible()
