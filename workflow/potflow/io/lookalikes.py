"""The names that labels go by."""

import re
from functools import lru_cache
from typing import Literal

PLAIN_NAMES = {"energy": ("energy",), "forces": ("forces", "force"), "stress": ("stress", "virial")}

_SUGGESTIVE = {
    "energy": re.compile(r"energ|(^|_)(e|ener|etot|epot|toten|u0)(_|$)"),
    "forces": re.compile(r"force|gradient|(^|_)(f|frc|grad)(_|$)"),
    "stress": re.compile(r"stress|virial"),
}
# As in cut_off_energy and force_mask: a calculation's settings, a fit's, and other quantities.
_ABOUT_A_LABEL = re.compile(
    r"cut|^unit|units?_?$|(^|_)(tol|tolerance|thr|threshold|weights?|sigma|mask|std|var|variance|uncertainty|err"
    r"|error|units?|kin|kinetic|fermi|homo|lumo|band|field|norm|max)(_|$)"
)
# These may be what someone wants to train on, but are no total energy with its derivatives.
_PART_OR_SHARE = re.compile(
    r"per_?atom|format|binding|cohes|atomi[sz]|hull|zpv?e|zero_?point|excit|adsor|interact|dispers"
    r"|nuclear|repuls|relativ|solvat|strain|surface|entrop|enthal|gibbs|therm|correction|barrier"
    r"|coulomb|correlation|exchange|conserved|shift|offset|virial.*stress|stress.*virial"
    r"|(^|_)(xc|d[234]|disp|delta|diff|rel|form|ads|ext|external|bias|gap$|pa$|atom$|peratom)(_|$)"
)


def _plain(name: str) -> str:
    return re.sub(r"[^a-z0-9]+", "_", name.lower())


@lru_cache(maxsize=1 << 12)
def likeness(label: str, name: str) -> Literal["usual", "doubtful"] | None:
    """`label` is energy, forces or stress. Only a usual name is used without being asked for."""
    plain = _plain(name)
    if not _SUGGESTIVE[label].search(plain) or _ABOUT_A_LABEL.search(plain):
        return None
    # As in pbe_d3_energy, dispersion after a method's name is part of the total.
    whole = re.sub(r"(?<=[a-z0-9])(?<!energy)(?<!forces)(?<!force)(?<!^e)_d[234]", "", plain)
    return "doubtful" if _PART_OR_SHARE.search(whole) else "usual"


def is_gradient(name: str) -> bool:
    """The energy's gradient is minus the forces."""
    plain = _plain(name)
    return bool(re.search(r"gradient|(^|_)grad(_|$)", plain)) and not re.search("neg|force", plain)


def is_virial(name: str) -> bool:
    return "virial" in name.lower()


def is_stress(name: str) -> bool:
    return "stress" in name.lower()


def without_free(name: str) -> str | None:
    """For a free energy, the name of the energy that goes with it, in lower case."""
    other = re.sub(r"free[-_ ]?(?=energ)", "", name.lower())
    return other if other != name.lower() else None
