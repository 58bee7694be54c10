"""The printed output of other codes that ASE knows.

It is read by the modules in `codes`, as ASE's readers hold a whole file in memory, pass over a
cut step, and mostly do not say whether a step converged.
"""

from collections.abc import Iterator
from types import ModuleType

from potflow.io.formats.codes import abinit, aims, castep, espresso, gaussian, gpaw, nwchem, orca
from potflow.io.formats.logs import read_log
from potflow.io.member import Member
from potflow.io.raw import Fault, RawFrame

_CODES = (espresso, aims, castep, gaussian, orca, abinit, nwchem, gpaw)


def _code_of(member: Member) -> ModuleType | None:
    """The one whose banner comes first, as a code may go on to cite or call another."""
    places = {code: at for code in _CODES if (at := member.head.find(code.BANNER)) >= 0}
    return min(places, key=places.__getitem__, default=None)


def recognises(member: Member) -> bool:
    return _code_of(member) is not None


def read(member: Member) -> Iterator[RawFrame | Fault]:
    code = _code_of(member)
    assert code
    return read_log(member, code.DIALECT, code.steps)
