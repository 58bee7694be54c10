"""OUTCAR and vasprun.xml, written here in VASP's layout and checked against ASE's readers."""

import logging
import shutil

import ase.io
import numpy as np
import pytest
from ase import Atoms, units

from format_checks import check_damage, check_packings, structures_of
from samples import labelled, put, read, reference, refusal

POTCARS = ("PAW_PBE Ti_sv 26Sep2005", "PAW_PBE H1.25 07Sep2000", "PAW_PBE Ti_pv 07Sep2000")
KBAR = 0.1 * units.GPa


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(symbols="TiH2Ti"):
    rng, frames = np.random.default_rng(0), []
    for number in range(3):
        atoms = Atoms(symbols, cell=6 * np.eye(3) + rng.normal(0, 0.3, (3, 3)), pbc=True)
        atoms.set_scaled_positions(rng.random((len(atoms), 3)))
        energies = {"energy": -20.25 - number, "free_energy": -20.5 - number}
        forces = rng.normal(size=(len(atoms), 3))
        frames.append(labelled(atoms, **energies, forces=forces, stress=rng.normal(0, 0.01, 6)))
    return frames


RUN = run()


def table(form, rows):
    return "".join(form % tuple(row) + "\n" for row in rows)


def outcar_step(atoms, iterations=2, change=1e-7, learned=False):
    results, rule, ml = atoms.calc.results, " " + "-" * 83 + "\n", "ML " * learned
    text = "".join(
        f"{'-' * 39} Iteration      1({n + 1:4})  {'-' * 39}\n"
        f" total energy-change (2. order) :{change:14.7E}  ({change:14.7E})\n"
        "  free energy    TOTEN  =       -99.00000000 eV\n"
        "  energy without entropy =      -99.00000000  energy(sigma->0) =      -99.00000000\n"
        for n in range(0 if learned else iterations)
    )
    cell = np.hstack([atoms.cell, atoms.cell.reciprocal()])
    return (
        text
        + table("  in kB " + "%12.5f" * 6, [-results["stress"][[0, 1, 2, 5, 3, 4]] / KBAR])
        + "      direct lattice vectors                 reciprocal lattice vectors\n"
        + table(("   " + "%13.9f" * 3) * 2, cell)
        + f"\n POSITION{' ' * 39}TOTAL-FORCE (eV/Angst){' (ML)' * learned}\n{rule}"
        + table(
            "%13.5f" * 3 + "   " + "%14.6f" * 3, np.hstack([atoms.positions, results["forces"]])
        )
        + f"{rule}\n  {ml}FREE ENERGIE OF THE ION-ELECTRON SYSTEM (eV)\n{rule}"
        + f"  free  energy {ml}  TOTEN  = {results['free_energy']:18.8f} eV\n\n"
        + f"  {ml}energy  without entropy=      -20.00000000  energy(sigma->0) = "
        + f"{results['energy']:17.8f}\n\n"
    )


def outcar(steps=None, counts=(1, 2, 1), nwrite=2):
    return (
        " vasp.6.3.0 20Jan22 (build Apr 09 2022 18:33:31) complex\n\n executed on LinuxIFC date\n"
        + "".join(f" POTCAR:    {name}\n" for name in POTCARS * 2)
        + "   k-points           NKPTS =      1   k-points in BZ     NKDIM =      1   "
        + "number of bands    NBANDS=      8\n"
        + f"   number of dos      NEDOS =    301   number of ions     NIONS = {sum(counts):6}\n"
        + f"   ions per type =            {''.join(f'{count:4}' for count in counts)}\n"
        + f"   NWRITE =      {nwrite}    write-flag & timer\n   ISPIN  =      1    spin polarized\n"
        + "   NELM   =      4;   NELMIN=  2; NELMDL= -5     # of ELM steps\n"
        + "   EDIFF  = 0.1E-05   stopping-criterion for ELM\n"
        + " k-points in reciprocal lattice and weights: K-Points\n   0.0 0.0 0.0   1.000\n\n"
        + "".join(map(outcar_step, RUN) if steps is None else steps)
        + " General timing and accounting informations for this job:\n"
    )


def varray(name, rows):
    return f'<varray name="{name}">\n{table("<v>" + "%17.8f" * 3 + " </v>", rows)}</varray>\n'


def energies(free, without_entropy, zero):
    named = {"e_fr_energy": free, "e_wo_entrp": without_entropy, "e_0_energy": zero}
    items = "".join(f'<i name="{name}">{value:16.8f} </i>\n' for name, value in named.items())
    return f"<energy>\n{items}</energy>\n"


def xml_structure(atoms, name="", more=""):
    crystal = f"<crystal>\n{varray('basis', atoms.cell)}</crystal>\n"
    positions = varray("positions", atoms.get_scaled_positions())
    return f"<structure{name}>\n{crystal}{positions}{more}</structure>\n"


def xml_step(atoms, iterations=2, change=1e-7, learned=False, pstress=0.0):
    """As VASP 5 writes it: two energies misnamed, and no dispersion in the iterations."""
    results, dispersion = atoms.calc.results, -0.125
    free, zero = results["free_energy"], results["energy"]
    text = (
        xml_structure(atoms)
        + varray("forces", results["forces"])
        + varray("stress", -atoms.get_stress(voigt=False) / KBAR)
        + energies(free + pstress * KBAR * atoms.get_volume(), zero, 0.5)
    )
    cycle = "".join(
        f"<scstep>\n{energies(free - dispersion + n * change, 0, zero - dispersion)}</scstep>\n"
        for n in reversed(range(iterations))
    )
    return text if learned else f"<calculation>\n{cycle}{text}</calculation>\n"


def vasprun(steps=None, pstress=0.0):
    fixed = '<varray name="selective">\n' + "<v> F F F </v>\n" * 4 + "</varray>\n"
    return (
        '<?xml version="1.0" encoding="ISO-8859-1"?>\n<modeling>\n<incar><i type="string" '
        'name="SYSTEM">title</i></incar>\n<parameters><separator name="electronic">'
        '<i name="EDIFF">0.000001</i><i type="int" name="NELM">4</i></separator>\n'
        f'<i name="PSTRESS">{pstress}</i><separator name="response functions">'
        '<i type="int" name="NELM">1</i></separator></parameters>\n'
        f"<kpoints>{varray('kpointlist', [[0, 0, 0]])}"
        '<varray name="weights"><v>1.0</v></varray></kpoints>\n'
        '<atominfo><array name="atoms"><set>\n'
        + "".join(f"<rc><c>{symbol:2}</c><c>1</c></rc>\n" for symbol in RUN[0].symbols)
        + "</set></array></atominfo>\n"
        + xml_structure(RUN[0], ' name="initialpos"', fixed)
        + "".join(steps if steps is not None else (xml_step(a, pstress=pstress) for a in RUN))
        + "</modeling>\n"
    )


both = pytest.mark.parametrize(("whole", "step"), [(outcar, outcar_step), (vasprun, xml_step)])


def assert_same(structures, frames):
    for ours, atoms in zip(structures, frames, strict=True):
        results = atoms.calc.results
        assert list(ours.numbers) == list(atoms.numbers)
        assert ours.energy == pytest.approx(results["free_energy"], abs=1e-5)
        np.testing.assert_allclose(ours.positions, atoms.positions, atol=1e-5)
        np.testing.assert_allclose(ours.cell, atoms.cell, atol=1e-6)
        np.testing.assert_allclose(ours.forces, results["forces"], atol=1e-6)
        np.testing.assert_allclose(ours.stress, results["stress"], atol=1e-7)


@pytest.mark.parametrize(
    ("text", "kind"),
    [(outcar(), "vasp-out"), (vasprun(), "vasp-xml"), (vasprun(pstress=50.0), "vasp-xml")],
    ids=["OUTCAR", "vasprun", "PSTRESS"],
)
def test_a_run_is_read_as_it_was_written_and_as_ase_reads_it(text, kind):
    path = put("any name", text)
    assert_same(read(path), RUN)
    assert_same(read(path), ase.io.read(path, ":", kind))
    zero = [structure.energy for structure in read(path, keys={"energy": "energy"})]
    assert zero == pytest.approx([-20.25, -21.25, -22.25], abs=1e-5)


def test_published_outcar_and_vasprun_agree_and_are_read_once(tmp_path):
    (tmp_path / "run").mkdir()
    for name in ("OUTCAR.h2o.md.10", "vasprun.h2o.md.10.xml"):
        structures = read(shutil.copy(reference(f"mixed/dpdata/{name}"), "run"))
        assert structures[0].energy == pytest.approx(-28.38622624, abs=1e-8)
        assert_same(structures, ase.io.read("run/OUTCAR.h2o.md.10", ":"))
    assert len(read("run")) == 10


@both
def test_a_step_that_used_up_nelm_is_dropped_unless_it_just_converged(whole, step):
    steps = [step(RUN[0], 4, 1e-3), step(RUN[1], 4, 1e-7), step(RUN[2], 3, 1e-7)]
    assert_same(read(put("run", whole(steps))), RUN[1:])


@both
def test_machine_learned_steps_are_no_labels(whole, step, caplog):
    caplog.set_level(logging.INFO)
    steps = [step(RUN[0], learned=True), step(RUN[1]), step(RUN[2], learned=True)]
    assert_same(read(put("run", whole(steps))), RUN[1:2])
    assert "2 results of VASP's machine-learned force field" in caplog.text


@both
def test_a_cut_step_is_refused_and_skipping_keeps_the_whole_ones(whole, step):
    path = put("run", whole()[:-300])
    message = refusal(path)
    assert all(part in message for part in ("run, frame 2", "cut short", "on_error: skip"))
    assert_same(read(path, on_error="skip"), RUN[:2])


@both
def test_a_run_with_no_step_is_refused(whole, step):
    assert "no finished step" in refusal(put("run", whole([])))


@both
def test_an_overflowed_force_costs_only_its_own_step(whole, step):
    force = RUN[1].calc.results["forces"][0, 0]
    path = put("run", whole().replace(f"{force:.{6 if whole is outcar else 8}f}", "*" * 9))
    assert "run, frame 1" in refusal(path)
    assert "overflowed" in refusal(path)
    assert_same(read(path, on_error="skip"), RUN[::2])


def test_numbers_that_fill_their_columns_are_told_apart():
    atoms = labelled(RUN[0].copy(), **RUN[0].calc.results)
    atoms.set_cell([[30, -12, -11], [-10, 130, 100], [0, 0, 9]])
    stress = np.array([-1, -2, 0.3, 0.4, -5, 0.6]) * 1e5 * KBAR
    labelled(atoms, **{**RUN[0].calc.results, "stress": stress})
    text = outcar([outcar_step(atoms)])
    assert "100000.00000200000.00000-30000.00000" in text
    assert_same(structures_of(text), [atoms])


def test_counts_of_ions_that_run_together_are_told_apart():
    frames = run("TiH1000Ti")[:1]
    assert_same(structures_of(outcar([outcar_step(frames[0])], (1, 1000, 1))), frames)


def test_counts_of_ions_that_leave_a_type_out_are_refused():
    assert "vasprun.xml" in refusal(put("run", outcar().replace("   1   2   1", "   1   2")))


def test_a_column_of_forces_without_dispersion_is_not_the_label():
    head, _, rest = outcar([outcar_step(RUN[0])]).partition("(eV/Angst)\n")
    lines = rest.split("\n")
    lines[1:5] = [f"{line}  9.0  9.0  9.0" for line in lines[1:5]]
    text = f"{head}(eV/Angst),   FORCE-w/o vdW (eV/Angst)\n" + "\n".join(lines)
    assert_same(structures_of(text), RUN[:1])


def test_steps_that_nwrite_leaves_without_positions_come_from_vasprun():
    steps = [outcar_step(atoms) for atoms in RUN]
    steps[1] = steps[1].replace("POSITION", "")
    assert "frame 1" in refusal(put("other", outcar(steps)))
    assert_same(read(put("run/OUTCAR", outcar(steps, nwrite=0))), RUN[::2])
    put("run/vasprun.xml", vasprun())
    assert_same(read("run"), [RUN[0], RUN[2], RUN[1]])


def test_outcars_joined_end_to_end_are_all_read():
    assert_same(structures_of(outcar() + outcar()), RUN * 2)


def test_entities_are_refused_but_an_ampersand_in_the_title_is_not():
    assert_same(structures_of(vasprun().replace("title", "Ti & H")), RUN)
    declared = '<!DOCTYPE modeling [<!ENTITY a "text">]>\n<modeling>'
    assert "DOCTYPE" in refusal(put("run", vasprun().replace("<modeling>", declared)))


@both
def test_a_run_is_read_however_it_is_packed(whole, step):
    check_packings(whole().encode())


@both
def test_a_damaged_run_is_refused_or_read_as_it_stands(whole, step):
    check_damage(whole().encode(), trials=100)
