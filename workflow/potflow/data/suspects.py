"""Finds the structures that can be read, but that one would rather not train on."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from ase.data import covalent_radii

from potflow.data.catalogue import Catalogue
from potflow.data.neighbours import find_pairs, lengths_of
from potflow.data.outliers import dress_distances
from potflow.data.table import Table
from potflow.errors import PotflowError

# Atoms overlap within this share of their radii's sum, held between these two distances in Å.
_OVERLAP, _ALWAYS, _NEVER = 0.45, 0.5, 1.2
_LEAST_OUTLYING = 0.05  # eV for each atom


class Suspect(NamedTuple):
    id: str
    why: str


def overlapping(table: Table) -> Iterator[Suspect]:
    for structure in table:
        try:
            pairs = find_pairs(structure, _NEVER)
        except PotflowError as error:
            yield Suspect(structure.id, str(error).removeprefix(f"{structure.id}: ").split(". ")[0])
            continue
        lengths = lengths_of(structure, pairs)
        radii = covalent_radii[structure.numbers[pairs.atoms]].sum(axis=1)
        if (close := lengths < np.maximum(_ALWAYS, _OVERLAP * radii)).any():
            pair = np.flatnonzero(close)[lengths[close].argmin()]
            first, second = sorted(pairs.atoms[pair])
            yield Suspect(
                structure.id, f"atoms {first} and {second} are {lengths[pair]:.2f} Å apart"
            )


def outliers(catalogue: Catalogue) -> list[Suspect]:
    """Furthest first. A lone atom is none: its distance from the dress is the binding energy."""
    distances = dress_distances(catalogue, catalogue.atoms > 1)
    if np.isnan(distances).all():
        return []
    # The second bound spares a whole minority, such as a liquid among crystals.
    typical, high = np.nanquantile(distances, [0.5, 0.8], method="lower")
    rows = np.flatnonzero(distances > max(_LEAST_OUTLYING, 15 * typical, 5 * high))
    return [
        Suspect(
            catalogue.ids[row].decode(), f"{distances[row]:.3g} eV for each atom from the dress"
        )
        for row in rows[np.argsort(-distances[rows], kind="stable")]
    ]


def duplicates(catalogue: Catalogue) -> list[Suspect]:
    """Each copy but the first."""
    _, firsts, kinds = np.unique(catalogue.likenesses, return_index=True, return_inverse=True)
    originals, ids = firsts[kinds], catalogue.ids
    rows = np.flatnonzero(originals != np.arange(len(catalogue)))
    return [Suspect(ids[row].decode(), f"a copy of {ids[originals[row]].decode()}") for row in rows]
