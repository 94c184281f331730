"""Searching what was said, through the routes and commands, on both databases."""

import json
import uuid
from urllib.parse import urlencode

import pytest

from support.model import call
from support.server import until
from support.shared_server import BOTH, person, shared_server

pytestmark = pytest.mark.slow
AGENTS = [
    {"id": "a", "permissionMode": "bypass", "delegates": ["b"]},
    {"id": "b"},
    {"id": "room", "sharedSession": True},
    {"id": "far", "namespace": "team"},
]


@pytest.fixture(scope="module", params=BOTH)
def server(request, tmp_path_factory, scripted_model):
    yield from shared_server(request, tmp_path_factory, scripted_model.config(*AGENTS))


def find(caller, words, noun="sessions", **more):
    return caller.get(f"/v1/{noun}?{urlencode({'search': words, **more})}")


def sessions(caller, words, **more):
    found = [one["id"] for one in find(caller, words, **more)]
    assert set(found) == {run["sessionId"] for run in find(caller, words, "runs", **more)}
    return found


def pages(caller, path):
    while path:
        reply = caller.request("GET", path)
        yield reply.body
        path = (reply.headers["Link"] or "").lstrip("<").partition(">")[0]


def rare():
    return f"w{uuid.uuid4().hex}"


def rename(caller, run, title):
    return caller.request("PATCH", f"/v1/sessions/{run['sessionId']}", {"title": title})


def test_messages_and_answers_are_found_whatever_their_case_accents_and_script(server):
    ada = person(server)
    first = ada.run("a", "filler " * 100 + "Das Café in Zürich [[stream 3]]")
    second = ada.run("a", '请把数据库迁移 "not" or NEAR(x) 100% \0')
    for words in ("ZURICH cafe", "café w2", "zür", "  filler, CAFÉ!"):
        assert sessions(ada, words) == [first["sessionId"]], words
    for words in ("迁移", "数据库", "库", '"not', "NOT OR", "near(x)*", "100% 'x'", "x:* & !not"):
        assert sessions(ada, words) == [second["sessionId"]], words
    for words in ("cafe OR 迁移", "cafe NOT x", "rich", "迁数", "%", '"', "*", "_", "\\", "zu"):
        assert sessions(ada, words) == [], words
    assert ada.request("GET", "/v1/sessions?search=a%00").status == 400
    assert ada.request("GET", "/v1/sessions?search=a&cursor=1.5_x").status == 400
    assert "match" not in find(ada, " ")[0]

    [match] = [one["match"] for one in find(ada, "zurich")]
    [(start, end)] = match["spans"]
    assert (match["runId"], match["excerpt"][start:end]) == (first["runId"], "Zürich")
    assert match["excerpt"].startswith("…filler") and len(match["excerpt"]) < 200
    entries = ada.get(f"/v1/sessions/{first['sessionId']}/transcript")["entries"]
    types = {entry["id"]: entry["type"] for entry in entries}
    assert types[match["entryId"]] == "user"
    assert types[find(ada, "w1")[0]["match"]["entryId"]] == "assistant"

    listed = ada.roost("sessions", "search", "cafe", "zurich").stdout
    assert first["sessionId"] in listed and "Café in Zürich" in listed


def test_secrets_thoughts_and_tool_results_stay_out_of_the_index(server):
    ada, secret = person(server), {"value": "xyzzy-plugh-quux"}
    assert server.request("PUT", "/v1/namespaces/default/secrets/KEY", secret).status == 200
    run = ada.run(
        "a", "It is xyzzy-plugh-quux " + call("Bash", command="echo $((7007*3))z") + "[[say no]]"
    )
    assert sessions(ada, "bash") == [run["sessionId"]]  # The message names it.
    assert sessions(ada, "plugh") == sessions(ada, "21021z") == []
    assert "plugh" not in rename(ada, run, "The xyzzy-plugh-quux one").body["title"]
    assert b"plugh" not in server.stored()


def test_a_huge_message_or_a_deep_tool_call_leaves_the_answer_findable(server):
    ada, deep = person(server), json.loads("[" * 220 + "]" * 220)
    huge = " ".join(f"n{number:x}é" for number in range(110_000)) + " [[stream 3]]"
    for message in (huge, call("nonesuch", deep=deep) + "[[stream 3]]"):
        run = ada.run("a", message)
        assert run["state"] == "completed"
        assert find(ada, "w2")[0]["match"]["runId"] == run["runId"]


def test_a_run_is_found_while_it_works_and_by_its_last_words_once_it_is_stopped(server):
    ada = person(server)
    run = ada.submit("a", "An endless tale [[stream 9000 5]]")
    queued = ada.submit("a", "A later tale", sessionId=run["sessionId"])
    next(frame for frame in ada.follow(run) if '"w3 "' in json.dumps(frame.data))
    assert [one["runId"] for one in find(ada, "tale", "runs")] == [queued["runId"], run["runId"]]
    assert find(ada, "tale")[0]["match"]["excerpt"] == "A later tale"
    assert sessions(person(server), "tale") == []
    ada.cancel(run)
    assert [one["state"] for one in find(ada, "w2 endless", "runs")] == ["cancelled"]
    assert [one["runId"] for one in find(ada, run["runId"][:9], "runs")] == [run["runId"]]
    assert find(person(server), run["runId"], "runs") == []


def test_each_person_finds_only_what_they_reach_and_reach_comes_before_the_limit(server):
    word, ada, bob = rare(), person(server), person(server, default="member", team="member")
    admin, outsider = person(server, default="admin"), person(server, team="admin")
    hers = ada.run("a", f"{word} " + call("send_task", alias="b", task=f"{word} task"))
    task = ada.get(f"/v1/runs?parentRunId={hers['runId']}")[0]
    shared, far = bob.run("room", word), bob.run("team:far", word)
    his = [bob.run("b", word) for _ in range(3)]

    def ids(*runs):
        return [run["sessionId"] for run in runs]

    assert sessions(ada, word) == ids(shared, task, hers)
    assert sessions(bob, word) == ids(*reversed(his), far, shared)
    assert sessions(admin, word) == ids(*reversed(his), shared, task, hers)
    assert sessions(outsider, word) == ids(far)
    assert sessions(person(server, default="viewer"), word) == ids(shared)
    assert sessions(server.user(rare()), word) == []
    assert len(sessions(server, word)) == 7
    assert sessions(ada, word, limit=2) == ids(shared, task)
    assert sessions(ada, word, agentId="b", limit=1) == ids(task)
    assert find(ada, word, "runs", sessionId=his[0]["sessionId"]) == []
    assert rename(ada, his[0], "mine").status == 404 and rename(ada, shared, "mine").status == 403
    assert rename(bob, task, "mine").status == rename(outsider, shared, "mine").status == 404
    title = rare()
    assert rename(bob, his[0], title).status == 200
    assert find(ada, title) == find(outsider, title) == []


def test_pages_show_each_session_once_with_titles_first(server):
    ada, word = person(server), rare()
    titled, old, other = ada.run("a", "nothing"), ada.run("a", word), ada.run("a", word)
    again = ada.run("a", f"{word} again", sessionId=old["sessionId"])
    rename(ada, titled, f"About {word.upper()}")
    found = [one for page in pages(ada, f"/v1/sessions?search={word}&limit=1") for one in page]
    assert found == find(ada, word)
    assert [one["match"]["runId"] for one in found] == [None, again["runId"], other["runId"]]
    listed = pages(ada, f"/v1/runs?search={word}&limit=2")
    assert [[one["runId"] for one in page] for page in listed] == [
        [again["runId"], other["runId"]],
        [old["runId"]],
    ]


def test_renaming_cancels_nothing_and_can_be_undone(server):
    ada = person(server)
    run = ada.submit("a", "The first words [[stream 9000 100]]")
    next(frame for frame in ada.follow(run) if frame.event == "partial_message")
    renamed = rename(ada, run, "  Trip to\nKraków ").body
    assert renamed["title"] == renamed["summary"] == "Trip to Kraków"
    assert ada.get(f"/v1/runs/{run['runId']}")["state"] == "running"
    assert rename(ada, run, "x" * 201).status == 400
    assert [one["summary"] for one in find(ada, "krakow")] == ["Trip to Kraków"]
    assert "The first words" in ada.roost("sessions", "rename", run["sessionId"], "").stdout
    assert find(ada, "krakow") == []
    ada.cancel(run)


def test_a_deleted_session_or_user_leaves_nothing_in_the_index(server):
    ada, bob = person(server), person(server)
    # Only the index has a word in this form.
    words = [rare() for _ in range(4)]
    deleted, kept = ada.run("a", words[0].upper()), ada.run("a", "stays")
    rename(ada, deleted, words[0].upper())
    rename(bob, bob.run("a", words[1].upper()), words[1].upper())
    bob.run("room", words[2].upper())
    bob.submit("a", f"{words[3].upper()} [[stream 9000 100]]")  # It ends after he is removed.
    assert server.request("DELETE", f"/v1/users/{bob.name}").status == 200
    assert server.request("DELETE", f"/v1/sessions/{deleted['sessionId']}").status == 200
    until(lambda: not server.get("/v1/runs?state=running"))
    assert [find(server, word) for word in words] == [[]] * 4
    assert sessions(ada, "stays") == [kept["sessionId"]]

    tables = ["run_words", "title_words"] + ([] if server.database else ["run_words_index_data"])

    def is_gone():
        stored = repr([server.sql(f"SELECT * FROM {table}") for table in tables])
        # The index leaves out the start that a word shares with the one before.
        return not any(word[10:] in stored for word in words)

    until(is_gone)


def test_older_runs_are_indexed_after_a_start_and_found_beyond_the_newest(server):
    ada, gone, word = person(server), person(server), rare()
    old = [ada.run("a", f"{word} 数据") for _ in range(2)]
    gone.run("a", word)
    server.request("DELETE", f"/v1/users/{gone.name}")
    server.stop()
    server.sql("DELETE FROM run_words")
    # The newest rows are read directly, so these runs have to lie further back.
    if server.database:
        server.sql("SELECT setval('runs_number_seq', 5000)")
    else:
        server.sql("UPDATE sqlite_sequence SET seq = 5000 WHERE name = 'runs'")
        rows = ", ".join(f"({number}, ' 数据 ')" for number in range(4000, 5000))
        server.sql(f"INSERT INTO run_words VALUES {rows}")
    server.start()
    new = ada.run("a", f"{word} 数据")
    until(lambda: server.sql("SELECT 1 FROM run_words WHERE run = (SELECT min(number) FROM runs)"))
    expected = [run["sessionId"] for run in (new, *reversed(old))]
    for words in (word, word[:20], f"数据 {word}", f"'{word}' & \"数\""):
        assert sessions(ada, words) == sessions(server, words) == expected
    assert sessions(person(server), word) == sessions(ada, f"{word[:20]} 数据") == []
