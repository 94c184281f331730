import contextlib

import pytest

from support.feishu import Feishu


@pytest.fixture
def feishu():
    with contextlib.closing(Feishu()) as service:
        yield service
        assert service.violations() == []
