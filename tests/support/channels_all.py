"""The stand-ins of all chat services."""

import contextlib

import pytest

from support.feishu import Feishu
from support.slack import Slack
from support.telegram import Telegram

SERVICES = [Telegram, Slack, Feishu]
# For a slow test of the core, which asks nothing of a service that other tests do not.
on_one_service = pytest.mark.parametrize("service", SERVICES[:1], indirect=True, ids=["telegram"])


@contextlib.contextmanager
def every_service():
    with contextlib.ExitStack() as stack:
        yield [stack.enter_context(contextlib.closing(service())) for service in SERVICES]
