"""Logs of two steps in the layouts of several codes, with only the lines that matter."""

import numpy as np
from ase import Atoms
from ase.units import Bohr, GPa, Hartree, Rydberg

from samples import labelled


def _frame(number):
    rng = np.random.default_rng(number)
    atoms = Atoms("OH2", cell=6 * np.eye(3) + rng.normal(0, 0.3, (3, 3)), pbc=True)
    atoms.set_scaled_positions(rng.random((3, 3)))
    forces, stress = rng.normal(size=(3, 3)), rng.normal(0, 0.01, 6)
    return labelled(atoms, energy=-400.0 - number, forces=forces, stress=stress)


STEPS = [_frame(0), _frame(1)]


def rows(form, values, names="OHH"):
    """`form` has {n}, {s} and {z} for the number, symbol and atomic number, and {v}."""
    return "".join(
        form.format(n=n + 1, s=names[n], z=(8, 1, 1)[n], v="".join(f"{x:15.9f}" for x in row))
        + "\n"
        for n, row in enumerate(values)
    )


def _each(step):
    for number, a in enumerate(STEPS):
        yield step(number, a, a.get_potential_energy(), a.get_forces(), a.get_stress(voigt=False))


def espresso(mark=""):
    def step(number, atoms, energy, forces, stress):
        if number == 0:
            text = "     crystal axes: (cart. coord. in units of alat)\n"
            text += rows("  a({n}) = ({v} )", atoms.cell / (10 * Bohr))
            text += "     site n.     atom                  positions (alat units)\n"
            text += rows("  {n}  {s}{n}  tau( {n}) = ({v} )", atoms.positions / (10 * Bohr))
        else:
            text = "     new unit-cell volume = 1.0\nCELL_PARAMETERS (bohr)\n"
            text += rows("{v}", atoms.cell / Bohr) + "\nATOMIC_POSITIONS (crystal)\n"
            text += rows("{s}{n} {v}  0 0 0", atoms.get_scaled_positions())
        return (
            f"{text}\n!    total energy              = {energy / Rydberg:.8f} Ry\n{mark * number}\n"
            "     Forces acting on atoms (cartesian axes, Ry/au):\n\n"
            + rows("     atom {n} type 1   force = {v}", forces * Bohr / Rydberg)
            + "\n          total   stress  (Ry/bohr**3)     (kbar)     P= 0.0\n"
            + rows("{v} 0.0 0.0 0.0", -stress * Bohr**3 / Rydberg)
        )

    head = "     Program PWSCF v.7.2\n     number of atoms/cell = 3\n     celldm(1)= 10.0\n"
    return head + "".join(_each(step)) + "   JOB DONE.\n"


def aims(mark=""):
    def step(number, atoms, energy, forces, stress):
        if number == 0:
            text = "  | Unit cell:\n" + rows("  | {v}", atoms.cell) + "  | Atomic structure:\n  |\n"
            text += rows("  | {n}: Species {s} {v}", atoms.positions)
        else:
            text = "  Updated atomic structure:\n  x y z\n" + rows("lattice_vector {v}", atoms.cell)
            text += "\n" + rows("   atom {v} {s}", atoms.positions)
        return (
            f"{text}  Begin self-consistency loop: Initialization.\n{mark * number}\n"
            "  | Total energy uncorrected      : -1.0 eV\n"
            "  | Total energy corrected        : -2.0 eV\n"
            f"  | Electronic free energy        : {energy} eV\n  Total atomic forces [eV/Ang]:\n"
            + rows("  | {n} {v}", forces)
            + "  |   Analytical stress tensor - Symmetrized |\n"
            + "  |\n" * 4
            + rows("  | {s} {v} |", stress, "xyz")
        )

    head = "  Invoking FHI-aims ...\n  | Number of atoms   : 3\n"
    return head + "".join(_each(step)) + "  Have a nice day.\n"


def castep(mark=""):
    def step(number, atoms, energy, forces, stress):
        return (
            "  Real Lattice(A)   Reciprocal Lattice(1/A)\n"
            + rows("{v} 0.0 0.0 0.0", atoms.cell)
            + "  x  Element    Atom        Fractional coordinates of atoms  x\n  x\n  x\n"
            + rows("  x {s} {n} {v} x", atoms.get_scaled_positions())
            + f"{mark * number}\nFinal energy, E = -1.0 eV\nFinal free energy (E-TS) = -2.0 eV\n"
            + f"Dispersion corrected final free energy* (Ecor.-TS) = {energy} eV\n"
            + " ***** Forces *****\n *\n * Cartesian components (eV/A) *\n *\n *\n *\n"
            + rows(" * {s} {n} {v} *", forces)
            + " ***** Stress Tensor *****\n *\n * Cartesian components (GPa) *\n *\n *\n *\n"
            + rows(" * {s} {v} *", stress / GPa, "xyz")
        )

    head = " |  CCC   AA    SSS  TTTTT  EEEEE  PPPP  |\n Total number of ions in cell = 3\n"
    return head + "".join(_each(step)) + "Total time          = 1.0 s\n"


def gaussian(mark=""):
    def step(number, atoms, energy, forces, stress):
        rule, turned = " " + "-" * 69 + "\n", atoms.positions[:, [1, 2, 0]]
        text = "".join(
            f"   {name} orientation:\n{rule} Center\n Number\n{rule}"
            + rows("  {n} {z} 0 {v}", positions)
            + rule
            for name, positions in (("Input", atoms.positions), ("Standard", turned))
        )
        return (
            f"{text}{mark * number}\n SCF Done:  E(RHF) =  -1.0  A.U. after 8 cycles\n"
            f" E2 =    -0.1D+00 EUMP2 =    {energy / Hartree:.12f}D+00\n"
            f" Center     Atomic       Forces (Hartrees/Bohr)\n Number\n{rule}"
            + rows("  {n} {z} {v}", forces * Bohr / Hartree)
            + rule
        )

    return " Entering Gaussian System\n" + "".join(_each(step)) + " Normal termination of G16\n"


def orca(mark=""):
    def step(number, atoms, energy, forces, stress):
        return (
            "CARTESIAN COORDINATES (ANGSTROEM)\n-----\n"
            + rows("  {s} {v}", atoms.positions)
            + f"\n{mark * number}\nFINAL SINGLE POINT ENERGY {energy / Hartree:.12f}\n"
            + "CARTESIAN GRADIENT\n-----\n\n"
            + rows("  {n} {s} : {v}", -forces * Bohr / Hartree)
            + "\n"
        )

    return "  * O   R   C   A *\n" + "".join(_each(step)) + " ****ORCA TERMINATED NORMALLY****\n"


def nwchem(mark=""):
    def step(number, atoms, energy, forces, stress):
        return (
            " Output coordinates in angstroms (scale by  1.889725989 to convert to a.u.)\n"
            "\n No.\n -\n"
            + rows("  {n} {s} 1.0 {v}", atoms.positions)
            + f"\n{mark * number}\n   Total DFT energy = {energy / Hartree:.12f}\n"
            + "   DFT ENERGY GRADIENTS\n\n atom coordinates gradient\n x y z x y z\n"
            + rows("  {n} {s} {v}", np.hstack([atoms.positions / Bohr, -forces * Bohr / Hartree]))
            + "\n   Total DFT energy = -1.0\n"
        )

    head = " Northwest Computational Chemistry Package\n"
    return head + "".join(_each(step)) + " Total times  cpu: 1.0s\n"


def gpaw(mark=""):
    def step(number, atoms, energy, forces, stress):
        return (
            "Positions:\n"
            + rows("  {n} {s} {v} ( 0.0, 0.0, 0.0)", atoms.positions)
            + "\nUnit cell:\n  periodic x y z points spacing\n"
            + rows("  {n}. axis: yes {v} 28 0.2", atoms.cell)
            + f"\n{mark * number}\nFree energy: {energy}\nExtrapolated: -1.0\n\nForces in eV/Ang:\n"
            + rows("  {n} {s} {v}", forces)
            + "\nStress tensor:\n"
            + rows("{v}", stress)
        )

    return "  ___ ___ ___ _ _ _\n" + "".join(_each(step)) + "Timing:      incl.     excl.\n"


def abinit(mark=""):
    def step(number, atoms, energy, forces, stress):
        lengths = atoms.cell.lengths()
        variables = {
            "acell": [lengths / Bohr],
            "etotal": [[energy / Hartree]],
            "fcart": forces * Bohr / Hartree,
            "rprim": atoms.cell / lengths[:, None],
            "strten": np.reshape(atoms.get_stress() * Bohr**3 / Hartree, (2, 3)),
            "xcart": atoms.positions / Bohr,
        }
        return "".join(f"  {name}{number + 1} {rows('{v}', v)}" for name, v in variables.items())

    return (
        f".Version 9.10.3 of ABINIT\n== DATASET  1 ==\n== DATASET  2 ==\n{mark}\n"
        " -outvars: echo values of variables after computation  --------\n"
        "  natom 3\n  ntypat 2\n  typat 2 1 1\n  znucl 1.0 8.0\n"
        + "".join(_each(step))
        + f"\n{'=' * 80}\n Calculation completed.\n"
    )


# With what each prints in a step that did not converge.
CODES = {
    espresso: "     convergence NOT achieved after 100 iterations: stopping",
    aims: "  WARNING! SELF-CONSISTENCY CYCLE DID NOT CONVERGE",
    castep: "*Warning* max. SCF cycles performed but system has not reached the groundstate.",
    gaussian: " >>>>>>>>>> Convergence criterion not met.",
    orca: "  *    SCF NOT CONVERGED AFTER 125 CYCLES   *",
    nwchem: " Calculation failed to converge",
    gpaw: "Did not converge!",
    abinit: "  nstep=   30 was not enough SCF cycles to converge;",
}
