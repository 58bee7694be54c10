"""A benchmark's command line, and its table of figures beside targets."""

import argparse
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple


class Row(NamedTuple):
    what: str
    measured: str
    target: str
    met: bool


def folders(usage: str | None) -> tuple[Path, Path]:
    """The folder of the data, and an empty one to work in."""
    parser = argparse.ArgumentParser(usage=usage)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    given = parser.parse_args()
    given.work.mkdir(parents=True, exist_ok=True)
    if any(given.work.iterdir()):
        parser.error(f"{given.work} is not empty, so finished jobs would not be timed")
    return given.data.resolve(), given.work.resolve()


def show(rows: Iterable[Row]) -> int:
    """Print each row as it is measured. The exit status is 1 if a target was missed."""
    print("| | Measured | Target | Met |\n|---|---|---|---|")
    missed = False
    for row in rows:
        met = "yes" if row.met else "NO"
        print(f"| {row.what} | {row.measured} | {row.target} | {met} |", flush=True)
        missed |= not row.met
    return int(missed)
