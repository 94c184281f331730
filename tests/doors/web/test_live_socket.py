"""The WebSocket that tells a page of changes, spoken to as the page does."""

import json
import zlib
from contextlib import contextmanager

import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

from support.cluster import Cluster
from support.model import call
from support.server import module_server
from support.shared_server import person

pytestmark = pytest.mark.slow
LISTS = ("v1/runs", "v1/sessions", "v1/approvals", "v1/messages", "v1/schedules", "v1/usage")
# It is well under the minute after which the server would look again by itself.
PATIENCE_SECONDS = 40


@pytest.fixture(scope="module")
def server(tmp_path_factory, scripted_model):
    agents = {"id": "a"}, {"id": "far", "namespace": "team"}
    config = scripted_model.config(*agents)
    config["agents"].append({"id": "desk", "runtime": "inbox"})
    yield from module_server(tmp_path_factory, config)


def checksum(server, address):
    with server.open("GET", f"/{address}") as response:
        return zlib.crc32(response.read())


def dial(server, **options):
    return connect(f"ws://127.0.0.1:{server.port}/live", proxy=None, open_timeout=60, **options)


def told(socket):
    while not (news := json.loads(socket.recv(PATIENCE_SECONDS))):
        pass  # A heartbeat.
    return news["address"]


@contextmanager
def showing(server, *addresses):
    """Gives the socket of a page that has read these, once the server has compared them."""
    reply = server.post("/sign-in", {"token": server.token})
    cookie = {"Cookie": reply.headers["Set-Cookie"].partition(";")[0]}
    protocols = ["roost", reply.body["csrf"]]
    with dial(server, subprotocols=protocols, additional_headers=cookie) as socket:
        shown = [[address, checksum(server, address)] for address in addresses]
        socket.send(json.dumps([*shown, ["v1/agents?limit=1", 0]]))
        assert told(socket) == "v1/agents?limit=1"
        socket.send(json.dumps(shown))
        yield socket


def test_a_page_is_told_nothing_of_what_is_out_of_its_reach(server):
    alice, bob = person(server), person(server)
    with showing(alice, *LISTS) as socket, showing(server, "v1/runs") as owners:
        server.approval(server.submit("team:far", call("Bash", command="true")))
        private = bob.run("a", "[[say private]]")
        assert told(owners) == "v1/runs"
        # Asking for the run by its id tells as little as asking for one that never was.
        unknown = checksum(alice, "v1/runs/0")
        shown = [[address, checksum(alice, address)] for address in LISTS]
        socket.send(json.dumps([*shown, [f"v1/runs/{private['runId']}", unknown]]))
        bob.run("a", "[[say more]]", sessionId=private["sessionId"])

        alice.post("/v1/schedules", {"agentId": "a", "message": "Hi", "cron": "0 0 1 1 *"})
        assert told(socket) == "v1/schedules"


def test_what_changed_while_a_page_was_away_is_told_when_it_returns(server):
    user = person(server)
    before = [[address, checksum(user, address)] for address in ("v1/schedules", "v1/runs")]
    user.run("a", "[[say meanwhile]]")
    with showing(user) as socket:
        socket.send(json.dumps(before))
        assert told(socket) == "v1/runs"


def test_changes_outside_the_database_are_told(server):
    with showing(server, "v1/agents/desk") as socket, server.open("GET", "/events/desk"):
        assert told(socket) == "v1/agents/desk"
    with showing(server, "v1/agents/new") as socket:
        config = json.loads((server.folder / "agents.yaml").read_text())
        server.configure(
            config | {"agents": [*config["agents"], {"id": "new", "runtime": "inbox"}]}
        )
        assert told(socket) == "v1/agents/new"


def test_the_socket_needs_the_whole_sign_in_and_ends_with_it(server):
    user = person(server)
    reply = user.post("/sign-in", {"token": user.token})
    cookie = {"Cookie": reply.headers["Set-Cookie"].partition(";")[0]}
    whole = {"subprotocols": ["roost", reply.body["csrf"]], "additional_headers": cookie}
    for options, status in [
        (whole | {"subprotocols": ["roost"]}, 401),
        (whole | {"additional_headers": {}}, 401),
        (whole | {"origin": "https://other.example"}, 403),
    ]:
        with pytest.raises(InvalidStatus, match=str(status)):
            dial(user, **options).close()
    with showing(user) as socket, pytest.raises(ConnectionClosed):
        server.request("DELETE", f"/v1/tokens/{user.get('/v1/me')['tokenId']}")
        told(socket)


@pytest.mark.parametrize("message", ["{", b"[]", '[["metrics", 0]]', str([["v1/me", 0]] * 101)])
def test_a_wrong_message_closes_the_socket(server, message):
    with showing(server) as socket, pytest.raises(ConnectionClosed, match="1008"):
        socket.send(message.replace("'", '"') if isinstance(message, str) else message)
        told(socket)
    assert "Traceback" not in server.output


def test_a_page_on_one_replica_is_told_of_work_on_another(tmp_path, postgres, scripted_model):
    cluster = Cluster(tmp_path, postgres.create(), takeover=30)
    try:
        one, other = cluster.start(scripted_model.config({"id": "a"}))
        with showing(other, "v1/schedules") as socket:
            one.post("/v1/schedules", {"agentId": "a", "message": "Hi", "cron": "0 0 1 1 *"})
            assert told(socket) == "v1/schedules"
        with showing(one, "v1/approvals") as here, showing(other, "v1/approvals") as there:
            one.submit("a", call("Bash", command="true"))
            assert told(here) == told(there) == "v1/approvals"
    finally:
        cluster.close()
