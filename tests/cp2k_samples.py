"""Writes CP2K's files, with the layouts of its versions."""

from dataclasses import dataclass

import numpy as np
from ase.data import atomic_numbers
from ase.geometry import cell_to_cellpar
from ase.units import Bohr, GPa, Hartree

from potflow.errors import PotflowError
from potflow.io.interpreting import interpret
from potflow.io.labels import Labels
from potflow.io.reading import parse, read_frames
from potflow.io.sources import SourceFile
from samples import put

CELL = np.array([[7.1234567, 0, 0], [0.7654321, 8.2345678, 0], [-1.1122334, 0.5566778, 9.3456789]])
CELL_HEADER = "#   Step   Time [fs]       Ax [Angstrom]       Ay [Angstrom]\n"


@dataclass
class Step:
    """In CP2K's units. `pressure` is in GPa."""

    step: int
    names: list[str]
    energy: float
    positions: np.ndarray
    forces: np.ndarray
    pressure: np.ndarray
    cell: np.ndarray
    converged: bool = True


def steps_of(numbers, seed=0, names=("O", "H", "Fe"), breathing=0.01):
    rng, size = np.random.default_rng(seed), len(names)
    return [
        Step(
            step,
            list(names),
            round(rng.normal(-140, 0.1), 10),
            (1.5 * np.arange(size)[:, None] + rng.uniform(0, 0.4, (size, 3))).round(6),
            rng.normal(0, 0.02, (size, 3)).round(8),
            ((half := rng.normal(size=(3, 3))) + half.T).round(8),
            (CELL * (1 + rng.normal() * breathing)).round(10),
        )
        for step in numbers
    ]


def xyz_text(steps, what="positions", timed=True):
    text = ""
    for one in steps:
        time = f", time = {one.step / 2:12.3f}" if timed else ""
        text += f"{len(one.names):8d}\n i = {one.step:8d}{time}, E = {one.energy:20.10f}\n"
        vectors = one.forces / 50 if what == "velocities" else getattr(one, what)
        for name, vector in zip(one.names, vectors, strict=True):
            text += f"{name:>3} {_row(vector, '20.10f')}\n"
    return text


def cell_text(steps):
    return CELL_HEADER + "".join(
        f"{s.step:8d}{s.step / 2:12.3f}{_row([*s.cell.flat, np.linalg.det(s.cell)], '20.10f')}\n"
        for s in steps
    )


def run_files(steps, project="md"):
    return {
        f"{project}-pos-1.xyz": xyz_text(steps),
        f"{project}-frc-1.xyz": xyz_text(steps, "forces"),
        f"{project}-1.cell": cell_text(steps),
    }


def put_all(files, folder="run"):
    for name, content in files.items():
        put(f"{folder}/{name}", content)
    return folder


def header_text(first, version=2023, run_type="ENERGY_FORCE", ensemble="NVT", periodic="XYZ"):
    digits = 3 if version < 8 else 6
    lines = [
        " DBCSR| Multiplication driver                 XSMM",
        f" CP2K| version string:           CP2K version {version}.1",
        " GLOBAL| Project name                           md",
        f" GLOBAL| Run type                      {run_type}",
        " CELL_TOP| Vector a [angstrom   1.000   0.000   0.000   |a| =   1.000",
    ]
    parameters = cell_to_cellpar(first.cell)
    for axis, vector, length in zip("abc", first.cell, parameters, strict=False):
        row = f"{_row(vector, '10.3f')}   |{axis}| = {length:12.{digits}f}"
        lines.append(f" CELL| Vector {axis} [angstrom]:{row}")
    angles = ("(b,c), alpha", "(a,c), beta ", "(a,b), gamma")
    for name, angle in zip(angles, parameters[3:], strict=True):
        lines.append(f" CELL| Angle {name} [degree]:   {angle:.{digits}f}")
    lines += [
        " DFT| Charge                     -1",
        f"                   - Atoms:      {len(first.names)}",
        " MODULE QUICKSTEP:  ATOMIC COORDINATES IN angstrom\n",
        "  Atom  Kind  Element     X      Y      Z     Z(eff)   Mass" + "\n" * (version < 2023),
    ]
    for atom, (name, place) in enumerate(zip(first.names, first.positions, strict=True), 1):
        number = atomic_numbers[name]
        lines.append(f"{atom:7d}{atom:5d} {name:2}{number:4d}{_row(place, '12.6f')}  6.00  15.9994")
    lines.append(f"\n POISSON| Periodicity           {periodic}")
    if run_type == "MD":
        tag = "MD| Ensemble Type" if version < 8 else "MD_PAR| Ensemble type"
        lines.append(f" {tag}           {ensemble}")
    return "\n".join(lines) + "\n"


def evaluation_text(one, version=2023):
    unit = "(a.u.):" if version < 8 else "[a.u.]:" if version < 2025 else "[hartree]"
    lines = [
        "  *** SCF run converged in    12 steps ***"
        if one.converged
        else " *** WARNING in qs_scf.F:542 :: SCF run NOT converged ***",
        f"\n ENERGY| Total FORCE_EVAL ( QS ) energy {unit}   {one.energy:.15f}\n",
    ]
    if version < 2025:
        lines += [" ATOMIC FORCES in [a.u.]\n", " # Atom   Kind   Element     X     Y     Z"]
        for atom, (name, force) in enumerate(zip(one.names, one.forces, strict=True), 1):
            lines.append(f"{atom:7d}{atom:7d}  {name:2}{_row(force, '15.8f')}")
        lines.append(f" SUM OF ATOMIC FORCES {_row([*one.forces.sum(0), 0.1], '15.8f')}\n")
    else:
        lines += [" FORCES| Atomic forces [hartree/bohr]", " FORCES|   Atom   x   y   z   |f|"]
        for atom, force in enumerate(one.forces, 1):
            lines.append(f" FORCES|{atom:7d}{_row([*force, np.linalg.norm(force)], '16.8E')}")
        lines.append(f" FORCES| Sum {_row(one.forces.sum(0), '16.8E')}\n")
    if version < 8:
        lines += [" STRESS TENSOR [GPa]\n", "       X       Y       Z"]
        lines += [f"  {a}{_row(row, '16.8f')}" for a, row in zip("XYZ", one.pressure, strict=True)]
    else:
        unit, size = ("GPa", 1) if version < 2025 else ("bar", 1e4)
        lines += [f" STRESS| Analytical stress tensor [{unit}]", " STRESS|     x     y     z"]
        for axis, row in zip("xyz", one.pressure, strict=True):
            lines.append(f" STRESS|   {axis}{_row(row * size, '20.11E')}")
        lines.append(f" STRESS| Eigenvectors and eigenvalues of the stress tensor [{unit}]")
        lines += [f" STRESS|   {axis}   0.5  0.5  0.7" for axis in "xyz"]
    return "\n".join(lines) + "\n"


def log_text(steps, version=2023, run_type="ENERGY_FORCE", **options):
    text = header_text(steps[0], version, run_type, **options)
    for one in steps:
        text += evaluation_text(one, version)
        if run_type == "MD" and one is not steps[0]:
            text += f" {'STEP NUMBER   =' if version < 8 else 'MD| Step number'}   {one.step}\n"
    return text + "  **** **** ******  **  PROGRAM ENDED AT     2024-01-22 17:03:09.366\n"


def _row(values, layout):
    return "".join(format(value, layout) for value in values)


def assert_same(structures, steps, cell_within=1e-9, stress=False):
    assert len(structures) == len(steps)
    for got, one in zip(structures, steps, strict=True):
        assert got.numbers.tolist() == [atomic_numbers[name] for name in one.names]
        np.testing.assert_allclose(got.energy, one.energy * Hartree, rtol=1e-14)
        np.testing.assert_allclose(got.positions, one.positions, atol=1e-9)
        np.testing.assert_allclose(got.forces, one.forces * Hartree / Bohr, atol=1e-6)
        np.testing.assert_allclose(got.cell, one.cell, rtol=0, atol=cell_within)
        if stress:
            voigt = one.pressure[[0, 1, 2, 1, 0, 0], [0, 1, 2, 2, 2, 1]]
            np.testing.assert_allclose(got.stress, -voigt * GPa, atol=1e-8)
        else:
            assert got.stress is None


def survivors(paths, **units):
    """What is not refused, by number. It writes nothing, so a test can try hundreds of files."""
    found, labels = {}, Labels(units=units)
    files = [SourceFile(path, str(path)) for path in paths]
    for _, frame in read_frames(files, 1, lambda name: None):
        try:
            found[frame.number] = interpret(parse(frame, labels), labels).structure
        except PotflowError:
            continue
    return found


def values_of(structure):
    parts = (structure.numbers, structure.positions, structure.cell, structure.energy)
    labels = [part for part in (structure.forces, structure.stress) if part is not None]
    return np.concatenate([np.ravel(part) for part in (*parts, *labels)])


def altered(text, rng):
    data = bytearray(text.encode())
    data[rng.integers(len(data))] = rng.choice([*b"0123456789 \n.-eE#x", rng.integers(256)])
    return bytes(data)
