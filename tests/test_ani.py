"""ANI's HDF5 files give one level of theory in eV, and nothing from outside the file."""

from pathlib import Path

import h5py
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from samples import put, read, refusal
from spoiling import PACKINGS, alterations, cuts, packed, structures_of, values_or_none

HARTREE = 27.211386
RNG = np.random.default_rng(0)
Z, R, E, F = [8, 1, 1], 3 * RNG.random((4, 3, 3)), RNG.random(4), RNG.random((4, 3, 3)) / 50
ANI_1 = {"species": np.array([b"O", b"H", b"H"]), "coordinates": R, "energies": E}
SOME = np.array([1, np.nan, 1, np.nan])
ANI_1X = {
    "atomic_numbers": np.uint8(Z),
    "coordinates": R,
    "wb97x_dz.energy": E,
    "wb97x_dz.forces": F,
    "wb97x_dz.cm5_charges": R[..., 0],
    "wb97x_tz.energy": E + 1,
    "wb97x_tz.forces": 2 * F * SOME[:, None, None],
    "ccsd(t)_cbs.energy": (E + 2) * SOME,
    "mp2_dz.corr_energy": E / 9,
}


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def h5(groups, **options):
    with h5py.File("a.h5", "w") as root:
        for group, datasets in groups.items():
            for key, value in datasets.items():
                if value is not None:
                    root.create_dataset(f"{group}/{key}", data=value, **options)
    return Path("a.h5")


def without(datasets, *starts):
    return {key: value for key, value in datasets.items() if not key.startswith(starts)}


@pytest.mark.parametrize("how", PACKINGS)
def test_ani_1_is_read_from_nested_groups_without_its_high_energies(how, caplog):
    extra = {"coordinatesHE": R + 1, "energiesHE": E + 1, "smiles": np.array(list("O[]"), "S")}
    empty = {"coordinates": np.zeros(0), "energies": np.zeros(0)}
    groups = {"s01/s01-0": ANI_1 | extra, "s01/s01-1": ANI_1 | empty, "s02/s02-0": ANI_1}
    structures = read(packed({"ani/data": h5(groups).read_bytes()}, how))
    assert [s.id.rpartition("@")[2] for s in structures] == list("01234567")
    assert_array_equal([s.numbers for s in structures], [Z] * 8)
    assert_array_equal([s.positions for s in structures], [*R, *R])
    assert_allclose([s.energy for s in structures], np.tile(E, 2) * HARTREE, rtol=1e-6)
    assert "4 high-energy frames" in caplog.text


@pytest.mark.parametrize("seed", range(4))
def test_ani_2x_has_other_elements_in_each_frame(seed):
    rng = np.random.default_rng(seed)
    groups = {
        f"{atoms:03}": {
            "species": rng.choice([1, 6, 16, 17], (frames, atoms)),
            "coordinates": rng.normal(size=(frames, atoms, 3)).astype("f4"),
            "energies": rng.normal(size=frames),
            "forces": rng.normal(size=(frames, atoms, 3)),
        }
        for atoms, frames in enumerate(rng.integers(1, 5, 4), 1)
    }
    structures = iter(structures_of(h5(groups, compression="gzip" if seed % 2 else None)))
    for group in groups.values():
        for numbers, positions, energy, forces in zip(*group.values(), strict=True):
            own = next(structures)
            np.testing.assert_equal((own.numbers, own.positions), (numbers, positions))
            assert own.energy == pytest.approx(energy * HARTREE)
            assert_allclose(own.forces, forces * HARTREE, rtol=1e-6)
    assert not list(structures)


def test_symbols_of_varying_length_and_a_stated_unit_are_read():
    with h5py.File(h5({"a": ANI_1 | {"species": ["Cl", "H", "H"]}}), "a") as root:
        root["a/energies"].attrs["units"] = "eV"
    first, *_ = structures_of("a.h5")
    assert (first.numbers.tolist(), first.energy) == ([17, 1, 1], E[0])


def test_several_levels_of_theory_are_listed():
    message = refusal(h5({"H2O": ANI_1X}))
    assert "energy: ccsd(t)_cbs.energy, wb97x_dz.energy, wb97x_tz.energy. Choose" in message


@pytest.mark.parametrize("keys", [{"energy": "wb97x_dz.energy"}, {"forces": "wb97x_dz.forces"}])
def test_naming_one_label_chooses_the_level_of_both(keys):
    structures = read(h5({"H2O": ANI_1X}), keys=keys)
    assert_allclose([s.energy for s in structures], E * HARTREE, rtol=1e-6)
    assert_allclose([s.forces for s in structures], F * HARTREE, rtol=1e-6)


def test_forces_that_were_not_computed_are_not_replaced_by_those_of_another_level():
    structures = read(h5({"H2O": ANI_1X}), keys={"energy": "wb97x_tz.energy"})
    assert [s.forces is None for s in structures] == [False, True, False, True]
    assert_allclose(structures[2].forces, 2 * F[2] * HARTREE, rtol=1e-6)


@pytest.mark.parametrize("keys", [{"energy": "ccsd(t)_cbs.energy"}, None])
def test_coupled_cluster_energies_get_no_dft_forces(keys):
    left_out = ("wb97x_tz",) if keys else ("wb97x_tz", "wb97x_dz.energy")
    path = h5({"H2O": without(ANI_1X, *left_out)})
    message = refusal(path, keys=keys)
    assert message.startswith("a.h5, frame 1: ")
    assert "on_error: skip" in message
    structures = read(path, keys=keys, on_error="skip")
    assert [(s.id, s.forces) for s in structures] == [("a.h5@0", None), ("a.h5@2", None)]
    assert_allclose([s.energy for s in structures], (E[::2] + 2) * HARTREE, rtol=1e-6)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"energies": E[:3]}, "frame 4: in group `/b`, `energies` has shape (3,), not (4,)"),
        ({"coordinates": None, "conformations": R}, "only in ANI's layout"),
        ({"species": None}, "frame 4: group `/b` has coordinates, energies"),
        ({"energies": E * SOME}, "frame 5: NaN"),
    ],
)
def test_an_unfit_group_is_refused(changes, cause):
    assert cause in refusal(h5({"a": ANI_1, "b": ANI_1 | changes}))


def test_other_hdf5_files_are_refused_but_vasps_is_left_alone():
    assert "a.h5: no group has a frame" in refusal(h5({"weights": {"kernel": R}}))
    put("run/vaspout.h5", Path("a.h5").read_bytes())
    put("run/a.h5", h5({"a": ANI_1}).read_bytes())
    assert len(read("run")) == 4


@pytest.mark.parametrize("how", ["link", "storage", "virtual"])
def test_nothing_outside_the_file_is_read(how):
    h5({"a": ANI_1}).rename("other.h5")
    with h5py.File(h5({"a": without(ANI_1, "energies")}), "a") as root:
        if how == "link":
            root["a/energies"] = h5py.ExternalLink("other.h5", "a/energies")
        elif how == "storage":
            outside = [(str(put("other.bin", E.tobytes())), 0, 32)]
            root.create_dataset("a/energies", (4,), "f8", external=outside)
        else:
            layout = h5py.VirtualLayout((4,), "f8")
            layout[:] = h5py.VirtualSource("other.h5", "a/energies", (4,))
            root.create_virtual_dataset("a/energies", layout)
    message = refusal("a.h5")
    assert message.startswith("a.h5: `/a/energies` is ")
    assert "not followed" in message


def test_a_group_that_holds_itself_is_read_once():
    with h5py.File(h5({"a": ANI_1}), "a") as root:
        root["a/again"] = root["a"]
    assert len(structures_of("a.h5")) == 4


@pytest.mark.parametrize("chunks", [True, None])
def test_rows_that_were_never_written_are_not_read_as_zeros(chunks):
    with h5py.File(h5({"a": {"atomic_numbers": Z}}), "a") as root:
        root.create_dataset("a/coordinates", (10**12, 3, 3), "f4", chunks=chunks)
        root.create_dataset("a/energies", (10**12,), "f8", chunks=chunks)
    assert "`/a/coordinates` was not written in full" in refusal("a.h5")


def test_a_file_cut_anywhere_is_refused():
    for content in cuts(h5({"a": ANI_1}).read_bytes(), 40):
        assert values_or_none(put("a.h5", content)) is None


def test_an_altered_byte_is_refused_or_read_as_h5py_reads_it():
    refused = 0
    for content in alterations(h5({"a": ANI_1}).read_bytes(), 120):
        values = values_or_none(put("a.h5", content))
        refused += values is None
        if values is not None:
            with h5py.File("a.h5") as root:
                (group,) = root.values()
                assert_array_equal([own[1] for own in values], group["coordinates"])
                if "energies" in group:
                    energies = group["energies"][()] * HARTREE
                    assert_allclose([own[3] for own in values], energies, rtol=1e-6)
    assert 5 < refused < 115


def test_a_garbled_heap_of_text_is_refused_and_does_not_hang():
    content = bytearray(h5({"a": ANI_1 | {"species": ["O", "H", "H"]}}).read_bytes())
    content[content.index(b"GCOL") + 24] = 200  # the first text now ends among zeros
    assert "a.h5: cut short or damaged" in refusal(put("a.h5", bytes(content)))


@pytest.mark.parametrize("chunks", [None, True])
def test_a_text_that_claims_to_be_huge_is_refused_before_it_is_allocated(chunks):
    path = h5({"a": ANI_1 | {"species": ["O", "H", "H"]}}, chunks=chunks)
    with h5py.File(path) as root:
        stored = root["a/species"].id
        start = stored.get_chunk_info(0).byte_offset if chunks else stored.get_offset()
    assert len(structures_of(path)) == 4
    content = bytearray(path.read_bytes())
    content[start + 3] = 8
    assert "a text's length is garbled" in refusal(put("a.h5", bytes(content)))


@pytest.mark.parametrize("where", ["/", "a", "a/b"])
@pytest.mark.parametrize(
    ("attributes", "length"),
    [
        ({"units": "eV"}, 1),
        ({"Units": np.bytes_(b"eV, Bohr")}, 0.52917721),
        ({"units": ["eV", "Bohr"]}, 0.52917721),
        ({"energy_unit": "eV", "coordinates_units": "Bohr", "author": "me"}, 0.52917721),
    ],
)
def test_the_units_of_a_file_or_group_hold_for_all_within(where, attributes, length):
    with h5py.File(h5({"a/b": ANI_1 | {"forces": F}}), "a") as root:
        root[where].attrs.update(attributes)
    first, *_ = read("a.h5")
    assert first.energy == E[0]
    assert_allclose(first.positions, R[0] * length, rtol=1e-6)
    assert_allclose(first.forces, F[0] / length, rtol=1e-6)


def test_the_nearest_unit_holds():
    with h5py.File(h5({"a": ANI_1, "b": ANI_1, "c": ANI_1}), "a") as root:
        root.attrs["units"], root["a"].attrs["units"] = "eV", "meV"
        root["b/energies"].attrs["units"] = "Ha"
    energies = [s.energy for s in structures_of("a.h5")[::4]]
    assert energies == pytest.approx(E[0] * np.array([1e-3, HARTREE, 1]))


def test_the_config_gives_the_unit_of_a_file_that_states_none(caplog):
    first, *_ = read(h5({"a": ANI_1 | {"forces": F}}), units={"energy": "eV"})
    np.testing.assert_equal((first.energy, first.forces), (E[0], F[0]))
    assert "as a rule in Hartree" in caplog.text
