"""Asks a joined host whether a session's clone holds work that exists nowhere else.

The question and its answer go as signals, since the host may be connected to another replica.
"""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from roost.core.rows import SessionRow
from roost.core.settings.remote import ON_HOST
from roost.engine.signals import Signals
from roost.features.remote_hosts.host import Link
from roost.features.remote_hosts.registry import RemoteHosts
from roost.host.remote_protocol import CheckClone, CloneChecked

ANSWER_SECONDS = 30


@dataclass(frozen=True)
class CloneChecks:
    hosts: RemoteHosts
    signals: Signals

    async def unmerged_work(self, session: SessionRow) -> str | None:
        """Says what work a connected host has. One that is away keeps such work when it is back."""
        host = session.cwd.removeprefix(ON_HOST)
        if host == session.cwd or not self.hosts.is_online(host):
            return None
        answers: asyncio.Queue[str] = asyncio.Queue()
        question = CheckClone(session_id=session.id, agent_id=session.agent_id.rpartition(":")[2])
        with self.signals.listening(_answers(host, session.id), answers.put_nowait, None):
            self.signals.send(_questions(host), question.model_dump_json())
            try:
                answer = await asyncio.wait_for(answers.get(), ANSWER_SECONDS)
            except TimeoutError:
                return f"Its clone may hold work, and the host {host} did not say in time."
        if not CloneChecked.model_validate_json(answer).has_work:
            return None
        return f"Its clone on the host {host} holds work that exists nowhere else."

    @contextmanager
    def asking(self, link: Link, can_answer: bool) -> Iterator[None]:
        """Passes questions to a host that is connected here. An older host deletes no clone."""

        def ask(text: str) -> None:
            question = CheckClone.model_validate_json(text)
            if can_answer:
                link.send(question)
            else:
                self.answer(link.host, CloneChecked(session_id=question.session_id, has_work=False))

        with self.signals.listening(_questions(link.host), ask, None):
            yield

    def answer(self, host: str, answer: CloneChecked) -> None:
        self.signals.send(_answers(host, answer.session_id), answer.model_dump_json())


def _questions(host: str) -> str:
    return f"check clone/{host}"


def _answers(host: str, session_id: str) -> str:
    return f"clone checked/{host}/{session_id}"
