"""Declares what the lists of sessions and runs need of the feature that searches."""

from abc import ABC, abstractmethod
from typing import Annotated

from pydantic import Field
from sqlalchemy import Connection

from roost.core.access import Principal
from roost.core.rows import Page, RunFilter
from roost.core.run import Run, Session
from roost.engine.feature import Feature

Words = Annotated[str, Field(max_length=200, pattern=r"^[^\x00]*$")]


class Searcher(Feature, ABC):
    @abstractmethod
    async def sessions(
        self,
        principal: Principal,
        words: str,
        agent_id: str | None,
        limit: int,
        cursor: str | None,
    ) -> Page[Session]:
        """Gives a page of the sessions that the principal sees, in which the words were said."""

    @abstractmethod
    async def runs(
        self,
        principal: Principal,
        words: str,
        equal: RunFilter,
        limit: int,
        cursor: int | None,
    ) -> Page[Run]:
        """Gives a page of the runs that the principal sees, in which the words were said."""

    @abstractmethod
    def renamed(self, connection: Connection, session_id: str, title: str | None) -> None:
        """Acts in the transaction that changes a session's title."""
