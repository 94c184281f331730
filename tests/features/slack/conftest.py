import contextlib

import pytest

from support.slack import Slack


@pytest.fixture
def slack():
    with contextlib.closing(Slack()) as service:
        yield service
        assert service.violations() == []
