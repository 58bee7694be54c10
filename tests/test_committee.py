"""Several models as one: through `potflow predict`, and as a run's folder."""

import json
import shutil
from pathlib import Path

import ase.io
import numpy as np
import pytest
from ase.build import molecule
from click.testing import CliRunner

import potflow
from physics import ROUNDING, crystal, labeller, small
from potflow.cli import main
from toy import random_potential

FRAMES = [molecule("CH3OH"), crystal()]
MODELS = ["run/seed-2/model", "run/seed-10/model"]


@pytest.fixture(scope="module")
def potentials():
    settings = small("pinet", depth=1), small("pinet2", depth=1, cutoff=3.0)
    return [random_potential(own) for own in settings]


@pytest.fixture(autouse=True)
def project(potentials, tmp_path, monkeypatch, uncompiled):
    monkeypatch.chdir(tmp_path)
    for potential, folder in zip(potentials, MODELS, strict=True):
        potential.save(Path(folder))
    Path("data").mkdir()
    ase.io.write("data/in.xyz", FRAMES)


def predict(*arguments, out="out.xyz"):
    return CliRunner().invoke(main, ["predict", *arguments, "-o", out])


@pytest.mark.parametrize("arguments", [[*MODELS, "data"], ["run", "data/in.xyz"]])
def test_output_has_the_mean_and_the_spread(arguments, potentials):
    result = predict(*arguments)
    assert (result.exit_code, result.stderr) == (0, "")
    frames = ase.io.read("out.xyz", ":")
    votes = (labeller(potential)(*frames) for potential in potentials)
    for atoms, one, other in zip(frames, *votes, strict=True):
        for name, value in atoms.calc.results.items():
            mean = (getattr(one, name) + getattr(other, name)) / 2
            assert value == pytest.approx(mean, rel=0, abs=ROUNDING)
        assert atoms.info["energy_std"] == pytest.approx(abs(one.energy - other.energy) / 2, 1e-3)
        spread = np.abs(one.forces - other.forces) / 2
        assert atoms.arrays["forces_std"] == pytest.approx(spread, abs=ROUNDING)
    assert set(frames[1].calc.results) == {"energy", "forces", "stress"}


def test_spread_of_an_earlier_output_does_not_pass_for_that_of_the_new_one():
    predict("run", "data", out="first.xyz")
    assert predict(MODELS[0], "first.xyz").exit_code == 0
    first, second = ase.io.read("first.xyz"), ase.io.read("out.xyz")
    assert "energy_std" not in second.info and "forces_std" not in second.arrays
    assert second.info["source_energy_std"] == first.info["energy_std"]
    assert second.info["REF_energy"] == first.get_potential_energy()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [(MODELS, "there is no SOURCE"), ([MODELS[0], "data", MODELS[1]], "every MODEL first")],
)
def test_models_in_the_place_of_sources_are_refused(arguments, cause):
    result = predict(*arguments)
    assert result.exit_code == 1 and not Path("out.xyz").exists()
    assert result.stderr.startswith(f"error: {MODELS[1]}: ") and cause in result.stderr


def test_calculator_takes_a_run_as_the_list_of_its_seeds():
    of_run, of_list = potflow.Calculator("run"), potflow.Calculator(MODELS)
    assert of_run.get_potential_energy(FRAMES[0]) == of_list.get_potential_energy(FRAMES[0])
    assert of_run.results["energy_std"] == of_list.results["energy_std"] > 0


def test_unfinished_seed_is_warned_of_and_one_seed_claims_no_spread(caplog):
    shutil.rmtree(MODELS[1])
    calculator = potflow.Calculator("run")
    calculator.get_potential_energy(FRAMES[0])
    assert "no model in seed-10" in caplog.text and "energy_std" not in calculator.results
    shutil.rmtree(MODELS[0])
    with pytest.raises(potflow.PotflowError, match="run: no seed of this run has a model"):
        potflow.Calculator("run")


@pytest.mark.parametrize(("changed", "warned"), [({"threads": 8}, False), ({"steps": 9}, True)])
def test_seed_that_is_left_over_from_other_settings_is_warned_of(changed, warned):
    for folder, own in zip(MODELS, ({}, changed), strict=True):
        run = {"model": {}, "training": {"steps": 5, "threads": 1} | own}
        record = {"run": "run", "config": {"runs": {"run": run}}, "files": {}}
        Path(folder).with_name("provenance.json").write_text(json.dumps(record))
    assert ("different data or settings" in predict("run", "data").stderr) == warned
