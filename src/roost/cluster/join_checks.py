"""Refuses a replica that does not share what all of them must."""

import hashlib
import hmac
import json
import socket
import uuid
from pathlib import Path

from pydantic.alias_generators import to_camel
from sqlalchemy import Connection, insert, select

from roost.core.errors import RoostError
from roost.core.settings.config import ResolvedConfig
from roost.engine.sessions.workspaces import FOLDERS
from roost.identity.key import NodeKey, write_private
from roost.store.tables.base import facts
from roost.store.tables.cluster import replicas

MARK = ".cluster"
TOKEN = "owner's token"
OWN_SECTIONS = {"server", "logging", "database"}


def name_of(home: Path, is_taken: bool = False) -> str:
    """Gives the replica's name, which outlasts a restart and differs for a copy of the folder."""
    path, machine = home / "replica", socket.gethostname()
    if is_taken or not path.exists():
        write_private(path, uuid.uuid4().hex + "\n")
    digest = hashlib.sha256(path.read_bytes() + bytes(home.resolve())).hexdigest()
    return f"{machine[:64]}-{digest[:8]}"


def digests(loaded: ResolvedConfig, owner_token: str, key: NodeKey) -> dict[str, str]:
    """Hashes each section as it is written, so that a new release's defaults do not count."""
    sections = loaded.config.model_dump(exclude=OWN_SECTIONS, exclude_defaults=True, warnings=False)
    agents = (found.agent for found in loaded.agents.values())
    prompts = [agent.system_prompt for agent in agents if agent.system_prompt_file]
    named = {f"`{to_camel(name)}`": section for name, section in sections.items()}
    secret = key.derive("cluster")
    return {
        name: hmac.new(secret, _written(value).encode(), "sha256").hexdigest()[:16]
        for name, value in (named | {"the prompt files": prompts, TOKEN: owner_token}).items()
    }


def differing(own: dict[str, str], theirs: dict[str, str]) -> list[str]:
    return sorted(part for part in own | theirs if own.get(part) != theirs.get(part))


def check_digests(
    connection: Connection, name: str, own: dict[str, str], silent: list[int]
) -> None:
    """Raises unless one other replica agrees. An edit reaches them one after another."""
    others = replicas.c.is_serving & (replicas.c.name != name)
    query = select(replicas).where(others, replicas.c.worker.not_in(silent))
    rows = connection.execute(query.order_by(replicas.c.worker)).all()
    if not rows or any(row.digests == own for row in rows):
        return
    other, parts = rows[0].name, differing(own, rows[0].digests)
    if TOKEN in parts:
        raise _mismatch(
            f"The replica {other} has another owner's token. Give all the same ROOST_OWNER_TOKEN, "
            "or copy the file owner-token from its ROOST_HOME."
        )
    raise _mismatch(
        f"The replica {other} has another configuration, in {', '.join(parts)}. Give this one "
        "the same. To change it, edit the file of a running replica first, or stop them all."
    )


def check_folders(connection: Connection, home: Path) -> None:
    """Marks the first replica's folders, and raises if a later one does not see those marks."""
    cluster = connection.scalar(select(facts.c.value).filter_by(name="cluster"))
    marks = [home / folder / MARK for folder in FOLDERS]
    if cluster is None:
        cluster = uuid.uuid4().hex
        connection.execute(insert(facts).values(name="cluster", value=cluster))
        for mark in marks:
            mark.parent.resolve().mkdir(mode=0o700, parents=True, exist_ok=True)
            write_private(mark, cluster + "\n")
    strangers = [m.parent.name for m in marks if not m.exists() or m.read_text().strip() != cluster]
    if strangers:
        raise _mismatch(
            f"In {home}, these are not the cluster's folders: {', '.join(strangers)}. Mount or "
            "link there the ones that the other replicas use. If those are lost, make new ones, "
            f"each with a file {MARK} that holds {cluster}."
        )


def _written(value: object) -> str:
    """Gives the value as JSON. A function or an object of agent_config.py counts by its name."""

    def named(thing: object) -> str:
        return str(getattr(thing, "__qualname__", type(thing).__qualname__))

    return json.dumps(value, sort_keys=True, default=named)


def _mismatch(message: str) -> RoostError:
    return RoostError(message, "cluster_mismatch", 409)
