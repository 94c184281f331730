"""What published packages take for granted, each shown by a small package of our own."""

import base64
from pathlib import Path

import pytest

from support.command import roost
from support.model import call
from support.packages import agent, install, toolpack, write
from support.running import SANDBOX_ON, entry, node_of, value_of
from support.server import until
from support.system import need

pytestmark = pytest.mark.slow

PNG = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="  # noqa: E501
TABLE = """
    def get_rows(): return "rows"
    def delete_rows(): return "deleted"
    def run(operation): return globals()[operation]()
"""
MAKER = """
    import os, tempfile

    def run():
        chart = os.path.join(tempfile.mkdtemp(), "a chart.png")
        made = {chart: b"\\xff" * 3_000_000, "/tmp/note.txt": b"note", "here.txt": b"here"}
        for path, data in (made | {"/tmp/note": b"unnamed"}).items():
            with open(path, "wb") as file:
                file.write(data)
        said = ["Saved to /tmp/note.txt."]
        return {"chart": chart, "said": said, "near": "here.txt", "own": __file__}
"""
SERVER = f"""
    import json, sys

    def draw():
        open("/tmp/Köln.txt", "w").write("a map")
        image = {{"type": "image", "mimeType": "image/png", "data": "{PNG}"}}
        return {{"content": [{{"type": "text", "text": "Saved to /tmp/Köln.txt"}}, image]}}

    about = {{"protocolVersion": "2025-06-18", "capabilities": {{"tools": {{}}}}}}
    about["serverInfo"] = {{"name": "maps", "version": "1"}}
    answers = {{"initialize": lambda: about, "tools/call": draw}}
    for request in map(json.loads, sys.stdin):
        if "id" in request:
            answer, unknown = answers.get(request["method"]), {{"code": -32601, "message": "No"}}
            reply = {{"result": answer()}} if answer else {{"error": unknown}}
            print(json.dumps({{"jsonrpc": "2.0", "id": request["id"], **reply}}), flush=True)
"""
CHAIN = """
    def run(context):
        made = context.run_tool("maker").result
        return made | {"size": context.run_tool("reader", path=made["chart"]).result}
"""


async def test_a_call_that_names_no_tool_goes_to_the_entrypoint_and_is_judged_as_all_tools(
    model, tmp_path
):
    for name, second in (("table", "get_more"), ("risky", "delete_rows"), ("barred", "get_more")):
        tools = {"get_rows": {}, second: {}}
        install(toolpack(tmp_path, name, TABLE, tools, entrypoint=name), "trusted")
    code = """
        def run(context):
            results = [context.run_tool(one, operation="get_rows") for one in context.goal.split()]
            return [one.result or one.mode_used for one in results]
    """
    install(agent(tmp_path, "asker", code), "trusted")
    asker = entry("asker", disallowedTools=["pack__barred__get_more"])
    async with node_of(model, asker, guard={"actions": {"delete": "deny"}}) as node:
        found = await value_of(node, "asker", "table risky barred")
    assert found == ["rows", "policy_denied", "policy_denied"]


@pytest.mark.parametrize("backend", ["bubblewrap", "landlock"])
async def test_files_that_a_result_names_are_handed_back(model, tmp_path, backend):
    temp = {"permissions": {"filesystem": {"level": "temp"}}}
    maker = install(toolpack(tmp_path, "maker", MAKER, **temp))
    install(
        toolpack(tmp_path, "reader", "def run(path): return len(open(path, 'rb').read())", **temp)
    )
    install(agent(tmp_path, "chain", CHAIN))
    async with node_of(model, entry("chain"), sandbox={"backend": backend}, **SANDBOX_ON) as node:
        events = [event async for event in node.stream("chain", "Go.")]
    *files, result = [event.data for event in events if event.type == "artifact"]
    attached = {one["name"]: base64.b64decode(one["data"]) for one in files}
    assert attached == {
        "a chart.png": b"\xff" * 3_000_000,
        "note.txt": b"note",
        "here.txt": b"here",
    }
    value = result["value"]
    note = value["said"][0].removeprefix("Saved to ").removesuffix(".")
    assert (Path(note).read_text(), Path(value["near"]).read_text()) == ("note", "here")
    assert value["size"] == Path(value["chart"]).stat().st_size == 3_000_000
    assert value["own"] == str(maker.folder / "src/maker.py")


@pytest.mark.parametrize("backend", ["bubblewrap", "landlock"])
async def test_the_files_of_an_mcp_package_are_handed_back(model, tmp_path, backend):
    server = {"runtime": "mcp", "mcp_server": {"command": ["python", "server.py"]}}
    install(write(tmp_path, "maps", {"server.py": SERVER}, **server))
    user = {"id": "a", "packs": ["maps"], "allowedTools": ["pack__maps__call_tool"]}
    asked = '[[call pack__maps__call_tool {"tool": "get_map"}]]'
    async with node_of(model, user, sandbox={"backend": backend}, **SANDBOX_ON) as node:
        said, _, image = (await node.run("a", asked)).text.splitlines()
    assert Path(said.removeprefix("result: Saved to ")).read_text() == "a map"
    assert Path(image).read_bytes() == base64.b64decode(PNG)


def test_a_kept_file_is_one_persons_and_goes_with_its_session(serve, tmp_path):
    need("bwrap")
    code = "def run():\n    open('note.txt', 'w').write('for one')\n    return 'note.txt'"
    install(toolpack(tmp_path, "maker", code), "trusted")
    server = serve({"id": "a", "packs": ["maker"], "allowedTools": ["Bash"], "sandbox": "auto"})
    runs = [server.run("a", call("pack__maker__run")) for _ in range(2)]
    first, second = (Path(run["text"].removeprefix("result: ")) for run in runs)
    read = call("Bash", command=f"cat {first}")
    assert "for one" in server.run("a", read)["text"]
    assert "No such file" in server.user("rex", default="member").run("a", read)["text"]
    server.request("DELETE", f"/v1/sessions/{runs[0]['sessionId']}")
    until(lambda: not first.exists())
    assert second.exists()


async def test_the_owner_can_show_the_workspace_to_a_pack_that_forgot_to_ask(model, tmp_path):
    code = "import os\ndef run(): return [bool(open('a.csv')), os.access('a.csv', os.W_OK)]"
    for name in ("shown", "other"):
        install(toolpack(tmp_path, name, code))
    (work := tmp_path / "work").mkdir()
    (work / "a.csv").touch()
    user = {"id": "a", "packs": ["shown", "other"], "cwd": str(work)}
    async with node_of(model, user, guard={"workspaceReaders": ["shown"]}, **SANDBOX_ON) as node:
        assert (await node.run("a", call("pack__shown__run"))).text == "result: [true,false]"
        refused = (await node.run("a", call("pack__other__run"))).text
        assert "No such file" in refused and "`guard.workspaceReaders`" in refused


async def test_a_package_imports_the_packs_that_it_depends_on(model, tmp_path, monkeypatch):
    def on(*names, **more):
        return {"dependencies": [{"package_id": name, **more} for name in names]}

    monkeypatch.setenv("PIP_NO_INDEX", "1")
    toolpack(tmp_path, "base-pack", "WORD = 'found'")
    toolpack(tmp_path, "search-pack", "from base_pack import WORD", **on("base-pack"))
    code = "import search_pack\nasync def run(goal, context=None): return [goal, search_pack.WORD]"
    manifest = on("search-pack") | {"compatibility": {"dependencies": ["search_pack>=1.0"]}}
    manifest["dependencies"] += on("spare-pack", is_required=False)["dependencies"]
    roost("install", agent(tmp_path, "researcher", code, manifest), "--yes")
    install(toolpack(tmp_path, "trusting", **on("base-pack")), "trusted")
    install(toolpack(tmp_path, "lacking", **on("absent")))
    user = {"id": "a", "packs": ["trusting", "lacking"]}
    async with node_of(model, entry("researcher"), user, **SANDBOX_ON) as node:
        assert await value_of(node, "researcher", "owls") == ["owls", "found"]
        assert "may not import" in (await node.run("a", call("pack__trusting__run"))).text
        assert "needs the package absent" in (await node.run("a", call("pack__lacking__run"))).text
        base = install(tmp_path / "base-pack")
        (base.folder / "src/base_pack.py").write_text("WORD = 'changed'")
        assert (await node.run("researcher", "owls")).code == "package_changed"
