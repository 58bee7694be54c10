"""Reads TFRecords of serialised tensors without TensorFlow. A fault raises ValueError."""

import math
import struct
from collections.abc import Iterator
from typing import IO, Any

import google_crc32c
import numpy as np

from potflow.io.formats.npy import read_up_to

_MAX_RECORD_BYTES = 1 << 31  # protobuf's own limit
# By their numbers in TensorFlow's `DataType`.
_TYPES = {1: "<f4", 2: "<f8", 3: "<i4", 4: "u1", 5: "<i2", 6: "i1", 9: "<i8", 10: "?", 19: "<f2"}
_FIXED_BYTES = {1: 8, 5: 4}  # by protobuf's wire type


def records_of(stream: IO[bytes]) -> Iterator[bytes]:
    while header := stream.read(12):
        if len(header) < 12:
            raise ValueError("it ends within a record")
        size = int.from_bytes(header[:8], "little")
        if _checksum(header[:8]) != header[8:] or size > _MAX_RECORD_BYTES:
            raise ValueError("a record's length fails its checksum")
        record, checksum = read_up_to(stream, size), stream.read(4)
        if len(checksum) < 4:
            raise ValueError("it ends within a record")
        if _checksum(record) != checksum:
            raise ValueError("a record fails its checksum")
        yield record


def tensors_of(example: bytes) -> dict[str, Any]:
    """Of a `tf.train.Example`. A tensor of anything but real numbers is None."""
    tensors = {}
    for entry in _all(_one(example, 1), 1):
        name = _one(entry, 1).decode(errors="replace")
        tensors[name] = _tensor(_one(_one(_one(entry, 2), 1), 1))
    return tensors


def _tensor(message: bytes) -> Any:
    fields = dict(_fields(message))
    if fields.get(1) not in _TYPES:
        return None
    sizes = [dict(_fields(axis)).get(1, 0) for axis in _all(_one(message, 2), 2)]
    dtype, content = np.dtype(_TYPES[fields[1]]), fields.get(4, b"")
    well_typed = isinstance(content, bytes) and all(isinstance(size, int) for size in sizes)
    if not well_typed or len(content) != math.prod(sizes) * dtype.itemsize:
        raise ValueError("a tensor does not have the size of its shape")
    return np.frombuffer(content, dtype).reshape(sizes)


def _all(message: bytes, wanted: int) -> list[bytes]:
    return [v for number, v in _fields(message) if number == wanted and isinstance(v, bytes)]


def _one(message: bytes, wanted: int) -> bytes:
    return b"".join(_all(message, wanted))


def _fields(message: bytes) -> Iterator[tuple[int, Any]]:
    place = 0
    while place < len(message):
        tag, place = _varint(message, place)
        wire = tag & 7
        if wire in _FIXED_BYTES:
            size = _FIXED_BYTES[wire]
        elif wire in (0, 2):
            size, place = _varint(message, place)
        else:
            raise ValueError("a record is no protobuf message")
        if wire == 0:
            yield tag >> 3, size
        elif place + size > len(message):
            raise ValueError("a record is no protobuf message")
        else:
            yield tag >> 3, message[place : place + size]
            place += size


def _varint(message: bytes, place: int) -> tuple[int, int]:
    """The number, and the place after it."""
    number = 0
    for count, byte in enumerate(message[place : place + 10]):
        number |= (byte & 0x7F) << 7 * count
        if byte < 0x80:
            return number, place + count + 1
    raise ValueError("a record is no protobuf message")


def _checksum(data: bytes) -> bytes:
    crc = google_crc32c.value(data)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)
