"""The `github` section and an agent's `repositories`."""

import json

import pytest

from roost.config.loading.load import load
from roost.core.errors import ConfigError
from support.github import app_key


@pytest.fixture
def configure(tmp_path, model):
    def configure(repository="acme/shop", **sections):
        agents = {"id": "keeper", "repositories": [repository]}, {"id": "plain"}
        (tmp_path / "agents.yaml").write_text(json.dumps(model.config(*agents, **sections)))
        return load(tmp_path).agents

    return configure


def test_the_api_is_githubs_unless_another_site_is_named(configure):
    app = {"appId": 1, "privateKey": app_key()}
    assert configure(github=app)["keeper"].github.api_url == "https://api.github.com"
    found = configure(github=app | {"url": "https://git.example.com/"})["keeper"]
    assert found.github.api_url == "https://git.example.com/api/v3"
    tenant = configure(github=app | {"url": "https://acme.ghe.com"})["keeper"]
    assert tenant.github.api_url == "https://api.acme.ghe.com"
    assert "PRIVATE KEY" not in repr(found)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        (None, "Add a top-level `github` section"),
        ({"privateKeyFile": "gone.pem"}, "gone.pem is not there"),
        ({"privateKey": "${UNSET_APP_KEY}"}, "${UNSET_APP_KEY} is not set"),
        ({"privateKey": "hello"}, "not an RSA key in PEM form"),
        ({"privateKey": "hello", "url": "github.com"}, "`github.url` must be a plain address"),
    ],
)
def test_a_faulty_app_makes_only_agents_with_repositories_unavailable(configure, settings, cause):
    agents = configure(github=settings and {"appId": 1, **settings})
    assert cause in agents["keeper"].problem and agents["plain"].problem is None


@pytest.mark.parametrize("name", ["shop", "acme/*", "acme/..", "acme/a.git", "https://x.test/a/b"])
def test_a_repository_is_an_owner_and_a_name(configure, name):
    with pytest.raises(ConfigError, match="must be OWNER/NAME"):
        configure(name)


def test_the_app_has_exactly_one_key(configure):
    with pytest.raises(ConfigError, match="either `privateKey` or `privateKeyFile`"):
        configure(github={"appId": 1})
