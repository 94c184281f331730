"""The stand-ins of all chat services."""

import contextlib

from support.feishu import Feishu
from support.slack import Slack
from support.telegram import Telegram

SERVICES = [Telegram, Slack, Feishu]


@contextlib.contextmanager
def every_service():
    with contextlib.ExitStack() as stack:
        yield [stack.enter_context(contextlib.closing(service())) for service in SERVICES]
