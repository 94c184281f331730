"""A workflow in `roost run`, `roost attach`, `roost runs show` and `roost approvals`."""

from support.cart import MENDED, bash, make_shop, start_workflow
from support.server import until
from support.workflows import MERGE, Repository, program, workflow

DOWN, UNFOLD = "\x1b[B", "\x0f"
REASON = bash("sed -i s/cents/pence/ src/cart.py")


def test_run_shows_each_try_and_asks_for_approvals(serve, terminal, tmp_path):
    shop = make_shop(tmp_path)
    server = start_workflow(serve)
    shown = terminal("run", "-a", "fix", "The cart total is wrong")
    shown.expect("Allow?")
    assert "Steps: build → review → sign-off → land" in shown.text
    assert "Making a clone" in shown.text
    shown.type("y\n")
    shown.expect("Approve?")
    expected = ["● Bash touch begun", "✗ build", "│ FAILED test_total", "● Bash sed", "│ 31 passed"]
    expected += ["so far", "It counts each item now.", MENDED, "? Merge this?"]
    rest = shown.text
    for text in expected:
        assert text in rest, shown.text
        rest = rest.partition(text)[2]

    [approval] = server.get("/v1/approvals")
    listed = server.roost("approvals").stdout
    assert "Merge this?" in listed and "sh scripts/test" in listed and MENDED not in listed
    assert MENDED in server.roost("approvals", "show", approval["approvalId"]).stdout

    shown.type("n\n")
    shown.expect("What should change?")
    shown.type(f"{REASON}\n")
    shown.expect("Approve?", 2)
    assert "+    # Prices are in pence." in shown.text
    shown.type("y\n")
    assert "✓ land" in shown.finish()
    assert shown.text.count("Allowed by") == 1 and "Denied by" not in shown.text
    summary = server.roost("runs", "show", approval["runId"]).stdout
    assert f"{shop('git rev-parse @')} on main" in summary
    assert ["build", "passed", "3"] in [line.split()[:3] for line in summary.splitlines()]


def test_a_failure_shows_a_commands_output_once_and_in_lines(serve, tmp_path):
    Repository(tmp_path / "shop")
    fail, alone = "seq 101 103; exit 7", {"provider": None, "model": None}
    server = serve(
        workflow({"id": "build", "agent": "coder", "until": fail}, MERGE, **alone),
        workflow({"id": "build", "agent": "coder"}, id="unready", setup=fail, **alone),
        program("coder", "touch new", **alone),
    )
    for agent in ("fix", "unready"):
        said = server.roost("run", "-a", agent, "Go").stderr
        assert "  │ 101\n  │ 102\n  │ 103\n" in said and said.count("│ 102") == 1
        assert "101 102" not in said


def test_attach_shows_the_steps_and_the_change(serve, terminal, tmp_path):
    shop = make_shop(tmp_path)
    server = start_workflow(serve)
    shown = terminal("attach", "fix", rows=70)
    shown.expect("A new session with fix")
    shown.type("The cart total is wrong\r")
    shown.expect("command: touch begun")
    shown.type(f"\t{DOWN}\r")
    shown.expect(MENDED)
    shown.expect("Ask for changes")
    shown.type(f"\t{DOWN}\r")
    shown.expect("✓ land")
    assert MENDED in shop("cat src/cart.py")
    assert "FAILED test_total" in shown.text and "test_9 ok" not in shown.text
    shown.type(UNFOLD)
    shown.expect("test_9 ok")
    until(lambda: server.get("/v1/runs?agentId=fix")[0]["state"] == "completed")
