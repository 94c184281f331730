"""Checks an exported record, with nothing but its lines."""

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import rfc8785
from cryptography.exceptions import InvalidSignature

from roost.core.base import Json
from roost.core.errors import RoostError
from roost.identity.did import public_key
from roost.identity.record import FORMAT, SEAL, STATEMENT, Chain, parse

MAX_LINE = 2**28


class BadRecord(RoostError):
    def __init__(self, message: str) -> None:
        super().__init__(message, "bad_record")


@dataclass
class Verified:
    session_id: str = ""
    node: str = ""
    statements: dict[bytes, Json] = field(default_factory=dict)
    """Holds one statement for each signer, by its canonical form."""
    runs: int = 0
    events: int = 0
    head: str = ""
    runs_at_receipt: int | None = None
    passed: list[tuple[str, Any]] = field(default_factory=list)
    """Holds the data of each `passed` event of a workflow, after its run's id."""


def verify(lines: Iterable[str], did: str | None = None, receipt: str | None = None) -> Verified:
    if did is not None:
        try:
            public_key(did)
        except ValueError as error:
            raise RoostError(f"{error}.") from None
    if receipt is not None and not _is_hex(receipt, 32):
        raise RoostError("A receipt is 64 hex digits: the `receipt` of a run that has ended.")
    checker = _RecordChecker(receipt)
    for number, text in enumerate(lines, 1):
        try:
            checker.read(number, text)
        except (ValueError, RecursionError) as error:
            raise BadRecord(f"Line {number}: {_cause(error)}.") from None
    found = checker.found
    if not found.runs and not found.events:
        raise BadRecord("The file holds no run, so nothing in it is signed.")
    if checker.unsigned_from:
        raise BadRecord(
            f"Line {checker.unsigned_from}: no seal follows, so the lines from here on are not "
            "signed. The file was cut short or added to."
        )
    # An agent signs its statement too, and so vouches for the node, which vouches for the others.
    if did and did not in (found.node, *(each["did"] for each in found.statements.values())):
        raise BadRecord(f"The record is not signed by {did}. It names the node {found.node}.")
    if receipt and found.runs_at_receipt is None:
        raise BadRecord(
            "No run in the file has this receipt. The file was cut short or rewritten, "
            "was exported before that run ended, or is of another session."
        )
    return found


class _RecordChecker:
    """Checks a record line by line, and raises ValueError with what is wrong."""

    def __init__(self, receipt: str | None) -> None:
        self.found = Verified()
        self.unsigned_from: int | None = None
        self._receipt = receipt
        self._chain = Chain()
        self._passed: list[Any] = []

    def read(self, number: int, text: str) -> None:
        if len(text) > MAX_LINE:
            raise ValueError(f"it is longer than {MAX_LINE:,} characters")
        if not text.encode().strip():
            return
        line = parse(text)
        kind = line.get("kind") if isinstance(line, dict) else None
        if not self._chain.head:
            self._read_header(kind, line)
        elif kind == "event":
            self._link(line, "it was changed, or a line was removed, added or moved here")
            self.found.events += 1
            if line.get("type") == "passed":
                self._passed.append(line.get("data"))
        elif kind == "seal":
            return self._read_seal(number, line)
        elif kind == "header":
            raise ValueError("another record starts here, and a file holds only one")
        else:
            raise ValueError("it is neither an event nor a seal")
        self.unsigned_from = self.unsigned_from or number

    def _read_header(self, kind: Any, line: Any) -> None:
        if kind != "header":
            raise ValueError("it is not the header that a record starts with")
        if (format := _text(line, "format")) != FORMAT:
            raise ValueError(f"its format is {format[:80]!r}, and this Roost reads {FORMAT}")
        self.found.session_id = _text(line, "sessionId")
        self._link(line, "it was changed")

    def _read_seal(self, number: int, line: Json) -> None:
        found, signature = self.found, line.pop("signature", None)
        lines = f"lines {self.unsigned_from or number} to {number}"
        self._link(line, f"{lines} are not what was signed")
        signer = self._read_statement(line.get("statement"))
        if not _is_signed(signer, SEAL + self._chain.head.encode(), signature):
            raise ValueError(f"its signature is not the agent's for {lines}")
        found.runs += 1
        found.passed += [(str(line.get("runId")), data) for data in self._passed]
        self._passed = []
        found.head, self.unsigned_from = self._chain.head, None
        if found.head == self._receipt:
            found.runs_at_receipt = found.runs

    def _read_statement(self, statement: Any) -> str:
        """Checks a statement, and gives the agent's DID."""
        if not isinstance(statement, dict):
            raise ValueError("it has no statement")
        found, canonical = self.found, rfc8785.dumps(statement)
        if canonical not in found.statements:
            node, signature = _text(statement, "node"), statement.pop("signature", None)
            if not _is_signed(node, STATEMENT + rfc8785.dumps(statement), signature):
                raise ValueError("its statement is not signed by the node that it names")
            if found.node not in ("", node):
                raise ValueError(f"its node is {node}, but that of earlier runs is {found.node}")
            found.node, found.statements[canonical] = node, statement
        return _text(statement, "did")

    def _link(self, line: Json, cause: str) -> None:
        claimed = line.pop("hash", None)
        self._chain.add(line)
        if claimed != self._chain.head:
            raise ValueError(f"its hash does not match: {cause}")


def _text(line: Json, name: str) -> str:
    if not isinstance(value := line.get(name), str):
        raise ValueError(f"it has no {name}")
    return value


def _is_hex(value: object, size: int) -> bool:
    return isinstance(value, str) and bool(re.fullmatch(f"[0-9a-f]{{{2 * size}}}", value))


def _is_signed(did: str, message: bytes, signature: Any) -> bool:
    if not _is_hex(signature, 64):
        return False
    try:
        public_key(did).verify(bytes.fromhex(signature), message)
    except InvalidSignature:
        return False
    return True


def _cause(error: Exception) -> str:
    match error:
        case UnicodeError():
            return "it is not UTF-8 text. Save the file as UTF-8, or export it again"
        case json.JSONDecodeError():
            return f"it is not one whole JSON value ({error.msg}, at column {error.pos + 1})"
        case RecursionError():
            return "it is nested too deeply"
    return str(error)[:300]
