"""GitHub's rate limits and API version, as its documents describe them."""

import json
import re
import time

import pytest

from support.github import GitHub
from support.model import call
from support.running import node_of

pytestmark = pytest.mark.slow

AGENT = {"id": "a", "repositories": ["acme/shop"], "allowedTools": ["github"]}
SECONDARY = "You have exceeded a secondary rate limit."
OPEN = call("github", method="POST", path="/repos/acme/shop/pulls", body={"title": "One"})


@pytest.fixture
def github(tmp_path):
    github = GitHub(tmp_path)
    yield github
    github.stop()


def refuse(github, *answers):
    (github.folder / "refusals").write_text(json.dumps(answers))


def posts(github):
    return [one for one in github.heard() if one.get("path", "").endswith("/pulls")]


async def test_a_short_pause_is_waited_out_and_a_long_one_holds_back_every_call(model, github):
    async with node_of(model, AGENT, github=github.settings) as node:
        refuse(github, [403, SECONDARY, {"Retry-After": 1}])
        assert '"number":7' in (await node.run("a", OPEN)).text
        refused, retried = posts(github)
        assert retried["at"] >= refused["at"] + 1
        assert {one["version"] for one in github.heard() if "path" in one} == {"2022-11-28"}

        refuse(github, [403, "Resource not accessible by integration", {}])
        assert "not accessible" in (await node.run("a", OPEN)).text
        refuse(github, *[[429, SECONDARY, {"Retry-After": 0}]] * 3)
        assert "rate limit is reached" in (await node.run("a", OPEN)).text
        assert len(posts(github)) == 6

        spent = {"X-RateLimit-Remaining": 0, "X-RateLimit-Reset": int(time.time()) + 1800}
        refuse(github, [403, "API rate limit exceeded for installation ID 1.", spent])
        for _ in range(2):
            assert re.search(r"Try again in 1\d{3} s", (await node.run("a", OPEN)).text)
        assert len(posts(github)) == 7


async def test_a_secondary_limit_that_names_no_time_pauses_longer_each_time(model, github):
    refuse(github, *[[403, SECONDARY, {"Retry-After": 0}]] * 2, [403, SECONDARY, {}])
    async with node_of(model, AGENT, github=github.settings) as node:
        for _ in range(2):
            assert re.search(r"Try again in 2\d\d s", (await node.run("a", OPEN)).text)
    assert len(posts(github)) == 3
