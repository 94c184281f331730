"""Declares the errors that reach people. Each message says what is wrong and how to mend it."""

from typing import Self


class RoostError(Exception):
    """Reports a refusal or failure, with the `code` and HTTP `status` that the API gives it."""

    def __init__(self, message: str, code: str = "invalid_request", status: int = 400) -> None:
        super().__init__(message)
        self.code = code
        self.status = status
        self.files: list[str] = []
        """The files that are its cause, which the API lists beside the message."""
        self.fields: dict[str, str] = {}
        """A sentence for each field of the request that is its cause, by the field's path."""

    def at(self, field: str) -> Self:
        """Names the field that is its cause, so that a form shows the message beside it."""
        self.fields[field] = str(self)
        return self


class ConfigError(RoostError):
    def __init__(self, message: str) -> None:
        super().__init__(message, "invalid_config")


class NotFound(RoostError):
    def __init__(self, noun: str) -> None:
        super().__init__(f"{noun.capitalize()} not found", f"{noun}_not_found", 404)


class Forbidden(RoostError):
    def __init__(self, message: str) -> None:
        super().__init__(message, "forbidden", 403)


class RunFailed(RoostError):
    """Ends the run that raises it as `failed`, with this code."""

    def __init__(self, message: str, code: str, provider_down: bool = False) -> None:
        super().__init__(message, code, 502)
        self.provider_down = provider_down


def crashed(agent_id: str, error: BaseException) -> RunFailed:
    cause = f"The runtime of {agent_id} crashed: {type(error).__name__}: {error}"
    return RunFailed(cause, "runtime_crashed")
