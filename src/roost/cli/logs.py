"""The log of a command that holds a node."""

import logging

from roost.cli.output import clean
from roost.identity.redaction_logs import RedactingFormatter


class _Formatter(RedactingFormatter):
    def format(self, record: logging.LogRecord) -> str:
        return clean(super().format(record))


def log_to_stderr(level: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter("%(asctime)s %(levelname)s %(message)s"))
    logging.basicConfig(handlers=[handler])
    logging.getLogger("roost").setLevel(level.upper())
