"""Declares a schedule as people define it and as they are shown it, and says when it is due."""

from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Annotated, Literal, Self
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError
from pydantic import AfterValidator, Field, field_validator, model_validator

from roost.core.base import CamelRecord, Settings, Zone
from roost.core.errors import RoostError
from roost.core.settings.channels import CHANNELS
from roost.core.settings.provider import is_http_url
from roost.core.settings.triggers import Id, Prompt

# `started` is a run that is not yet known to have ended.
Outcome = Literal["started", "completed", "failed", "skipped"]


def _is_cron(cron: str) -> str:
    example = "such as `30 9 * * MON-FRI`: minute, hour, day of month, month, day of week"
    if len(cron.split()) != 5 or len(cron) > 500:
        raise ValueError(f"must have five fields, {example}")
    try:
        next(CronSim(cron, datetime(2000, 1, 1)))
    except CronSimError as error:
        raise ValueError(f"has a {str(error).lower()}. Write five fields, {example}") from None
    except StopIteration:
        raise ValueError("names a day that never comes") from None
    return " ".join(cron.split())


def _is_a_time(moment: str) -> str:
    try:
        if 1970 < datetime.fromisoformat(moment).year < 9999:
            return moment
    except ValueError:
        pass
    raise ValueError("must be a date and time, such as 2030-01-31T09:00 or 2030-01-31T08:00Z")


Cron = Annotated[str, AfterValidator(_is_cron)]
Moment = Annotated[str, AfterValidator(_is_a_time)]


class Timing(Settings):
    cron: Cron | None = None
    """A rule that repeats, such as `30 9 * * MON-FRI`: minute, hour, day of month, month and day of
    week, as in Debian's cron. `L` is a month's last day, and `MON#2` its second Monday."""
    run_at: Moment | None = None
    """One time, such as 2030-01-31T09:00, in place of `cron`. With no offset it is in `timezone`.
    """
    timezone: Zone = "UTC"
    """The time zone of `cron` or `runAt`, as an IANA name such as Europe/Berlin."""

    @model_validator(mode="after")
    def _has_one_rule(self) -> Self:
        if (self.cron is None) == (self.run_at is None):
            raise ValueError("needs either `cron` or `runAt`")
        return self

    def check_rule(self) -> None:
        """Raises a `RoostError`, since a caller is told of a `ValueError` by its field."""
        if (self.cron is None) == (self.run_at is None):
            raise RoostError("Invalid request: a schedule needs either `cron` or `runAt`")

    def in_words(self) -> str:
        """Says when it is due, by the clock of its own time zone."""
        if self.cron:
            return CronSim(self.cron, datetime(2000, 1, 1)).explain()
        moment = self._moment().astimezone(ZoneInfo(self.timezone))
        return f"Once, at {moment:%H:%M} on {moment:%B} {moment.day}, {moment.year}"

    def after(self, now: float) -> float | None:
        """Gives when it is next due, in seconds since the epoch, or None if it never is."""
        moments: Iterable[datetime]
        if self.cron:
            moments = CronSim(self.cron, datetime.fromtimestamp(now, ZoneInfo(self.timezone)))
        else:
            moments = [self._moment()]
        # In an hour that repeats, cronsim starts with times in its first pass, which are over.
        return next((at for one in moments if (at := one.timestamp()) > now), None)

    def _moment(self) -> datetime:
        moment = datetime.fromisoformat(self.run_at or "")
        return moment if moment.tzinfo else moment.replace(tzinfo=ZoneInfo(self.timezone))


class Schedule(Timing):
    """A message that an agent is sent at set times, as the node's owner.

    A schedule whose `runAt` is already past when it is first loaded never fires.
    """

    id: Id
    """The schedule's name: up to 64 letters, digits, `-` and `_`."""
    agent: str
    """An agent of this file. Outside the default namespace it is NAMESPACE:ID."""
    message: Prompt
    """What the agent is sent, in up to 32,000 characters."""
    notify: str | None = Field(None, repr=False)
    """A URL, or a channel's name, to which results, failures and skipped firings are sent. The URL
    may lead anywhere, and takes `${NAME}` and `${secret:NAME}`."""

    @field_validator("notify")
    @classmethod
    def _is_an_address(cls, url: str | None) -> str | None:
        if url is not None and url not in CHANNELS and "${" not in url and not is_http_url(url):
            names = ", ".join(CHANNELS)
            raise ValueError(f"must be an address that starts with http:// or https://, or {names}")
        return url


class Firing(CamelRecord):
    at: datetime
    """When the firing was due."""
    outcome: Outcome
    """`started` means that the run is not yet known to have ended."""
    run_id: str | None = None
    error: str | None = None
    """Why the firing failed or was skipped."""
    code: str | None = None


class ScheduleStatus(CamelRecord):
    schedule_id: str
    agent_id: str
    owner: str
    """The person under whose reach and budget it runs."""
    created_by: str | None
    """That person, or agent:ID. Null for one in the configuration."""
    message: str
    """With secrets redacted."""
    cron: str | None
    run_at: str | None
    timezone: str
    words: str
    """The rule in English, such as: At 09:00 on Monday through Friday."""
    paused: bool
    paused_by: str | None
    session_id: str | None
    notify: str | None
    """The host alone, since such a URL is often a credential."""
    permission_mode: str | None
    """The loosest that its runs get. Null unless an agent made it."""
    next_run_at: datetime | None
    last_firing: Firing | None
    created_at: datetime


class Preview(CamelRecord):
    words: str
    times: list[datetime]
    """The next five, or as many as there are."""


def as_time(seconds: float) -> datetime:
    return datetime.fromtimestamp(int(seconds), UTC)
