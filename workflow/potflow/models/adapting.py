"""Makes a trained potential ready for other data: new elements, another dress, frozen layers."""

from collections.abc import Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import Any

import numpy as np

from potflow.data.batches import Part
from potflow.data.catalogue import symbols
from potflow.data.dress import Dress, fit_dress
from potflow.errors import PotflowError, note
from potflow.models.network import Network, named_weights
from potflow.models.potential import Potential, Weights
from potflow.models.predict import Predictor
from potflow.structure import Floats


def adapted(start: Potential, train: Part, offered: Dress, where: str) -> Potential:
    """`offered` is the dress that a new model would get on `train`. `where` names the start."""
    old = start.dress
    new = [number for number in offered.elements if number not in old.elements]
    if new:
        note(f"{where}: has not seen {', '.join(symbols(new))}, which it now gains.")
    blank = Dress([*old.elements, *new], [*old.energies, *[0.0] * len(new)], True)
    # Only then do the network's outputs mean the same on both: the energy of binding.
    if old.origin == offered.origin == "isolated_atoms":
        dress = _overlaid(blank, offered)
        return _with_dress(
            start, dress if train.has("energy").any() else dress.without_reach(), where
        )
    if offered.origin != "fit":
        note(
            f"{where}: its dress is fitted anew, so the data's {offered.origin.replace('_', ' ')} "
            "energies are not used."
        )
    potential = _with_dress(start, blank, where)
    potential.dress = _refitted(potential, train, len(new))
    return potential


def freeze(network: Network, patterns: Sequence[str]) -> None:
    """A pattern is a layer's name, its start up to an underscore, or a glob."""
    weights = {name: (name.partition("/")[0], own) for name, own in named_weights(network).items()}
    for pattern in patterns:
        matched = [
            own
            for name, (layer, own) in weights.items()
            if fnmatchcase(f"{layer}_", f"{pattern}_*") or fnmatchcase(name, pattern)
        ]
        if not matched:
            layers = ", ".join(dict.fromkeys(layer for layer, _ in weights.values()))
            raise PotflowError(f"`freeze`: no layer is named `{pattern}`. Choose from: {layers}.")
        for weight in matched:
            weight.trainable = False
    if not network.trainable_variables:
        raise PotflowError("`freeze`: this leaves no layer to train. Freeze fewer.")


def _overlaid(blank: Dress, stated: Dress) -> Dress:
    """An element that the new data lacks keeps a value that may be of another level of theory."""
    given = dict(zip(stated.elements, stated.energies, strict=True))
    energies = [given.get(z, own) for z, own in zip(blank.elements, blank.energies, strict=True)]
    unfixed = np.eye(len(energies))[[z not in given for z in blank.elements]].tolist()
    return Dress(blank.elements, energies, not unfixed, stated.origin, unfixed)


def _refitted(potential: Potential, train: Part, new: int) -> Dress:
    """Fitted to what the network leaves, so that training need not undo an offset first."""
    dress, catalogue = potential.dress, train.cache.catalogue
    labelled = replace(train, rows=train.rows[train.has("energy")])
    if not len(labelled):
        return dress.without_reach()
    left = np.full(len(catalogue), np.nan)
    left[labelled.rows] = dress.residuals(catalogue)[labelled.rows] - _outputs(potential, labelled)
    energies = np.array(dress.energies)
    if new:
        # Where the formulas cannot tell the elements apart, the new ones take the bulk.
        counts = catalogue.counts_of(dress.elements[-new:])[labelled.rows].astype(np.float64)
        energies[-new:] = np.linalg.lstsq(counts, left[labelled.rows])[0]
        left[labelled.rows] -= counts @ energies[-new:]
    change = fit_dress(replace(catalogue, energies=left), labelled.rows, dress.elements)
    return replace(change, energies=(energies + change.energies).tolist())


def _outputs(potential: Potential, part: Part) -> Floats:
    predictor = Predictor(potential)
    batches = predictor.batches(predictor.feed(part))
    return np.concatenate([predicted.energies[batch.weights > 0] for batch, predicted in batches])


def _with_dress(start: Potential, dress: Dress, where: str) -> Potential:
    potential = Potential(start.settings, dress, start.energy_scale, precision=start.precision)
    saved, counts = start.get_weights(), (len(start.dress.elements), len(dress.elements))
    fresh, grown = potential.get_weights(), Weights()
    for name, own in fresh.items():
        # A first block with as many elements as channels has the identity for this layer.
        implied = np.eye(counts[0], dtype=own.dtype) if "_residual/" in name else None
        grown[name] = _widened(saved.get(name, implied), own.shape, *counts)
    if unfit := [name for name in saved | fresh if grown.get(name) is None]:
        raise PotflowError(
            f"{where}: its network cannot go from {counts[0]} to {counts[1]} elements, as the "
            f"weight `{unfit[0]}` has no place for each. Train a new model on all the data."
        )
    potential.set_weights(grown)
    return potential


def _widened(weight: Any, shape: tuple[int, ...], old: int, new: int) -> Any:
    """Along each axis that lists the elements, once or more, a new one gets the mean of the old."""
    if weight is None or weight.ndim != len(shape):
        return None
    for axis, (length, wanted) in enumerate(zip(weight.shape, shape, strict=True)):
        if length == wanted:
            continue
        if length % old or length * new != wanted * old:
            return None
        lists = np.split(weight, length // old, axis)
        means = [own.mean(axis, keepdims=True).repeat(new - old, axis) for own in lists]
        weight = np.concatenate([p for pair in zip(lists, means, strict=True) for p in pair], axis)
    return weight
