"""Any number of points as a small picture, in which a lone outlier stays visible."""

import struct
import zlib

import numpy as np

from potflow.structure import Floats

# The share of white, or if negative of black, from a cell with one point up to the fullest.
# Shades are opaque, because two parts that show through each other look like a third.
_SHADES = np.array([[0.42], [0.28], [0.14], [0.0], [-0.2], [-0.4]])


def density_png(places: Floats, columns: int, rows: int, colour: str) -> bytes:
    """`places` is (points, 2), from 0 to 1 rightwards and downwards. `colour` is #rrggbb."""
    right, down = places.T
    counts, _, _ = np.histogram2d(down, right, bins=(rows, columns), range=[(0, 1), (0, 1)])
    depth = np.log(np.maximum(counts, 1)) / np.log(max(counts.max(), 32))
    shades = np.where(counts, 1 + np.rint(depth * (len(_SHADES) - 1)), 0).astype(np.uint8)
    rgb = np.frombuffer(bytes.fromhex(colour[1:]), np.uint8)
    palette = rgb * (1 - np.abs(_SHADES)) + 255 * np.maximum(_SHADES, 0)
    # matplotlib writes four channels. A palette, whose first entry is clear, is far smaller.
    chunks = {
        b"IHDR": struct.pack(">IIBBBBB", columns, rows, 8, 3, 0, 0, 0),
        b"PLTE": bytes(3) + palette.astype(np.uint8).tobytes(),
        b"tRNS": bytes(1),
        b"IDAT": zlib.compress(np.pad(shades, ((0, 0), (1, 0))).tobytes(), 9),  # 0: no filter
        b"IEND": b"",
    }
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(data)) + name + data + struct.pack(">I", zlib.crc32(name + data))
        for name, data in chunks.items()
    )
