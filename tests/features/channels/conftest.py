"""The tests here run once for each service, on one real server. Each has new people and chats."""

import contextlib

import pytest

from support.channels import chat_server
from support.channels_all import SERVICES


@pytest.fixture(scope="module", params=SERVICES, ids=lambda service: service.name)
def service(request):
    with contextlib.closing(request.param()) as service:
        yield service


@pytest.fixture(scope="module")
def server(service, scripted_model, tmp_path_factory):
    yield from chat_server(service, scripted_model, tmp_path_factory.mktemp(service.name))


@pytest.fixture
def person(server, service):
    """Someone who is paired as the owner."""
    yield service.person().pair(server)
    service.mend()
