"""What every format gives: a frame as the file has it, before labels and units are chosen."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from potflow.errors import PotflowError


class FrameError(PotflowError):
    """A frame or file that is at fault itself, so that `on_error: skip` may drop it."""


def at(file: str, number: int, line: int | None = None) -> str:
    """How a message names a frame. `number` counts from 0, as ASE does, and `line` from 1."""
    return f"{file}, frame {number}" + (f" (line {line})" if line else "")


@dataclass(frozen=True, eq=False)
class Dialect:
    """What a file or its format says of all its frames. Make one for a file, not for a frame.

    Units are names from `potflow.units`, by quantity: energy, length, forces, stress or virial.
    Those that are not given follow from energy and length, which are otherwise eV and Å.
    """

    name: str
    stated: Mapping[str, str] = field(default_factory=dict)  # these hold against the config
    stated_by_key: Mapping[str, str] = field(default_factory=dict)
    usual: Mapping[str, str] = field(default_factory=dict)  # these hold if the config is silent
    asks: Mapping[str, str] = field(default_factory=dict)  # the config must say; with examples
    unsure: bool = False  # warn if the config does not give the unit of energy
    own_keys: Mapping[str, str] = field(default_factory=dict)  # by label: as good as its plain name
    aside: frozenset[str] = frozenset()  # keys that look like labels, but count only if named
    needs_cell: bool = False  # a frame without one is refused unless the config has `cell`
    by_level: bool = False  # keys are LEVEL.energy and LEVEL.forces, and NaN where not computed
    twins: bool = False  # the same run often lies beside it in another such format


@dataclass(slots=True)
class RawFrame:
    """Values are in the file's own units. `numbers` is (atoms,) and `positions` (atoms, 3).

    `cell` has a lattice vector in each row. With no `pbc`, a frame is periodic if it has a cell.
    `info` has the values of the whole frame, as numbers, arrays or text, and `arrays` those of
    each atom. Stress has ASE's sign, virial is −V × stress, and six values are in Voigt order.
    Nothing need be checked here: NaN, shapes and elements are checked for all formats alike.
    """

    file: str
    number: int
    dialect: Dialect
    numbers: Any
    positions: Any
    cell: Any = None
    pbc: Any = None
    info: Mapping[str, Any] = field(default_factory=dict)
    arrays: Mapping[str, Any] = field(default_factory=dict)
    converged: bool = True
    line: int | None = None
    why_unlabelled: str | None = None  # with the remedy, if its format knows

    @property
    def size(self) -> int:
        return len(self.numbers)

    @property
    def where(self) -> str:
        return at(self.file, self.number, self.line)


class Fault(NamedTuple):
    """Stands in the place of a frame that cannot be read. `message` is the whole refusal."""

    file: str
    number: int
    message: str
    size: int = 1


def id_of(frame: Any) -> str:
    return f"{frame.file}@{frame.number}"
