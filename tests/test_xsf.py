"""XSF gives its forces in the unit of its dialect, and ænet's its energy."""

import ase.io
import pytest
from ase.build import bulk, molecule
from numpy.testing import assert_allclose

from samples import put, rattled, read, refusal, warnings_in

AENET = """\
# total energy = -17.5 eV

CRYSTAL
PRIMVEC
4 0 0
1 3 0
0 0 5
PRIMCOORD
2 1
C 0 0 0 0.1 0.2 0.3
O 1.25 0 0 -0.1 -0.2 -0.3
"""


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("text", [AENET, "\ufeff" + AENET.replace("\n", "\r\n").rstrip()])
def test_aenets_files_are_found_in_a_folder_and_are_in_ev(text, caplog):
    (structure,) = read(put("d/1.xsf", text).parent)
    assert (structure.energy, structure.forces[0].tolist()) == (-17.5, [0.1, 0.2, 0.3])
    assert structure.cell[1].tolist() == [1, 3, 0] and structure.pbc.all()
    assert not caplog.messages


@pytest.mark.parametrize("atoms", [bulk("Si"), molecule("H2O")])
def test_ases_files_have_their_forces_in_hartree_with_a_warning(atoms, caplog):
    frames = rattled(atoms, 3)
    ase.io.write("a.xsf", frames)
    for ours, theirs in zip(read("a.xsf"), frames, strict=True):
        assert_allclose(ours.positions, theirs.positions, atol=1e-10)
        assert_allclose(ours.forces, theirs.get_forces(), atol=1e-10)
        assert ours.pbc.tolist() == theirs.pbc.tolist()
    assert any("`units: {energy: Hartree}`" in warning for warning in warnings_in(caplog))


def test_vectors_with_no_energy_are_not_taken_for_forces_in_a_folder(caplog):
    put("d/1.xsf", AENET)
    put("d/modes.axsf", AENET.partition("\n")[2])
    assert len(read("d")) == 1 and "d/modes.axsf: not read" in caplog.text


@pytest.mark.parametrize(
    "text",
    [AENET[: AENET.index(end)] for end in ("PRIMCOORD", "O 1.25", " -0.3")]
    + [AENET.replace("CRYSTAL", "ANIMSTEPS 2\nCRYSTAL"), AENET.replace("1 3 0\n", "")],
)
def test_a_cut_file_is_refused(text):
    assert refusal(put("a.xsf", text)).startswith("a.xsf, frame ")
