"""The index and the notes, through an upgrade, a move to PostgreSQL, a backup and a restore."""

import json
import os
import tarfile
from pathlib import Path

import pytest

from support.command import roost
from support.databases import execute, on_sqlite
from support.model import call
from support.server import until

RELEASED = Path(__file__).parents[2] / "store/revision-0002/home.tar.gz"
AGENT = {"id": "a", "memory": True}


@on_sqlite
def test_all_is_still_found_after_each_move(serve, model, postgres_url, monkeypatch):
    with tarfile.open(RELEASED) as archive:
        archive.extractall(os.environ["ROOST_HOME"], filter="data")
    server = serve(AGENT)
    monkeypatch.chdir(server.folder)
    until(lambda: server.get("/v1/sessions?search=echo"))
    run = server.run("a", "Grüße " + call("remember", text="A note"))
    server.request("PATCH", f"/v1/sessions/{run['sessionId']}", {"title": "Titled"})

    def found():
        pages = [server.get(f"/v1/sessions?search={words}") for words in ("echo", "GRUSSE", "titl")]
        return *([one["match"] for one in page] for page in pages), server.get("/v1/memories")

    before = found()
    assert all(before)
    server.stop()
    server.configure(model.config(AGENT, database=postgres_url))
    roost("migrate-db")
    server.start()
    assert found() == before
    roost("backup", backup := str(server.home.with_name("backup.tar.gz")))
    server.stop()
    server.configure(model.config(AGENT))
    roost("restore", backup, "--force")
    server.start()
    assert found() == before


@pytest.mark.slow
def test_with_no_server_a_command_indexes_older_runs_and_erases_deleted_words():
    home = Path(os.environ["ROOST_HOME"])
    with tarfile.open(RELEASED) as archive:
        archive.extractall(home, filter="data")
    [found] = json.loads(roost("sessions", "search", "echo", "--json").stdout)
    assert b"echo" in stored_index(home)
    roost("sessions", "delete", found["id"])
    assert b"echo" not in stored_index(home)


def stored_index(home):
    return b"".join(row[0] for row in execute(home, None, "SELECT block FROM run_words_index_data"))
