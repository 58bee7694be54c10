"""Runs an input's commands, with `pair_style potflow` turned into what LAMMPS has.

That is `pair_style zero`, which keeps ghost atoms and neighbour lists as an input expects them,
and a `fix external` that brings energy, forces and virial.
"""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ase.data import chemical_symbols

from potflow.errors import PotflowError, note, warn
from potflow.lammps.elements import HOW_TO_STATE, UNKNOWN, element_of_mass, stated_elements
from potflow.lammps.flow import Flow
from potflow.lammps.forces import ENERGY_UNITS, Forces, Model
from potflow.lammps.limits import BONDED, FIX, check_command, doubt_about
from potflow.lammps.process import Lammps, started
from potflow.lammps.syntax import Command, unquoted, words_of

STYLE = "potflow"

_RUNS = ("run", "minimize", "rerun")
_READ_WHOLE = ("pair_style", "pair_coeff", "run_style", "neigh_modify", "kspace_style", *BONDED)
_READ_TO_STYLE = ("fix", "unfix", "fix_modify", "compute")
_HAS_TYPE_LABELS = 20230802  # the first stable release with `is_typelabel`


def simulate(
    model: Model, file: Path, library: str, options: Sequence[str] = (), stderr: int | None = None
) -> None:
    with started(library, options, stderr) as lammps:
        Flow(lammps, _Simulation(lammps, model).execute).follow(file)


@dataclass
class _Setup:
    """What `clear` and `read_restart` undo."""

    pair_style: list[str] = field(default_factory=list)
    needs_coefficients: bool = False
    elements: list[int] | None = None
    attached: bool = False
    restarted: bool = False
    atom_energies: bool = False  # whether a `compute pe/atom` was defined
    styles: set[str] = field(default_factory=set)  # of the bonded terms, if they were given

    @property
    def alone(self) -> bool:
        return self.pair_style == [STYLE]

    @property
    def overlaid(self) -> bool:
        return self.pair_style[:1] == ["hybrid/overlay"] and STYLE in self.pair_style


class _Simulation:
    def __init__(self, lammps: Lammps, model: Model) -> None:
        self._lammps, self._model, self._setup = lammps, model, _Setup()
        self._said: set[str] = set()
        self._where = ""

    def execute(self, command: Command) -> None:
        words, self._where = self._words(command.text), command.where
        name, *given = words or [""]
        if name:
            check_command(words)
            if doubt := doubt_about(words):
                self._say(warn, doubt)
        if name == "pair_style":
            self._pair_style(command.text, given)
        elif name == "pair_coeff":
            self._pair_coeff(command.text, given)
        elif name in _RUNS:
            self._run(command.text, words)
        elif name == "replicate":
            self._detach()
            self._lammps.command(command.text)
        elif name == "write_data" and self._setup.alone and not self._setup.styles:
            # Or it gets a section for `pair_style zero`, with which `read_data` wants a style.
            self._lammps.command(" ".join([*words_of(command.text), "nocoeff"]))
        else:
            self._lammps.command(command.text)
        if name in ("clear", "read_restart"):
            self._setup = _Setup(restarted=name == "read_restart")
        elif name in BONDED:
            self._setup.styles.add(name)
        elif name == "compute" and given[2:3] == ["pe/atom"]:
            self._setup.atom_energies = True
        self._keep_up()

    def _words(self, text: str) -> list[str]:
        """Variables are replaced only where they matter, as that can draw a random number."""
        words = words_of(text)
        name = words[0] if words else ""
        if name in _READ_WHOLE or (name in _READ_TO_STYLE and "$" in "".join(words[:4])):
            words = words_of(text, self._lammps.expanded)
        return words

    def _pair_style(self, text: str, given: list[str]) -> None:
        setup = self._setup
        setup.pair_style = given
        setup.needs_coefficients = setup.alone
        if STYLE in given:
            if not (setup.alone or (setup.overlaid and given.count(STYLE) == 1)):
                raise PotflowError(
                    f"write `pair_style {STYLE}` with nothing after it, as the model is named on "
                    "the command line. To add other terms to it, use `hybrid/overlay`."
                )
            zero = f"zero {self._model.cutoff} nocoeff"
            text = " ".join(["pair_style", *(zero if word == STYLE else word for word in given)])
        self._lammps.command(text)

    def _pair_coeff(self, text: str, given: list[str]) -> None:
        setup = self._setup
        if not (setup.alone or (setup.overlaid and given[2:3] == [STYLE])):
            self._lammps.command(text)
            return
        if given[:2] != ["*", "*"]:
            raise PotflowError(f"the model is for all types at once. {HOW_TO_STATE}")
        self._lammps.command("pair_coeff * *" if setup.alone else "pair_coeff * * zero")
        names = [unquoted(word) for word in given[2 if setup.alone else 3 :]]
        types, known = self._lammps.ask("setting", "ntypes"), self._model.elements
        setup.elements = stated_elements(names, types, known) if names else None
        setup.needs_coefficients = False

    def _keep_up(self) -> None:
        """Make the fix as soon as there is a box.

        Fixes act in the order of their definition, and `setforce`, `shake` and the like must find
        the model's forces there.
        """
        lammps, setup = self._lammps, self._setup
        if setup.attached and not setup.needs_coefficients:
            return
        if not lammps.ask("setting", "box_exist"):
            return
        if not setup.attached:
            lammps.command(f"fix {FIX} all external pf/callback 1 1")
            lammps.command(f"fix_modify {FIX} energy yes virial yes")
            lammps.ask("attach", FIX, 2 * self._model.spread)
        if setup.needs_coefficients:
            lammps.command("pair_coeff * *")
        setup.attached, setup.needs_coefficients = True, False

    def _detach(self) -> None:
        """LAMMPS replicates no box with a fix that holds values for each atom."""
        if not self._setup.attached:
            return
        fixes = self._lammps.ask("ids", "fix")
        # LAMMPS' own helpers, such as those of a compute, set no force.
        if later := [fix for fix in fixes[fixes.index(FIX) + 1 :] if not fix.endswith("_STORE")]:
            raise PotflowError(
                f"the fix `{later[0]}` would act before the model once the box is replicated. "
                "Define it after `replicate`, or `unfix` it first."
            )
        self._lammps.command(f"unfix {FIX}")
        self._setup.attached = False

    def _run(self, text: str, words: list[str]) -> None:
        lammps = self._lammps
        if self._setup.attached:  # without a box, LAMMPS has the better message
            self._check_setup()
            lammps.on_forces = Forces(self._model, self._elements(), self._unit())
            if self._setup.atom_energies:
                self._keep_atom_energies(words)
        lammps.command(text)
        lammps.on_forces = None

    def _keep_atom_energies(self, words: list[str]) -> None:
        """In `minimize`, `fix external` keeps them only if the last step of a `run` needed them."""
        name, *given = words
        if name == "minimize":
            self._lammps.command("run 0 post no")
        elif any(words_of(unquoted(word))[:1] == ["minimize"] for word in given):
            raise PotflowError(
                "`compute pe/atom` would leave out the model in a `minimize` within "
                "`run ... every`. Write a loop with `jump`."
            )

    def _check_setup(self) -> None:
        setup = self._setup
        if not (setup.alone or setup.overlaid):
            if setup.pair_style:
                raise PotflowError(
                    f"this would run on `pair_style {setup.pair_style[0]}`. Put `pair_style "
                    f"{STYLE}` in its place, and the elements in `pair_coeff`, as in `* * O H`."
                )
            after = " after `read_restart`" if setup.restarted else ""
            raise PotflowError(f"no `pair_style {STYLE}` comes before this. Add that line{after}.")
        if self._lammps.ask("setting", "dimension") != 3:
            raise PotflowError("a model is for `dimension 3`. Give a sheet `boundary p p f`.")
        if setup.restarted and not setup.styles and self._lammps.ask("setting", "nbondtypes") > 0:
            self._say(
                warn,
                "any bonded terms in the restart file add to the model's energy. "
                "Set `bond_style none` and the like, unless they are meant.",
            )

    def _unit(self) -> float:
        if (units := self._lammps.ask("units")) not in ENERGY_UNITS:
            raise PotflowError(
                f"the input has `units {units}`, which potflow does not convert to. "
                "Write it for `units metal` or `units real`."
            )
        return ENERGY_UNITS[units]

    def _elements(self) -> list[int]:
        """Of each type: as stated, or else by its label, or else by its mass."""
        masses = self._lammps.ask("masses")
        weighed = [element_of_mass(mass, self._model.elements) for mass in masses]
        if (elements := self._setup.elements) is None:
            labelled = self._labelled()
            elements = [labelled.get(kind, own) for kind, own in enumerate(weighed, 1)]
            told = [
                f"{kind} is {chemical_symbols[own]}, by its "
                + ("label" if kind in labelled else "mass")
                for kind, own in enumerate(elements, 1)
                if own in self._model.elements
            ]
            if told:
                self._say(
                    note, f"atom type {'; '.join(told)}. To choose, list them in `pair_coeff`."
                )
        for kind, (own, other) in enumerate(zip(elements, weighed, strict=True), 1):
            if other not in (own, UNKNOWN):
                self._say(
                    warn,
                    f"atom type {kind} is {chemical_symbols[own]} to the model, but has the mass "
                    f"of {chemical_symbols[other]}. Check the elements' order in `pair_coeff`.",
                )
        return elements

    def _labelled(self) -> dict[int, int]:
        """The types whose label is the symbol of one of the model's elements."""
        if self._lammps.version < _HAS_TYPE_LABELS:
            return {}
        # `is_typelabel` fails without a label map. This makes an empty one if there is none.
        self._lammps.command(f"labelmap write {os.devnull}")
        found = {}
        for number in self._model.elements:
            arguments = f"(atom,{chemical_symbols[number]})"
            if float(self._lammps.expanded(f"$(is_typelabel{arguments})")):
                found[int(self._lammps.expanded(f"$(label2type{arguments})"))] = number
        return found

    def _say(self, how: Callable[[str], None], message: str) -> None:
        """Once, however often a loop comes by."""
        if message not in self._said:
            self._said.add(message)
            how(f"{self._where}: {message}")
