"""A LAMMPS dump gives the atoms and forces that ASE reads from it."""

import ase.io
import pytest
from numpy.testing import assert_allclose

from samples import put, read, refusal

EV = {"energy": "eV"}
UPRIGHT = "pp pp ff\n-1 5\n0 6\n0 7"
TILTED = "xy xz yz pp pp pp\n-2 5.5 -1\n0 6.25 0.5\n0 7 0.25"


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def dump(box=UPRIGHT, positions="x y z"):
    return (
        f"ITEM: TIMESTEP\n0\nITEM: NUMBER OF ATOMS\n2\nITEM: BOX BOUNDS {box}\n"
        f"ITEM: ATOMS id type element {positions} fx fy fz\n"
        "2 2 O 0.3 0.2 0.1 -0.1 -0.2 -0.3\n1 1 C 0.4 0.3 0.2 0.1 0.2 0.3\n"
    )


@pytest.mark.parametrize("box", [UPRIGHT, TILTED])
@pytest.mark.parametrize("positions", ["x y z", "xu yu zu", "xs ys zs"])
def test_it_agrees_with_ase(box, positions):
    theirs = ase.io.read(put("run/a", 2 * dump(box, positions)), format="lammps-dump-text")
    _, ours = read("run", units=EV)
    assert (ours.numbers.tolist(), ours.pbc.tolist()) == ([6, 8], theirs.pbc.tolist())
    assert_allclose(ours.cell, theirs.cell.array)
    assert_allclose(ours.positions - ours.positions[0], theirs.positions - theirs.positions[0])
    assert_allclose(ours.forces, theirs.get_forces())


@pytest.mark.parametrize(("style", "size"), [("metal", 1), ("real", 0.0433641)])
def test_the_stated_style_holds_for_all_frames(style, size):
    _, last = read(put("a", f"ITEM: UNITS\n{style}\n" + 2 * dump()))
    assert last.forces[0, 0] == pytest.approx(0.1 * size)


def test_an_unstated_unit_is_asked_for():
    assert "`units: {energy: eV}`" in refusal(put("a", dump()))


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("element", "name", "dump_modify"),
        (" O ", " C ", "all its types are C"),
        ("-0.1 -0.2 -0.3", "0 0 0", "setforce"),
        ("ATOMS\n2", "ATOMS\n1", "count of atoms"),
        (" pp pp ff", "", "periodic"),
    ],
)
def test_a_doubtful_dump_is_refused(old, new, cause):
    assert cause in refusal(put("a", dump().replace(old, new)), units=EV)


def test_a_dump_cut_within_a_frame_is_refused():
    for end in range(1, len(dump()), 3):
        assert "frame 1" in refusal(put("a", dump() + dump()[:end]), units=EV)
