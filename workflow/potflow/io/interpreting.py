"""From a frame as its file has it to a checked structure in eV and Å, alike for every format."""

from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from potflow.errors import PotflowError
from potflow.io.choosing import Choice, Choices, choose, find_key, setting_for, several_keys
from potflow.io.labels import Labels
from potflow.io.limits import MAX_ATOMS
from potflow.io.raw import FrameError, RawFrame, id_of
from potflow.io.values import FLAGS, Words, as_text, count_numbers, to_elements, to_floats
from potflow.structure import VOIGT, Floats, Structure

_FLAT = 1e-9  # Å³: rounding leaves a flat cell a volume below this
_NO_VIRIAL = -1e6  # what GPUMD writes in each component, for a frame that has none
_GEOMETRY_KEYS = ("properties", "lattice", "pbc")
_SHARES = "initial_charges"  # ASE's calculators take their sum for the total charge
_REMARKS = {
    "config_type": ("config_type",),
    "charge": ("charge", "total_charge", "tot_charge"),
    "converged": ("scf_converged", "converged", "electronic_converged", "is_converged"),
}


class Reading(NamedTuple):
    structure: Structure
    choices: Choices


def interpret(frame: RawFrame, labels: Labels) -> Reading:
    """A FrameError is the frame's fault. Any other refusal is the config's, or asks for one."""
    try:
        cell, pbc = _box(frame)
    except ValueError as error:
        raise _bad(frame, error) from None
    try:
        given = _given_cell(frame, labels) if not cell.any() else None
        has_volume = abs(_volume(cell if given is None else given)) > _FLAT
        choices = choose(frame, labels, has_volume)
    except ValueError as error:
        raise PotflowError(f"{frame.where}: {error}.") from None
    if given is None:
        cell = cell * choices.length.size
    else:
        cell, pbc = given, np.array(given.any(axis=1))
    try:
        structure = _structure(frame, choices, cell, pbc)
    except ValueError as error:
        raise _bad(frame, error) from None
    if labels.required and not any(choice.key for choice in choices.labels):
        raise no_energy(frame, choices, labels)
    return Reading(structure, choices)


def is_converged(frame: RawFrame) -> bool:
    if key := _remarks(tuple(frame.info)).get("converged"):
        return (
            FLAGS.get(as_text(frame.info[key]).strip().lower().encode(), True) and frame.converged
        )
    return frame.converged


def has_zeroed_forces(frame: RawFrame, structure: Structure) -> bool:
    """Whether its forces were saved with its constraints applied, which ASE does by default."""
    mask, forces = frame.arrays.get("move_mask"), structure.forces
    if forces is None or not isinstance(mask, Words) or mask.width not in (1, 3):
        return False
    free = np.array([FLAGS.get(word.lower(), True) for word in mask.words]).reshape(-1, mask.width)
    fixed = ~np.broadcast_to(free, forces.shape)
    return bool(fixed.any() and not forces[fixed].any() and np.abs(forces.sum(axis=0)).max() > 1e-4)


def no_energy(frame: RawFrame, choices: Choices, labels: Labels) -> PotflowError:
    """The refusal for a frame that gave no energy, and should have."""
    if "energy" in labels.ignore:
        return FrameError(f"{frame.where}: has no forces or stress, and its energy is ignored.")
    if choices.energy.why == "several":
        return PotflowError(f"{frame.where}: {several_keys('energy', choices.energy.others)}.")
    if frame.why_unlabelled and not choices.energy.others:
        return _bad(frame, f"no energy, as {frame.why_unlabelled}")
    cause = f"no key `{labels.keys['energy']}`" if "energy" in labels.keys else "no energy"
    keys = [key for key in frame.info if key.lower() not in _GEOMETRY_KEYS]
    if not keys:
        remedy = "Add `energy=VALUE` to its second line" if "xyz" in choices.format else "Label it"
        return _bad(frame, f"{cause}. {remedy}")
    setting = setting_for("energy", [*choices.energy.others, "NAME"][0])
    # Beside a key that may be the energy, the fault is not the frame's, and must not be skipped.
    return (PotflowError if choices.energy.others else FrameError)(
        f"{frame.where}: {cause}. Keys found: {', '.join(keys)}. "
        f"Choose one with {setting} under the dataset."
    )


def _bad(frame: RawFrame, cause: object) -> FrameError:
    return FrameError(f"{frame.where}: {cause}, or list `{id_of(frame)}` in `exclude`.")


def _structure(
    frame: RawFrame, choices: Choices, cell: Floats, pbc: NDArray[np.bool_]
) -> Structure:
    if not 0 < frame.size <= MAX_ATOMS:
        raise ValueError(f"has {frame.size:,} atoms, not 1 to {MAX_ATOMS:,}. Remove the frame")
    if pbc.any() and np.linalg.matrix_rank(cell[pbc], tol=1e-6) < pbc.sum():
        raise ValueError(
            "it is periodic, but its cell lacks an independent vector for each periodic "
            "direction. Give the cell or mend `pbc`"
        )
    vectors = (3 * frame.size,)
    positions = _finite(frame.positions, "`pos`", vectors, choices.length.size).reshape(-1, 3)
    structure = Structure(id_of(frame), to_elements(frame.numbers), positions, cell, pbc)
    if key := choices.energy.key:
        if frame.dialect.by_level and np.isnan(to_floats(frame.info[key], f"`{key}`")).any():
            raise ValueError(
                f"`{key}` was not computed for it (NaN). "
                "Set `on_error: skip` to take only the frames that have it"
            )
        structure.energy = float(_label(frame.info, choices.energy, (1,))[0])
    if choices.forces.key:
        structure.forces = _label(frame.arrays, choices.forces, vectors).reshape(-1, 3)
    if choices.stress.key:
        structure.stress = _stress(frame, choices.stress, abs(_volume(cell)))
    remarks = _remarks(tuple(frame.info))
    if key := remarks.get("config_type"):
        structure.config_type = as_text(frame.info[key])
    with suppress(ValueError):  # no label, and so no reason to refuse a frame
        if (key := remarks.get("charge")) and count_numbers(frame.info[key]) == 1:
            structure.charge = float(_finite(frame.info[key], key, (1,))[0])
        elif (shares := frame.arrays.get(_SHARES, frame.info.get(_SHARES))) is not None:
            structure.charge = float(_finite(shares, _SHARES, (frame.size,)).sum())
    return structure


@lru_cache(maxsize=256)
def _remarks(keys: tuple[str, ...]) -> dict[str, str | None]:
    lower = {key.lower(): key for key in reversed(keys)}
    found = {what: find_key(lower, *names) for what, names in _REMARKS.items()}
    return {what: lower[key] for what, key in found.items() if key}


def _finite(value: Any, what: str, sizes: tuple[int, ...], factor: float = 1.0) -> Floats:
    values = to_floats(value, what)
    if len(values) not in sizes:
        raise ValueError(
            f"{what} has {len(values)} values, not {' or '.join(map(str, sizes))}. "
            "Write decimals with a point, and put quotes around a list"
        )
    # Near enough to infinity, a value would become it in another unit, or when squared.
    if not np.abs(values).max() < 1e100:
        raise ValueError(f"NaN or infinity in {what}. Remove the frame")
    return values * factor


def _label(values: Mapping[str, Any], choice: Choice, sizes: tuple[int, ...]) -> Floats:
    assert choice.key and choice.scale
    return _finite(values[choice.key], f"`{choice.key}`", sizes, choice.sign * choice.scale.size)


def _stress(frame: RawFrame, choice: Choice, volume: float) -> Floats | None:
    assert choice.scale
    values = _label(frame.info, choice, (6, 9))
    if (values == _NO_VIRIAL * choice.scale.size).all():
        return None
    if len(values) == 9:
        matrix = values.reshape(3, 3)
        values = ((matrix + matrix.T) / 2)[VOIGT]
    return -values / volume if choice.scale.quantity == "virial" else values


def _volume(cell: Floats) -> float:
    return float(np.linalg.det(cell)) if cell.any() else 0.0


def _box(frame: RawFrame) -> tuple[Floats, NDArray[np.bool_]]:
    if frame.cell is None:
        cell = np.zeros((3, 3))
    else:
        cell = _finite(frame.cell, "the cell", (9,)).reshape(3, 3)
    return cell, np.full(3, cell.any() if frame.pbc is None else frame.pbc, dtype=bool)


def _given_cell(frame: RawFrame, labels: Labels) -> Floats | None:
    """For a frame that has none."""
    if labels.cell is not None:
        return np.reshape(labels.cell, (3, 3))
    if frame.dialect.needs_cell:
        raise ValueError(
            "the run wrote no cell. Give it in Å, as in `cell: [12.4, 12.4, 12.4]`, or give "
            "`cell: none` if it is not periodic"
        )
    return None
