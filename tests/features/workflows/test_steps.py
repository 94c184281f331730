"""What each kind of step does, and where a run goes when one does not pass."""

import html
import re

import psutil
from markdown_it import MarkdownIt

from support.model import call
from support.server import of_type, until
from support.workflows import (
    BUILD,
    FIX,
    MERGE,
    SIGN_OFF,
    bash,
    ends,
    judge,
    on_model,
    program,
    prompts,
    review,
    standing,
    verdict,
    verify,
    workflow,
)


def test_all_five_steps_take_a_task_to_a_merged_commit_with_default_settings(start, shop, tmp_path):
    (tmp_path / "elsewhere").mkdir()
    lint = {"id": "lint", "run": 'test -e ready.local && echo "asked: $ROOST_MESSAGE"'}
    steps = BUILD, lint, review(bash("echo scribble > total.txt"), verdict(True)), SIGN_OFF, MERGE
    server = start(workflow(*steps, setup="touch ready.local"), on_model("coder", cwd="elsewhere"))
    task = "Mend the total $(touch injected)\n" + bash(f"{FIX}; git commit -qam Mine")
    run = server.submit("fix", task + call("Write", file_path="new.txt", content="new\n"))

    approval = server.approval(run)
    asked = approval["input"]
    assert (approval["toolName"], approval["rules"]) == ("ApproveChange", [])
    assert [one["path"] for one in asked["files"]] == ["new.txt", "total.txt"]
    assert "+right" in asked["diff"] and "scribble" not in asked["diff"]
    assert [one["step"] for one in asked["checks"] + asked["reviews"]] == [
        "build",
        "lint",
        "review",
    ]
    assert asked["costUsd"] > 0 and shop.is_untouched()
    assert standing(server.wait(run))["sign-off"] == ("waiting", 1)
    server.decide(approval, "allow_once")

    run = server.wait(run)
    assert run["state"] == "completed", run["error"]
    assert run["landed"] == {"branch": "main", "commit": shop.tip, "url": None}
    assert set(standing(run).values()) == {("passed", 1)}
    assert round(sum(step["costUsd"] for step in run["steps"]), 8) == round(run["costUsd"], 8)
    assert run["text"].startswith(f"Merged into main as {shop.tip[:12]}.")
    assert (shop.read("total.txt"), shop.tree("main")) == ("right\n", asked["tree"])
    assert shop.git("log", "--format=%s").split("\n") == [task.split("\n")[0], "By hand"]
    assert not shop.git("status", "--porcelain") and not any((tmp_path / "elsewhere").iterdir())
    outputs = [event.get("output", "") for event in of_type(server.events(run), "step")]
    assert any(output.startswith("asked: Mend the total $(touch injected)") for output in outputs)
    assert "+right" in prompts(server, run, "review")[0]
    assert not list((server.home / "clones").glob(f"{run['sessionId']}*"))
    assert server.get("/v1/audit")[0]["details"]["commit"] == shop.tip

    proved = verify(server, run, shop, "HEAD")
    assert proved.returncode == 0, proved.stderr
    for line in ("`scripts/test` passed", "by agent:reviewer: It is right.", "approved by owner"):
        assert line in proved.stdout
    record = server.folder / "record.jsonl"
    record.write_text(record.read_text().replace('"by":"owner"', '"by":"lee"'))
    forged = server.roost("verify", str(record), "--commit", "HEAD")
    assert forged.returncode == 1 and "its hash does not match" in forged.stderr
    for revision, why in [("HEAD~", "is not proved"), ("nowhere", "finds no commit")]:
        refused = verify(server, run, shop, revision)
        assert refused.returncode == 1 and why in refused.stderr


def test_each_refusal_goes_back_with_its_reason_and_all_is_done_again(start, shop):
    # It mends what it is told of, and nothing else.
    coder = program(
        "coder",
        f"""case $prompt in
        *"total is wrong"*) {FIX};; *"no licence"*) touch LICENSE;;
        *"Add a note"*) echo four >> notes.txt;; *"Say thanks"*) echo thanks >> notes.txt;; esac""",
    )
    reviewer = judge("[[ $prompt = *+four* ]]", "Add a note")
    lint = {"id": "lint", "run": "test -e LICENSE || { echo no licence; exit 7; }", "back": "build"}
    steps = BUILD, lint, {"id": "review", "review": "reviewer", "back": "build"}
    server = start(workflow(*steps, SIGN_OFF | {"back": "build"}, MERGE), coder, reviewer)
    run = server.submit("fix", "Mend it")
    first = server.approval(run)
    server.decide(first, "deny", answer="Say thanks")
    second = server.approval(run)
    assert second["input"]["tree"] != first["input"]["tree"] and shop.is_untouched()
    server.decide(second, "allow_once")

    run = server.wait(run)
    assert ends(server, run) == [
        *("build failed", "build passed", "lint failed"),
        *("build passed", "lint passed", "review failed"),
        *("build passed", "lint passed", "review passed", "sign-off failed"),
        *("build passed", "lint passed", "review passed", "sign-off passed", "land passed"),
    ]
    assert len(prompts(server, run, "build")) == standing(run)["build"][1] == 5
    assert shop.read("notes.txt").endswith("four\nthanks\n")


def test_a_step_that_cannot_pass_fails_the_run_with_its_own_code(start, shop):
    def ending(command, **more):
        return {"id": "build", "agent": "coder", "until": command} | more

    loop = {"id": "never", "run": "exit 1", "back": "never"}
    cases = {
        "tries": ([ending("exit 1", tries=2)], "check_failed", "in 2 tries", 2),
        "other-code": ([ending("echo broken; exit 2")], "check_failed", "broken", 1),
        "retry-on": ([ending("exit 2", retryOn=[2], tries=2)], "check_failed", "exit code 2", 2),
        "slow-check": (
            [ending("sleep 600", timeoutSeconds=3)],
            "timeout",
            "timeoutSeconds of 3",
            1,
        ),
        "slow-agent": (
            [ending("true", message=bash("sleep 600"), timeoutSeconds=0.5)],
            *("timeout", "timeoutSeconds of 0.5", 1),
        ),
        "refused": (
            [ending("true"), review(verdict(False, "Too bold"))],
            "rejected",
            "Too bold",
            1,
        ),
        "prose": ([ending("true"), review("[[say APPROVED]]")], "rejected", "no verdict", 1),
        "model": ([ending("true", message="[[fail 400]]")], "provider_error", "coder failed", 1),
        "rounds": ([loop], "check_failed", "gone back 16 times", 17),
    }
    server = start(*(workflow(*steps, MERGE, id=name) for name, (steps, *_) in cases.items()))
    runs = {name: server.submit(name, bash(FIX)) for name in cases}
    for name, (_, code, words, tries) in cases.items():
        run = server.wait(runs[name])
        assert (run["state"], run["code"], run["landed"]) == ("failed", code, None), run["error"]
        assert words in run["error"] and run["steps"][0]["tries"] == tries, run
        assert standing(run)["land"] == ("pending", 0) and "Nothing has landed" in run["text"]
    assert shop.is_untouched()


def test_a_failed_run_keeps_its_work_and_the_next_message_carries_on(start, shop):
    server = start(workflow(BUILD | {"tries": 1}, {"id": "land", "land": "branch"}))
    failed = server.run("fix", "Mend it\n" + bash("echo four >> notes.txt"))
    session = failed["sessionId"]
    assert failed["code"] == "check_failed"
    assert b"+four" in server.get(f"/v1/sessions/{session}/diff")

    run = server.run("fix", bash(FIX), sessionId=session)
    branch = run["landed"]["branch"]
    assert (branch, shop.tip) == (f"roost/{session}", shop.first)
    assert shop.git("diff", "--name-only", "main", branch).split() == ["notes.txt", "total.txt"]
    assert shop.git("log", "-1", "--format=%s", branch) == "Mend it"
    assert len(prompts(server, run, "build")) == 2


def test_a_failed_setup_fails_the_run_with_its_output_before_anything_is_spent(start, shop, model):
    server = start(workflow(BUILD, MERGE, setup="echo no lock file; exit 3"))
    run = server.run("fix", bash(FIX))
    assert run["code"] == "setup_failed" and "no lock file" in run["error"]
    assert not model.requests() and shop.is_untouched()


def test_one_budget_covers_all_steps_and_tries(start, shop):
    budgets = {"tokens": {"runTokens": 12_000}, "dollars": {"runUsd": 0.05}}
    steps = BUILD | {"tries": 50}, MERGE
    server = start(*(workflow(*steps, id=name, budget=one) for name, one in budgets.items()))
    for name in budgets:
        run = server.run(name, "[[say I tried]]")
        assert run["code"] == "budget_exceeded" and f"Agent {name}'s budget" in run["error"]
        assert 1 < standing(run)["build"][1] < 10 and shop.is_untouched()
    assert 0 < run["costUsd"] <= 0.05


def test_a_cancel_stops_the_step_and_keeps_the_work(start, shop):
    slow = {"id": "slow", "run": "touch started; sleep 601"}
    server = start(workflow(BUILD, slow, MERGE))
    for message, step in [(f"{FIX}; touch started; sleep 601", "build"), (FIX, "slow")]:
        run = server.submit("fix", bash(message))
        clones, session = server.home / "clones", run["sessionId"]
        until(lambda: list(clones.glob(f"{session}*/started")))  # noqa: B023
        run = server.cancel(run).body
        assert run["state"] == "cancelled" and standing(run)[step] == ("cancelled", 1)
        assert not server.sql("SELECT id FROM runs WHERE state IN ('running', 'waiting')")
        below = psutil.Process(server.process.pid).children(recursive=True)
        assert not [one for one in below if one.name() == "sleep"]
        assert b"+right" in server.get(f"/v1/sessions/{session}/diff")
        assert [path.name for path in clones.glob(f"{session}*")] == [session]
    assert shop.is_untouched()


def test_no_message_answers_an_approve_step_and_a_cancel_withdraws_it(start, shop):
    server = start(workflow(BUILD, SIGN_OFF, MERGE))
    run = server.submit("fix", bash(FIX))
    approval = server.approval(run)
    yes = server.submit("fix", "yes", sessionId=run["sessionId"])
    assert standing(server.cancel(run).body)["sign-off"] == ("cancelled", 1)
    assert server.decide(approval, "allow_once").status == 409

    again = server.approval(yes)
    assert again["input"]["tree"] == approval["input"]["tree"] and shop.is_untouched()


def test_the_summary_keeps_names_commands_and_reasons_as_written(start, shop):
    names = ["*a*", "<b>", "[c](d)", "__init__.py", "e&amp;", "f`g`h", "i\\_j", "~~k~~"]
    command, reason = "test `echo __a__` = __a__", "It mends __eq__ and *args, as in <T>."
    shop.git("checkout", "-qb", "__next__")
    build = {"id": "build", "agent": "coder", "until": command}
    coder = program("coder", "touch " + " ".join(f"'{name}'" for name in names))
    server = start(workflow(build, review(verdict(True, reason)), MERGE), coder)

    rendered = MarkdownIt().enable("strikethrough").render(server.run("fix", "Go")["text"])
    shown = html.unescape(re.sub("<.*?>", "", rendered))
    for text in ("into __next__ as", ", ".join(names), f"Passed: {command}\n", reason):
        assert text in shown
