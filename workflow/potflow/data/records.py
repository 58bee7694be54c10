"""Writes and checks TFRecords of `tf.train.Example`, without importing TensorFlow.

Every feature is one byte string: a little-endian array, empty where the label is missing.
"""

import struct
from functools import lru_cache

import google_crc32c
import numpy as np

from potflow.data.neighbours import Pairs
from potflow.structure import Structure

FEATURES = {
    "numbers": "u1",
    "positions": "<f8",
    "cell": "<f8",
    "pbc": "u1",
    "pairs": "<i4",
    "shifts": "<i4",
    "energy": "<f8",
    "forces": "<f8",
    "stress": "<f8",
    "config_type": "u1",
    "id": "u1",
}
_HEADER_BYTES = 12
_FOOTER_BYTES = 4
_FIELD_1, _FIELD_2 = b"\x0a", b"\x12"  # protobuf tags of length-delimited fields


def features_of(structure: Structure, pairs: Pairs) -> list[bytes]:
    """The value of each of FEATURES, in order."""
    arrays = (
        structure.numbers,
        structure.positions,
        structure.cell,
        structure.pbc,
        pairs.atoms,
        pairs.shifts if structure.pbc.any() else None,
        structure.energy,
        structure.forces,
        structure.stress,
    )
    values = [
        b"" if array is None else np.asarray(array, dtype).tobytes()
        for array, dtype in zip(arrays, FEATURES.values(), strict=False)
    ]
    return [*values, structure.config_type.encode(), structure.id.encode()]


def encode_record(values: list[bytes]) -> tuple[bytes, list[int]]:
    """The framed record, and the offset in it at which each value starts."""
    pieces: list[bytes] = []
    starts, size = [], 0
    for name, value in zip(FEATURES, values, strict=True):
        prefix = _entry_prefix(name, len(value))
        pieces += (prefix, value)
        starts.append(size + len(prefix))
        size += len(prefix) + len(value)
    opening = _FIELD_1 + _varint(size)
    example = b"".join([opening, *pieces])
    length = struct.pack("<Q", len(example))
    record = b"".join([length, _checksum(length), example, _checksum(example)])
    return record, [_HEADER_BYTES + len(opening) + start for start in starts]


def is_intact(record: bytes) -> bool:
    return _checksum(record[_HEADER_BYTES:-_FOOTER_BYTES]) == record[-_FOOTER_BYTES:]


@lru_cache(maxsize=1 << 14)
def _entry_prefix(name: str, size: int) -> bytes:
    """What precedes a value in `Features.feature[name].bytes_list.value[0]`."""
    prefix = b""
    for tag in (_FIELD_1, _FIELD_1, _FIELD_2):
        prefix = tag + _varint(len(prefix) + size) + prefix
    prefix = _FIELD_1 + _varint(len(name)) + name.encode() + prefix
    return _FIELD_1 + _varint(len(prefix) + size) + prefix


def _varint(number: int) -> bytes:
    digits = bytearray()
    while number > 0x7F:
        digits.append(number & 0x7F | 0x80)
        number >>= 7
    digits.append(number)
    return bytes(digits)


def _checksum(data: bytes) -> bytes:
    """TFRecord's masked CRC-32C."""
    crc = google_crc32c.value(data)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)
