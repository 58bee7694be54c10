"""The config is strict, and its refusals say what to write instead."""

import pytest
import yaml

from potflow.config import Model
from potflow.config_file import check_config, read_yaml
from potflow.errors import PotflowError
from potflow.io.labels import Labels
from potflow.io.raw import Dialect
from potflow.io.scales import scale_of
from potflow.networks import NETWORKS


def config(dataset="", run=""):
    text = f"datasets: {{d: {{source: a.xyz, {dataset}}}}}\nruns: {{r: {{dataset: d, {run}}}}}"
    return check_config(yaml.safe_load(text), "my.yaml")


def refusal(function, *arguments, **options):
    with pytest.raises(PotflowError) as caught:
        function(*arguments, **options)
    return str(caught.value)


def test_a_source_alone_gives_a_run_of_the_recommended_network():
    resolved = check_config({"datasets": {"water": {"source": "a.xyz"}}}, "my.yaml")
    run = resolved.runs["water"]
    assert (run.dataset, run.seeds, run.training.optimizer) == ("water", [0], "soap")
    assert run.model_dump()["model"]["name"] == "facet1" and run.training.loss == "norm"


def test_pinet_alone_is_pinns_default_network():
    model = Model(name="pinet")
    assert (model.cutoff, model.depth, model.pp_nodes) == (4.0, 4, [16, 16])


@pytest.mark.parametrize(
    ("dataset", "sizes"),
    [
        ("", {"train": 0.8, "validation": 0.1, "test": 0.1}),
        ("split: {seed: 3}", {"train": 0.8, "validation": 0.1, "test": 0.1}),
        ("test_sets: {hot: b.xyz}", {"train": 0.9, "validation": 0.1}),
        ("validation_set: b.xyz", {"train": 0.9, "test": 0.1}),
        ("validation_set: b.xyz, test_sets: {test: c.xyz}", {"train": 1.0}),
        ("split: {train: 0.8, test: 0.2}", {"train": 0.8, "test": 0.2}),
        ("split: {train: 1e3, validation: 50}", {"train": 1000, "validation": 50}),
    ],
)
def test_split_defaults_leave_room_for_ready_made_sets(dataset, sizes):
    resolved = config(dataset).datasets["d"].split.sizes()
    assert resolved == sizes
    assert list(map(type, resolved.values())) == list(map(type, sizes.values()))


@pytest.mark.parametrize(
    "dataset",
    ["", "split: {test: 0}", "test_sets: {hot: [b.xyz, c.xyz]}, units: {energy: Ha}, exclude: x"],
)
def test_a_resolved_config_reads_back_as_itself(dataset):
    resolved = config(dataset, "training: {optimizer: adam}")
    assert check_config(resolved.model_dump(), "resolved.json") == resolved


@pytest.mark.parametrize(
    ("setting", "origin", "energies"),
    [
        ("", "auto", None),
        ("Fit", "fit", None),
        ("{origin: FIT}", "fit", None),
        ("isolated_atoms", "isolated_atoms", None),
        ("{source: atoms.xyz}", "isolated_atoms", None),
        ("{H: -0.5, O: -7.5e1}", "given", {"H": -0.5, "O": -75.0}),
        ("{origin: given, H: 0}", "given", {"H": 0.0}),
        ("{energies: {H: -1e1}}", "given", {"H": -10.0}),
    ],
)
def test_each_form_of_the_dress_is_understood_and_reads_back_as_itself(setting, origin, energies):
    resolved = config(f"dress: {setting}")
    dress = resolved.datasets["d"].dress
    assert (dress.origin, dress.energies) == (origin, energies)
    for dumped in (resolved.model_dump(), resolved.model_dump(exclude_none=True)):
        assert check_config(dumped, "resolved.json") == resolved


def test_pinet2_has_defaults_of_its_own_which_a_setting_replaces_and_a_blank_does_not():
    resolved = config(run="model: {name: PiNet2, rank: 5, basis: , gamma: }")
    model = resolved.runs["r"].model
    expected = (
        Model(name="pinet").model_dump()
        | NETWORKS["pinet2"].defaults
        | {"name": "pinet2", "rank": 5}
    )
    assert model.model_dump() == expected
    assert (Model(name="pinet2").rank, Model(name="pinet").rank) == (3, None)
    assert model.basis != Model(name="pinet").basis
    assert check_config(resolved.model_dump(), "resolved.json") == resolved


def test_options_of_ones_own_network_have_numbers_where_they_look_like_them(tmp_path):
    path = tmp_path / "model.yaml"
    path.write_text("name: mine:Net\noptions: {a: 0.10, b: [1e-3, {c: 1_000}], d: nan, e: yes}")
    options = Model(**read_yaml(path)).options
    assert options == {"a": 0.1, "b": [0.001, {"c": 1000}], "d": "nan", "e": True}
    assert isinstance(options["b"][1]["c"], int)


def test_exponents_that_yaml_takes_for_text_are_numbers():
    training = config(run="training: {learning_rate: 2e-3, steps: 1e4}").runs["r"].training
    assert (training.learning_rate, training.steps) == (0.002, 10_000)


def test_a_key_left_blank_takes_its_default():
    assert config("split: , keys: ", "model: , training: {steps: }") == config()


def test_where_and_how_safely_a_run_trains_is_no_part_of_its_recipe():
    def recipe(settings):
        return config(run=f"training: {{{settings}}}").runs["r"].training.recipe()

    assert recipe("threads: 3, device: cpu, checkpoint_steps: 7") == recipe("")
    assert recipe("batch_size: 7") != recipe("")


@pytest.mark.parametrize(
    ("dataset", "run", "message"),
    [
        ("exlude: x", "", "datasets.d.exlude: unknown key. Did you mean `exclude`?"),
        ("split: {val: 0.1}", "", "Did you mean `validation`?"),
        ("split: {seeds: 1}", "", "Did you mean `seed`?"),
        ("keys: {force: F}", "", "Did you mean `forces`?"),
        ("exclude: {url: x}", "", "Did you mean `urls`?"),
        ("test_sets: {hot: [{pth: x}]}", "", "test_sets.hot.pth: unknown key. Did you mean `path`"),
        ("", "seed: 1", "runs.r.seed: unknown key. Did you mean `seeds`?"),
        ("", "training: {Steps: 5}", "Did you mean `steps`?"),
        ("", "training: {batchsize: 5}", "Did you mean `batch_size`?"),
        ("", "training: {cutoff: 5}", "`cutoff` belongs under runs.<name>.model."),
        ("", "steps: 5", "`steps` belongs under runs.<name>.training."),
        ("energy: U0", "", "under datasets.<name>.keys or datasets.<name>.units."),
        ("", "model: {zzz: 1}", "The keys here are: name, size"),
        ("", "model: {7: 1}", "runs.r.model.7: unknown key"),
        ("", "model: {name: pinet2, cutof: }", "model.cutof: unknown key. Did you mean `cutoff`?"),
        ("dress: {sorce: a.xyz}", "", "Did you mean `source`?"),
        ("dress: {source: {pth: a.xyz}}", "", "Did you mean `path`?"),
        ("", "training: {force_weight: 2}", "Did you mean `forces_weight`?"),
        ("", "zzz: ", "runs.r.zzz: unknown key"),
    ],
)
def test_an_unknown_key_is_refused_with_the_nearest(dataset, run, message):
    assert message in refusal(config, dataset, run)


def test_dataset_at_the_top_is_taken_for_a_misspelling():
    given = {"dataset": {"d": {"source": "a.xyz"}}}
    assert "Did you mean `datasets`?" in refusal(check_config, given, "my.yaml")


def test_a_refusal_names_a_dataset_whose_name_is_a_number():
    given = {"datasets": {2024: {"source": "a.xyz", "splt": {}}}}
    assert "datasets.2024.splt: unknown key" in refusal(check_config, given, "my.yaml")


@pytest.mark.parametrize(
    ("dataset", "run", "message"),
    [
        ("split: {train: 0.9, test: 0.2}", "", "add up to 1.1"),
        ("split: {train: 1}", "", "Write 1.0"),
        ("split: {train: 0}", "", "nothing to train on"),
        ("split: {test: 2.5}", "", "split.test: expected a fraction"),
        ("split: {test: -0.1}", "", "split.test: expected a fraction"),
        ("split: {test: 10%}", "", "expected a number, not '10%'"),
        ("split: {test: 0.1}, test_sets: {test: b}", "", "`test` is in both"),
        ("split: {validation: 5}, validation_set: b", "", "`validation` is in both"),
        ("test_sets: {train: b}", "", "cannot be named `train`"),
        ("test_sets: {../up: b}", "", "cannot name a folder"),
        ("test_sets: {no: b}", "", "put quotes around"),
        ("test_sets: {null: b}", "", "cannot name a folder"),
        ("keys: {stress: s, virial: v}", "", "Keep one"),
        ("split: {group_by: file, tail: true}", "", "Keep one"),
        ("cell: [1, 2]", "", "cell: expected 3 lengths"),
        ("cell: [-1, 2, 3]", "", "must be positive"),
        ("cell: [1, 0, 0, 2, 0, 0, 0, 0, 1]", "", "vectors independent"),
        ("cell: [1, 1, 1, 10, 10, 170]", "", "no cell has these angles"),
        ("cell: {a: 1}", "", "cell: expected"),
        ("cell: [[1, 2], [3]]", "", "cell: expected"),
        ("ignore: [energy, force, virial]", "", "leaves no label"),
        ("ignore: dipole", "", "'energy', 'forces' or 'stress'"),
        ("on_error: ignore", "", "'refuse' or 'skip'"),
        ("filter: {max_force: 0}", "", "filter.max_force"),
        ("test_sets: {t: {path: b, weight: 0}}", "", "weight: expected greater than 0"),
        ("exclude: {path: x, weight: 2}", "", "exclude.weight: unknown key"),
        ("keys: U0", "", "keys: expected `key: value` pairs"),
        ("units: {energy: kcal}", "", "kcal/mol"),
        ("exclude: {path: x, sha256: abc}", "", "64 hexadecimal digits"),
        ("exclude: {path: x, sha256: no}", "", "64 hexadecimal digits"),
        ("exclude: {}", "", "either a path or `urls`"),
        ("exclude: 'ftp://localhost/x'", "", "expected an http"),
        ("dress: given", "", "give one of"),
        ("dress: {origin: fit, source: a.xyz}", "", "give one of"),
        ("dress: {origin: fit, H: -1}", "", "give one of"),
        ("dress: {source: a.xyz, H: -1}", "", "give one of"),
        ("dress: {H: -1, energies: {O: -2}}", "", "every element under `energies`"),
        ("dress: {h: -1}", "", "`h` is not an element's symbol"),
        ("dress: {1: -1}", "", "`1` is not an element's symbol"),
        ("dress: {H: .nan}", "", "dress.energies.H"),
        ("dress: atoms.xyz", "", "`{source: atoms.xyz}`"),
        ("dress: mean", "", "'isolated_atoms' or 'given'"),
        ("", "model: {name: pinet, rank: 3}", "pinet has no `rank`"),
        ("", "model: {name: pinet2, size: small}", "pinet2 has no `size`"),
        ("", "model: {pp_nodes: [8]}", "facet1 has no `pp_nodes`. Remove it, or give the `name`"),
        ("", "model: {name: pinet2, rank: 4}", "expected 3 or 5"),
        ("", "model: {name: pinet2, options: {a: 1}}", "pinet2 has no `options`"),
        ("", "model: {name: pinet3}", "expected facet1, pinet, pinet2"),
        ("", "training: {loss: l1}", "'huber', 'absolute' or 'squared'"),
        ("", "training: {forces_weight: -1}", "training.forces_weight"),
        ("", "training: {energy_weight: 0, forces_weight: 0, stress_weight: 0}", "weight of 0"),
        ("", "seeds: [1, 1]", "given twice"),
        ("", "seeds: []", "seeds: is empty"),
        ("", "model: {cutoff: .nan}", "model.cutoff"),
        ("", "model: {cutoff: 0}", "greater than 0"),
        ("", "training: {steps: yes}", "expected a number, not true"),
        ("", "training: {steps: 2.5}", "training.steps"),
        ("", "training: {optimizer: sgd}", "'soap' or 'adam'"),
        ("", "training: {learning_rate: [1, 2]}", "training.learning_rate"),
        ("", "training: {steps: 5, warmup_steps: 5}", "less than `steps`"),
    ],
)
def test_an_impossible_value_is_refused_in_one_line(dataset, run, message):
    (line,) = refusal(config, dataset, run).splitlines()
    assert line.startswith("my.yaml: ")
    assert message in line


def test_every_fault_is_reported_at_once():
    assert len(refusal(config, "splt: {}", "model: {depth: 0, cutof: 1}").splitlines()) == 3


def test_a_run_of_an_absent_dataset_is_given_the_choices():
    given = {"datasets": {"qm9": {"source": "a"}}, "runs": {"r": {"dataset": "qm7"}}}
    assert "no dataset `qm7`. Choose from: qm9" in refusal(check_config, given, "my.yaml")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"datasets:\n  a: 1\n  a: 2\n", "line 3: `a` is given twice"),
        (b"datasets:\n\ta: 1\n", "spaces, not tabs"),
        (b"datasets: [a\n", "Mend the YAML"),
        (b"datasets: !!int many\n", "Mend the YAML"),
        (b"a: !!python/name:os.getcwd\n", "line 1"),
        (b"# nothing\n", "holds no settings"),
    ],
)
def test_broken_yaml_is_refused_with_its_place(tmp_path, content, message):
    path = tmp_path / "my.yaml"
    path.write_bytes(content)
    text = refusal(read_yaml, path)
    assert text.startswith(str(path))
    assert message in text


def test_numbers_mean_what_they_look_like(tmp_path):
    path = tmp_path / "my.yaml"
    path.write_text(
        "datasets: {007: {source: a.xyz}, 1.10: {source: b.xyz}}\n"
        "runs: {2024-05-01: {dataset: 1.10, seeds: [010], training: {steps: 10_000}}}\n"
    )
    resolved = check_config(read_yaml(path), "my.yaml")
    run = resolved.runs["2024-05-01"]
    assert list(resolved.datasets) == ["007", "1.10"]
    assert (run.dataset, run.seeds, run.training.steps) == ("1.10", [10], 10_000)


def test_a_config_saved_on_windows_reads_the_same(tmp_path):
    path = tmp_path / "my.yaml"
    path.write_bytes(b"\xef\xbb\xbfdatasets:\r\n  d:\r\n    source: a.xyz\r\n")
    assert read_yaml(path) == {"datasets": {"d": {"source": "a.xyz"}}}


@pytest.mark.parametrize(
    "content",
    [
        "# Ångström\ndatasets:\n  d: {source: å.xyz}".encode("latin-1"),
        "datasets:\r\n  d: {source: å.xyz}\r\n".encode("utf-16"),
        "datasets:\t\n\t\n\t# mine\n  d:\t{source:\tå.xyz}\t# here\n".encode(),
    ],
)
def test_how_a_config_was_typed_or_saved_changes_nothing(tmp_path, content):
    (tmp_path / "my.yaml").write_bytes(content)
    assert read_yaml(tmp_path / "my.yaml") == {"datasets": {"d": {"source": "å.xyz"}}}


@pytest.mark.parametrize(
    ("given", "vectors"),
    [
        ("5", [5, 0, 0, 0, 5, 0, 0, 0, 5]),
        ("[4, 5, 6e0]", [4, 0, 0, 0, 5, 0, 0, 0, 6]),
        ("'2,2,3, 90,90,120'", [2, 0, 0, -1, 3**0.5, 0, 0, 0, 3]),
        ("[[1, 2, 0], [0, 3, 0], [0, 1, 4]]", [1, 2, 0, 0, 3, 0, 0, 1, 4]),
        ("none", [0] * 9),
    ],
)
def test_a_cell_is_given_as_lengths_with_angles_or_as_vectors(given, vectors):
    assert config(f"cell: {given}").datasets["d"].cell == pytest.approx(vectors)


def test_a_source_takes_from_its_dataset_only_what_it_does_not_say_itself():
    own = "{path: b, keys: {virial: W}, units: {energy: eV}, ignore: energy}"
    usual = "keys: {energy: E, stress: S}, units: {energy: Ha, length: Bohr, forces: Ha/Bohr}"
    dataset = config(f"validation_set: {own}, {usual}").datasets["d"]
    labels = Labels.of(dataset.validation_set[0].within(dataset))
    assert labels.keys == {"energy": "E", "virial": "W"}
    assert (labels.units, labels.ignore) == ({"energy": "eV", "length": "Bohr"}, {"energy"})


def test_an_absent_config_is_refused(tmp_path):
    assert "potflow init" in refusal(read_yaml, tmp_path / "my.yaml")


@pytest.mark.parametrize(
    ("units", "quantity", "codata"),
    [
        ({"energy": "HARTREE"}, "energy", 27.211386),
        ({"energy": "Ry"}, "energy", 13.605693),
        ({"energy": "kcal/mol"}, "forces", 0.04336410),
        ({"energy": "kJ / mol"}, "virial", 0.01036427),
        ({"length": "bohr"}, "length", 0.52917721),
        ({"energy": "Ha", "length": "Bohr"}, "forces", 51.422067),
        ({"energy": "Ha", "length": "Bohr"}, "stress", 183.63154),
        ({"energy": "Ha", "forces": "meV/Å"}, "forces", 0.001),
        ({"stress": "GPa"}, "stress", 1 / 160.21766),
        ({"stress": "kbar"}, "stress", 1 / 1602.1766),
        ({"energy": "Ha", "stress": "eV/Å³"}, "stress", 1.0),
    ],
)
def test_units_have_their_published_sizes(units, quantity, codata):
    assert scale_of(quantity, None, None, Dialect(""), Labels(units=units)).size == pytest.approx(
        codata, rel=1e-6
    )
