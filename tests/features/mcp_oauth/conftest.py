import pytest

from support.oauth_server import running_tracker


@pytest.fixture
def tracker():
    with running_tracker() as tracker:
        yield tracker
