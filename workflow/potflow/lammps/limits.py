"""What LAMMPS would compute without the model, and say nothing of."""

import re
from collections.abc import Sequence

from potflow.errors import PotflowError
from potflow.lammps.syntax import unquoted, words_of

FIX = "potflow"
BONDED = ("bond_style", "angle_style", "dihedral_style", "improper_style")

_BYPASSING = {
    "fix": re.compile(r"gcmc|widom|sgcmc|charge/regulation|(mol|neighbor)/swap|hmc|numdiff.*"),
    "compute": re.compile(
        r"(centroid/)?stress/.*|pressure/cylinder|group/group|born/matrix|.*/tally|fep.*|ti"
    ),
}
_OTHER_DRIVERS = re.compile(r"neb.*|prd|tad|temper.*|hyper|dynamical_matrix|third_order|partition")
# Commands that potflow has to see, which it cannot while LAMMPS is within a `run`.
_FOLLOWED = re.compile(r"\b(pair_style|pair_coeff|include|jump|next|clear)\s")
_OPTIONS = ("-var", "-v", "-log", "-l", "-screen", "-sc", "-echo", "-e", "-nocite", "-nc")


def check_options(options: Sequence[str]) -> None:
    for place, word in enumerate(options):
        if (not place or re.match(r"--?[a-z]", word)) and word not in _OPTIONS:
            raise PotflowError(
                f"{word}: not an option that potflow passes to LAMMPS. After the input come only "
                "-var, -log, -screen, -echo and -nocite; potflow's own go before the model."
            )


def check_command(words: Sequence[str]) -> None:
    name, *given = words
    style = given[2] if len(given) > 2 else ""
    if name in ("fix", "unfix", "fix_modify") and given[:1] == [FIX]:
        raise PotflowError(f"the fix `{FIX}` is the model's, and potflow sets it. Remove the line.")
    if name in _BYPASSING and _BYPASSING[name].fullmatch(style):
        raise _without_model(f"{name} {style}", "Remove it")
    if _OTHER_DRIVERS.fullmatch(name):
        raise PotflowError(
            f"`{name}` cannot run on a model, which serves `run`, `minimize` and `rerun` in one "
            "partition. Use ASE's tool for it, with potflow.Calculator."
        )
    if name == "run_style" and given[:1] != ["verlet"]:
        raise _without_model(" ".join(words[:2]), "Use `run_style verlet`")
    if name == "neigh_modify" and re.search(
        r"\b(exclude (?!none)|include (?!all))", " ".join(given)
    ):
        raise PotflowError(
            "the model sees all atoms, whatever `neigh_modify` leaves out. Remove it."
        )
    if name == "run" and "every" in given:
        for text in map(unquoted, given[given.index("every") + 2 :]):
            if match := _FOLLOWED.search(text):
                raise PotflowError(
                    f"`{match[1]}` cannot be within `run ... every`. Write a loop with `jump`."
                )
            check_command(words_of(text) or ["NULL"])


def doubt_about(words: Sequence[str]) -> str | None:
    """For what may be meant, but does not give what it would beside a usual pair style."""
    name, *given = words
    if name in (*BONDED, "kspace_style") and given[:1] not in (["none"], ["zero"]):
        return f"`{name}` adds to the model's energy, which is complete. Remove it, unless meant."
    of_pairs = name in ("thermo_style", "variable") and re.search(
        r"\b(epair|evdwl)\b", " ".join(given[1 + (name == "variable") :])
    )
    of_parts = name == "compute" and given[2:3] in (["pe"], ["pe/atom"], ["pressure"])
    if of_pairs or (of_parts and "pair" in given[3:] and not {"fix", "virial"} & set(given[3:])):
        return "LAMMPS counts the model as a fix, so no pair term has it. Use the total, as `pe`."
    return None


def _without_model(what: str, remedy: str) -> PotflowError:
    return PotflowError(f"`{what}` would leave out the model, which acts as a fix. {remedy}.")
