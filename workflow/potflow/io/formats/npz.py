"""A trajectory of one molecule as NumPy arrays, under the names of rMD17 or of MD17."""

import io
from collections.abc import Iterator
from typing import IO, Any, NamedTuple

import numpy as np
from ase.data import chemical_symbols

from potflow.errors import PotflowError
from potflow.io.labels import Labels
from potflow.structure import Structure
from potflow.units import KCAL_PER_MOL


class Names(NamedTuple):
    numbers: str
    positions: str
    energy: str
    forces: str


_LAYOUTS = (Names("nuclear_charges", "coords", "energies", "forces"), Names("z", "R", "E", "F"))
# Only the published rMD17 files have this array, and their unit is known.
_RMD17_MARK = "old_energies"


def read(stream: IO[bytes], file: str, labels: Labels) -> Iterator[Structure]:
    archive = _opened(stream, file)
    usual = next((n for n in _LAYOUTS if {n.numbers, n.positions} <= set(archive.files)), None)
    if usual is None:
        raise PotflowError(
            f"{file}: has the arrays {', '.join(archive.files)}, but potflow needs "
            "nuclear_charges and coords, or z and R. Save it under those names."
        )
    for label in labels.keys.keys() - {"energy", "forces"}:
        raise PotflowError(f"{file}: has no cell, so no {label}. Remove `{label}` from `keys`.")
    names = usual._replace(**labels.keys)
    numbers = _array(archive, file, names.numbers, (-1,))
    if not (len(numbers) and np.isin(numbers, range(1, len(chemical_symbols))).all()):
        raise PotflowError(f"{file}: `{names.numbers}` must hold atomic numbers. Save it again.")
    positions = _array(archive, file, names.positions, (-1, len(numbers), 3))
    if not len(positions):
        raise PotflowError(f"{file}: holds no frame. Remove it, or copy it again.")
    energy_size, forces_size = _sizes(archive, file, labels)
    energies = forces = None
    if labels.required or names.energy in archive.files:
        energies = energy_size * _array(archive, file, names.energy, (len(positions),))
    if names.forces in archive.files or "forces" in labels.keys:
        forces = forces_size * _array(archive, file, names.forces, positions.shape)
    for frame, own in enumerate(positions):
        yield Structure(
            id=f"{file}@{frame}",
            numbers=numbers.astype(np.uint8),
            positions=own * labels.sizes["length"],
            energy=None if energies is None else float(energies[frame]),
            forces=None if forces is None else forces[frame],
        )


def check_finite(structure: Structure) -> Structure:
    arrays = (structure.positions, structure.energy, structure.forces)
    if not all(array is None or np.isfinite(array).all() for array in arrays):
        raise PotflowError(
            f"{structure.id}: has NaN or infinity. Remove the frame, or list this id in `exclude`."
        )
    return structure


def _opened(stream: IO[bytes], file: str) -> Any:
    content = io.BytesIO(stream.read())  # a zip's directory is at its end
    try:
        return np.load(content, allow_pickle=False)
    except Exception as error:  # the zip parser raises a dozen kinds on damaged bytes
        raise PotflowError(f"{file}: not a whole npz file ({error}). Copy it again.") from None


def _array(archive: Any, file: str, name: str, shape: tuple[int, ...]) -> Any:
    """As float64. In `shape`, -1 stands for any length."""
    if name not in archive.files:
        raise PotflowError(
            f"{file}: no array `{name}`. Arrays found: {', '.join(archive.files)}. "
            "Name the label's array in `keys`."
        )
    try:
        array = archive[name].astype(np.float64)
    except MemoryError:
        raise
    except Exception as error:  # likewise for the npy parser
        raise PotflowError(f"{file}: `{name}` cannot be read ({error}). Copy it again.") from None
    if len(shape) == 1 and array.shape[1:] == (1,):
        array = array[:, 0]
    if array.ndim != len(shape) or any(
        wanted not in (-1, found) for wanted, found in zip(shape, array.shape, strict=True)
    ):
        expected = str(shape).replace("-1", "n")
        raise PotflowError(f"{file}: `{name}` has shape {array.shape}, not {expected}. Mend it.")
    return array


def _sizes(archive: Any, file: str, labels: Labels) -> tuple[float, float]:
    stated = "energy" in labels.stated_units
    if _RMD17_MARK in archive.files and not labels.stated_units:
        return KCAL_PER_MOL, KCAL_PER_MOL
    if _RMD17_MARK in archive.files:
        sizes = [labels.sizes[quantity] for quantity in ("energy", "forces", "length")]
        if not np.allclose(sizes, [KCAL_PER_MOL, KCAL_PER_MOL, 1.0]):
            raise PotflowError(
                f"{file}: rMD17 is in kcal/mol and Å, but `units` says otherwise. Remove `units`."
            )
    elif not stated:
        raise PotflowError(
            f"{file}: an npz file does not state its units. Give them, as in "
            "`units: {energy: kcal/mol}`, which is right for MD17."
        )
    return labels.sizes["energy"], labels.sizes["forces"]
