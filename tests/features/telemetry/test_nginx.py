"""The configuration in docs/operate/deployment.md, in real nginx."""

import http.client
import json
import ssl

import pytest

from support.hosts import Joined, host_token
from support.metrics import scrape
from support.model import call
from support.nginx import nginx
from support.server import frames

pytestmark = pytest.mark.programs("nginx")


@pytest.fixture(scope="module")
def proxy(watched, tmp_path_factory):
    with nginx(tmp_path_factory.mktemp("nginx"), watched) as found:
        yield found


def test_events_pass_while_the_run_is_still_open(watched, proxy):
    port, certificate = proxy
    trust = ssl.create_default_context(cafile=certificate)
    connection = http.client.HTTPSConnection("127.0.0.1", port, context=trust, timeout=10)
    headers = {
        "Authorization": f"Bearer {watched.token}",
        "Content-Type": "application/json",
        "Host": "agents.example.com",
        "Origin": "https://agents.example.com",
    }
    body = json.dumps({"message": call("Bash", command="true"), "approvals": "wait"})
    # Longer than nginx takes by default.
    connection.request("POST", "/v1/agents/asking/runs", body + " " * 2**21, headers)
    with connection.getresponse() as response:
        events = frames(response)
        # The run cannot end before this is read, so a buffer would hold it back for good.
        approval = next(frame.data for frame in events if frame.event == "approval")
        watched.decide({"approvalId": approval["approval_id"]}, "allow_once")
        assert list(events)[-2].data["state"] == "completed"


def test_a_host_joins_and_works_over_the_websocket(watched, proxy, model, tmp_path):
    port, certificate = proxy
    token, hub = host_token(watched, "laptop"), f"https://127.0.0.1:{port}"
    host = Joined(tmp_path, token, "--hub", hub, env={"SSL_CERT_FILE": str(certificate)})
    assert scrape(watched)["roost_host_online", "laptop"] == 0
    try:
        host.configure(model.config({"id": "far"})).start()
        assert watched.run("far", "[[say through]]")["text"] == "through"
        assert scrape(watched)["roost_host_online", "laptop"] == 1
    finally:
        host.close()
