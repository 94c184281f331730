"""Writes the lines of a signed record, as docs/operate/record.md describes them.

A record is made again from the log at each export, so nothing here may ever hash differently.
"""

import hashlib
import json
import re
from collections import Counter
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any, NoReturn

import rfc8785

from roost.core.base import Json
from roost.identity.did import agent_signer, node_signer
from roost.identity.key import NodeKey

FORMAT = "roost-record/1"
# What signatures start with, so that one made for another purpose never passes for these.
SEAL = b"roost-record/1:"
STATEMENT = b"roost-agent/1:"
MAX_NUMBER = 2**53 - 1
# JSON lets these stand, but they break lines in some readers, or steer a terminal.
UNSAFE = re.compile("[\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
_ENCODER = json.JSONEncoder(ensure_ascii=False, sort_keys=True, separators=(",", ":"))
# The RFC differs on whole floats, exponents and huge integers, and sorts keys as UTF-16.
_ODD_NUMBER = re.compile(r"[:,\[]-?[0-9](?:[0-9]*\.0\b|[0-9.]*e|[0-9]{15})")
_SURROGATE_PAIR = re.compile("[\U00010000-\U0010ffff]")


class Chain:
    """Chains lines by their hashes. Adding one gives its canonical form, less the hash."""

    def __init__(self, head: str = "") -> None:
        self.head = head

    def add(self, line: Json) -> bytes:
        canonical = _canonical(line)
        self.head = hashlib.sha256(self.head.encode() + canonical).hexdigest()
        return canonical

    def add_header(self, session_id: str) -> bytes:
        return self.add({"kind": "header", "format": FORMAT, "sessionId": session_id})

    def add_event(self, id: int, type: str, data: str, at: float) -> bytes:
        moment = datetime.fromtimestamp(at, UTC).isoformat(timespec="milliseconds")
        line = {"kind": "event", "id": id, "type": type, "at": moment}
        try:
            return self.add(line | {"data": parse(data)})
        except ValueError:
            return self.add(line | {"data": data})  # As text, it loses nothing.

    def seal(
        self, key: NodeKey, run_id: str, namespace: str, agent_id: str, model: str | None
    ) -> str:
        """Signs a run's end, and gives the whole line, which holds all that a check needs."""
        statement = _statement(key, namespace, agent_id, model)
        canonical = self.add({"kind": "seal", "runId": run_id, "statement": statement})
        signature = agent_signer(key, namespace, agent_id, model).sign(SEAL + self.head.encode())
        return self.written(canonical, f',"signature":"{signature}"')

    def written(self, canonical: bytes, more: str = "") -> str:
        """Gives the line that was just added, as a file holds it."""
        text = UNSAFE.sub(lambda found: f"\\u{ord(found[0]):04x}", canonical[:-1].decode())
        return f'{text},"hash":"{self.head}"{more}}}\n'


def _canonical(line: Json) -> bytes:
    """Gives RFC 8785's form. Python's own encoder is far quicker, and mostly writes the same."""
    text = _ENCODER.encode(line)
    if _ODD_NUMBER.search(text) or (not text.isascii() and _SURROGATE_PAIR.search(text)):
        return rfc8785.dumps(line)
    return text.encode()


@lru_cache(maxsize=4096)
def _statement(key: NodeKey, namespace: str, agent_id: str, model: str | None) -> Json:
    node = node_signer(key)
    claim: Json = {
        "node": node.did,
        "did": agent_signer(key, namespace, agent_id, model).did,
        "namespace": namespace,
        "agentId": agent_id,
        "model": model,
    }
    return claim | {"signature": node.sign(STATEMENT + rfc8785.dumps(claim))}


def parse(text: str) -> Any:
    """Parses JSON, unless two readers could take it differently. RFC 8785 refuses huge integers."""
    return _DECODER.decode(text)


def _unique(pairs: list[tuple[str, Any]]) -> Json:
    if len(found := dict(pairs)) < len(pairs):
        [(name, _)] = Counter(name for name, _ in pairs).most_common(1)
        raise ValueError(f"the key {name[:80]!r} appears twice")
    return found


def _exact(text: str) -> float:
    # Past this, the canonical form of a float would read back as an integer that is refused.
    return number if abs(number := float(text)) <= MAX_NUMBER else _refuse(text)


def _refuse(text: str) -> NoReturn:
    raise ValueError(f"the number {text[:80]} is out of range")


_DECODER = json.JSONDecoder(object_pairs_hook=_unique, parse_float=_exact, parse_constant=_refuse)
