"""RuNNer's and n2p2's `input.data`."""

import gzip
import re
import zipfile

import ase.io
import numpy as np
import pytest
from ase.io.formats import ioformats
from ase.units import Bohr, Hartree

from cp2k_samples import altered, survivors, values_of
from samples import molecules, put, read, reference, refusal, tar_bytes

UNITS = {"energy": "Hartree", "length": "Bohr"}


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def frames_of(seed):
    frames = molecules(3, seed, (1, 4))
    for atoms in frames[::2]:
        atoms.cell, atoms.pbc = 8 * np.eye(3) + np.random.default_rng(seed).random((3, 3)), True
    return frames


def text_of(frames):
    def row(values):
        return " ".join(f"{value:.14e}" for value in values)

    lines = []
    for atoms in frames:
        labels = atoms.calc.results
        lines += [
            "begin set=train",
            "comment energy 1, end",
            f"energy {labels['energy'] / Hartree}",
        ]
        lines += [f"lattice {row(vector / Bohr)}" for vector in atoms.cell[atoms.pbc]]
        for atom, force in zip(atoms, labels["forces"] * Bohr / Hartree, strict=True):
            lines.append(f"atom {row(atom.position / Bohr)} {atom.symbol} 0.3 0.7 {row(force)}")
        lines += ["charge -1.0", "end"]
    return "\n".join(lines) + "\n"


def assert_same(structures, frames, within=1e-10):
    for got, atoms in zip(structures, frames, strict=True):
        assert (got.numbers == atoms.numbers).all() and (got.pbc == atoms.pbc).all()
        assert got.energy == pytest.approx(atoms.calc.results["energy"], abs=within)
        np.testing.assert_allclose(got.positions, atoms.positions, atol=within)
        np.testing.assert_allclose(got.cell, atoms.cell.array, atol=within)
        np.testing.assert_allclose(got.forces, atoms.calc.results["forces"], atol=within)


FRAMES = frames_of(0)
TEXT = text_of(FRAMES)


def test_published_file():
    first, _ = read(reference("mixed/dpdata/input.data"), units=UNITS)
    assert first.energy == pytest.approx(0.044099 * Hartree)
    assert first.cell == pytest.approx(10 * np.eye(3))
    assert first.forces[0] == pytest.approx([0.5, 0, 0], abs=1e-6)


@pytest.mark.parametrize("seed", range(3))
def test_round_trip_under_any_name(seed):
    put("set/structures", text_of(frames_of(seed)))
    got = read("set", units=UNITS)
    assert_same(got, frames_of(seed))
    assert got[0].charge == -1


def test_units_are_asked_for():
    assert "`units: {energy: Hartree, length: Bohr}`" in refusal(put("input.data", TEXT))


def test_file_as_people_save_it():
    text = re.sub(r"(?<=\d)e(?=[-+])", "D", TEXT).replace("begin", "\nBEGIN").replace(" ", "\t")
    text = "\ufeff# made by a script\r\n" + text.replace("\n", "\r\n").rstrip()
    assert_same(read(put("a.gz", gzip.compress(text.encode())), units=UNITS), FRAMES)


def test_in_archives():
    put("a.tar", tar_bytes({"input.data": TEXT}))
    with zipfile.ZipFile("b.zip", "w") as archive:
        archive.writestr("input.data", text_of(frames_of(1)))
    assert_same(
        read("a.tar", "b.zip", units=UNITS, check_energy_zeros=False), FRAMES + frames_of(1)
    )


def test_declared_columns():
    text = "begin element forces(3) spin position(3)\natom H 1 2 3 9 4 5 6\nenergy -1\nend\n"
    (got,) = read(put("input.data", text), units={"energy": "eV", "length": "Å"})
    assert (got.forces.tolist(), got.positions.tolist()) == ([[1, 2, 3]], [[4, 5, 6]])


@pytest.mark.skipif("runnerdata" not in ioformats, reason="this ASE does not write the format")
def test_file_that_ase_writes():
    frames = molecules(2)
    ase.io.write("input.data", frames, format="runnerdata")
    assert_same(read("input.data", units=UNITS), frames, 1e-5)


def test_stress_lines_are_left_out_aloud(caplog):
    text = TEXT.replace("charge", "stress 1 0 0\nstress 0 1 0\nstress 0 0 1\ncharge")
    assert [s.stress for s in read(put("input.data", text), units=UNITS)] == [None] * 3
    assert caplog.text.count("`stress` lines are not read") == 1


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("\nend\n", "\n", "has no `end`"),
        ("charge -1.0", "energy -1.0", "its only `energy`"),
        ("charge -1.0", "atm 0 0 0 H 0 0 0 0 0", "no keyword"),
        ("charge -1.0", "atom 0 0 0 H 0 0 0 0", "8 values, not 9"),
        ("charge -1.0", "atom 0 0 0 Q 0 0 0 0 0", "not an element"),
        ("charge -1.0", "atom 0 0 0 H 0 0 0 0 nan", "NaN"),
        ("charge -1.0", "lattice 1 0 0", "three `lattice` lines"),
        ("lattice", "comment", "2 `lattice` lines"),
        ("set=train", "position(2) element", "must name distinct columns"),
    ],
)
def test_bad_frame_is_refused_or_skipped(old, new, cause):
    put("input.data", TEXT.replace(old, new, 1))
    assert re.match(f"input.data, frame 0.*{cause}", refusal("input.data", units=UNITS))
    assert_same(read("input.data", units=UNITS, on_error="skip"), FRAMES[1:])


def test_cut_file_gives_only_its_ended_frames():
    assert "ends before its `end`" in refusal(put("input.data", TEXT[:-4]), units=UNITS)
    for end in range(1, len(TEXT), 7):
        got = survivors([put("input.data", TEXT[:end])], **UNITS)
        assert_same(got.values(), FRAMES[: TEXT[:end].count("\nend")])


def test_altered_byte_changes_at_most_one_value():
    rng, kept = np.random.default_rng(0), 0
    clean = [values_of(s) for s in survivors([put("input.data", TEXT)], **UNITS).values()]
    for _ in range(200):
        data = altered(TEXT, rng)
        if re.search(rb"^[#!]", data, re.MULTILINE):
            continue  # a line became a comment, and the file is a sound one with less in it
        for got in map(values_of, survivors([put("input.data", data)], **UNITS).values()):
            assert min((got != one).sum() for one in clean if len(one) == len(got)) <= 1
            kept += 1
    assert kept > 400
