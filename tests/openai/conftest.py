import pytest

from support.server import Server

AGENTS = [
    {"id": "a", "name": "Ada", "allowedTools": ["Bash"], "tools": ["Bash", "Write"], "cwd": "."},
    {"id": "talker", "tools": []},
    {"id": "poor", "budget": {"runTokens": 1}},
    {"id": "asks", "approvals": "wait"},
    {"id": "shared", "sharedSession": True},
    {"id": "t", "namespace": "team"},
]


@pytest.fixture(scope="module")
def server(tmp_path_factory, scripted_model):
    folder = tmp_path_factory.mktemp("openai")
    server = Server(folder, tmp_path_factory.mktemp("state") / "roost")
    kept = {name: server.env[name] for name in ("PATH", "ROOST_HOME", "ROOST_OWNER_TOKEN")}
    server.env = kept | {"HOME": str(tmp_path_factory.mktemp("user"))}
    server.configure(scripted_model.config(*AGENTS))
    yield server.start()
    server.close()
