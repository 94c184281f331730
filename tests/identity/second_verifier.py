"""The steps of docs/operate/record.md, with nothing of Roost's."""

import hashlib
import json

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
from rfc8785 import dumps as jcs

BASE58 = "123456789ABCDEFGHJKLMNPQRSTUVWXYZabcdefghijkmnopqrstuvwxyz"


def check_signature(did, message, signature):
    number = 0
    for digit in did.removeprefix("did:key:z"):
        number = number * 58 + BASE58.index(digit)
    tagged, raw = number.to_bytes(34), bytes.fromhex(signature)
    assert tagged[:2] == b"\xed\x01" and raw.hex() == signature
    Ed25519PublicKey.from_public_bytes(tagged[2:]).verify(raw, message)


def strict(pairs):
    assert len(dict(pairs)) == len(pairs)
    return dict(pairs)


def in_range(text):
    assert abs(float(text)) < 2**53
    return float(text)


def check(data, did, receipt):
    """Raises unless the record holds."""
    texts = [text for text in data.decode("utf-8-sig").split("\n") if text.strip()]
    lines = [json.loads(text, object_pairs_hook=strict, parse_float=in_range) for text in texts]
    assert lines[0]["kind"] == "header" and lines[0]["format"] == "roost-record/1"
    assert all(line["kind"] in ("event", "seal") for line in lines[1:])
    assert lines[-1]["kind"] == "seal"
    previous, nodes, agents, receipts = "", set(), set(), set()
    for line in lines:
        claimed = line.pop("hash")
        signature = line.pop("signature") if line["kind"] == "seal" else None
        previous = hashlib.sha256(previous.encode() + jcs(line)).hexdigest()
        assert claimed == previous
        if line["kind"] == "seal":
            statement = line["statement"]
            check_signature(statement["did"], b"roost-record/1:" + claimed.encode(), signature)
            signature = statement.pop("signature")
            check_signature(statement["node"], b"roost-agent/1:" + jcs(statement), signature)
            nodes.add(statement["node"])
            agents.add(statement["did"])
            receipts.add(claimed)
    assert len(nodes) == 1 and did in nodes | agents and receipt in receipts
