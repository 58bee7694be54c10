"""The dress is a float64 least-squares fit to the training rows alone."""

import json

import numpy as np
import pytest
from ase import Atoms
from numpy.testing import assert_allclose

from potflow.data.dress import Dress, describe_residuals, fit_dress, stated_dress
from samples import catalogue_of, labelled, molecules

TRUE = {1: -16.429796123, 6: -1036.047654321, 8: -2046.983987654}
TRAIN = np.arange(0, 60, 2)


def catalogue(noise=0.0, extra=()):
    rng = np.random.default_rng(0)
    frames = [
        labelled(atoms, energy=sum(TRUE[z] for z in atoms.numbers) + noise * rng.normal())
        for atoms in molecules(60, sizes=(2, 200))
    ]
    return catalogue_of([*frames, *extra])


def test_exact_sums_are_recovered_far_below_the_precision_of_float32():
    data = catalogue()
    dress = fit_dress(data, TRAIN)
    assert (dress.elements, dress.transferable) == ([1, 6, 8], True)
    assert_allclose(dress.energies, list(TRUE.values()), rtol=0, atol=1e-9)
    assert np.abs(dress.residuals(data)).max() < 1e-8


def test_noisy_energies_give_the_solution_of_the_normal_equations():
    data, frames = catalogue(noise=1.0), molecules(60, sizes=(2, 200))
    counts = np.array([[(frames[row].numbers == z).sum() for z in TRUE] for row in TRAIN])
    expected = np.linalg.solve(counts.T @ counts, counts.T @ data.energies[TRAIN])
    assert_allclose(fit_dress(data, TRAIN).energies, expected, rtol=0, atol=1e-8)


def test_rows_that_are_not_trained_on_have_no_say():
    changed = catalogue(noise=1.0, extra=[labelled(Atoms("HF"), energy=-2700.0)])
    changed.energies[1::2] += 1000
    assert fit_dress(changed, TRAIN) == fit_dress(catalogue(noise=1.0), TRAIN)


def test_a_structure_with_an_unseen_element_has_no_dress():
    data = catalogue(extra=[labelled(Atoms("HF"), energy=-2700.0)])
    assert np.flatnonzero(np.isnan(fit_dress(data, TRAIN).totals(data))).tolist() == [60]


def test_one_formula_gives_its_mean_energy_and_is_not_transferable():
    data = catalogue_of([labelled(Atoms("H2O"), energy=e) for e in (-2080.0, -2081.0, -2085.0)])
    dress = fit_dress(data, np.arange(3))
    assert not dress.transferable
    assert_allclose(dress.residuals(data), [2, 1, -3], atol=1e-9)


def fit_to(*formulas):
    data = catalogue_of([labelled(Atoms(formula), energy=-1.0) for formula in formulas])
    return fit_dress(data, np.arange(len(formulas)))


@pytest.mark.parametrize(
    ("formulas", "reached"),
    [
        (["CH4O"] * 3, [True, True, False, False, False]),
        (["CH4O", "H2O"], [True, True, True, False, False]),
        (["CH4O", "H2O", "H2"], [True] * 5),
    ],
)
def test_a_dress_reaches_just_the_combinations_of_its_formulas(formulas, reached):
    # H, C and O in methanol, 8000 of it, ethanol, ethane, and 8000 methanols less one atom.
    counts = np.array([[4, 1, 1], [32000, 8000, 8000], [6, 2, 1], [6, 2, 0], [31999, 8000, 8000]])
    dress = fit_to(*formulas)
    assert dress.reaches(counts).tolist() == reached
    assert dress.transferable == all(reached)


def test_a_frame_without_energy_adds_its_elements_but_nothing_to_the_fit():
    data = catalogue(extra=[labelled(Atoms("HF"), forces=np.ones((2, 3)))])
    dress = fit_dress(data, np.append(TRAIN, 60))
    assert_allclose(dress.energies, [*TRUE.values(), 0], rtol=0, atol=1e-9)
    assert dress.reaches(np.array([[2, 0, 1, 0], [1, 0, 0, 1]])).tolist() == [True, False]
    alone = fit_dress(data, np.array([60]))
    assert (alone.energies, alone.reaches(np.array([[1, 1]])).any()) == ([0, 0], False)
    assert describe_residuals(alone.residuals(data)[60:]) == {"structures": 0}


@pytest.mark.parametrize(
    "dress",
    [
        fit_dress(catalogue(noise=1.0), TRAIN),
        fit_to("CH4O"),
        stated_dress({"O": -1 / 3, "H": 0.1, "C": 2.0}, [1, 6, 8], "given"),
    ],
)
def test_json_keeps_every_bit(dress):
    content = json.loads(json.dumps(dress.to_json()))
    assert list(content["energies"]) == ["H", "C", "O"]
    assert Dress.from_json(content) == dress


@pytest.mark.parametrize(
    ("residuals", "std", "mae"), [([-3.0, 1.0, 1.0, 1.0], 3**0.5, 1.5), ([0.0], 0, 0)]
)
def test_the_histogram_holds_every_residual(residuals, std, mae):
    described = describe_residuals(np.array(residuals))
    assert (described["std"], described["mae"]) == pytest.approx((std, mae))
    assert sum(described["histogram"]["counts"]) == len(residuals)
