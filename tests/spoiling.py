"""Packs and spoils the files of a binary format, and reads them with nothing written to disk."""

import bz2
import gzip
import io
import zipfile
from pathlib import Path

import numpy as np

from potflow.errors import PotflowError
from potflow.io.interpreting import interpret
from potflow.io.labels import Labels
from potflow.io.reading import parse, read_frames
from potflow.io.sources import SourceFile
from samples import put, tar_bytes

PACKINGS = ("folder", "compressed", "tar", "zip")


def packed(files, how):
    """The source that holds `files`, which maps names to bytes."""
    if how == "tar":
        return put("all.tar.gz", gzip.compress(tar_bytes(dict(reversed(files.items())))))
    if how == "zip":
        buffer = io.BytesIO()
        with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, content in files.items():
                archive.writestr(name, content)
        return put("all.zip", buffer.getvalue())
    for name, content in files.items():
        if how == "compressed":
            name, content = f"{name}.bz2", bz2.compress(content)
        put(f"my data [1]/{name}", content)
    return Path("my data [1]")


def structures_of(*paths, labels=None):
    labels = labels or Labels()
    frames = read_frames([SourceFile(Path(path), str(path)) for path in paths], 1, print)
    return [interpret(parse(frame, labels), labels).structure for _, frame in frames]


def values_or_none(*paths):
    """None stands for a refusal. Any other exception is let through."""
    try:
        structures = structures_of(*paths)
    except PotflowError:
        return None
    return [(s.numbers, s.positions, s.cell, s.energy, s.forces, s.stress) for s in structures]


def cuts(whole, count, seed=0):
    sizes = np.random.default_rng(seed).permutation(len(whole))[:count]
    return (whole[:size] for size in sizes)


def alterations(whole, count, seed=0):
    rng = np.random.default_rng(seed)
    for place in rng.integers(len(whole), size=count):
        changed = bytearray(whole)
        changed[place] ^= int(rng.integers(1, 256))
        yield bytes(changed)
