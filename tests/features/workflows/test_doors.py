"""A workflow starts from every door, from a schedule and from a webhook."""

import hmac
import json
from contextlib import closing

from support.model import call
from support.server import until
from support.telegram import Telegram
from support.worker import use
from support.workflows import BUILD, FIX, MERGE, SIGN_OFF, bash, on_model, workflow


def test_doors_that_know_nothing_of_steps_tell_of_them_and_of_what_landed(start, shop):
    lead = on_model("lead", delegates=["fix"], permissionMode="auto")
    server = start(workflow(BUILD, MERGE), lead)
    body = {"model": "fix", "messages": [{"role": "user", "content": bash(FIX)}]}
    said = server.post("/v1/chat/completions", body).body["choices"][0]["message"]
    assert "build: `scripts/test` passed." in said["reasoning_content"]
    assert said["content"].startswith(f"Merged into main as {shop.tip[:12]}.")

    sent = server.run("lead", call("send_task", alias="fix", task=bash("touch more.txt")))
    task = json.loads(sent["text"].removeprefix("result: "))
    assert task["text"].startswith(f"Merged into main as {shop.tip[:12]}.")

    message = {"messageId": "1", "role": "ROLE_USER", "parts": [{"text": bash("touch last.txt")}]}
    body = {"jsonrpc": "2.0", "id": 1, "method": "SendStreamingMessage"}
    body["params"] = {"message": message}
    streamed = server.post("/a2a/fix", body, {"A2A-Version": "1.0"}).body.decode()
    assert "build: `scripts/test` passed." in streamed and shop.tip[:12] in streamed

    task = use(server, "send_task", alias="fix", task=bash("touch mcp.txt"))
    assert task["text"].startswith(f"Merged into main as {shop.tip[:12]}.")
    assert shop.git("rev-list", "--count", "main") == "5"


def test_a_schedule_and_a_webhook_start_one_which_waits_for_a_person(start, shop):
    secret, body = "a long webhook secret", b'{"title": "Closes #1, says a stranger"}'
    hook = {"id": "gh", "agent": "fix", "secret": "${HOOK}", "message": f"Mend it\n{bash(FIX)}"}
    server = start(workflow(BUILD, SIGN_OFF, MERGE), webhooks=[hook], env={"HOOK": secret})

    def approve():
        (approval,) = until(lambda: server.get("/v1/approvals"))
        server.decide(approval, "allow_once")
        assert server.wait(approval)["landed"]["commit"] == shop.tip

    signature = "sha256=" + hmac.digest(secret.encode(), body, "sha256").hex()
    headers = {"X-Hub-Signature-256": signature, "X-GitHub-Delivery": "1"}
    assert server.holding("").post("/v1/webhooks/gh", body, headers).status == 202
    approve()
    message = shop.git("log", "-1", "--format=%B")
    assert message.startswith("Mend it\n") and "stranger" not in message

    nightly = {"agentId": "fix", "message": bash("touch nightly.txt"), "cron": "0 3 1 1 *"}
    server.post(f"/v1/schedules/{server.post('/v1/schedules', nightly).body['scheduleId']}/run")
    approve()
    assert shop.git("diff", "--name-only", shop.first).split() == ["nightly.txt", "total.txt"]


def test_a_chat_shows_the_change_and_only_its_button_approves(start, shop):
    with closing(Telegram()) as telegram:
        server = start(workflow(BUILD, SIGN_OFF, MERGE), channels={"telegram": telegram.settings})
        person = telegram.person().pair(server).new_session("fix")
        person.ask(bash(FIX), "+right")
        asked = person.sees("asks to approve a change")
        assert "Passed: scripts/test" in asked["text"].replace("`", "")
        person.say("yes")
        until(lambda: server.get("/v1/runs?state=queued"))
        assert shop.is_untouched()
        person.press(asked, "Allow")
        person.sees("Merged into main")
        assert shop.read("total.txt") == "right\n"
