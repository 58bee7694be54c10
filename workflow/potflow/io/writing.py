"""Writes structures as extended XYZ, a frame at a time.

ASE's writer is not used: it rounds positions and forces to 8 decimals, and takes only values that
it has parsed, where this passes a source's own text on.
"""

import bz2
import gzip
import lzma
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import numpy as np
from ase.data import chemical_symbols
from ase.stress import voigt_6_to_full_3x3_stress
from backports import zstd

from potflow.errors import PotflowError
from potflow.files import staged
from potflow.io.extras import Column, Extras, quoted
from potflow.structure import Floats, Structure

_NAME = re.compile(r".+\.(ext)?xyz(\.(gz|bz2|xz|zst))?", re.IGNORECASE)
_OPENERS: dict[str, Callable[..., Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": zstd.open,
}


def check_apart(path: Path, sources: Iterable[Path]) -> None:
    if path.exists() and any(path.samefile(source) for source in sources):
        raise PotflowError(
            f"{path}: is part of the source, which the output would replace. Name another file."
        )


def check_writable(path: Path, sources: Iterable[Path]) -> None:
    check_apart(path, sources)
    if path.exists() and not path.is_file():
        raise PotflowError(f"{path}: is a folder or a device. Name a file, such as out.xyz.")
    if not _NAME.fullmatch(path.name):
        raise PotflowError(
            f"{path}: the output is extended XYZ, and ASE goes by the name. End it in .xyz or "
            ".extxyz, and add .gz, .bz2, .xz or .zst to compress it."
        )


@contextmanager
def new_file(path: Path) -> Iterator[IO[str]]:
    """A stream that becomes `path` on success. A failure leaves neither it nor new folders."""
    opener, target = _OPENERS.get(path.suffix.lower(), open), path.resolve()
    new_folders = [folder for folder in target.parents if not folder.exists()]
    try:
        with staged(target) as partial, opener(partial, "wt", encoding="utf-8") as stream:
            yield stream
    except BaseException as error:
        for folder in new_folders:
            with suppress(OSError):
                folder.rmdir()
        if isinstance(error, OSError) and str(error.filename or ".partial").endswith(".partial"):
            error.filename = str(path)
        raise


def frame_text(structure: Structure, extras: Extras) -> str:
    """Each number is written with as many digits as give it back exactly."""
    species = Column("S", 1, [f"{chemical_symbols[number]:2}" for number in structure.numbers])
    columns = {"species": species, "pos": real_column(structure.positions)}
    if structure.forces is not None:
        columns["forces"] = real_column(structure.forces)
    columns |= extras.columns
    keys = {"Lattice": real_value(structure.cell)} if structure.cell.any() else {}
    keys["Properties"] = quoted(":".join(f"{n}:{c.kind}:{c.width}" for n, c in columns.items()))
    if structure.energy is not None:
        keys["energy"] = real_value(structure.energy)
    if structure.stress is not None:
        keys["stress"] = real_value(voigt_6_to_full_3x3_stress(structure.stress))
    keys["pbc"] = quoted(" ".join("T" if periodic else "F" for periodic in structure.pbc))
    comment = " ".join(f"{quoted(key)}={value}" for key, value in (keys | extras.keys).items())
    lines = map(" ".join, zip(*(column.rows for column in columns.values()), strict=True))
    return "\n".join([str(len(structure.numbers)), comment, *lines, ""])


def real_value(values: float | Floats) -> str:
    return quoted(" ".join(map(repr, np.ravel(values).tolist())))


def real_column(values: Floats) -> Column:
    """`values` is (atoms, width)."""
    rows = [" ".join(map(repr, row)) for row in values.tolist()]
    return Column("R", values.shape[1], rows)
