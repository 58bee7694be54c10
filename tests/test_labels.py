"""The right key gives each label, and any doubt about it is told."""

import pytest
from numpy.testing import assert_allclose

from samples import CELL, decode_sources, dimer_text, put, read, read_one, refusal, warnings_in

ENERGIES = [
    "REF_energy",
    "dft_energy",
    "energy_xtb",
    "TotEnergy",
    "E",
    "e_tot",
    "TOTEN",
    "pbe_d3_energy",
]
STRESS = '"0.01 0.02 0.03 0.04 0.05 0.06"'
VIRIAL = '"-0.24 -1.44 -1.2 -1.44 -0.48 -0.96 -1.2 -0.96 -0.72"'


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def assert_only_noted(caplog, words):
    (message,) = caplog.messages
    assert words in message and not warnings_in(caplog)


@pytest.mark.parametrize("name", ENERGIES)
def test_the_only_key_like_an_energy_is_used_and_named(name, caplog):
    assert read_one(dimer_text(f"step=3 {name}=-2 cutoff_energy=500")).energy == -2
    assert_only_noted(caplog, f"`{name}` gives the energy")


@pytest.mark.parametrize("name", ["REF_forces", "dft_force", "forces_xtb", "F"])
def test_the_only_column_like_forces_is_used_and_named(name, caplog):
    assert read_one(dimer_text(velo="7 7 7", **{name: "1 2 3"})).forces[0].tolist() == [1, 2, 3]
    assert_only_noted(caplog, f"`{name}` gives the forces")


@pytest.mark.parametrize(("name", "value"), [("REF_stress", STRESS), ("dft_virial", VIRIAL)])
def test_the_only_key_like_a_stress_is_used_and_named(name, value, caplog):
    stress = read_one(dimer_text(f"energy=1 {CELL} {name}={value}")).stress
    assert_allclose(stress, [0.01, 0.02, 0.03, 0.04, 0.05, 0.06])
    assert_only_noted(caplog, f"`{name}` gives the stress")


def test_a_choice_is_told_once_for_all_frames_and_files(caplog):
    read(put("a.xyz", 3 * dimer_text("dft_energy=1")), put("b.xyz", dimer_text("dft_energy=1")))
    assert_only_noted(caplog, "a.xyz and 1 more")


@pytest.mark.parametrize(
    ("label", "text", "expected"),
    [
        ("energy", dimer_text("a_energy=1 energy=2 b_energy=3"), 2),
        (
            "forces",
            dimer_text(a_forces="1 1 1", forces="2 2 2", b_forces="3 3 3"),
            [[2] * 3, [0] * 3],
        ),
        (
            "stress",
            dimer_text(
                f'energy=1 {CELL} a_stress={STRESS} stress="0 0 0 0 0 0.1" b_stress={STRESS}'
            ),
            [0, 0, 0, 0, 0, 0.1],
        ),
    ],
)
def test_the_plain_name_wins_with_a_warning_that_names_the_others(label, text, expected, caplog):
    assert_allclose(getattr(read_one(text), label), expected)
    (warning,) = warnings_in(caplog)
    assert f"`a_{label}`, `b_{label}`" in warning and f"`keys: {{{label}: a_{label}}}`" in warning
    caplog.clear()
    assert_allclose(getattr(read_one(text, keys={label: label}), label), expected)
    assert not caplog.messages


@pytest.mark.parametrize("on_error", ["refuse", "skip"])
@pytest.mark.parametrize(
    ("text", "listed"),
    [
        (dimer_text("dft_energy=1 gap_energy=2"), "dft_energy, gap_energy"),
        (dimer_text(dft_force="1 1 1", gap_force="2 2 2"), "dft_force, gap_force"),
        (dimer_text(f"energy=1 {CELL} a_stress={STRESS} b_virial={VIRIAL}"), "a_stress, b_virial"),
    ],
)
def test_several_keys_and_no_plain_one_are_refused_and_listed(text, listed, on_error):
    message = refusal(put("a.xyz", dimer_text() + text), on_error=on_error)
    assert message.startswith("a.xyz, frame 1 ") and listed in message and "`keys: {" in message


def test_a_named_key_wins_over_the_plain_one():
    comment = f'energy=1 E=2 {CELL} stress="1 1 1 1 1 1" W="48 0 0 0 0 0"'
    keys = {"energy": "e", "forces": "F", "virial": "W"}
    structure = read_one(dimer_text(comment, forces="1 1 1", F="2 2 2"), keys=keys)
    assert (structure.energy, structure.forces[0, 0]) == (2, 2)
    assert structure.stress[0] == pytest.approx(-2)


@pytest.mark.parametrize("label", ["energy", "forces", "stress", "virial"])
def test_a_named_key_that_no_frame_has_is_refused(label):
    assert "`typo`" in refusal(put("a.xyz", dimer_text(f"energy=1 {CELL}")), keys={label: "typo"})


@pytest.mark.parametrize("prefix", ["", "REF_", "dft_"])
@pytest.mark.parametrize(("columns", "energy"), [({"forces": "1 1 1"}, -2), ({}, -1)])
def test_the_free_energy_wins_where_there_are_forces(prefix, columns, energy, caplog):
    text = dimer_text(f"{prefix}energy=-1 {prefix}free_energy=-2", **columns)
    assert read_one(text).energy == energy
    assert ("free_energy` gives the energy" in caplog.text) == bool(columns)
    assert not warnings_in(caplog)


@pytest.mark.parametrize("settings", [{"keys": {"energy": "energy"}}, {"ignore": "forces"}])
def test_the_free_energy_gives_way_to_a_named_key_or_to_ignored_forces(settings):
    assert read_one(dimer_text("energy=-1 free_energy=-2", forces="1 1 1"), **settings).energy == -1


def test_a_stress_and_its_virial_are_one_label(caplog):
    structure = read_one(dimer_text(f"energy=1 {CELL} virial={VIRIAL} stress={STRESS}"))
    assert structure.stress.tolist() == [0.01, 0.02, 0.03, 0.04, 0.05, 0.06]
    assert not caplog.messages


@pytest.mark.parametrize("named", [False, True])
@pytest.mark.parametrize(
    ("name", "sign"), [("gradient", -1), ("dft_gradients", -1), ("grad", -1), ("neg_gradient", 1)]
)
def test_forces_are_minus_a_gradient(name, sign, named, caplog):
    structure = read_one(dimer_text(**{name: "1 2 3"}), keys={"forces": name if named else None})
    assert structure.forces[0].tolist() == [sign, 2 * sign, 3 * sign]
    assert ("its negative" in caplog.text) == (sign < 0)


@pytest.mark.parametrize("on_error", ["refuse", "skip"])
@pytest.mark.parametrize("columns", [{}, {"forces": "1 1 1"}])
@pytest.mark.parametrize(
    "name", ["energy_per_atom", "formation_energy", "e_above_hull", "d3_energy"]
)
def test_what_is_no_total_energy_is_used_only_when_named(name, columns, on_error):
    put("a.xyz", dimer_text(f"step=1 {name}=-2", **columns))
    message = refusal(put("good.xyz", dimer_text()), "a.xyz", on_error=on_error)
    assert message.startswith(f"a.xyz, frame 0 (line 1): no energy. Keys found: step, {name}.")
    assert f"`keys: {{energy: {name}}}`" in message
    assert read("a.xyz", keys={"energy": name})[0].energy == -2


@pytest.mark.parametrize(
    "text",
    [
        dimer_text(force_norm="1"),
        dimer_text(force_mask="1 1 1"),
        dimer_text(frac_pos="1 1 1"),
        dimer_text(f"energy=-1.5 {CELL} calculate_stress=T virial_sigma=0.1"),
        dimer_text(f"energy=-1.5 dft_virial={VIRIAL}"),
        dimer_text("energy=-1.5 energy_weight=2 fermi_energy=3 kinetic_energy=1 energy_method=PBE"),
    ],
)
def test_what_could_not_be_a_label_is_neither_used_nor_told(text, caplog):
    structure = read_one(text)
    assert (structure.energy, structure.forces, structure.stress) == (-1.5, None, None)
    assert not caplog.messages


@pytest.mark.parametrize(
    "text",
    [dimer_text("cut_off_energy=650", forces="1 1 1"), dimer_text(f"{CELL} stress={STRESS}")],
)
def test_a_frame_without_energy_is_taken_for_its_other_labels(text, caplog):
    assert read_one(text).energy is None
    (message,) = caplog.messages
    assert "1 of 1 structures have no energy, such as a.xyz@0" in message


def test_a_frame_without_any_label_is_refused():
    assert "frame 1 (line 5): no energy" in refusal(put("a.xyz", dimer_text() + dimer_text(CELL)))


def test_a_named_energy_is_never_made_up_from_another_key(caplog):
    text = dimer_text("dft_energy=1 gap_energy=2") + dimer_text("gap_energy=3", forces="1 1 1")
    assert [s.energy for s in read(put("a.xyz", text), keys={"energy": "dft_energy"})] == [1, None]
    assert "1 of 2 structures have no energy" in caplog.text


def test_a_file_whose_frames_name_their_energy_differently_is_refused():
    message = refusal(put("a.xyz", dimer_text("dft_energy=1") + dimer_text("gap_energy=1")))
    assert "`dft_energy`, `gap_energy`" in message


def test_a_joined_file_with_the_plain_name_and_another_is_warned_of(caplog):
    put("a.xyz", dimer_text("energy=1") + dimer_text("REF_energy=1"))
    assert decode_sources("a.xyz")["with_energy"] == 2
    (warning,) = warnings_in(caplog)
    assert "`energy`, `REF_energy`" in warning


@pytest.mark.parametrize("name", ["virial", "REF_virial"])
def test_a_virial_named_as_the_stress_is_refused(name):
    put("a.xyz", dimer_text(f"energy=1 {CELL} {name}={VIRIAL}"))
    assert f"`keys: {{virial: {name}}}`" in refusal("a.xyz", keys={"stress": name}, on_error="skip")
    assert read("a.xyz", keys={"virial": name})[0].stress[0] == pytest.approx(0.01)


def test_a_stress_named_as_the_virial_is_warned_of(caplog):
    structure = read_one(dimer_text(f"energy=1 {CELL} stress={VIRIAL}"), keys={"virial": "stress"})
    assert structure.stress[0] == pytest.approx(0.01)
    (warning,) = warnings_in(caplog)
    assert "`keys: {stress: stress}`" in warning


def test_a_virial_stress_is_whichever_it_is_named_as(caplog):
    text = dimer_text(f"energy=1 {CELL} virial_stress={STRESS}")
    assert read_one(text, keys={"stress": "virial_stress"}).stress[0] == 0.01
    assert not caplog.messages


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("REF_stress", dimer_text(f'energy=1 {CELL} REF_stress="1 2 3"')),
        ("REF_stress", dimer_text(f'energy=1 {CELL} REF_stress="1 2 3 4 5" a_stress={STRESS}')),
        ("REF_virial", dimer_text(f'energy=1 {CELL} REF_virial="1 2 x 4 5 6"')),
        ("REF_forces", dimer_text(REF_forces="1 2")),
        ("REF_energy", dimer_text("REF_energy=-1,5 gap_energy=2")),
    ],
)
def test_a_usual_name_with_the_wrong_count_of_numbers_is_warned_of(name, text, caplog):
    read_one(text)
    (warning,) = warnings_in(caplog)
    assert f"`{name}` is not used" in warning


@pytest.mark.parametrize("cell", ['cell="4 0 0 0 x 0 0 0 2"', 'box="4 3"', "box=12.4"])
def test_a_garbled_cell_is_refused(cell):
    assert "3, 6 or 9 numbers" in refusal(put("a.xyz", dimer_text(f"energy=1 {cell}")))


@pytest.mark.parametrize("other", ["cell=primitive", "box=7", "cell=2x2x2", 'box=9.5 pbc="F F F"'])
def test_a_word_or_an_index_is_no_cell(other):
    assert not read_one(dimer_text(f"energy=1 {other}")).cell.any()


@pytest.mark.parametrize("prefix", ["", "dft_"])
@pytest.mark.parametrize("first", ["{0}energy=-1 {0}free_energy=-2", "{0}free_energy=-2"])
@pytest.mark.parametrize("joined", [False, True])
def test_free_energies_in_only_some_frames_are_warned_of(prefix, first, joined, caplog):
    texts = [dimer_text(keys.format(prefix), forces="1 1 1") for keys in (first, "{0}energy=-1")]
    texts = ["".join(texts)] if joined else texts
    paths = [put(f"{n}.xyz", text) for n, text in enumerate(texts)]
    structures = read(*paths, check_energy_zeros=False)
    assert [s.energy for s in structures] == [-2, -1]
    (warning,) = warnings_in(caplog)
    assert f"`{prefix}free_energy`" in warning and f"`{prefix}energy`" in warning


def test_a_free_energy_in_every_frame_is_not_warned_of(caplog):
    keys = ["energy=-1 free_energy=-2", "free_energy=-2"]
    read(put("a.xyz", "".join(dimer_text(own, forces="1 1 1") for own in keys)))
    assert not warnings_in(caplog)
