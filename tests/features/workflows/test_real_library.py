"""Claude Code mends a real library, Pi reviews, and a person approves on the page."""

import copy
import socket
import sys
from contextlib import closing

import pytest

from support import library
from support.agents import agent, offline, shell
from support.browser import Visitor, chromium
from support.hosts import Relay
from support.model import call
from support.server import of_type
from support.workflows import MERGE, SIGN_OFF, Repository, ends, verdict, verify, workflow

SOURCE, RIGHT = "inflection/__init__.py", "in (11, 12, 13)"
TESTS = f"""#!/bin/sh
PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 {sys.executable} -m pytest -q -x && exit
echo "$NEXT_TURN" # The scripted model does only what its latest message says.
exit 1
"""


@pytest.mark.agents
@pytest.mark.browser
def test_a_bug_is_mended_reviewed_approved_on_the_page_merged_and_proved(tmp_path):
    library.unpack(tmp_path / "shop")
    original = (tmp_path / "shop" / SOURCE).read_text()
    files = {SOURCE: original.replace(RIGHT, "in (11,)"), "scripts/test": TESTS}
    shop = Repository(tmp_path / "shop", files | {".gitignore": "__pycache__/\n"})
    half = shell("claude", f"sed -i 's/in (11,)/in (11, 12)/' {SOURCE}") + "[[say All tests pass.]]"
    read = call("Read", file_path=SOURCE)
    rest = read + call("Edit", file_path=SOURCE, old_string="in (11, 12)", new_string=RIGHT)
    looks = shell("pi", f"grep -c '13)' {SOURCE} && rm {SOURCE}") + verdict(True, "13th is right.")
    steps = [
        {"id": "build", "agent": "claude", "until": "scripts/test"},
        {"id": "review", "review": "pi", "message": looks, "back": "build"},
    ]
    fix = workflow(*steps, SIGN_OFF, MERGE, protect=["test_*.py"], env={"NEXT_TURN": rest})

    with offline() as network, chromium() as browser, closing(Visitor(browser)) as visit:
        agents = agent("claude"), agent("pi"), fix | {"budget": {"runUsd": 5}}
        config = network.model.config() | {"agents": agents}
        server = network.serve(tmp_path, config, "claude", "pi")
        run = server.submit("fix", f"Mend the ordinals of 12 and 13\n{half}")
        assert server.approval(run)["toolName"] == "ApproveChange" and shop.is_untouched()

        listener = socket.create_server(("127.0.0.1", 0))
        with closing(Relay(listener, lambda: network.connect(server.port).sock)) as relay:
            outside = copy.copy(server)
            outside.url = relay.url
            page = visit(outside, "/approvals")
            page.get_by_text(RIGHT).first.wait_for()
            page.get_by_role("button", name="Approve").click()
            events = server.events(run)
            page.close()

        run = server.wait(run)
        assert run["state"] == "completed", run["error"]
        assert ends(server, run) == [
            *("build failed", "build passed", "review passed", "sign-off passed", "land passed")
        ]
        failed, passed = (e["output"] for e in of_type(events, "step") if "output" in e)
        assert "1 failed" in failed and " passed in " in passed and "failed" not in passed
        assert (shop.read(SOURCE), run["landed"]["commit"]) == (original, shop.tip)
        assert shop.git("diff", "--name-only", shop.first, "main") == SOURCE

        proved = verify(server, run, shop, shop.tip)
        assert proved.returncode == 0 and "by agent:pi: 13th is right." in proved.stdout
        assert verify(server, run, shop, shop.first).returncode == 1
