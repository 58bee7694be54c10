"""`potflow import-pinn`, against PiNN's own predictions and against folders written here."""

import json
import math
import shutil
from collections import defaultdict
from itertools import count, pairwise
from pathlib import Path

import ase.io
import numpy as np
import pytest
import tensorflow as tf
import yaml
from ase import Atoms, units
from click.testing import CliRunner

from potflow import Calculator
from potflow.cli import main
from samples import reference

DEFAULTS = {
    "atom_types": [1, 6, 7, 8],
    "rc": 4.0,
    "cutoff_type": "f1",
    "basis_type": "polynomial",
    "n_basis": 4,
    "gamma": 3.0,
    "act": "tanh",
    "depth": 4,
} | {f"{stack}_nodes": [16, 16] for stack in ("pp", "pi", "ii", "out")}
TINY = {"depth": 1} | {f"{stack}_nodes": [3] for stack in ("pp", "pi", "ii", "out")}
# No two widths agree unless they must, so that layers cannot be swapped unnoticed.
UNEVEN = {"pp_nodes": [6, 3], "pi_nodes": [5, 7, 2], "ii_nodes": [8, 3], "out_nodes": [9]}
ACTIVATIONS = {
    "tanh": np.tanh,
    "swish": lambda x: x / (1 + np.exp(-x)),
    "gelu": lambda x: x * (1 + np.vectorize(math.erf)(x / np.sqrt(2))) / 2,
}
CUTOFFS = {
    "f1": lambda x: (np.cos(np.pi * x) + 1) / 2,
    "f2": lambda x: (np.tanh(1 - x) / np.tanh(1)) ** 3,
    "hip": lambda x: np.cos(np.pi * x / 2) ** 2,
}
MOLECULE = Atoms("COHH", [(0, 0, 0), (1.2, 0.1, 0), (-0.6, 0.9, 0.2), (-0.5, -0.9, -0.3)])
QM9_DRESS = {1: -0.6038, 6: -38.074, 7: -54.749, 8: -75.225}


class Pinn:
    """A PiNN model with random weights, which writes its folder and evaluates itself in NumPy.

    Layers are numbered in the order in which Keras makes them, from `start`.
    """

    def __init__(self, name="PiNet", network=TINY, model=None, start=0, seed=0):
        self.name, self.network, self.model = name, network, model or {}
        self.given = given = DEFAULTS | network
        self.variables, self._rng = {}, np.random.default_rng(seed)
        self._numbers = defaultdict(lambda: count(start))
        root = self._named("pi_net" if name == "PiNet" else "pi_net2")
        widths = [len(given["atom_types"]), *[given["ii_nodes"][-1]] * given["depth"]]
        self.blocks = [self._block(root, n, widths[n]) for n in range(given["depth"])]
        for block in self.blocks:
            scope = f"{root}/{self._named('out_layer')}"
            block["out"] = self._stack(scope, [widths[-1], *given["out_nodes"]])
            block["energy"] = self._dense(scope, given["out_nodes"][-1], 1, bias=False)[0]
        for block, (old, new) in zip(self.blocks, pairwise(widths), strict=True):
            pi = [*block["pi_widths"], *given["pi_nodes"]]
            pi[-1] *= given["n_basis"]
            block["pi"] = self._stack(block["pi_scope"], pi)
            scope = f"{root}/{self._named('res_update')}"
            block["res"] = np.eye(new) if old == new else self._dense(scope, old, new, False)[0]
        if name == "PiNet2":
            self._dense(f"{root}/{self._named('res_update')}", 1, widths[-1], bias=False)

    def _named(self, kind):
        number = next(self._numbers[kind])
        return f"{kind}_{number}" if number else kind

    def _dense(self, scope, inputs, outputs, bias=True):
        name = f"{scope}/{self._named('dense')}"
        kernel = self._rng.normal(0, inputs**-0.5, (inputs, outputs)).astype(np.float32)
        self.variables[f"{name}/kernel"] = kernel
        if bias:
            self.variables[f"{name}/bias"] = self._rng.normal(0, 0.2, outputs).astype(np.float32)
        return kernel, self.variables.get(f"{name}/bias", 0.0)

    def _stack(self, scope, widths, bias=True):
        scope = f"{scope}/{self._named('ff_layer')}"
        return [self._dense(scope, *sizes, bias) for sizes in pairwise(widths)]

    def _block(self, root, number, width):
        pp, pi, ii = (self.given[f"{stack}_nodes"] for stack in ("pp", "pi", "ii"))
        scope, block = f"{root}/{self._named('gc_block')}", {}
        if self.name == "PiNet":
            inner, widths = scope, [width, *(pp if number else [])]
            block["pp"], width = self._stack(scope, widths), widths[-1]
            block["ii"] = self._stack(scope, [pi[-1], *ii], bias=False)
        else:
            inner, both = f"{scope}/{self._named('invar_layer')}", 2 * ii[-1]
            block["ii"] = self._stack(inner, [pi[-1], *ii[:-1], both], bias=False)
            block["pp"] = self._stack(inner, [both, *pp], bias=False)
            block["mix"] = self._stack(scope, [both, *pp[:-1], both])
            vectors = f"{scope}/{self._named('equivar_layer')}"
            block["blend"] = self._stack(vectors, [ii[-1], ii[-1]], bias=False)[0][0]
        return block | {"pi_scope": f"{inner}/{self._named('pi_layer')}", "pi_widths": [2 * width]}

    def write(self, folder="pinn", step=10, **changes):
        """`changes` go to params.yml alone."""
        folder = Path(folder)
        folder.mkdir(exist_ok=True)
        content = {
            "model": {"name": "potential_model", "params": self.model},
            "network": {"name": self.name, "params": self.network | changes},
        }
        (folder / "params.yml").write_text(yaml.dump(content))
        keys = ("model_checkpoint_path", "all_model_checkpoint_paths")
        (folder / "checkpoint").write_text("".join(f'{k}: "model.ckpt-{step}"\n' for k in keys))
        slots = {f"TRAIN_OP/Adam/{name}/m": 0 * value for name, value in self.variables.items()}
        saved = self.variables | slots | {"global_step": np.int64(step)}
        tf.raw_ops.SaveV2(
            prefix=str(folder / f"model.ckpt-{step}"),
            tensor_names=list(saved),
            shape_and_slices=[""] * len(saved),
            tensors=list(saved.values()),
        )
        return folder

    def energy(self, atoms=MOLECULE):
        given = self.given

        def through(layers, x, activation=ACTIVATIONS[given["act"]]):
            for kernel, bias in layers:
                x = activation(x @ kernel + bias)
            return x

        distances = atoms.get_all_distances()
        i, j = np.nonzero((distances > 0) & (distances < given["rc"]))
        r, owner = distances[i, j, None], np.eye(len(atoms))[:, i]
        u = (atoms.positions[j] - atoms.positions[i]) / r
        fading = CUTOFFS[given["cutoff_type"]](r / given["rc"])
        basis = fading ** np.arange(1, given["n_basis"] + 1)
        if given["basis_type"] == "gaussian":
            centres = np.linspace(0, given["rc"], given["n_basis"])
            basis = fading * np.exp(-given["gamma"] * (r - centres) ** 2)
        p = 1.0 * (atoms.numbers[:, None] == given["atom_types"])
        vectors, total = np.zeros((len(atoms), 3, 1)), 0.0
        for block in self.blocks:
            q = through(block["pp"], p) if self.name == "PiNet" else p
            radial = through(block["pi"], np.hstack([q[i], q[j]])).reshape(len(i), -1, len(basis.T))
            pairs = through(block["ii"], np.einsum("pkb,pb->pk", radial, basis))
            new = owner @ pairs
            if self.name == "PiNet2":
                sent = np.hsplit(pairs, 2)[1][:, None] * (vectors[j] + u[..., None])
                got = np.tensordot(owner, sent, 1) @ block["blend"]
                invariants = np.hstack([through(block["pp"], new), (got**2).sum(axis=1)])
                new, share = np.hsplit(through(block["mix"], invariants), 2)
                vectors = vectors + share[:, None] * got
            total += (through(block["out"], new, lambda x: x) @ block["energy"]).sum()
            p = p @ block["res"] + new
        dress = sum(self.model.get("e_dress", {}).get(number, 0) for number in atoms.numbers)
        return self.model.get("e_unit", 1) * (total / self.model.get("e_scale", 1) + dress)


@pytest.fixture(autouse=True)
def in_new_folder_without_compiling(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tf.config.run_functions_eagerly(True)
    yield
    tf.config.run_functions_eagerly(False)


def imported(folder="pinn", *options):
    """Returns the warnings."""
    result = CliRunner().invoke(main, ["import-pinn", str(folder), "model", *options])
    assert result.exit_code == 0, (result.stderr, result.exception)
    assert all(line.startswith("warning: ") for line in result.stderr.splitlines())
    return result.stderr.splitlines()


def refusal(*options, model="model"):
    before = set(Path().rglob("*"))
    result = CliRunner().invoke(main, ["import-pinn", "pinn", model, *options])
    assert isinstance(result.exception, SystemExit) and result.exit_code == 1, result.exception
    assert set(Path().rglob("*")) == before
    (line,) = result.stderr.splitlines()
    return line


def energy(atoms=MOLECULE):
    return Calculator("model").get_potential_energy(atoms)


def close_to(value):
    return pytest.approx(value, abs=3e-5, rel=0)


@pytest.mark.parametrize(("name", "unit"), [("pinet-qm9", "Hartree"), ("pinet2-water", "eV")])
def test_model_that_pinn_trained_predicts_what_pinn_did(name, unit):
    folder, size = reference(f"../pinn/{name}"), getattr(units, unit)
    assert imported(folder, "--unit", f"energy={unit}") == []
    calculator = Calculator("model")
    for atoms in ase.io.read(folder / "expected.xyz", ":"):
        expected = atoms.calc.results
        assert abs(calculator.get_potential_energy(atoms) - size * expected["energy"]) < 1e-4
        assert np.abs(calculator.get_forces(atoms) - size * expected["forces"]).max() < 1e-3
        if "stress" in expected:
            assert calculator.get_stress(atoms) == pytest.approx(expected["stress"], abs=1e-6)


@pytest.mark.parametrize("name", ["PiNet", "PiNet2"])
@pytest.mark.parametrize(
    ("network", "start"),
    [
        ({}, 0),
        (UNEVEN | {"depth": 3, "atom_types": [8, 1, 6], "act": "gelu", "cutoff_type": "hip"}, 8),
        (UNEVEN | {"depth": 2, "basis_type": "gaussian", "gamma": 1.5, "n_basis": 5}, 97),
        (TINY | {"act": "swish", "cutoff_type": "f2", "rc": 1.9, "n_basis": 2}, 1),
    ],
    ids=["defaults", "element order", "gaussian", "one block"],
)
def test_settings_are_honoured_wherever_keras_began_to_count(name, network, start):
    pinn = Pinn(name, network, start=start)
    imported(pinn.write())
    assert energy() == close_to(pinn.energy())


def test_one_element_does_not_confuse_the_two_residual_layers_of_one_shape():
    pinn, carbon = Pinn("PiNet2", TINY | {"depth": 2, "atom_types": [6]}, start=9), MOLECULE.copy()
    carbon.numbers[:] = 6
    imported(pinn.write())
    assert energy(carbon) == close_to(pinn.energy(carbon))


def test_dress_scale_and_units_all_reach_the_energy_in_float64():
    model = {"e_dress": {8: -75000.123456, 1: -0.6, 9: -99.0}, "e_scale": 50.0, "e_unit": 2.5}
    pinn = Pinn(model=model)
    assert imported(pinn.write(), "--unit", "Energy=HARTREE") == []
    assert energy() == close_to(units.Hartree * pinn.energy())


def test_model_trained_in_bohr_takes_angstrom():
    pinn, in_bohr = Pinn(network=TINY | {"basis_type": "gaussian"}), MOLECULE.copy()
    in_bohr.positions /= units.Bohr
    imported(pinn.write(), "--unit", "length=Bohr")
    assert energy() == close_to(pinn.energy(in_bohr))


@pytest.mark.parametrize(
    ("model", "unit"),
    [
        ({"e_dress": QM9_DRESS}, "Hartree"),
        ({"e_dress": {1: -20211.0, 6: -22738.0, 8: -10106.0}}, "kcal/mol"),  # least-norm, aspirin
        ({"e_scale": 627.5}, "Hartree"),
        ({"e_scale": 0.04336}, "kcal/mol"),
        ({"e_dress": QM9_DRESS, "e_unit": 627.5}, "kcal/mol"),
        ({"e_dress": QM9_DRESS, "e_scale": 627.5, "e_unit": 27.2114}, None),
        ({"e_dress": {z: units.Hartree * e for z, e in QM9_DRESS.items()}, "e_scale": 23.06}, None),
        ({"e_dress": {1: -155.96, 8: -155.96}, "e_scale": 100}, None),
        ({}, None),
    ],
)
def test_unstated_unit_is_ev_with_a_warning_if_it_looks_otherwise(model, unit):
    warnings = imported(Pinn(model=model).write())
    assert [f"`--unit energy={unit}`" in line for line in warnings] == [True] * bool(unit)
    scale = json.loads(Path("model/model.json").read_text())["energy_scale"]
    assert scale == pytest.approx(model.get("e_unit", 1) / model.get("e_scale", 1))


def test_energies_are_not_converted_twice():
    Pinn(model={"e_unit": 27.2114}).write()
    assert "converted twice" in refusal("--unit", "energy=Hartree")


@pytest.mark.parametrize("option", ["energy=joule", "forces=eV/A", "Hartree"])
def test_unit_that_makes_no_sense_is_refused(option):
    Pinn().write()
    assert f"--unit {option}" in refusal("--unit", option)


def test_named_checkpoint_of_a_copied_folder_is_taken_from_the_copy():
    pinn = Pinn()
    Pinn(seed=1).write("pinn", step=20)
    pinn.write("pinn", step=10)
    Path("pinn/checkpoint").write_text(f'model_checkpoint_path: "{Path.cwd()}/pinn/model.ckpt-10"')
    shutil.copytree("pinn", "copy [1]")
    Pinn(seed=2).write("pinn", step=10)
    assert imported("copy [1]") == []
    assert energy() == close_to(pinn.energy())


@pytest.mark.parametrize("state", [None, 'model_checkpoint_path: "model.ckpt-500"'])
def test_highest_step_is_taken_if_no_checkpoint_here_is_named(state):
    pinn = Pinn()
    pinn.write(step=100)
    Pinn(seed=1).write(step=99)
    Path("pinn/checkpoint").write_text(state) if state else Path("pinn/checkpoint").unlink()
    assert ["Taking model.ckpt-100" in line for line in imported()] == [True] * bool(state)
    assert energy() == close_to(pinn.energy())


def test_float64_weights_are_rounded_with_a_warning():
    pinn = Pinn()
    pinn.variables = {name: values.astype(np.float64) for name, values in pinn.variables.items()}
    (warning,) = imported(pinn.write())
    assert "float64" in warning and energy() == close_to(pinn.energy())


@pytest.mark.parametrize(
    ("basis", "spelling"),
    [
        ("gaussian", {"center": np.linspace(0, 4, 4), "gamma": [3.0] * 4, "n_basis": 9}),
        ("polynomial", {"n_basis": [1, 2, 3, 4], "center": [0.5], "gamma": [1, 2]}),
        ("polynomial", {"atom_types": (1, 6, 7, np.int32(8)), "rc": np.float64(4)}),
    ],
)
def test_other_spellings_of_the_same_network_are_imported(basis, spelling):
    pinn = Pinn(network=TINY | {"basis_type": basis}, model={"e_dress": {8: np.float32(-3.5)}})
    imported(pinn.write(**spelling))
    assert energy() == close_to(pinn.energy())


def test_python_named_in_params_is_not_run():
    with (Pinn().write() / "params.yml").open("a") as params:
        params.write("optimizer: !!python/object/apply:os.mkdir [ran]\n")
    imported()
    assert {path.name for path in Path().iterdir()} == {"pinn", "model"}


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"rank": 5}, "not orthonormal, so this model's energy depends on the orientation"),
        ({"rank": 1}, "rank 1"),
        ({"weighted": True}, "`weighted`"),
        ({"out_pool": "sum"}, "`out_pool: sum`"),
        ({"out_units": 3}, "`out_units`"),
        ({"out_extra": {"p3": 1}}, "`out_extra`"),
        ({"act": "softplus"}, "`act: softplus`"),
        ({"basis_type": "gaussian", "center": [0, 1, 2, 4]}, "custom centres"),
        ({"basis_type": "gaussian", "gamma": [1, 2, 3, 4]}, "`gamma`"),
        ({"n_basis": [0, 1, 2, 3]}, "`n_basis`"),
        ({"basis_type": "bessel"}, "`basis_type` with 'bessel'"),
        ({"torsion": True}, "`torsion`"),
        ({"rc": -1}, "`rc` with -1"),
        ({"atom_types": [1, 6, 6, 8]}, "twice"),
        ({"pp_nodes": [4]}, "different widths"),
        ({"depth": 2}, "model.ckpt-10: does not fit"),
        ({"atom_types": [1, 8]}, "has shape (8, 12), not (4, 12)"),
    ],
)
def test_network_that_cannot_be_imported_exactly_is_refused(changes, cause):
    Pinn("PiNet2").write(**changes)
    message = refusal()
    assert cause in message and "params.yml" in message


def test_weighted_network_is_refused_even_if_params_leave_that_to_the_default():
    pinn = Pinn("PiNet2")
    name = "pi_net2/gc_block/equivar_layer/dot_layer/dense_99/kernel"
    pinn.variables[name] = np.eye(3, dtype=np.float32)
    pinn.write()
    assert "`weighted`" in refusal()


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("PiNet", "BPNN", "the network is BPNN"),
        ("potential_model", "dipole_model", "the model is a dipole_model"),
        ("network:", "net:", "no `network`"),
        ("network:", "network: [", "damaged"),
        ("params: {}", "params: {e_scale: 0}", "`e_scale`"),
        ("params: {}", "params: {e_dress: {1: .nan}}", "`e_dress`"),
    ],
)
def test_params_of_something_else_are_refused(old, new, cause):
    path = Pinn().write() / "params.yml"
    path.write_text(path.read_text().replace(old, new))
    message = refusal()
    assert message.startswith("error: pinn/params.yml: ") and cause in message


@pytest.mark.parametrize("damage", ["missing", "empty", "cut", "changed"])
@pytest.mark.parametrize("name", ["model.ckpt-10.index", "model.ckpt-10.data-00000-of-00001"])
def test_missing_or_damaged_checkpoint_is_refused(name, damage):
    path = Pinn().write() / name
    whole = path.read_bytes()
    left = {"empty": b"", "cut": whole[:100], "changed": whole[:20] + b"oops" + whole[24:]}
    path.write_bytes(left[damage]) if damage in left else path.unlink()
    message = refusal()
    assert "model.ckpt-" in message and "Copy PiNN's folder again" in message


def test_missing_folder_or_params_are_refused():
    assert "pinn: no such folder" in refusal()
    (Pinn().write() / "params.yml").unlink()
    assert "pinn/params.yml: missing" in refusal()


def test_diverged_model_is_refused():
    pinn = Pinn()
    pinn.variables["pi_net/gc_block/ff_layer_1/dense/kernel"][0, 0] = np.nan
    pinn.write()
    assert "diverged" in refusal()


def test_only_an_empty_folder_is_replaced():
    Pinn().write()
    Path("model").mkdir()
    imported()
    for model in ("model", "pinn", "pinn/params.yml", "."):
        assert f"{model}: exists already" in refusal(model=model)
