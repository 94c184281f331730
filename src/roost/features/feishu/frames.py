"""Reads and writes the long connection's frames, each of which is one protobuf message."""

from collections.abc import Iterator
from io import BytesIO
from typing import NamedTuple

# The numbers of a frame's fields, and of a header's.
SEQUENCE, LOG, SERVICE, METHOD, HEADER, PAYLOAD = 1, 2, 3, 4, 5, 8
KEY, VALUE = 1, 2
CONTROL, DATA = 0, 1
VARINT, BYTES = 0, 2
Field = tuple[int, int | bytes]


class Frame(NamedTuple):
    headers: dict[str, str]
    payload: bytes
    others: dict[int, int | bytes]
    """An acknowledgement has to repeat them."""

    @classmethod
    def ping(cls, service: int) -> "Frame":
        return cls({"type": "ping"}, b"", {SEQUENCE: 0, LOG: 0, SERVICE: service, METHOD: CONTROL})

    @classmethod
    def decode(cls, data: bytes) -> "Frame":
        """Raises ValueError if it is no frame."""
        headers, payload, others = {}, b"", {}
        for number, value in _read(data):
            if number == HEADER and isinstance(value, bytes):
                texts = {n: one.decode() for n, one in _read(value) if isinstance(one, bytes)}
                headers[texts.get(KEY, "")] = texts.get(VALUE, "")
            elif number == PAYLOAD and isinstance(value, bytes):
                payload = value
            else:
                others[number] = value
        return cls(headers, payload, others)

    def encode(self) -> bytes:
        headers = [
            (HEADER, _write((KEY, key.encode()), (VALUE, value.encode())))
            for key, value in self.headers.items()
        ]
        return _write(*self.others.items(), *headers, (PAYLOAD, self.payload))

    @property
    def is_data(self) -> bool:
        return self.others.get(METHOD) == DATA


def _read(data: bytes) -> Iterator[Field]:
    stream = BytesIO(data)
    while stream.tell() < len(data):
        number, kind = divmod(_read_varint(stream), 8)
        value = _read_varint(stream)
        if kind == VARINT:
            yield number, value
        elif kind == BYTES and value <= len(data) - stream.tell():
            yield number, stream.read(value)
        else:
            raise ValueError("A field is cut short, or of an unknown type.")


def _read_varint(stream: BytesIO) -> int:
    value = shift = 0
    while byte := stream.read(1):
        value |= (byte[0] & 0x7F) << shift
        if byte[0] < 0x80:
            return value
        shift += 7
    raise ValueError("A number is cut short.")


def _write(*fields: Field) -> bytes:
    data = b""
    for number, value in fields:
        if isinstance(value, int):
            data += _varint(number * 8 + VARINT) + _varint(value)
        else:
            data += _varint(number * 8 + BYTES) + _varint(len(value)) + value
    return data


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + _varint(value >> 7)
