"""A run's searches share a sandbox, which shows and hides what a new one would."""

import psutil
import pytest

from support.guarded import GuardedServer, config_of
from support.model import call
from support.server import is_alive, tool_results, until
from support.system import need

pytestmark = pytest.mark.slow

# It stands in for ripgrep, as if an agent had swapped a link into the search's way.
STRAYING = """\
#!/bin/sh
case "$*" in *stray*) cat {outside} /proc/1/cmdline | grep -a canary >&2; ls {top} >&2
  echo looked >&2; exit 2;; esac
exec {ripgrep} "$@"
"""


@pytest.fixture(scope="module", params=["bubblewrap", "landlock"])
def node(request, tmp_path_factory, scripted_model):
    server = GuardedServer(tmp_path_factory.mktemp("search").resolve())
    top = server.top
    server.sh("mkdir ../bin ../private inner; echo canary > ../private/outside; git init -q")
    paths = {"outside": top / "private/outside", "top": top / "private"}
    (top / "bin/rg").write_text(STRAYING.format(ripgrep=need("rg"), **paths))
    (top / "bin/rg").chmod(0o755)
    server.env["PATH"] = f"{top}/bin:{server.env['PATH']}"
    server.env["SHOP_TOKEN"] = "canary-0123456789"
    asking = {"permissionMode": "default", "env": {"SHOP_TOKEN": "${SHOP_TOKEN}"}}
    agents = {"id": "coder", **asking}, {"id": "inner", "cwd": "inner"}
    server.configure(config_of(scripted_model, *agents, sandbox={"backend": request.param}))
    yield server.start()
    server.close()


def shells(node):
    started = psutil.Process(node.process.pid).children(recursive=True)
    return {one.pid for one in started if one.name() == "sh"}


def test_one_sandbox_serves_a_run_and_sees_new_files_but_nothing_hidden(node):
    pause, grep = call("Bash", command="touch never"), call("Grep", pattern="needle")
    steps = [grep, pause, grep, pause, grep, call("Grep", pattern="stray")]
    run = node.submit("coder", "".join(steps))
    approval = node.approval(run)
    [first] = shells(node)
    node.sh("echo needle > inner/new")
    node.decide(approval, "deny")
    approval = until(
        lambda: (one := node.approval(run))["approvalId"] != approval["approvalId"] and one
    )
    assert shells(node) == {first}
    node.sh("echo needle > beside; cp agents.yaml draft; mv draft agents.yaml")
    node.decide(approval, "deny")
    outputs = [result["output"] for result in tool_results(node.events(run))]
    assert outputs[0:5:2] == ["[No matches]", "inner/new", "beside\ninner/new"]
    assert "looked" in outputs[5] and "canary" not in outputs[5] and "\noutside" not in outputs[5]
    assert not is_alive(first) and not shells(node)
    assert "Look it over" not in node.roost("doctor").stdout


def test_a_workspace_inside_a_repository_keeps_its_gitignore(node):
    node.sh("echo ignored > inner/.gitignore; touch inner/ignored inner/kept")
    [found] = tool_results(node.stream("inner", call("Glob", pattern="[ik]*")))
    assert found["output"] == "kept"
