import pytest

from support.server import Server
from support.workflows import Repository, config, on_model


@pytest.fixture
def shop(tmp_path):
    return Repository(tmp_path / "shop")


@pytest.fixture
def start(serve, tmp_path, model, database, shop):
    """Serves these agents, beside a `coder` and a `reviewer` with default settings."""

    def start(*agents, env=None, **more):
        named = {one["id"]: one for one in (on_model("coder"), on_model("reviewer"), *agents)}
        Server(tmp_path, tmp_path, database=database).configure(
            config(model, *named.values(), **more)
        )
        return serve(env=env)

    return start
