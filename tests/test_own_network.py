"""A network from the user's own module, starting from the example in the docs."""

import sys
from pathlib import Path

import numpy as np
import pytest
import yaml
from ase.build import molecule

import potflow
from physics import batch_of, code_in_docs
from potflow.config import Model
from potflow.errors import PotflowError
from potflow.models.potential import Potential
from toy import DRESS, random_potential, same_weights

EXAMPLE = code_in_docs("networks.md", "Your own network")
SETTINGS = yaml.safe_load(code_in_docs("networks.md", "Your own network", "yaml"))["model"]


def forget():
    """As a new process would have."""
    for name in [name for name in sys.modules if name.startswith(("pair_network", "my_package"))]:
        del sys.modules[name]


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    write_module()
    yield
    forget()


def write_module(old="", new="", path=Path("pair_network.py")):
    assert old in EXAMPLE
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(EXAMPLE.replace(old, new))
    forget()


def refusal(**changes):
    with pytest.raises(PotflowError) as caught:
        Potential(Model(**SETTINGS | changes), DRESS, 1.0)
    assert "\n" not in str(caught.value)
    return str(caught.value)


def test_example_builds_with_its_options_saves_and_runs_in_the_calculator(caplog):
    search_path = list(sys.path)
    potential, atoms = random_potential(Model(**SETTINGS)), molecule("CH3OH")
    assert potential.get_weights()["energy/kernel"].shape == (SETTINGS["options"]["width"], 1)
    expected = potential.predict(batch_of([atoms], potential), derivatives=True).forces.numpy()
    potential.save(Path("model"))
    forget()
    assert np.abs(expected).max() > 1e-3
    assert potflow.Calculator("model").get_forces(atoms) == pytest.approx(expected[:-1], abs=1e-6)
    assert not caplog.messages
    assert sys.path == search_path


def test_weights_that_are_not_trained_are_saved_too():
    write_module('name="hidden"', 'name="hidden", trainable=False')
    potential = Potential(Model(**SETTINGS), DRESS, 1.0, seed=7)
    potential.save(Path("model"))
    loaded = Potential.load(Path("model"))
    assert np.array_equal(loaded.network.hidden.kernel, potential.network.hidden.kernel)
    assert same_weights(loaded, potential)


@pytest.mark.parametrize("module", ["pair_network", "my_package.networks.pairs"])
def test_identity_changes_with_the_code_and_the_options_and_imports_nothing(module):
    path = Path(*module.split(".")).with_suffix(".py")
    write_module(path=path)
    settings = SETTINGS | {"name": f"{module}:PairNetwork"}
    first = Model(**settings).identity()
    assert Model(**settings | {"options": {"width": 9}}).identity() != first
    write_module('"tanh"', '"silu"', path)
    assert Model(**settings).identity() != first
    write_module(path=path)
    assert Model(**settings).identity() == first
    assert module.split(".")[0] not in sys.modules
    assert type(Potential(Model(**settings), DRESS, 1.0).network).__module__ == module


def test_loading_after_an_edit_warns_once(caplog):
    Potential(Model(**SETTINGS), DRESS, 1.0).save(Path("model"))
    write_module('"tanh"', '"silu"')
    potflow.Calculator(["model", "model"])
    (warning,) = caplog.messages
    assert warning.startswith("model: the module of `pair_network:PairNetwork` has changed")


def test_model_without_its_module_says_where_to_put_it():
    Potential(Model(**SETTINGS), DRESS, 1.0).save(Path("model"))
    Path("pair_network.py").unlink()
    forget()
    with pytest.raises(PotflowError, match=r"Put pair_network\.py in the working directory"):
        potflow.Calculator("model")


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("pair_netwrok:PairNetwork", "no such module"),
        ("pair_network.inner:PairNetwork", "no such module"),
        ("pair_network:Pairs", "pair_network.py has no `Pairs`"),
        ("pair_network:keras", "Derive it from potflow.Network"),
    ],
)
def test_wrong_name_is_refused(name, message):
    assert message in refusal(name=name)


def test_module_named_like_an_installed_one_is_told_so():
    write_module(path=Path("random.py"))
    assert "give your module another name" in refusal(name="random:PairNetwork")


def test_missing_option_is_named():
    assert "KeyError: 'width'. Mend its code or its `options`" in refusal(options={"widht": 8})


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("import keras", "import kreas", "No module named 'kreas'"),
        ("(potflow.Network):", "(potflow.Network)", "SyntaxError"),
        ("(potflow.Network)", "(Network)", "NameError"),
        ("settings.options[", "settings.option[", "AttributeError"),
        ("graph.second", "graph.other", "AttributeError"),
        ("graph.species", "graph.species.numpy()", "numpy"),
        ("tf.shape(kinds)[0]", "len(kinds)", "len"),
        ("[kinds, sums]", "[sums]", "incompatible"),
    ],
)
def test_code_that_raises_is_refused_with_its_line(old, new, cause):
    write_module(old, new)
    line = EXAMPLE[: EXAMPLE.index(old)].count("\n") + 1
    message = refusal()
    assert f"pair_network.py, line {line}: " in message
    assert cause in message


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("(potflow.Network)", "(keras.layers.Layer)", "Derive it from potflow.Network"),
        (', name="hidden"', "", "a name of its own"),
        ('name="hidden"', 'name="energy"', "a name of its own"),
        ("self.energy.build((None, width))", "", "make its weights in __init__"),
        (")))[:, 0]", ")))", "for 5 atoms gives shape (5, 1)"),
        ("return self", "self", "gives NoneType"),
        ("graph.vectors", "tf.stop_gradient(graph.vectors)", "gives no forces"),
        ("[kinds, sums]", "[kinds, tf.sqrt(sums)]", "not finite"),
        ("tf.norm(graph.vectors, axis=1)", "tf.norm(graph.vectors, axis=1) / 2", "beyond the cut"),
    ],
)
def test_network_that_breaks_a_rule_is_refused(old, new, message):
    write_module(old, new)
    assert message in refusal()
