"""One server for a file's tests, on each database in turn. A test keeps to users of its own."""

import os
import uuid

import pytest

from support.server import Server

BOTH = ["sqlite", pytest.param("postgresql", marks=pytest.mark.postgres)]


def shared_server(request, tmp_path_factory, config, **env):
    """For a module's fixture that has `params=BOTH`."""
    is_postgres = request.param == "postgresql"
    database = request.getfixturevalue("postgres").create() if is_postgres else None
    folder = tmp_path_factory.mktemp("shared")
    server = Server(folder, tmp_path_factory.mktemp("state") / "roost", database=database)
    # It starts before any test's own isolation.
    kept = {name: server.env[name] for name in ("ROOST_HOME", "ROOST_OWNER_TOKEN")}
    server.env = kept | {"PATH": os.environ["PATH"], "HOME": str(tmp_path_factory.mktemp("user"))}
    server.env |= env
    server.configure(config)
    yield server.start()
    server.close()
    assert "Traceback" not in server.output


def person(server, **roles):
    """The server as a new user, who is a member of the default namespace unless `roles` differ."""
    name = f"u{uuid.uuid4().hex[:8]}"
    user = server.user(name, **(roles or {"default": "member"}))
    user.name = name
    return user
