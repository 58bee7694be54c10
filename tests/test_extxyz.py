"""Extended XYZ in its dialects, and as people save it, gives the clean file's numbers."""

import re

import pytest
from ase import Atoms

import potflow
from potflow.errors import PotflowError
from samples import CELL, assert_same, dimer_text, labelled, put, read, read_one, refusal

HEADER = 'Properties=species:S:1:pos:R:3:forces:R:3 energy=-1.5 stress="0.01 0.02 0.03 0 0 0.001"'
CLEAN = f'2\n{CELL} {HEADER} pbc="T T F"\nC 0 0 0 0.5 0 0.001\nO 1.25 0 0 -0.5 0 0\n'
CRYSTAL = labelled(
    Atoms("CO", [[0, 0, 0], [1.25, 0, 0]], cell=[4, 3, 2], pbc=[True, True, False]),
    energy=-1.5,
    forces=[[0.5, 0, 0.001], [-0.5, 0, 0]],
    stress=[0.01, 0.02, 0.03, 0, 0, 0.001],
)
VIRIAL = "-0.24 -0.024 0 -0.024 -0.48 0 0 0 -0.72"


def in_brackets(text, opening, separator, closing):
    return re.sub(
        '"(.*?)"', lambda found: opening + separator.join(found[1].split()) + closing, text
    )


SAVED = {
    "upper case": str.upper,
    "lower case": str.lower,
    "force": lambda text: text.replace("forces", "force"),
    "spaces around =": lambda text: text.replace("=", " = "),
    "a space after =": lambda text: text.replace("=", "= "),
    "brackets": lambda text: in_brackets(text, "[", ", ", "]"),
    "braces": lambda text: in_brackets(text, "{", " ", "}"),
    "single quotes": lambda text: text.replace('"', "'"),
    "padded quotes": lambda text: in_brackets(text, '"  ', "   ", ' "'),
    "a quoted number": lambda text: text.replace("=-1.5", '="-1.5"'),
    "nested brackets": lambda text: text.replace(CELL, "Lattice=[[4, 0, 0], [0,3,0], [0, 0, 2]]"),
    "long flags": lambda text: text.replace("T T F", "True true FALSE"),
    "tabs": lambda text: text.replace(" ", "\t"),
    "indents": lambda text: "  " + text.replace("\n", " \n   "),
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "byte-order marks": lambda text: text.replace("2\nL", "\ufeff2\nL"),
    "Latin-1": lambda text: text.replace("pbc", 'note="5 Å, 25 °C" pbc').encode("latin-1"),
    "blank lines": lambda text: text.replace("2\nL", "\n \n2\nL") + "\n\n",
    "no last line end": str.rstrip,
    "Fortran's exponents": lambda text: text.replace("0.001", "1.0D-03").replace("-1.5", "-.15d1"),
    "signs and bare points": lambda text: text.replace("C 0 0 0", "C +0 0. .0"),
    "atomic numbers": lambda text: (
        text.replace("species:S", "Z:I").replace("\nC", "\n6").replace("\nO", "\n8")
    ),
    "a key in a remark": lambda text: text.replace("pbc", 'note="was energy=7" relaxed pbc'),
    "an empty value": lambda text: text.replace("energy", "config_type= energy"),
}


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("how", SAVED)
def test_how_a_file_was_typed_or_saved_changes_nothing(how, caplog):
    assert_same(read(put("a.xyz", SAVED[how](2 * CLEAN))), 2 * [CRYSTAL])
    assert not caplog.messages


DIALECTS = {
    "GPUMD": f"""2
energy=-1.5 weight=2.0 pbc="T T F" virial="{VIRIAL}" lattice="4 0 0 0 3 0 0 0 2" \
properties=species:S:1:pos:R:3:force:R:3
C 0 0 0 0.5 0 0.001
O 1.25 0 0 -0.5 0 0
""",
    "QUIP": f"""2
config_type=slab dft_energy=-1.50000000 dft_virial="{VIRIAL}" cutoff=-1.00000000 nneightol=1.2 \
energy_sigma=0.001 pbc="T T F" {CELL} \
Properties=species:S:1:pos:R:3:Z:I:1:site:S:1:map_shift:I:3:dft_force:R:3
C        0.00000000  0.00000000  0.00000000   6 "top site" 0 0 0   0.50000000  0.0  0.00100000
O        1.25000000  0.00000000  0.00000000   8 bridge     0 1 0  -0.50000000  0.0  0.00000000
""",
    "ASE, with a fixed atom": f"""2
{CELL} {HEADER.replace("forces", "move_mask:L:1:forces")} pbc="T T F"
C 0 0 0 F 0.5 0 0.001
O 1.25 0 0 T -0.5 0 0
""",
    "columns in another order": f"""2
{CELL} {HEADER.replace("species:S:1:pos:R:3:forces:R:3", "forces:R:3:pos:R:3:species:S:1")} \
pbc="T T F"
0.5 0 0.001 0 0 0 C
-0.5 0 0 1.25 0 0 O
""",
    "a column for each component": CLEAN.replace("forces:R:3", "fx:R:1:fy:R:1:fz:R:1"),
}


@pytest.mark.parametrize("dialect", DIALECTS)
def test_each_dialect_gives_the_same_structure(dialect):
    assert_same([read_one(DIALECTS[dialect])], [CRYSTAL], atol=1e-15)


def test_gpumds_mark_for_no_virial_is_no_label():
    assert read_one(DIALECTS["GPUMD"].replace(VIRIAL, " ".join(["-1e6"] * 9))).stress is None


def test_a_lattice_without_pbc_is_periodic_and_no_lattice_is_not():
    assert read_one(dimer_text(f"energy=1 {CELL}")).pbc.all()
    assert not read_one(dimer_text()).pbc.any()


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.replace('"T T F"', "T T F"),
        CLEAN.replace('"', ""),
        CLEAN.replace(CELL, 'cell="4 3 2"'),
        CLEAN.replace("Lattice", "box"),
        CLEAN.replace("pos:R:3", "Z:I:1:pos:R:3").replace("\nC", "\n1 6").replace("\nO", "\n2 8"),
    ],
    ids=["bare pbc", "no quotes", "three lengths", "box", "types beside Z"],
)
def test_what_the_format_does_not_allow_is_read_as_meant_or_refused(text):
    try:
        structures = list(potflow.read(put("a.xyz", text)))
    except PotflowError as error:
        assert str(error).startswith("a.xyz, frame 0")
    else:
        assert_same(structures, [CRYSTAL])


@pytest.mark.parametrize(
    "cell", ['cell="4 3 2"', 'cell="4 3 2 90 90 90"', 'box="4 0 0 0 3 0 0 0 2"']
)
def test_a_cell_in_another_form_never_becomes_a_molecule(cell):
    try:
        structure = read_one(dimer_text(f"energy=1 {cell}"))
    except PotflowError as error:
        assert "Lattice" in str(error)
    else:
        assert structure.pbc.all() and structure.cell.diagonal() == pytest.approx([4, 3, 2])


def pair(columns, first, second, keys=""):
    header = f"energy=1 {keys} Properties=species:S:1:pos:R:3:{columns}"
    return put("pair.xyz", f"2\n{header}\nC 0 0 0 {first}\nO 1.2 0 0 {second}\n")


@pytest.mark.parametrize("stem", ["F", "force_"])
def test_forces_in_a_column_for_each_component_are_joined(stem):
    columns = ":".join(f"{stem}{axis}:R:1" for axis in "xyz")
    assert read(pair(columns, "1 2 3", "4 5 6"))[0].forces.tolist() == [[1, 2, 3], [4, 5, 6]]


def test_a_garbled_first_force_is_refused_under_any_usual_name():
    assert "'x1' in `REF_forces`" in refusal(pair("REF_forces:R:3", "x1 2 3", "4 5 6"))


def test_forces_that_a_constraint_zeroed_are_no_label_but_those_beside_it_are(caplog):
    columns = "move_mask:L:1:forces:R:3"
    assert read(pair(columns, "F -1 0 0", "T 1 0 0"))[0].forces[0, 0] == -1
    assert not caplog.messages
    assert read(pair(columns, "F 0 0 0", "T 1 0 0"))[0].forces is None
    assert "apply_constraint=False" in caplog.text


@pytest.mark.parametrize(
    ("text", "remedy"),
    [
        ('1\nenergy=1 Lattice "5 0 0 0 5 0 0 0 5"\nH 0 0 0\n', "has no `=`"),
        ("2\nenergy=1\n1 0 0 0\n3 0 0 1\n", "look like types"),
        ("1\nenergy=1\nH 0 0 0 1 2 3\n", "Properties=species:S:1:pos:R:3:forces:R:3"),
    ],
)
def test_what_would_pass_for_something_else_is_refused(text, remedy):
    assert remedy in refusal(put("a.xyz", text))
