"""Calls the Bot API through aiogram, and turns its failures into the channels' own."""

from collections.abc import Awaitable
from typing import TypeVar

from aiogram import Bot
from aiogram.client.default import DefaultBotProperties
from aiogram.client.session.aiohttp import AiohttpSession
from aiogram.client.telegram import TelegramAPIServer
from aiogram.exceptions import (
    ClientDecodeError,
    TelegramAPIError,
    TelegramConflictError,
    TelegramEntityTooLarge,
    TelegramMigrateToChat,
    TelegramNetworkError,
    TelegramNotFound,
    TelegramRetryAfter,
    TelegramServerError,
    TelegramUnauthorizedError,
)
from aiogram.methods import TelegramMethod
from aiohttp import ClientError, TraceConfig, TraceRequestRedirectParams

from roost.core.base import Json
from roost.features.channels.channel import BadCredentials, Refused, ThreadGone, Unreachable
from roost.features.telegram.settings import Telegram
from roost.network.sessions import Session, open_session

T = TypeVar("T")
# A proxy's error page is not JSON.
TRANSIENT = (
    TelegramNetworkError,
    TelegramServerError,
    ClientDecodeError,
    ClientError,
    TimeoutError,
)
BAD_TOKEN = (
    "Telegram does not accept the bot's token. "
    "Copy it from BotFather into `channels.telegram.token`."
)
CONFLICT = (
    "Another program takes this Telegram bot's messages, by polling or with a webhook. "
    "Stop it, or give Roost a bot of its own."
)


class GetUpdates(TelegramMethod[list[Json]]):
    """Gives plain JSON. One update that aiogram's types do not fit would fail them all for good."""

    __returning__ = list[Json]
    __api_method__ = "getUpdates"

    offset: int | None
    timeout: int
    allowed_updates: list[str] = ["message", "callback_query"]


class _BotSession(AiohttpSession):
    """Has aiogram make its requests with Roost's own client."""

    def __init__(self, api_url: str) -> None:
        super().__init__(api=TelegramAPIServer.from_base(api_url))
        self._http: Session | None = None

    async def create_session(self) -> Session:
        if self._http is None or self._http.closed:
            tracing = TraceConfig()
            tracing.on_request_redirect.append(_refuse_redirect)
            self._http = open_session(trace_configs=[tracing])
        return self._http

    async def close(self) -> None:
        if self._http:
            await self._http.close()


async def _refuse_redirect(_: Session, __: object, event: TraceRequestRedirectParams) -> None:
    """Keeps the token, which is in each path, from another host. aiogram has no setting for it."""
    event.response.close()
    raise Unreachable("`channels.telegram.apiUrl` answers with a redirect, which is not followed.")


def make_bot(settings: Telegram) -> Bot:
    # A preview would have Telegram fetch any address that a model writes.
    defaults = DefaultBotProperties(link_preview_is_disabled=True)
    return Bot(settings.token, _BotSession(settings.api_url), defaults)


async def call(request: Awaitable[T]) -> T:
    """Waits for a request. Its errors hold no address, since the token is a part of each."""
    try:
        return await request
    except TelegramRetryAfter as error:
        raise Unreachable("Telegram has asked for a pause.", error.retry_after) from None
    except (TelegramUnauthorizedError, TelegramNotFound):
        raise BadCredentials(BAD_TOKEN) from None
    except TelegramConflictError:
        raise Unreachable(CONFLICT) from None
    except TelegramMigrateToChat:  # An update brings the new id, and the message follows it there.
        raise Unreachable("The group has a new id.") from None
    except TelegramEntityTooLarge as error:
        raise Refused(error.message) from None
    except TRANSIENT as error:
        kind = type(error).__name__
        raise Unreachable(f"Telegram cannot be reached ({kind}). Answers wait for it.") from None
    except TelegramAPIError as error:
        is_gone = "thread not found" in error.message.lower() or "TOPIC_" in error.message
        raise (ThreadGone if is_gone else Refused)(error.message) from None
