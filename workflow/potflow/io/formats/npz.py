"""A trajectory of one molecule as NumPy arrays, under the names of rMD17 or of MD17."""

import io
import math
import re
from collections.abc import Iterator
from typing import IO, Any, NamedTuple

import numpy as np
from ase.data import chemical_symbols

from potflow.errors import PotflowError
from potflow.io.labels import Labels
from potflow.io.lookalikes import looks_like
from potflow.structure import Structure
from potflow.units import KCAL_PER_MOL


class Names(NamedTuple):
    numbers: str
    positions: str
    energy: str
    forces: str


class ArrayFrame(NamedTuple):
    """It needs no parsing, and answers as a text frame does. `arrays` names all of its file's."""

    file: str
    number: int
    structure: Structure
    arrays: list[str]
    qm9_index: None = None

    @property
    def id(self) -> str:
        return self.structure.id

    @property
    def atoms(self) -> Any:
        return self.structure.numbers


_CELL_NAME = re.compile(r"lattice|cell|box|pbc", re.IGNORECASE)
_LAYOUTS = (Names("nuclear_charges", "coords", "energies", "forces"), Names("z", "R", "E", "F"))
# Only the published rMD17 files have this array, and their units are known.
_RMD17_MARK = "old_energies"
_RMD17_SIZES = {"energy": KCAL_PER_MOL, "forces": KCAL_PER_MOL, "length": 1.0}
_ZIP_END = b"PK\x05\x06"


def read(stream: IO[bytes], file: str, labels: Labels) -> Iterator[ArrayFrame]:
    archive = _opened(stream, file)
    names = _names(archive.files, file, labels)
    numbers = _array(archive, file, names.numbers, (-1,))
    if not (len(numbers) and np.isin(numbers, range(1, len(chemical_symbols))).all()):
        raise PotflowError(f"{file}: `{names.numbers}` must hold atomic numbers. Save it again.")
    positions = _array(archive, file, names.positions, (-1, len(numbers), 3))
    if not len(positions):
        raise PotflowError(f"{file}: holds no frame. Remove it, or copy it again.")
    energies = forces = None
    if names.energy in archive.files:
        energies = _array(archive, file, names.energy, (len(positions),))
        energies *= _size("energy", archive.files, file, labels)
    if names.forces in archive.files:
        forces = _array(archive, file, names.forces, positions.shape)
        forces *= _size("forces", archive.files, file, labels)
    positions *= _size("length", archive.files, file, labels)
    for frame, own in enumerate(positions):
        structure = Structure(
            id=f"{file}@{frame}",
            numbers=numbers.astype(np.uint8),
            positions=own,
            energy=None if energies is None else float(energies[frame]),
            forces=None if forces is None else forces[frame],
        )
        yield ArrayFrame(file, frame, structure, archive.files)


def check_finite(structure: Structure) -> Structure:
    arrays = (structure.positions, structure.energy, structure.forces)
    if not all(array is None or np.isfinite(array).all() for array in arrays):
        raise PotflowError(
            f"{structure.id}: has NaN or infinity. Remove the frame, or list this id in `exclude`."
        )
    return structure


def _opened(stream: IO[bytes], file: str) -> Any:
    content = stream.read()  # a zip's directory is at its end
    try:
        archive = np.load(io.BytesIO(content), allow_pickle=False)
        # The directory has no CRC, and a label whose entry is lost or garbled would seem absent.
        end = content.rindex(_ZIP_END)
        if int.from_bytes(content[end + 10 : end + 12], "little") != len(archive.files):
            raise ValueError("an array is lost")
        if damaged := archive.zip.testzip():
            raise ValueError(f"{damaged!r} is damaged")
    except MemoryError:
        raise
    except Exception as error:  # the zip parser raises a dozen kinds on damaged bytes
        raise PotflowError(f"{file}: not a whole npz file ({error}). Copy it again.") from None
    if not any(name.endswith(".npy") for name in archive.zip.namelist()):
        raise PotflowError(f"{file}: a zip archive, not an npz file. Unpack it, or pack it as tar.")
    return archive


def _names(arrays: list[str], file: str, labels: Labels) -> Names:
    found = f"Arrays found: {', '.join(arrays)}."
    usual = next((n for n in _LAYOUTS if {n.numbers, n.positions} <= set(arrays)), None)
    if usual is None:
        raise PotflowError(
            f"{file}: potflow needs the arrays nuclear_charges and coords, or z and R. {found} "
            "Save it under those names."
        )
    for name in filter(_CELL_NAME.search, arrays):
        raise PotflowError(
            f"{file}: has `{name}`, but npz is read as a molecule with no cell. "
            "Write periodic frames as extxyz, or remove that array."
        )
    for label in labels.keys.keys() - {"energy", "forces"}:
        raise PotflowError(f"{file}: has no cell, so no {label}. Remove `{label}` from `keys`.")
    names = usual._replace(**labels.keys)
    like_energy = [name for name in arrays if looks_like("energy", name)]
    forces_alone = names.forces in arrays and not like_energy
    if labels.required and names.energy not in arrays and not forces_alone:
        raise PotflowError(
            f"{file}: no array `{names.energy}`. {found} Choose one with "
            f"`keys: {{energy: {[*like_energy, 'NAME'][0]}}}` under the dataset."
        )
    return names


def _array(archive: Any, file: str, name: str, shape: tuple[int, ...]) -> Any:
    """As float64. In `shape`, -1 stands for any length."""
    try:
        array = archive[name].astype(np.float64, casting="same_kind")
    except MemoryError:
        raise
    except Exception as error:  # likewise for the npy parser
        raise PotflowError(
            f"{file}: `{name}` is not a plain array of real numbers ({error}). Save it as one."
        ) from None
    if len(shape) == 1 and array.shape[1:] == (1,):
        array = array[:, 0]
    if array.ndim != len(shape) or any(
        wanted not in (-1, found) for wanted, found in zip(shape, array.shape, strict=True)
    ):
        expected = str(shape).replace("-1", "n")
        raise PotflowError(f"{file}: `{name}` has shape {array.shape}, not {expected}. Mend it.")
    return array


def _size(quantity: str, arrays: list[str], file: str, labels: Labels) -> float:
    """What takes the file's values of `quantity` to eV and Å."""
    if _RMD17_MARK in arrays:
        size = _RMD17_SIZES[quantity]
        if quantity in labels.stated_units and not math.isclose(labels.sizes[quantity], size):
            raise PotflowError(
                f"{file}: rMD17 is in kcal/mol and Å, but `units` says otherwise. Remove `units`."
            )
        return size
    if quantity != "length" and not labels.stated_units & {"energy", quantity}:
        raise PotflowError(
            f"{file}: an npz file does not state its units. Give them, as in "
            "`units: {energy: kcal/mol}`, which is right for MD17."
        )
    return labels.sizes[quantity]
