"""Tells a URL or a chat how a firing went."""

import logging
from dataclasses import dataclass

from sqlalchemy import Connection

from roost.config.loading.faults import Unavailable
from roost.config.loading.variables import Scope, expand
from roost.core.errors import RoostError
from roost.core.rows import RunRow, ScheduleRow
from roost.core.run import Run
from roost.core.settings.channels import CHANNELS
from roost.core.settings.provider import is_http_url
from roost.engine.agents.catalog import Catalog
from roost.features.channels import pairing, results
from roost.features.channels.kind import kind_of
from roost.features.outbox.sender import Outbox, Post
from roost.features.schedules.queries import request_of
from roost.features.schedules.settings import Firing
from roost.identity.key import NodeKey

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Notifier:
    """Checks a schedule's `notify`, and stores what is to be sent there."""

    catalog: Catalog
    key: NodeKey
    outbox: Outbox

    def check(self, notify: str | None) -> None:
        """Refuses a caller's `notify` that could only fail."""
        if notify in CHANNELS:
            if notify not in self.catalog.config.channels.named():
                advice = f"Add `channels.{notify}` to the configuration."
                raise RoostError(f"{kind_of(notify).title} is not set up. {advice}").at("notify")
        elif notify is not None:
            try:
                self.outbox.check(notify)
            except RoostError as error:
                raise error.at("notify") from None

    def log_problems(self) -> None:
        """Logs each configured schedule that cannot notify, such as for want of a variable."""
        for schedule in self.catalog.config.schedules:
            try:
                if schedule.notify in CHANNELS:
                    self.check(schedule.notify)
                elif schedule.notify:
                    self._configured_url(schedule.notify)
            except (Unavailable, RoostError) as error:
                logger.warning("Schedule %s cannot notify: %s", schedule.id, error)

    def tell(
        self, connection: Connection, row: ScheduleRow, firing: Firing, run: Run | None
    ) -> None:
        """Stores the notification of a firing. Call `Outbox.wake` after the commit."""
        url, is_configured = request_of(self.key, row).notify, row.source is not None
        if url is None:
            return
        if url in CHANNELS:
            what = f"Schedule {row.id} of {row.agent_id}: {firing.outcome}. {firing.error or ''}"
            for account in pairing.accounts_of(connection, row.owner, url):
                results.tell(connection, self.key, account, what, run)
            return
        try:
            url = self._configured_url(url) if is_configured else url
        except Unavailable as error:
            logger.error("Schedule %s cannot notify: %s", row.id, error)
            return
        body = {"scheduleId": row.id, "agentId": row.agent_id, **firing.model_dump(mode="json")}
        body["run"] = run and run.model_dump(mode="json")
        post = Post(url=url, body=body, trusted=is_configured)
        self.outbox.add(connection, f"schedule {row.id}", post)

    def watch(self, notify: str | None, connection: Connection, run: RunRow) -> None:
        """Has the approvals of a firing's run come to the channel that it notifies."""
        if notify in CHANNELS:
            results.watch(connection, notify, run)

    def _configured_url(self, written: str) -> str:
        url = expand(written, Scope.of(self.catalog.secrets.values), "notify").strip()
        if not is_http_url(url):
            raise Unavailable("`notify` must be an address that starts with http:// or https://.")
        return url
