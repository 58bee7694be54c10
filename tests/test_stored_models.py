"""Model folders of each released format still give what they gave when they were written.

Never change a file in stored/: add a folder for each new format.
"""

from pathlib import Path

import ase.io
import pytest

import potflow

FRAMES = sorted(Path(__file__).parent.glob("stored/format-*/*.xyz"))


@pytest.mark.parametrize("path", FRAMES, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_stored_model_predicts_as_it_did(path):
    atoms, calculator = ase.io.read(path), potflow.Calculator(path.with_suffix(""))
    energy = calculator.get_potential_energy(atoms)
    assert energy == pytest.approx(atoms.get_potential_energy(), abs=1e-4)
    assert calculator.get_forces(atoms) == pytest.approx(atoms.get_forces(), abs=1e-3)
