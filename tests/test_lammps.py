"""A real LAMMPS on a model. The calculator says what it should get."""

import ctypes
import os
import re
from functools import partial
from pathlib import Path
from unittest.mock import Mock

import ase.io
import numpy as np
import pytest
import tensorflow as tf
from ase import units
from ase.build import bulk, molecule
from click.testing import CliRunner

import potflow
from physics import code_in_docs, crystal, small
from potflow.cli import main
from potflow.data.dress import Dress
from potflow.errors import PotflowError
from potflow.lammps import library as finding
from potflow.lammps.command import load_model
from potflow.lammps.elements import UNKNOWN, element_of_mass
from potflow.lammps.host import Host
from potflow.lammps.process import started
from potflow.lammps.simulation import simulate
from potflow.models.feed import batch_spec
from toy import random_potential

KCAL = units.kcal / units.mol
ATMOSPHERE = 1.01325 * units.bar
DRESS = Dress([1, 6, 8, 14], [-13.6, -1029.9, -2042.6, -5.4], transferable=True)

START = "units metal\nread_data atoms.data\n"
PAIR = "pair_style potflow\npair_coeff * * O C H\n"
REPORT = """
compute each all pe/atom
dump out all custom 1 out.dump id x y z fx fy fz c_each
dump_modify out sort id format float %.15g
thermo_style custom step pe pxx pyy pzz pyz pxz pxy
run 0
print "$(pe) $(pxx) $(pyy) $(pzz) $(pyz) $(pxz) $(pxy)" file out.txt
"""


@pytest.fixture(scope="module")
def library():
    try:
        return finding.find_library()
    except PotflowError:
        if os.environ.get("CI"):
            raise
        pytest.skip("needs LAMMPS' shared library")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lammps") / "model"
    random_potential(small("pinet2", depth=1), DRESS).copy("float64").save(folder)
    return folder


def traced(engines):
    """Once for all shapes, where XLA would compile for each."""
    for engine in engines:
        predict = partial(engine.potential.predict, derivatives=True)
        spec = batch_spec(engine.potential.dtype)
        engine._predictor.predict = tf.function(predict, [spec], autograph=False)


@pytest.fixture(scope="module")
def model(folder):
    model = load_model([folder])
    traced(model.label.keywords["engines"])
    return model


@pytest.fixture(scope="module")
def calculator(folder):
    calculator = potflow.Calculator(folder)
    traced(calculator._engines)
    return calculator


@pytest.fixture(autouse=True)
def in_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_data(triclinic())


@pytest.fixture
def run(model, library):
    def run(text, *options):
        Path("in.test").write_text(text)
        simulate(model, Path("in.test"), library, options)

    return run


def triclinic():
    """With three different tilts, in LAMMPS' orientation, and thinner than the cutoff."""
    atoms = crystal()
    atoms.set_cell([[3.4, 0, 0], [1.1, 3.1, 0], [-0.7, 0.4, 2.9]], scale_atoms=True)
    atoms = atoms * (2, 1, 1)
    atoms.rattle(0.05, seed=1)
    return atoms


def write_data(atoms):
    order = ["O", "C", "H"]
    ase.io.write("atoms.data", atoms, "lammps-data", specorder=order, masses=True, force_skew=True)


def assert_reported(atoms, calculator, energy_unit=1.0, pressure_unit=units.bar):
    atoms.calc = calculator
    energy, *pressure = np.loadtxt("out.txt")
    table = np.loadtxt("out.dump", skiprows=9)
    assert energy * energy_unit == pytest.approx(atoms.get_potential_energy(), rel=0, abs=1e-8)
    assert table[:, 4:7] * energy_unit == pytest.approx(atoms.get_forces(), abs=1e-9)
    assert table[:, 7] * energy_unit == pytest.approx(atoms.get_potential_energies(), abs=1e-8)
    if atoms.pbc.any():
        assert np.abs(atoms.get_stress()).min() > 1e-7
        # LAMMPS' own constants have seven digits.
        assert -np.array(pressure) * pressure_unit == pytest.approx(atoms.get_stress(), rel=1e-6)


def values(name="out.txt"):
    return np.loadtxt(name, ndmin=2)


@pytest.mark.parametrize(
    ("system", "sizes"), [("metal", (1.0, units.bar)), ("real", (KCAL, ATMOSPHERE))]
)
def test_triclinic_cell_has_the_calculators_energy_forces_and_pressure(
    system, sizes, run, calculator, caplog
):
    run(START.replace("metal", system) + PAIR + REPORT)
    assert_reported(triclinic(), calculator, *sizes)
    assert not caplog.messages


def test_slab_is_open_where_lammps_says(run, calculator):
    atoms = triclinic()
    atoms.wrap()
    write_data(atoms)
    run("boundary p p f\n" + START + PAIR + REPORT)
    atoms.pbc[2] = False
    assert_reported(atoms, calculator)


def test_molecule_has_the_virial_of_a_finite_strain(run, calculator):
    atoms = molecule("CH3OH", vacuum=3)
    atoms.rotate(40, (1, 2, 3), center="COP")
    write_data(atoms)
    run("boundary f f f\n" + START + PAIR + REPORT)
    assert_reported(atoms, calculator)
    atoms.cell, atoms.pbc = atoms.cell * 3, True
    pressure = -27 * atoms.get_stress() / units.bar
    assert values()[0, 1:] == pytest.approx(pressure, rel=1e-6)


def test_elements_follow_from_masses_with_one_note(run, calculator, caplog):
    run(START + "pair_style potflow\nrun 0\n" + REPORT)
    assert_reported(triclinic(), calculator)
    (message,) = caplog.messages
    assert message.startswith("in.test, line 4: atom type 1 is O, by its mass; 2 is C, by its")


def test_types_without_labels_are_written_back_without_any(run):
    run(START + "pair_style potflow\nrun 0\nwrite_data end.data\nclear\nread_data end.data")
    assert "Labels" not in Path("end.data").read_text()


def test_labels_come_before_masses(run, library, calculator, caplog):
    with started(library, ["-screen", "none"]) as lammps:
        if lammps.version < 20230802:
            pytest.skip("this LAMMPS has no type labels")
    run(START + "labelmap atom 1 O 2 Cx 3 H\nmass 1 18\nmass 3 2\npair_style potflow\n" + REPORT)
    assert_reported(triclinic(), calculator)
    assert "1 is O, by its label; 2 is C, by its mass; 3 is H, by its label" in caplog.text


@pytest.mark.parametrize(
    ("mass", "number"),
    [
        (28, 14),
        (1.008, 1),
        (39.948, 18),
        (40.08, 20),
        (40, UNKNOWN),
        (2.014, UNKNOWN),
        (1, UNKNOWN),
    ],
)
def test_only_a_clear_mass_tells_an_element(mass, number):
    assert element_of_mass(mass, [1]) == number


def test_fix_from_before_the_pair_style_still_acts_after_the_model(run):
    run(START + "replicate 1 2 1\nfix hold all setforce 0 NULL NULL\n" + PAIR + REPORT)
    forces = np.loadtxt("out.dump", skiprows=9)[:, 4:7]
    assert len(forces) == 12 and not forces[:, 0].any() and forces[:, 1].all()


def test_overlay_adds_another_pair_style(run, calculator):
    overlay = "pair_style hybrid/overlay potflow soft 3\npair_coeff * * potflow O C H\n"
    run(START + overlay + 'pair_coeff * * soft 1\nrun 0\nprint "$(pe) $(f_potflow)" file out.txt')
    ((total, own),) = values()
    assert own == pytest.approx(calculator.get_potential_energy(triclinic()), rel=0, abs=1e-8)
    assert total > own + 0.1


def test_minimize_ends_lower_where_the_calculator_agrees(run, calculator):
    relax = "fix relax all box/relax tri 0 vmax 0.001\nminimize 0 0 10 30\nunfix relax\n"
    run(START + PAIR + relax + "write_data end.data\nclear\n" + (
        START.replace("atoms.", "end.") + PAIR + REPORT
    ))  # fmt: skip
    atoms = ase.io.read("end.data", format="lammps-data", atom_style="atomic")
    assert_reported(atoms, calculator)
    assert atoms.get_potential_energy() < calculator.get_potential_energy(triclinic()) - 1e-4
    assert abs(atoms.get_volume() - triclinic().get_volume()) > 1e-3


@pytest.mark.parametrize("before", ["", "run 1\n"])
def test_atoms_energies_add_up_to_the_total_in_minimize(before, run):
    summed = "compute each all pe/atom\ncompute sum all reduce sum c_each\n"
    relax = "thermo_style custom step pe c_sum\nminimize 0 0 3 10\n"
    run(START + PAIR + before + summed + relax + 'print "$(pe) $(c_sum)" file out.txt')
    ((total, added),) = values()
    assert added == pytest.approx(total, rel=0, abs=1e-8)


def test_nve_keeps_its_energy_and_goes_on_from_a_restart_file(run):
    dynamics = PAIR + "fix md all nve\ntimestep 0.0002\nthermo_style custom step pe etotal\n"
    record = 'run 20\nprint "$(step) $(pe) $(etotal)" append out.txt\n'
    first = START + "velocity all create 900 1\n" + dynamics + record.replace("20", "0")
    run(first + record + "write_restart half.restart\n" + record)
    run("read_restart half.restart\n" + dynamics + record)
    steps, potential, total = values().T
    assert list(steps) == [0, 20, 40, 40]
    assert np.ptp(total) < 1e-3 * np.ptp(potential)
    assert potential[3] == pytest.approx(potential[2], rel=0, abs=1e-9)


def test_npt_on_silicon_from_the_docs_keeps_its_conserved_energy(run, calculator):
    text = code_in_docs("simulations.md", "LAMMPS", "lammps")
    record = 'print "$(lx) $(pe) $(enthalpy) $(econserve)" append out.txt'
    assert "run 10000" in text
    run(text.replace("run 10000", f"run 0\n{record}\nrun 60 every 20 '{record}'"), "-var", "n", "1")
    sides, potential, _, conserved = values().T
    perfect = calculator.get_potential_energy(bulk("Si", cubic=True, a=sides[0]))
    assert potential[0] == pytest.approx(perfect, rel=0, abs=1e-8)
    assert np.ptp(sides) > 1e-4 and np.ptp(conserved) < 0.01 * np.ptp(potential)


def test_loops_branches_and_includes_go_as_in_lammps_itself(run, library):
    Path("part.1").write_text('print "in part $a" append ${out}\n')
    Path("tail").write_text('print "skipped" append ${out}\nlabel on\nprint "end" append ${out}')
    text = '''
variable a loop 3
variable verb string include
label outer  # it's a comment
  variable b index x y z
  label inner
    if "$b == z" then "variable b delete" "jump SELF done" &
      elif "$a == 1" "${verb} part.$a" 'print "# $b" append ${out}' &
      elif $a==2 """if "1 > 2" then quit else 'print two append ${out}'""" &
      else "print $(v_a * 2) append ${out}"
    next b
  jump SELF inner
  label done
  next a
jump SELF outer
print """two
lines""" append ${out}
jump tail on
print "never" append ${out}
'''
    run(text, "-var", "out", "ours")
    with started(library, ["-var", "out", "theirs"]) as lammps:
        lammps.command("include in.test")
    assert Path("ours").read_text() == Path("theirs").read_text()
    assert Path("ours").read_text().endswith("6\n6\ntwo\nlines\nend\n")


def test_include_and_jump_look_where_shell_cd_has_led(run):
    Path("hot").mkdir()
    for folder, kelvin in [(".", 300), ("hot", 900)]:
        Path(folder, "settings").write_text(f"variable t index {kelvin}")
        Path(folder, "tail").write_text(f'print "$t {kelvin}" file out.txt')
    run("shell cd hot\njump SELF on\nlabel on\ninclude settings\njump tail")
    assert Path("hot/out.txt").read_text() == "900 900\n"


def test_quit_ends_the_input_well(run):
    run("print one file out.txt\nquit\nprint two file out.txt")
    assert Path("out.txt").read_text() == "one\n"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("read_data atoms.data\n" + PAIR + "run 0", "`units lj`"),
        (START + "pair_style soft 3\npair_coeff * * 1\nrun 0", "run on `pair_style soft`"),
        (
            START + PAIR + "write_restart r\nclear\nread_restart r\nrun 0",
            "Add that line after `read_restart`",
        ),
        (START + "pair_style potflow model.pb", "with nothing after it"),
        (START + "pair_style potflow\npair_coeff * * O H", "has 3 atom types"),
        (START + "pair_style potflow\npair_coeff * * O C Ge", "has not seen Ge"),
        (START + "pair_style potflow\npair_coeff * * Si.sw O C H", "`Si.sw` is no element"),
        (START + "pair_style potflow\nmass 2 32.06\nrun 0", "type 2, the model has not seen S,"),
        (START + "pair_style potflow\nmass * 1.0\nrun 0", "type 1 tells no element"),
        (START + PAIR + "set atom 1*2 x 1 y 1 z 1\nrun 0", r"step 0: atoms .* Remove one\.$"),
        (START + "variable how string respa\nrun_style ${how} 2 2", "`run_style respa` would"),
        (START + "compute s all stress/atom NULL", "`compute stress/atom` would leave out"),
        (START + "neigh_modify exclude type 1 2", "sees all atoms"),
        (START + "unfix potflow", "is the model's"),
        (START + "fix hold all setforce 0 0 0\nreplicate 2 1 1", "`hold` would act before"),
        (START + PAIR + 'run 9 every 3 "pair_style soft 3"', "within `run ... every`"),
        (
            START + PAIR + 'compute e all pe/atom\nrun 9 every 3 "minimize 0 0 1 1"',
            "in a `minimize` within",
        ),
        ("jump SELF nowhere", "has no `label nowhere`"),
        ("include absent", "absent: No such file"),
        ("fixx", "Unknown command|LAMMPS ended with status 1"),
    ],
    ids=lambda value: value.splitlines()[-1][:24],
)
def test_refusal_names_the_line(text, message, run):
    with pytest.raises(PotflowError, match=message) as caught:
        run(text)
    assert re.match(rf"in\.test, line {len(text.splitlines())}: [^\n]*$", str(caught.value))


def test_doubtful_lines_are_warned_of(run, caplog):
    swapped = PAIR.replace("O C", "C O")
    run(START + swapped + "thermo_style custom step epair\nrun 0")
    assert "line 5: LAMMPS counts the model as a fix" in caplog.messages[0]
    assert "type 1 is C to the model, but has the mass of O" in caplog.messages[1]


def test_command_runs_a_committee_with_its_spread(folder, library, uncompiled):
    Path("run/seed-0").mkdir(parents=True)
    Path("run/seed-0/model").symlink_to(folder)
    other = random_potential(small("pinet", depth=1, cutoff=3.0), DRESS).copy("float64")
    other.save(Path("run/seed-1/model"))
    spread = 'print "$(f_potflow[1]) $(f_potflow[2])" file ${name}'
    Path("in.test").write_text(START + PAIR + REPORT + spread)
    arguments = ["--library", library, "run", "in.test", "-var", "name", "spread.txt"]
    result = CliRunner().invoke(main, ["lammps", *arguments])
    assert (result.exit_code, result.stderr) == (0, "")
    calculator = potflow.Calculator("run")
    assert_reported(triclinic(), calculator)
    largest = np.linalg.norm(calculator.results["forces_std"], axis=1).max()
    assert values("spread.txt")[0] == pytest.approx([calculator.results["energy_std"], largest])


@pytest.mark.parametrize(
    ("before", "after", "variables", "message"),
    [
        ([], [], {"OMPI_COMM_WORLD_SIZE": "4"}, "one of 4 ranks"),
        ([], ["-partition", "2x1"], {}, "-partition: not an option"),
        (["--library", "nowhere"], [], {}, "nowhere: no LAMMPS library"),
        (["--library", "in.test"], [], {}, "in.test: cannot be loaded as LAMMPS"),
    ],
)
def test_command_refuses_before_lammps_starts(before, after, variables, message, folder):
    Path("in.test").write_text(START)
    arguments = ["lammps", *before, str(folder), "in.test", *after]
    result = CliRunner().invoke(main, arguments, env=variables)
    assert result.exit_code == 1 and message in result.stderr
    assert not Path("log.lammps").exists()


def test_callback_is_set_with_no_null_pointer_which_newer_lammps_would_ignore():
    host = Host(Mock())
    host._library, host._handle = Mock(), ctypes.c_void_p(1)
    host.attach("potflow", 0)
    arguments = host._library.lammps_set_fix_external_callback.call_args.args
    assert len(arguments) == 4 and all(arguments)


def test_library_is_found_beside_the_program(monkeypatch):
    for path in map(Path, ["env/bin/lmp", "env/lib/liblammps.so.0"]):
        path.parent.mkdir(parents=True)
        path.touch(0o755)
    monkeypatch.setenv("PATH", str(Path("env/bin").absolute()))
    monkeypatch.delenv(finding.VARIABLE, raising=False)
    assert Path(finding.find_library()).samefile(path)
    assert Path(finding.find_library("env")).samefile(path)
