"""A trained model as an ASE calculator."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from ase import Atoms
from ase.calculators import calculator as ase_calculator
from ase.outputs import Properties, all_outputs

from potflow.data.neighbours import find_pairs
from potflow.errors import PotflowError
from potflow.models.engine import Engine
from potflow.models.potential import Potential
from potflow.models.reach import ReachWarning
from potflow.structure import Structure
from potflow.training.devices import prepare_tensorflow

Folder = str | os.PathLike[str]


class Calculator(ase_calculator.Calculator):
    """Energies, forces and stress from a run's `model` folder.

    Given a list of folders, it returns their mean, and puts their standard deviation in
    `results["energy_std"]` and `results["forces_std"]`.
    """

    implemented_properties: ClassVar[list[str]] = [  # type: ignore[misc]
        "energy",
        "free_energy",
        "energies",
        "forces",
        "stress",
    ]

    def __init__(self, model_dir: Folder | Iterable[Folder]) -> None:
        super().__init__()
        prepare_tensorflow()
        self._ensemble = not isinstance(model_dir, str | os.PathLike)
        folders: Any = model_dir if self._ensemble else [model_dir]
        paths, reach = [Path(folder) for folder in folders], ReachWarning()
        # A folder that is given twice counts twice, but is loaded and warned of once.
        engines = {path: Engine(Potential.load(path), reach) for path in dict.fromkeys(paths)}
        self._engines = [engines[path] for path in paths]
        if not self._engines:
            raise PotflowError("the list of models is empty. Give a run's `model` folder.")

    def _get_name(self) -> str:
        return "potflow"

    def export_properties(self) -> Properties:
        # ASE refuses names that it does not know, such as those of the spread.
        return Properties({k: v for k, v in self.results.items() if k in all_outputs})

    def calculate(
        self,
        atoms: Atoms | None = None,
        properties: Sequence[str] | None = ("energy",),
        system_changes: Sequence[str] = tuple(ase_calculator.all_changes),
    ) -> None:
        super().calculate(atoms, properties, system_changes)
        self.results = {}
        structure = _structure_of(self.atoms)
        pairs = find_pairs(structure, max(engine.cutoff for engine in self._engines))
        members = [engine.label(structure, pairs) for engine in self._engines]
        energies, forces = [m.energy for m in members], [m.forces for m in members]
        energy = float(np.mean(energies))
        self.results = {
            "energy": energy,
            "free_energy": energy,
            "energies": np.mean([member.energies for member in members], axis=0),
            "forces": np.mean(forces, axis=0),
        }
        if stresses := [member.stress for member in members if member.stress is not None]:
            self.results["stress"] = np.mean(stresses, axis=0)
        if self._ensemble:
            self.results["energy_std"] = float(np.std(energies))
            self.results["forces_std"] = np.std(forces, axis=0)
        if "stress" in (properties or ()) and not stresses:
            raise ase_calculator.PropertyNotImplementedError(
                "stress needs a periodic structure whose cell has three vectors"
            )


def _structure_of(atoms: Any) -> Structure:
    if atoms is None or not len(atoms):
        raise PotflowError("the structure has no atoms.")
    return Structure(
        id=atoms.get_chemical_formula(),
        numbers=atoms.numbers.astype(np.uint8),
        positions=atoms.positions,
        cell=atoms.cell.array,
        pbc=atoms.pbc,
    )
