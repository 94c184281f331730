"""What a step may do unasked, and who answers an `approve` step."""

from support.model import call
from support.server import frames, of_type
from support.workflows import BUILD, FIX, MERGE, SIGN_OFF, bash, on_model, verdict, workflow


def test_a_step_asks_wherever_its_agent_its_workflow_or_its_caller_would(start):
    def done_by(agent):
        return workflow({"id": "build", "agent": agent}, id=f"by-{agent}")

    server = start(
        *map(done_by, ("coder", "careful", "bare", "bold")),
        done_by("bold") | {"id": "strict", "permissionMode": "default"},
        on_model("careful", permissionMode="default"),
        on_model("bare", sandbox="off"),
        on_model("bold", permissionMode="bypassPermissions"),
        on_model("lead", delegates=["by-bold"]),
    )
    runs = [server.submit(name, bash(FIX)) for name in ("by-careful", "by-bare", "strict")]
    for name in ("by-coder", "by-bold"):
        runs.append(server.submit(name, bash(FIX), permissionMode="default"))
    runs.append(server.submit("lead", call("send_task", alias="by-bold", task=bash(FIX))))
    for run in runs:
        approval = server.approval(run)
        assert approval["toolName"] == "Bash"
        server.decide(approval, "allow_once")
        assert of_type(server.events(run), "result")[0]["state"] == "completed"

    assert server.run("by-careful", bash(FIX))["code"] == "approval_needed"
    assert server.run("coder", bash("true"))["code"] == "approval_needed"
    planning = server.post("/v1/agents/by-coder/runs", {"message": "Go", "permissionMode": "plan"})
    assert planning.body["code"] == "unenforceable"


def test_only_a_person_answers_an_approve_step(start, shop, model):
    steps = BUILD, SIGN_OFF, MERGE
    server = start(
        workflow(*steps, permissionMode="bypassPermissions", approvers=["lee"]),
        workflow(BUILD, SIGN_OFF | {"timeoutSeconds": 0.1, "back": "build"}, MERGE, id="brief"),
    )
    ann, lee = server.user("ann", default="member"), server.user("lee", default="admin")
    unanswered = [
        server.run("fix", bash(FIX) + verdict(True), approvals="deny"),
        server.run("brief", bash(FIX)),
    ]
    assert [run["code"] for run in unanswered] == ["approval_needed"] * 2
    assert not any("give_verdict" in request["tools"] for request in model.requests())

    # A plain request cannot be asked by default, but this workflow waits all the same.
    with ann.open("POST", "/v1/agents/fix/runs", {"message": bash(FIX)}) as stream:
        asked = next(frame.data for frame in frames(stream) if frame.event == "approval")
        approval = {"approvalId": asked["approval_id"]}
        assert ann.decide(approval, "allow_once").status == 403 and shop.is_untouched()
        assert lee.decide(approval, "allow_once").status == 200
        assert (
            "Approved by lee"
            in of_type(frames(stream), "assistant")[0]["message"]["content"][0]["text"]
        )
    assert shop.read("total.txt") == "right\n"
