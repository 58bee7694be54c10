"""A model's folder: all that comes back from it, and what is refused."""

import json
import shutil

import numpy as np
import pytest
from ase.build import molecule

from physics import ROUNDING, batch_of, samples
from potflow.config import Model
from potflow.data.batches import Batcher
from potflow.data.dress import Dress
from potflow.data.layouts import Shape
from potflow.errors import PotflowError
from potflow.models.folder import FORMAT
from potflow.models.potential import Potential
from potflow.models.predict import Predictor
from toy import molecules, part_of, predicted, random_potential, residual_energies, same_weights

SETTINGS = Model(
    name="pinet", cutoff=3.3, depth=2, n_basis=3, pp_nodes=[5], pi_nodes=[4, 3], ii_nodes=[6]
)
DRESS = Dress([1, 6, 8], [-13.6 - 1 / 3, -1029.8 - 1 / 7, -2042.6 - 1 / 9], transferable=False)


@pytest.fixture(scope="module")
def potential():
    return random_potential(SETTINGS, DRESS)


@pytest.fixture
def folder(potential, tmp_path):
    potential.save(tmp_path / "model")
    return tmp_path / "model"


def describe(folder, **changes):
    """Change entries of model.json. One that is given as `...` is taken out."""
    description = json.loads((folder / "model.json").read_text()) | changes
    kept = {key: value for key, value in description.items() if value is not ...}
    (folder / "model.json").write_text(json.dumps(kept))


def refusal(folder):
    with pytest.raises(PotflowError) as caught:
        Potential.load(folder)
    message = str(caught.value)
    assert str(folder) in message
    # Decoding again, the remedy for a damaged cache, does nothing for a model.
    assert "--forcerun decode" not in message
    return message


def test_moved_model_gives_the_same_energies_to_the_last_bit(potential, folder, tmp_path):
    loaded = Potential.load(folder.rename(tmp_path / "elsewhere"))
    assert (loaded.settings, loaded.dress) == (SETTINGS, DRESS)
    part = part_of(molecules(5), tmp_path)
    batch = Batcher(part.cache, DRESS)(part.rows, Shape(5, 32, 80))
    assert np.array_equal(residual_energies(loaded, batch), residual_energies(potential, batch))


def test_saving_replaces_an_older_model_whole(folder):
    (folder / "left over").touch()
    other = random_potential()
    other.save(folder)
    assert sorted(path.name for path in folder.iterdir()) == ["model.json", "weights.npz"]
    assert same_weights(Potential.load(folder), other)


def test_copy_shares_no_weights(potential):
    twin = potential.copy()
    assert same_weights(twin, potential)
    twin.variables[0].assign(twin.variables[0] + 1)
    assert not same_weights(twin, potential)


def test_folder_without_a_model_is_refused(folder):
    assert "no model.json here" in refusal(folder.parent)


def test_newer_format_asks_for_an_upgrade_whatever_else_changed(folder):
    describe(folder, format=FORMAT + 1, potflow="99.0", network=..., dress="another layout")
    assert "Upgrade to potflow 99.0" in refusal(folder)


@pytest.mark.parametrize("unknown", [{"name": "pinet9"}, {"rank": 3}])
def test_network_that_this_version_lacks_is_refused_by_its_setting(folder, unknown):
    describe(folder, potflow="99.0", network=SETTINGS.model_dump() | unknown)
    message = refusal(folder)
    assert f"`{next(iter(unknown))}`" in message
    assert "potflow 99.0" in message


@pytest.mark.parametrize("name", ["model.json", "weights.npz"])
@pytest.mark.parametrize("kept", [0, 0.5])
def test_file_that_is_cut_short_is_named(folder, name, kept):
    content = (folder / name).read_bytes()
    (folder / name).write_bytes(content[: int(kept * len(content))])
    assert f"{name}: damaged" in refusal(folder)


def test_missing_weights_are_named(folder):
    (folder / "weights.npz").unlink()
    assert "weights.npz: missing" in refusal(folder)


def test_one_changed_bit_of_a_weight_is_noticed(potential, folder):
    content = bytearray((folder / "weights.npz").read_bytes())
    content[content.index(potential.variables[0].numpy().tobytes())] ^= 1
    (folder / "weights.npz").write_bytes(content)
    assert "weights.npz: damaged" in refusal(folder)


@pytest.mark.parametrize(
    "changes",
    [
        {"format": ...},
        {"format": "one"},
        {"network": ...},
        {"network": None},
        {"dress": ...},
        {"dress": {"energies": {"H": -13.6, "C": -1029.8, "Xx": 0.0}, "transferable": True}},
        {"dress": {"energies": {"H": -13.6, "C": -1029.8, "O": None}, "transferable": True}},
        {"elements": [1, 6, 7]},
        {"energy_scale": ...},
        {"energy_scale": "large"},
        {"energy_scale": float("nan")},
    ],
    ids=str,
)
def test_description_with_a_lost_or_senseless_entry_is_refused(folder, changes):
    describe(folder, **changes)
    assert "model.json: damaged" in refusal(folder)


def test_description_with_its_keys_sorted_is_the_same_model(potential, folder):
    # As `jq -S` leaves it: C before H, though the network's first input stands for H.
    path = folder / "model.json"
    path.write_text(json.dumps(json.loads(path.read_text()), sort_keys=True))
    assert Potential.load(folder).dress == potential.dress


def test_weights_of_another_network_are_refused(folder, tmp_path):
    random_potential().save(tmp_path / "other")
    shutil.copy(tmp_path / "other" / "weights.npz", folder)
    assert "does not fit the network" in refusal(folder)


@pytest.mark.parametrize("value", [np.nan, np.inf, "text"])
def test_weights_that_are_not_finite_numbers_are_refused(potential, folder, value):
    weights = potential.get_weights()
    weights["block0_energy/kernel"] = np.full(weights["block0_energy/kernel"].shape, value)
    np.savez(folder / "weights.npz", **weights)
    assert "weights.npz: damaged" in refusal(folder)


def test_cache_with_too_short_a_cutoff_is_refused(potential, tmp_path):
    with pytest.raises(PotflowError, match=r"up to 3\.0 Å, but the model needs 3\.3 Å"):
        Predictor(potential).feed(part_of(molecules(1), tmp_path, cutoff=3.0))


def test_unseen_elements_in_a_cache_are_named(potential, tmp_path):
    part = part_of([molecule("H2O"), molecule("SH2"), molecule("HCl")], tmp_path)
    with pytest.raises(PotflowError, match=r"has not seen S, Cl\."):
        predicted(Predictor(potential), part)


def test_cache_gives_the_labels_of_the_structures_themselves(tmp_path):
    potential, frames = random_potential(), list(samples().values())
    # A longer cutoff than the model's, as when runs share a cache.
    found = predicted(Predictor(potential), part_of(frames, tmp_path, cutoff=6.5))
    expected = residual_energies(potential, batch_of(frames, potential))
    assert found == pytest.approx(expected, abs=ROUNDING)
