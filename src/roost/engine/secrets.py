"""The stored secrets, in memory."""

from roost.core.config import SecretValues


class Secrets:
    def __init__(self) -> None:
        self.values: SecretValues = {}

    def get(self, namespace: str, name: str) -> str | None:
        return self.values.get(namespace, {}).get(name)
