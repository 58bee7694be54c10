"""Any number of points as a small picture, in which a lone outlier stays visible."""

import struct
import zlib

import numpy as np

from potflow.structure import Floats

# Of an empty cell, a cell with one point, and so on up to the fullest.
_OPACITIES = bytes([0, 105, 135, 165, 195, 225, 255])


def density_png(places: Floats, columns: int, rows: int, colour: str) -> bytes:
    """`places` is (points, 2), from 0 to 1 rightwards and downwards. `colour` is #rrggbb."""
    counts, _, _ = np.histogram2d(*places.T[::-1], bins=(rows, columns), range=[(0, 1), (0, 1)])
    depth = np.log(np.maximum(counts, 1)) / np.log(max(counts.max(), 8))
    shades = np.where(counts, 1 + np.rint(depth * (len(_OPACITIES) - 2)), 0).astype(np.uint8)
    # matplotlib writes four channels. One colour with a palette of opacities is far smaller.
    chunks = {
        b"IHDR": struct.pack(">IIBBBBB", columns, rows, 8, 3, 0, 0, 0),
        b"PLTE": bytes.fromhex(colour[1:]) * len(_OPACITIES),
        b"tRNS": _OPACITIES,
        b"IDAT": zlib.compress(np.pad(shades, ((0, 0), (1, 0))).tobytes(), 9),  # 0: no filter
        b"IEND": b"",
    }
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(data)) + name + data + struct.pack(">I", zlib.crc32(name + data))
        for name, data in chunks.items()
    )
