"""Asks each configured chat service whether its bot is set up right."""

import asyncio

from roost.cli.doctor.providers import Finding
from roost.core.settings.config import ResolvedConfig
from roost.features.channels.channel import Refused, Unreachable
from roost.features.channels.kind import ChannelKind, kind_of

SECONDS = 20


async def check_channels(resolved: ResolvedConfig) -> list[Finding]:
    each = (check_channel(kind_of(name), resolved) for name in resolved.config.channels.named())
    return [finding for findings in await asyncio.gather(*each) for finding in findings]


async def check_channel(
    kind: ChannelKind, resolved: ResolvedConfig, is_new: bool = False
) -> list[Finding]:
    title, settings = kind.title, kind.settings(resolved)
    if settings is None or isinstance(settings, str):
        return [Finding("fail", f"{title} is off. {settings or 'It is not configured.'}")]
    channel = kind.channel(settings)
    try:
        checked = await asyncio.wait_for(channel.check(), SECONDS)
    except (Unreachable, Refused) as error:
        return [Finding("fail", f"{title}: {error}")]
    except TimeoutError:
        return [Finding("fail", f"{title} did not answer within {SECONDS} seconds.")]
    finally:
        await channel.close()
    problems = [*checked.problems, *(() if is_new else checked.later_problems)]
    return [
        Finding("ok", f"{title} knows the bot as {checked.bot_name}."),
        *(Finding("fail", f"{title}: {problem}") for problem in problems),
        *(Finding("note", f"{title}: {note}") for note in checked.notes),
    ]
