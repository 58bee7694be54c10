"""Names that seem to hold a label, so that none is dropped in silence for its spelling."""

import re

_SUGGESTIVE = {
    "energy": re.compile(r"energ|(^|_)(e|ener|etot|epot|toten|u0)(_|$)"),
    "forces": re.compile(r"force|(^|_)(f|frc)(_|$)"),
    "stress": re.compile(r"stress|virial"),
}
# As in cut_off_energy and force_mask: a calculation's settings, a fit's, and other quantities.
_ABOUT_A_LABEL = re.compile(
    r"cut|(^|_)(tol|tolerance|weights?|sigma|mask|std|err|error|units?|kinetic|fermi)(_|$)"
)


def looks_like(label: str, name: str) -> bool:
    """`label` is energy, forces or stress. A virial looks like stress."""
    plain = re.sub(r"[^a-z0-9]+", "_", name.lower())
    return bool(_SUGGESTIVE[label].search(plain)) and not _ABOUT_A_LABEL.search(plain)
