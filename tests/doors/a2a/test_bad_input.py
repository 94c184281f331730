"""Bad requests get an error that names the cause, and start nothing."""

import base64
import json

import pytest

V1 = {"A2A-Version": "1.0"}
NOISE = base64.b64encode(b"\xff\xfe\x00").decode()


def nested(depth):
    return json.loads("[" * depth + "]" * depth)


def sending(*parts, configuration=None, **fields):
    message = {"messageId": "m", "role": "ROLE_USER", "parts": parts or [{"text": "hi"}]} | fields
    return "SendMessage", {"message": message, "configuration": configuration}


def pushing(**config):
    return sending(configuration={"taskPushNotificationConfig": config})


def rpc(server, method, params, path="/a2a/coder", headers=V1):
    body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
    return server.post(path, body, headers)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("asked", "code", "cause"),
    [
        (("SendMessage", {"message": {"messageId": "m", "role": "ROLE_USER"}}), -32602, "parts"),
        (sending({}), -32602, "needs one of text"),
        (sending({"text": " "}), -32602, "message is required"),
        (sending({"text": "x" * 1_000_001}), -32602, "1,000,000 characters"),
        (sending({"text": "\ud800"}), -32602, "surrogate"),
        (sending({"raw": NOISE, "filename": "a.zip"}), -32005, "a.zip is not UTF-8 text"),
        (sending(*[{"raw": "aGk="}] * 21), -32602, "20 attachments"),
        (sending({"raw": "aGk=", "filename": "x" * 256}), -32602, "255 characters"),
        (sending({"data": 1e999}), -32602, "infinite"),
        (sending(metadata={"outputSchema": {"type": 1}}), -32602, "outputSchema: is not a valid"),
        (sending(role="ROLE_AGENT"), -32602, "ROLE_USER"),
        (sending(contextId="a\0b"), -32602, "contextId"),
        (sending(messageId="m" * 256), -32602, "messageId"),
        (sending(taskId="nonesuch"), -32001, "Task not found"),
        (sending(configuration={"historyLength": -1}), -32602, "history length"),
        (pushing(url="file:///tmp/x"), -32602, "http://"),
        (pushing(), -32602, "url"),
        (pushing(url="http://127.0.0.1:9", token="a\r\nb: c"), -32602, "token"),
        (("ListTasks", {"pageSize": 101}), -32602, "page size"),
        (("ListTasks", {"pageToken": "x"}), -32602, "pageToken"),
        (("ListTasks", {"tenant": "desk"}), -32602, "different agents"),
        (("Nonesuch", {}), -32601, "Method not found"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_call_is_refused(server, asked, code, cause):
    before = server.get("/v1/runs?limit=1")
    error = rpc(server, *asked).body["error"]
    assert error["code"] == code and cause in json.dumps(error), error
    assert server.get("/v1/runs?limit=1") == before


def test_a_bad_request_is_refused(server):
    assert "Name the agent" in rpc(server, *sending(), path="/a2a").body["error"]["message"]
    assert rpc(server, *sending(), headers={}).body["error"]["code"] == -32009
    assert server.post("/a2a/coder", "{", V1).body["error"]["code"] == -32700
    plain = V1 | {"Content-Type": "text/plain"}
    assert rpc(server, *sending(), headers=plain).body["error"]["code"] == -32005
    assert server.post("/a2a/coder/message:send", "{}", plain).status == 415
    for path in ("message:send", "v1/message:send"):
        for body in ("{", "[]", b"\xff", "{}"):
            headers = {} if path.startswith("v1") else V1
            assert server.post(f"/a2a/coder/{path}", body, headers).status == 400, (path, body)
    assert server.request("GET", "/a2a/coder/tasks?pageSize=many", headers=V1).status == 400
    for tenant, status in (("coder", 200), ("desk", 400)):
        assert server.request("GET", f"/a2a/coder/{tenant}/tasks", headers=V1).status == status
    assert server.request("GET", "/a2a/coder/nonesuch", headers=V1).status == 404


def test_data_is_taken_up_to_the_limits(server):
    for data in (nested(24), [0] * 19_000):
        task = rpc(server, *sending({"data": data})).body["result"]["task"]
        assert task["history"][0]["parts"][0]["data"] == data
    for data in (nested(40), [0] * 20_001):
        assert rpc(server, *sending({"data": data})).status == 413
    assert server.post("/a2a/coder", "[" * 100_000, V1).status == 413
