import json
import os

import pytest

from support.agents import shell
from support.manual.reader import STATE
from support.needs import CACHE
from support.runtimes import share_runtimes
from support.workflows import Repository, verdict

NODE_SHOP = {
    "package.json": json.dumps({"name": "shop", "scripts": {"test": "node test.js"}}),
    "package-lock.json": json.dumps({"name": "shop", "lockfileVersion": 3, "packages": {"": {}}}),
    "cart.js": "exports.total = (price, quantity) => price;\n",
    "test.js": "require('assert').equal(require('./cart').total(250, 2), 500);\n",
}


@pytest.mark.agents
def test_a_task_becomes_a_merged_and_proved_change(reader):
    share_runtimes(reader.home / STATE, "claude")
    shop = Repository(reader.home / "shop", NODE_SHOP)
    reader.go_offline()
    reader.env["PATH"] = (
        f"{(CACHE / 'runtimes/node/bin').resolve()}{os.pathsep}{reader.env['PATH']}"
    )
    # The coder and the reviewer both read the task, and each has a use for one directive.
    mend = shell("claude", "sed -i 's/price;/price * quantity;/' cart.js")
    reader.replies["The cart total is wrong"] = f"{mend}{verdict(True)}[[say Mended.]]"
    reader.answers["Approve?"] = "y"
    reader.answers["Set that up?"] = ""
    reader.follow()
    assert "price * quantity" in shop.read("cart.js")
