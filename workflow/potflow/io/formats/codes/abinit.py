"""ABINIT's main output: the last geometry of each dataset, from the variables at its end."""

import re
from collections.abc import Iterator

import numpy as np

from potflow.io.formats.logs import Log, markers
from potflow.io.formats.printed import numbers_in
from potflow.io.limits import MAX_ATOMS
from potflow.io.raw import Dialect, Fault, RawFrame
from potflow.structure import Floats

BANNER = b" of ABINIT"
DIALECT = Dialect(
    "ABINIT", stated={"energy": "Ha", "length": "Bohr", "forces": "Ha/Bohr", "stress": "Ha/Bohr^3"}
)
_MARKERS = markers(
    start=rb"\.Version \S+ of ABINIT",
    dataset=rb"== DATASET +\d+",
    cycle=rb"--- Iteration: ",
    unconverged=rb"(?i:nstep= *\d+ was not enough SCF cycles)",
    variables=rb"-outvars: echo values of variables after computation",
)
_NAME = re.compile(rb"[-P ] *([a-z][a-z0-9_]*) (.*)", re.DOTALL)


def steps(log: Log) -> Iterator[RawFrame | Fault]:
    dataset, unconverged = 1, set[int]()
    for kind, line in log.marked(_MARKERS):
        if kind == "start":
            dataset, unconverged, log.running = 1, set(), True
        elif kind == "dataset":
            dataset = int(line.split()[2])
        elif kind == "cycle":
            unconverged.discard(dataset)
        elif kind == "unconverged":
            unconverged.add(dataset)
        else:
            variables = _variables(log.table(rb"={20}"))
            for name in variables:
                if match := re.fullmatch(r"etotal(\d*)", name):
                    _read_dataset(log, variables, match[1])
                    log.step.converged = int(match[1] or dataset) not in unconverged
                    yield from log.finish()
            log.running = False


def _variables(lines: list[bytes]) -> dict[str, list[bytes]]:
    variables: dict[str, list[bytes]] = {}
    rows: list[bytes] = []
    for line in lines:
        if match := _NAME.match(line):
            rows = variables[match[1].decode()] = [match[2].replace(b"Bohr", b"")]
        else:
            rows.append(line.removeprefix(b"-"))
    return variables


def _read_dataset(log: Log, variables: dict[str, list[bytes]], suffix: str) -> None:
    def rows_of(name: str) -> list[bytes] | None:
        return variables.get(name + suffix, variables.get(name))

    def values(name: str, count: int, default: Floats | None = None) -> Floats:
        if (rows := rows_of(name)) is not None:
            return numbers_in(b" ".join(rows), count, f"`{name}`")
        if default is None:
            raise ValueError(f"`{name}` is not among its variables")
        return default

    size, kinds = (int(np.nan_to_num(values(name, 1)[0])) for name in ("natom", "ntypat"))
    if not 0 < size <= MAX_ATOMS:
        raise ValueError(f"it has {size:,} atoms, not 1 to {MAX_ATOMS:,}")
    step, types = log.step, values("typat", size)
    if not ((types >= 1) & (types <= kinds)).all():
        raise ValueError("`typat` names a type that it does not have")
    step.numbers = values("znucl", kinds)[types.astype(int) - 1]
    # A variable that has its default value is not printed.
    step.cell = values("acell", 3)[:, None] * values("rprim", 9, np.eye(3)).reshape(3, 3)
    step.positions = values("xcart", 3 * size, np.zeros(3) if size == 1 else None).reshape(-1, 3)
    step.info["energy"] = values("etotal", 1).item()
    if rows_of("fcart"):
        step.forces = values("fcart", 3 * size).reshape(-1, 3)
    # 9.9999999999E+99 stands for a stress that was not computed.
    if rows_of("strten") and not (stress := values("strten", 6)).min() > 1e98:
        step.info["stress"] = stress
