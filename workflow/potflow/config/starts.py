"""Ties each run's `start_from` to the run or the model folder that it names."""

import os
import re
from collections.abc import Mapping

from potflow.config.runs import Run, Start

# The model of a run may be named by its path before it exists.
_RUNS = "results/runs"
_MODEL_OF_A_RUN = re.compile(r"([^/]+)/seed-(\d+)/model")


def link_starts(runs: Mapping[str, Run]) -> None:
    """A run that starts from another takes its seeds, unless it has its own."""
    for name, run in runs.items():
        if run.start_from:
            run.start_from = _resolved(name, run.start_from, runs)
    for name in runs:
        for child in reversed(ancestry(runs, name)[:-1]):
            _inherit(child, runs)


def ancestry(runs: Mapping[str, Run], name: str) -> list[str]:
    """The run, the run that it starts from, and so on."""
    names = [name]
    while (start := runs[names[-1]].start_from) and start.run:
        if start.run in names:
            raise ValueError(
                f"runs.{name}.start_from: {' starts from '.join([*names, start.run])}. "
                "One of them must start from nothing, or from a copy of a model's folder"
            )
        names.append(start.run)
    return names


def _resolved(name: str, start: Start, runs: Mapping[str, Run]) -> Start:
    wanted = start.run or start.model
    if start.model in runs and start.is_bare:
        return Start(run=start.model)
    # As written, and through links: a run's own folder may be a link to another disk.
    for spelled in (os.path.abspath, os.path.realpath) if start.model else ():
        found = _MODEL_OF_A_RUN.fullmatch(os.path.relpath(spelled(start.folder), spelled(_RUNS)))
        if found and found[1] in runs:
            return Start(run=found[1], seed=int(found[2]))
    points = [other for other, run in runs.items() if run.swept and run.swept.run == wanted]
    if points and wanted not in runs and (start.run or start.is_bare):
        raise ValueError(
            f"runs.{name}.start_from: `{wanted}` is a sweep. Choose from: {', '.join(points)}"
        )
    if start.run and start.run not in runs:
        raise ValueError(
            f"runs.{name}.start_from: there is no run `{start.run}`. Choose from: {', '.join(runs)}"
        )
    return Start(run=start.run, seed=start.seed, model=start.model)


def _inherit(name: str, runs: Mapping[str, Run]) -> None:
    run = runs[name]
    assert run.start_from and run.start_from.run
    start, parent = run.start_from, runs[run.start_from.run]
    if "seeds" not in run.model_fields_set and start.seed is None:
        run.seeds = list(parent.seeds)
    for seed in run.seeds:
        if start.seed_for(seed, parent.seeds) not in parent.seeds:
            raise ValueError(
                f"runs.{name}.start_from: `{start.run}` has no seed "
                f"{start.seed_for(seed, parent.seeds)}. Choose one of its seeds for all, as in "
                f"`{{run: {start.run}, seed: {parent.seeds[0]}}}`"
            )
