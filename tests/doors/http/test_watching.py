"""A session's transcript, stream and slash commands."""

import json

from support.model import call


def news(response):
    """The data of each frame. An entry has an `id`, and a status has none."""
    return (json.loads(line[6:]) for line in response if line.startswith(b"data: "))


def read_to(stream, heard, is_wanted):
    for item in stream:
        heard += [item] if "id" in item else []
        if is_wanted(item):
            return item
    raise AssertionError("the stream ended")


def end_of(run):
    return lambda item: (item.get("type"), item.get("runId")) == ("done", run["runId"])


def pages(server, path, limit):
    entries, page = [], server.get(f"{path}/transcript?limit={limit}")
    while True:
        assert len(page["entries"]) <= limit
        entries += page["entries"]
        if not page["older"]:
            return entries[::-1]
        page = server.get(f"{path}/transcript?limit={limit}&before={page['older']}")


def test_a_session_is_followed_across_runs_and_a_restart(serve):
    server = serve({"id": "a"})
    session = {"sessionId": server.post("/v1/sessions", {"agentId": "a"}).body["id"]}
    path, heard = f"/v1/sessions/{session['sessionId']}", []
    assert server.get(f"{path}/transcript") == {"entries": [], "older": None, "after": "0.0"}

    with server.open("GET", f"{path}/events") as response:
        stream = news(response)
        assert next(stream)["runs"] == []
        first = server.submit("a", call("Bash", command="true"), **session)
        dropped, last = (server.submit("a", m, **session) for m in ("no", "[[stream 5 0]]"))
        status = read_to(stream, heard, lambda s: s.get("approvals") and s["queued"] == 2)
        assert [run["text"] for run in status["runs"][1:]] == ["no", "[[stream 5 0]]"]
        server.cancel(dropped)
        read_to(stream, heard, lambda item: item.get("queued") == 1)
        page = server.get(f"{path}/transcript")
        assert {entry["runId"] for entry in page["entries"]} == {first["runId"]}
        assert server.stop() == 0
        heard += [item for item in stream if "id" in item]

    server.start()
    resumed = {"Last-Event-ID": heard[-1]["id"]}
    with server.open("GET", f"{path}/events?after=0.0", headers=resumed) as response:
        server.decide(status["approvals"][0], "allow_once")
        read_to(news(response), heard, end_of(last))
    logs = [(r["runId"], f.event, f.data) for r in (first, dropped, last) for f in server.events(r)]
    assert [(e["runId"], e["type"], e["data"]) for e in heard] == logs
    whole = [entry for entry in heard if entry["type"] != "partial_message"]
    assert pages(server, path, 3) == pages(server, path, 1000) == whole

    # Text that is under way comes as one piece, and the stream goes on from it.
    run, later = server.submit("a", "[[stream 3000 5]]", **session), []
    next(frame for frame in server.follow(run) if "w3 " in str(frame.data))
    page = server.get(f"{path}/transcript?limit=1")
    with server.open("GET", f"{path}/events?after={page['after']}") as response:
        stream = news(response)
        read_to(stream, later, lambda item: "id" in item)
        server.cancel(run)
        read_to(stream, later, end_of(run))
        deltas = [e for e in page["entries"] + later if e["type"] == "partial_message"]
        words = "".join(entry["data"]["partial"]["text"] for entry in deltas).split()
        assert len(words) > 4
        assert words == [f"w{number}" for number in range(len(words))]

        def command(text):
            return server.post(f"{path}/commands", {"text": text})

        picked = command("/permissions").body["choices"][0]
        assert command(picked["command"]).body["text"] == "Permissions: plan"
        read_to(stream, later, lambda item: item.get("permissionMode") == "plan")
        assert command("/skills delegation").body["draft"] == "/skills delegation "
        assert command("/fresh").body["sessionId"] != session["sessionId"]
        assert [command(text).status for text in ("/nonesuch", "hello")] == [400, 400]
        assert server.request("GET", f"{path}/events?after=x").status == 400
        assert server.request("DELETE", path).status == 200
        assert not [item for item in stream if "id" in item]


def test_a_page_is_limited_in_bytes_and_the_pages_hold_everything(serve):
    server = serve({"id": "a"})
    session = {"sessionId": server.post("/v1/sessions", {"agentId": "a"}).body["id"]}
    texts = ["語" * 25_000, "😀" * 70_000, "é" * 40_000]  # The second is more than a page.
    runs = [server.run("a", f"[[say {text}]]", **session) for text in texts]
    path, entries, query = f"/v1/sessions/{session['sessionId']}/transcript", [], ""
    while query is not None:
        with server.open("GET", path + query) as response:
            page = json.loads(body := response.read())
        assert len(body) <= 2**18 or len(page["entries"]) == 1
        entries += page["entries"]
        query = page["older"] and f"?before={page['older']}"
    logged = [f.data for run in runs for f in server.events(run) if f.event != "partial_message"]
    assert [entry["data"] for entry in reversed(entries)] == logged
