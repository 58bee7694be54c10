"""A dict of arrays gives its frames, however they are stacked, or says which shapes disagree."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import potflow
from potflow.errors import PotflowError
from samples import molecules

RNG = np.random.default_rng(0)
Z, R, E, F = [8, 1, 1], 3 * RNG.random((4, 3, 3)), RNG.random(4), RNG.random((4, 3, 3))
WATER = {"numbers": Z, "positions": R, "energy": E, "forces": F}
CELL = np.array([[5.0, 0, 0], [1, 6, 0], [2, 3, 7]])


def read(given, **options):
    return list(potflow.read(given, **options))


def ragged(frames):
    return {
        "numbers": [atoms.numbers for atoms in frames],
        "positions": [atoms.positions for atoms in frames],
        "energy": [atoms.get_potential_energy() for atoms in frames],
        "forces": [atoms.get_forces() for atoms in frames],
    }


def padded(rows, filler=0):
    array = np.full((len(rows), 9, *rows[0].shape[1:]), filler, rows[0].dtype)
    for into, row in zip(array, rows, strict=True):
        into[: len(row)] = row
    return array


@pytest.mark.parametrize(
    "elements",
    [
        {"numbers": Z},
        {"numbers": [Z] * 4},
        {"symbols": ["O", "H", "H"]},
        {"symbols": "OH2"},
        {"species": [[b"O", b"H", b"H"]] * 4},
    ],
)
def test_elements_are_numbers_or_symbols_for_all_frames_or_for_each(elements):
    structures = read(WATER | {"numbers": None} | elements)
    assert [s.id for s in structures] == [f"arrays@{n}" for n in range(4)]
    for key, expected in (WATER | {"numbers": [Z] * 4}).items():
        assert_array_equal([getattr(s, key) for s in structures], expected)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("filler", [None, 0, np.nan])
def test_frames_of_different_sizes_are_ragged_or_padded(seed, filler):
    expected = ragged(molecules(5, seed))
    given = dict(expected)
    if filler is not None:
        given["numbers"] = padded(given["numbers"])
        given |= {key: padded(given[key], filler) for key in ("positions", "forces")}
    structures = read(given)
    for key, values in expected.items():
        np.testing.assert_equal([getattr(s, key) for s in structures], values)


def test_indices_of_types_are_not_taken_for_padding():
    with pytest.raises(PotflowError, match=r"arrays, frame 0: .*not indices of types"):
        read(WATER | {"numbers": [[1, 1, 0]] * 4})


def test_one_frame_needs_no_axis_of_frames():
    (only,) = read({"numbers": Z, "positions": R[0], "energy": -3.5, "forces": F[0], "cell": CELL})
    np.testing.assert_equal((only.energy, only.forces, only.cell), (-3.5, F[0], CELL))


def test_three_frames_of_three_atoms_keep_cell_pbc_forces_and_virial_apart():
    virial = np.array([np.diag([1.0, 2, 3]) * n for n in (1, 2, 3)])
    given = {key: value[:3] for key, value in WATER.items()}
    structures = read(given | {"cell": CELL, "pbc": [True, True, False], "virial": virial})
    assert_array_equal([s.cell for s in structures], [CELL] * 3)
    assert_array_equal([s.pbc for s in structures], [[True, True, False]] * 3)
    assert_array_equal([s.forces for s in structures], F[:3])
    assert_allclose(structures[1].stress, np.array([-2, -4, -6, 0, 0, 0]) / 210)


def test_a_ragged_list_shares_a_cell_and_may_lack_a_label():
    given = ragged(molecules(3)) | {"cell": [5, 6, 7], "config_type": ["a", "b", "c"]}
    given["forces"][1] = None
    structures = read(given)
    assert [s.forces is None for s in structures] == [False, True, False]
    assert [s.config_type for s in structures] == ["a", "b", "c"]
    assert_array_equal([s.cell for s in structures], [np.diag([5, 6, 7])] * 3)


def test_labels_may_have_any_keys_and_units():
    given = {"numbers": Z, "positions": R, "y": E, "dy": F}
    structures = read(given, keys={"energy": "y", "forces": "dy"}, units={"energy": "meV"})
    assert_allclose([s.energy for s in structures], E / 1000)
    assert_allclose([s.forces for s in structures], F / 1000)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"positions": None}, "Arrays found: numbers, energy, forces"),
        ({"positions": R.reshape(4, 9)}, "`positions` has shape (4, 9), not (frames, atoms, 3)"),
        ({"numbers": [8, 1]}, "`numbers` has shape (2,), not (3,) or (4, 3)"),
        ({"numbers": "water"}, "no formula"),
        ({"energy": E[:3]}, "`energy` has shape (3,), not (4,)"),
        ({"energy": 1.0}, "`energy` has shape (), not (4,)"),
        ({"forces": None, "dft_forces": F[:2]}, "`dft_forces` has shape (2, 3, 3), not (4, 3, 3)"),
        ({"cell": np.ones((2, 3, 3))}, "`cell` has shape (2, 3, 3)"),
        ({"cell": CELL, "stress": np.eye(3)}, "`stress` has shape (3, 3), not (4, 6)"),
        ({"forces": [F[0], F[1, :2]]}, "`forces` has 2 entries, but `positions` has 4 frames"),
        ({"forces": [*F[:3], F[3, :2]]}, "frame 3: `forces` has shape (2, 3), not (3, 3)"),
        ({"forces": [*F[:3], None], "energy": 1.0}, "`energy` is one value for 4 frames"),
    ],
)
def test_shapes_that_disagree_are_refused(changes, cause):
    with pytest.raises(PotflowError, match=r"^arrays") as caught:
        read(WATER | changes)
    assert cause in str(caught.value)
