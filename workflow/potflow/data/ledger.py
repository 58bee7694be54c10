"""Keeps account of which key gave which label, and objects where that is in doubt."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import product
from typing import Any, Literal

from potflow.errors import PotflowError, note, warn
from potflow.io.choosing import LABELS, Choice, Choices, setting_for, several_keys
from potflow.io.labels import Labels
from potflow.io.lookalikes import is_stress, is_virial, without_free
from potflow.io.scales import Scale

# What the files are for: to be split, a ready-made part, the single atoms of a dress, to be
# looked at or written out, or to be predicted.
Role = Literal["source", "part", "atoms", "shown", "predicted"]

_COUNTS = {"energy": "one number", "forces": "3 numbers for each atom", "stress": "6 or 9 numbers"}


@dataclass
class Stretch:
    """Frames in a row that were read alike. `no_energy` is the refusal if they seem to have one."""

    file: str
    choices: Choices
    labels: Labels
    frames: int = 1
    no_energy: str | None = None


@dataclass
class _Use:
    first_file: str
    files: int = 0
    frames: int = 0

    def __str__(self) -> str:
        return self.first_file + (f" and {self.files - 1:,} more files" if self.files > 1 else "")


class Ledger:
    """Takes the stretches in the order of their files, and holds those of one file at a time."""

    def __init__(self, role: Role) -> None:
        self._role = role
        self._current: dict[Choices, Stretch] = {}
        self._file = ""
        self._uses: dict[Choices, _Use] = {}
        self._found: set[tuple[str, str, str]] = set()  # the keys given, then a label and its key
        self._mixed: dict[str, str] = {}

    def add(self, stretch: Stretch) -> None:
        if stretch.file != self._file:
            self._close_file()
            self._file = stretch.file
        if known := self._current.get(stretch.choices):
            known.frames += stretch.frames
        else:
            self._current[stretch.choices] = stretch

    def finish(self, origin: str, files: Mapping[Labels, str]) -> None:
        """Refuse, warn or note, for the whole source. `files` names one for each of its Labels."""
        self._close_file()
        self._check_named(origin, files)
        self._say_units()
        if self._role == "predicted":
            return
        for message in self._mixed.values():
            warn(message)
        self._say_free_energies()
        for label in LABELS[:1] if self._role == "atoms" else LABELS:
            uses = self._merged((getattr(c, label), use) for c, use in self._uses.items())
            for choice, use in uses.items():
                _say_choice(choice, use)

    def assumes_unit_of_stress(self) -> bool:
        scales = (choices.stress.scale for choices in self._uses)
        return any(scale and scale.by in ("custom", "guess") for scale in scales)

    def summary(self) -> dict[str, Any]:
        formats: Counter[str] = Counter()
        read: Counter[tuple[str, str, str]] = Counter()
        for choices, use in self._uses.items():
            formats[choices.format] += use.frames
            read["length", "positions", choices.length.unit] += use.frames
            for choice in choices.labels:
                if choice.key and choice.scale:
                    read[choice.label, choice.key, choice.scale.unit] += use.frames
        fields = ("label", "key", "unit", "structures")
        rows = [dict(zip(fields, (*how, count), strict=True)) for how, count in read.items()]
        return {"formats": dict(formats), "keys": rows}

    def _close_file(self) -> None:
        stretches, self._current = list(self._current.values()), {}
        for stretch in stretches:
            use = self._uses.setdefault(stretch.choices, _Use(stretch.file))
            named = (choice for choice in stretch.choices.labels if choice.why == "named")
            given = repr(stretch.labels.keys)
            self._found.update((given, c.label, str(c.key).lower()) for c in named)
            use.files += 1
            use.frames += stretch.frames
        if self._role == "predicted":
            return
        refusals = [stretch.no_energy for stretch in stretches if stretch.no_energy]
        if refusals and not any(stretch.choices.energy.key for stretch in stretches):
            raise PotflowError(refusals[0])
        for label in LABELS if len(stretches) > 1 else ():
            choices = [getattr(stretch.choices, label) for stretch in stretches]
            self._check_one_key(choices)
            self._check_one_unit([choice.scale for choice in choices if choice.scale])

    def _check_one_unit(self, scales: list[Scale]) -> None:
        """A unit in the first frame alone may be meant for them all."""
        for stated, other in product(scales, repeat=2):
            unstated = other.by == "custom" and other.quantity == stated.quantity
            if stated.by == "file" and unstated and not math.isclose(stated.size, other.size):
                raise PotflowError(
                    f"{self._file}: some frames state their {stated.quantity} in {stated.unit}, "
                    f"and the others would be taken in {other.unit}. Give the unit of those, as "
                    f"in `units: {{{stated.quantity}: {stated.unit}}}`, or state it in each frame."
                )

    def _check_one_key(self, choices: list[Choice]) -> None:
        """Within a file, as when two were joined. Each frame had only one key to choose."""
        plain = [c.key for c in choices if c.key and c.why != "only"][:1]
        unusual = [c.key for c in choices if c.key and c.why == "only"]
        # An energy and its free energy count as one here, and have a warning of their own.
        distinct: dict[str, str] = {}
        for key in plain + unusual:
            distinct.setdefault(without_free(key) or key.lower(), key)
        if len(keys := list(distinct.values())) < 2:
            return
        label = choices[0].label
        cause = f"{self._file}: its frames give their {label} as {_listed(keys)}."
        remedy = f"one with {setting_for(label, keys[0])} under the dataset"
        if not plain:
            raise PotflowError(f"{cause} Choose {remedy}, or rename them alike.")
        self._mixed.setdefault(label, f"{cause} Each is used. If they differ, choose {remedy}.")

    def _say_free_energies(self) -> None:
        """Only within a format, as some codes print their free energy under the plain name."""
        uses = self._merged(
            ((choices.format, choices.energy.key), use)
            for choices, use in self._uses.items()
            if choices.energy.key and choices.energy.why != "named"
        )
        for (name, free), (other_name, key) in product(uses, repeat=2):
            if name == other_name and without_free(free) == key.lower():
                warn(
                    f"{uses[name, key]}: `{key}` gives the energy of {uses[name, key].frames:,} "
                    f"frames, but `{free}` that of {uses[name, free].frames:,}, as in "
                    f"{uses[name, free].first_file}. With smearing, the two differ. Give every "
                    f"frame both and forces, or choose one with {setting_for('energy', key)} "
                    "under the dataset."
                )

    def _check_named(self, origin: str, files: Mapping[Labels, str]) -> None:
        """A key that all sources share must be in one of them. A source's own must be in it."""
        for labels, file in files.items():
            for setting, key in labels.keys.items():
                label = "stress" if setting == "virial" else setting
                shared = all(other.keys.get(setting) == key for other in files)
                among = [repr(own.keys) for own in (files if shared else [labels])]
                if label in labels.ignore or any(
                    (g, label, key.lower()) in self._found for g in among
                ):
                    continue
                absent = f"{origin if shared else file}: no frame has `{key}`"
                absent += " and a cell" * (label == "stress")
                if label == "energy" or self._role not in ("part", "atoms"):
                    raise PotflowError(f"{absent}. Mend or remove `{setting}` in `keys`.")
                if self._role == "part":
                    warn(f"{absent}, so this set gets no error of {label}.")

    def _say_units(self) -> None:
        scales = (
            ((choices.format, scale, choices.unsure and scale is _leading(choices)), use)
            for choices, use in self._uses.items()
            for scale in (choices.length, *(choice.scale for choice in choices.labels))
            if scale
        )
        for (name, scale, unsure), use in self._merged(scales).items():
            if scale.overruled and scale.by == "config":
                note(
                    f"{use}: {name} has its {scale.quantity} as a rule in {scale.overruled}, but "
                    f"the {scale.unit} of `units` is used."
                )
            elif scale.overruled:
                warn(
                    f"{use}: {name} states its {scale.quantity} in {scale.unit}, so that is used, "
                    f"and not the {scale.overruled} of `units`."
                )
            elif scale.by == "guess":
                warn(
                    f"{use}: states its unit of energy but not of {scale.quantity}, so that is "
                    f"taken as {scale.unit}. Confirm or correct it with "
                    f"`units: {{{scale.quantity}: {scale.unit}}}`."
                )
            elif unsure and scale.by == "custom":
                unit = scale.unit.removesuffix("^3")
                unit = unit.rpartition("/")[0] if scale.quantity in ("forces", "stress") else unit
                warn(
                    f"{use}: {name} does not state its units, and the energy is taken in "
                    f"{unit}. Confirm or correct that with `units: {{energy: {unit}}}`."
                )

    @staticmethod
    def _merged(uses: Iterable[tuple[Any, _Use]]) -> dict[Any, _Use]:
        merged: dict[Any, _Use] = {}
        for what, use in uses:
            total = merged.setdefault(what, _Use(use.first_file))
            total.files += use.files * (use.first_file != total.first_file or not total.files)
            total.frames += use.frames
        return merged


def _leading(choices: Choices) -> Scale | None:
    """That of the energy or, with none, of the first label whose unit follows from it."""
    return next((choice.scale for choice in choices.labels if choice.scale), None)


def _say_choice(choice: Choice, use: _Use) -> None:
    label, key, others = choice.label, choice.key, choice.others
    for unfit in choice.unfit:
        warn(
            f"{use}: `{unfit}` is not used, as the {label} must be {_COUNTS[label]}. Mend it, or "
            f"rename it if it is no {label}."
        )
    as_virial = choice.scale and choice.scale.quantity == "virial"
    if as_virial and key and is_stress(key) and not is_virial(key):
        warn(
            f"{use}: `{key}` is named as the virial, so it is divided by −V. If it is a stress, "
            f"name it with {setting_for(label, key)} instead."
        )
    if choice.why == "several":
        warn(f"{use}: {several_keys(label, others)}.")
    elif others:
        setting = f"{setting_for(label, others[0])} under the dataset"
        if key is None:
            warn(
                f"{use}: a frame gives no {label}, but has {_listed(others)}. "
                f"To use it, add {setting}."
            )
        else:
            warn(
                f"{use}: `{key}` gives the {label}, and not {_listed(others)}. To choose, and end "
                f"this warning, add {setting}, or the same with `{key}`."
            )
    elif choice.why == "only":
        note(f"{use}: `{key}` gives the {label}, as the only key like it.")
    if choice.why == "free":
        note(f"{use}: `{key}` gives the energy, as the forces are its gradient.")
    if choice.sign < 0:
        note(f"{use}: `{key}` is a gradient, so the forces are its negative.")


def _listed(keys: Iterable[str]) -> str:
    return ", ".join(f"`{key}`" for key in keys)
