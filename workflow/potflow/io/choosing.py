"""Chooses which of a frame's keys give its energy, forces and stress, and in which units."""

from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from potflow.io.labels import Labels
from potflow.io.lookalikes import (
    PLAIN_NAMES,
    is_gradient,
    is_stress,
    is_virial,
    likeness,
    without_free,
)
from potflow.io.raw import Dialect, RawFrame
from potflow.io.scales import Scale, scale_of
from potflow.io.values import count_numbers, is_mostly_numbers

LABELS = ("energy", "forces", "stress")


class Choice(NamedTuple):
    """How one label is read. With no `key`, the frame does not give it.

    `why` is named (by the user), plain, free (the free energy, over the plain name) or only;
    or several, if there is no `key` for that reason.
    `others` are the keys that look like this label too, and are not used. `unfit` have a usual
    name for it, but the wrong count of numbers.
    """

    label: str
    key: str | None = None
    why: str = ""
    scale: Scale | None = None
    others: tuple[str, ...] = ()
    unfit: tuple[str, ...] = ()

    @property
    def sign(self) -> int:
        return -1 if self.label == "forces" and is_gradient(self.key or "") else 1


class _Found(NamedTuple):
    keys: tuple[str, ...] = ()
    unfit: tuple[str, ...] = ()


class Choices(NamedTuple):
    format: str
    unsure: bool
    length: Scale
    energy: Choice
    forces: Choice
    stress: Choice

    @property
    def labels(self) -> tuple[Choice, ...]:
        return self.energy, self.forces, self.stress


def choose(frame: RawFrame, labels: Labels, has_volume: bool) -> Choices:
    """Raises ValueError if the user must decide."""
    found = (
        _matching("energy", frame.info, (1,), frame.dialect, labels),
        _matching("forces", frame.arrays, (3 * frame.size,), frame.dialect, labels),
        # Without a volume there is no stress, whatever the code printed.
        _matching("stress", frame.info, (6, 9), frame.dialect, labels) if has_volume else _Found(),
    )
    return _choices(*found, frame.dialect, labels)


def setting_for(label: str, key: str) -> str:
    """The config that would take `key` for this label."""
    return f"`keys: {{{'virial' if label == 'stress' and is_virial(key) else label}: {key}}}`"


def several_keys(label: str, keys: Sequence[str]) -> str:
    return (
        f"several keys could be the {label}: {', '.join(keys)}. "
        f"Choose one with {setting_for(label, keys[0])} under the dataset"
    )


def _matching(
    label: str, values: Mapping[str, Any], sizes: tuple[int, ...], dialect: Dialect, labels: Labels
) -> _Found:
    """A named or plain key counts whatever it holds, so that a faulty value is refused."""
    if not values or label in labels.ignore:
        return _Found()
    sure, possible = _by_name(label, tuple(values), dialect, labels)
    if not possible:
        return _Found(sure)
    fitting = tuple(key for key in possible if count_numbers(values[key]) in sizes)
    rest = (key for key in possible if not sure and key not in fitting)
    return _Found(sure + fitting, tuple(key for key in rest if _is_unfit(label, key, values[key])))


def _is_unfit(label: str, key: str, value: Any) -> bool:
    # A longer list of energies is of atoms or orbitals. Two numbers are one with a decimal comma.
    is_list = label == "energy" and count_numbers(value) > 2
    return likeness(label, key) == "usual" and is_mostly_numbers(value) and not is_list


@lru_cache(maxsize=1 << 10)
def _by_name(
    label: str, keys: tuple[str, ...], dialect: Dialect, labels: Labels
) -> tuple[tuple[str, ...], tuple[str, ...]]:
    named = labels.key_of(label)
    wanted = [name.lower() for name in ([named] if named else _plain_names(label, dialect))]
    sure = tuple(key for key in keys if key.lower() in wanted)
    rest = (key for key in keys if key not in sure and key not in dialect.aside)
    return sure, tuple(key for key in rest if likeness(label, key))


def _plain_names(label: str, dialect: Dialect) -> tuple[str, ...]:
    own = dialect.own_keys.get(label)
    return (own, *PLAIN_NAMES[label]) if own else PLAIN_NAMES[label]


@lru_cache(maxsize=1 << 10)
def _choices(
    of_energy: _Found, of_forces: _Found, of_stress: _Found, dialect: Dialect, labels: Labels
) -> Choices:
    energies, forces = of_energy.keys, of_forces.keys
    if dialect.by_level:
        energies, forces = _of_one_level(energies, forces, dialect, labels)
    force = _pick("forces", forces, dialect, labels, False)
    energy = _pick("energy", energies, dialect, labels, has_forces=force.key is not None)
    stress = _pick("stress", of_stress.keys, dialect, labels, False)
    if (key := stress.key) and "stress" in labels.keys and is_virial(key) and not is_stress(key):
        raise ValueError(
            f"`{key}` is named as the stress, but a virial is −V times that. Name it with "
            f"{setting_for('stress', key)} instead. If it does hold a stress, rename it"
        )

    def scaled(choice: Choice) -> Choice:
        if choice.key is None:
            return choice
        virial = "virial" in labels.keys if choice.why == "named" else is_virial(choice.key)
        quantity = "virial" if choice.label == "stress" and virial else choice.label
        return choice._replace(scale=scale_of(quantity, choice.key, energy.key, dialect, labels))

    pairs = (energy, of_energy), (force, of_forces), (stress, of_stress)
    chosen = [scaled(choice)._replace(unfit=found.unfit) for choice, found in pairs]
    length = scale_of("length", None, None, dialect, labels)
    return Choices(dialect.name, dialect.unsure, length, *chosen)


def _of_one_level(
    energies: tuple[str, ...], forces: tuple[str, ...], dialect: Dialect, labels: Labels
) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Only naming both joins the energy of one level of theory to the forces of another."""
    energy, force = labels.key_of("energy"), labels.key_of("forces")
    lead = energy or force or _pick("energy", energies, dialect, labels, False).key
    if lead is None:
        return energies, () if energies else forces
    level = lead.lower().rpartition(".")[0]

    def own(keys: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(key for key in keys if key.lower().rpartition(".")[0] == level)

    return own(energies) if force and not energy else energies, forces if force else own(forces)


def _pick(
    label: str, keys: tuple[str, ...], dialect: Dialect, labels: Labels, has_forces: bool
) -> Choice:
    if named := labels.key_of(label):
        key = find_key(keys, named)
        return Choice(label, key, "named") if key else Choice(label, others=keys)
    plain = find_key(keys, *_plain_names(label, dialect))
    usual = [key for key in keys if key == plain or likeness(label, key) == "usual"]
    # Of two keys that give one quantity, one stands for both.
    twins = {key: twin for key in usual if (twin := _twin(label, key, usual))}
    usual = [key for key in usual if key not in twins or key == plain]
    if not plain and len(usual) != 1:
        if usual and labels.required:
            raise ValueError(several_keys(label, usual))
        return (
            Choice(label, why="several", others=tuple(usual))
            if usual
            else Choice(label, others=keys)
        )
    key, others = plain or usual[0], tuple(key for key in usual if plain and key != plain)
    # Forces are the gradient of the free energy, not of the energy at zero smearing.
    for free in (free for free, twin in twins.items() if twin == key):
        if label == "energy" and has_forces:
            return Choice(label, free, "free" if plain else "only", others=others)
    return Choice(label, key, "plain" if plain else "only", others=others)


def _twin(label: str, key: str, keys: Iterable[str]) -> str | None:
    """The energy beside a free energy, or the stress beside a virial."""
    wanted = without_free(key) if label == "energy" else key.lower().replace("virial", "stress")
    return next((other for other in keys if other.lower() == wanted != key.lower()), None)


def find_key(keys: Iterable[str], *names: str) -> str | None:
    """The first of `names` among `keys`, in that spelling or else in any letter case."""
    for name in names:
        if name in keys:
            return name
        matches = [key for key in keys if key.lower() == name.lower()]
        if len(matches) > 1:
            raise ValueError(f"{' and '.join(matches)} differ only in case. Rename one")
        if matches:
            return matches[0]
    return None
