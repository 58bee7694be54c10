"""An ASE bundle gives the frames that were written to it."""

import shutil
from pathlib import Path

import pytest
from ase.build import bulk, molecule
from ase.constraints import FixAtoms
from ase.io.bundletrajectory import BundleTrajectory

from samples import assert_same, put, rattled, read, refusal, warnings_in


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(frames):
    bundle = BundleTrajectory("d/a.bundle", "w")
    for atoms in frames:
        bundle.write(atoms)
    bundle.close()
    return frames


@pytest.fixture(autouse=True)
def folder(in_empty_folder):
    Path("d").mkdir()


@pytest.mark.parametrize("source", ["d", "d/a.bundle/metadata.json", "d.tar"])
@pytest.mark.parametrize("atoms", [bulk("Si"), molecule("H2O")])
def test_its_frames_come_back_in_order(atoms, source, caplog):
    frames = write(rattled(atoms, 12, energy=-5))
    shutil.make_archive("d", "tar", ".", "d")
    structures = read(source)
    assert_same(structures, frames)
    assert structures[11].id.endswith("d/a.bundle@11") and not warnings_in(caplog)


def test_constrained_forces_are_left_out(caplog):
    atoms = molecule("H2O")
    atoms.set_constraint(FixAtoms([0]))
    write(rattled(atoms, 2))
    assert [s.forces for s in read("d")] == [None] * 2
    assert "constraints applied" in caplog.text


def test_a_lost_or_cut_frame_is_refused():
    write(rattled(molecule("H2O"), 3))
    shutil.rmtree("d/a.bundle/F2")
    assert "frame 2: cut short" in refusal("d")
    forces = Path("d/a.bundle/F1/forces.ulm")
    put(forces, forces.read_bytes()[:-20])
    assert "frame 1: cut short" in refusal("d")
