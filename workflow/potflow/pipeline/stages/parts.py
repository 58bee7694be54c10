"""The parts that a run reads, and what is amiss between them."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from potflow.data.batches import Part
from potflow.data.cache import Cache
from potflow.data.catalogue import Catalogue, symbols
from potflow.data.dress import Dress
from potflow.data.extending import check_trainable
from potflow.data.split import read_split
from potflow.errors import warn
from potflow.pipeline import layout
from potflow.pipeline.layout import Job
from potflow.pipeline.plan import SOURCE, TEST_PREFIX, Plan


def parts_of(plan: Plan, job: Job) -> dict[str, Part]:
    """The parts that this job reads: the split of the source, then each ready-made set."""
    parts: dict[str, Part] = {}
    for name, maker in plan.caches(job.values[0]).items():
        if maker not in plan.needs(job):
            continue
        cache = Cache(maker.path(layout.CACHE))
        by_file = np.array(plan.weights(*maker.values[:2]), dtype=np.float32)
        weights = by_file[cache.catalogue.origins] if (by_file != 1).any() else None
        if name == SOURCE:
            split = read_split(plan.splitter(job.values[0]).outputs[0])
            if plan.config.runs[job.values[0]].training.trains:
                check_trainable(split, maker.values[0])
            parts |= {part: Part(cache, rows, weights) for part, rows in split.items()}
        else:
            every = np.arange(len(cache.catalogue))
            parts[name.removeprefix(TEST_PREFIX)] = Part(cache, every, weights)
    return dict(sorted(parts.items(), key=lambda item: item[0] not in ("train", "validation")))


def warn_about_parts(plan: Plan, job: Job, parts: Mapping[str, Part], dress: Dress) -> None:
    run = job.values[0]
    _warn_of_unseen_elements(run, parts, dress.elements)
    _warn_of_compositions(run, parts, dress)
    held_out = {name: part for name, part in parts.items() if name != "train"}
    if plan.config.runs[run].training.trains:
        seen = parts["train"].cache.catalogue.likenesses[parts["train"].rows]
        _warn_of_leaks(run, held_out, seen, "`train`")
    earlier = plan.earlier_training(job)
    while earlier:
        seen = _trained_on(plan, name := earlier.values[0])
        _warn_of_leaks(run, held_out, seen, f"the training part of `{name}`")
        earlier = plan.earlier_training(earlier)


def _trained_on(plan: Plan, run: str) -> NDArray[np.uint64]:
    """Empty if the run trained on nothing, or its data has been deleted since."""
    settings, split = plan.config.runs[run], plan.splitter(run).outputs[0]
    structures = Job("decode", (settings.dataset, SOURCE)).path(layout.STRUCTURES)
    if not (settings.training.trains and split.exists() and structures.exists()):
        return np.empty(0, np.uint64)
    return Catalogue.load(structures).likenesses[read_split(split)["train"]]


def _warn_of_unseen_elements(run: str, parts: Mapping[str, Part], elements: list[int]) -> None:
    for name, part in parts.items():
        if unseen := sorted(set(part.cache.catalogue.elements_in(part.rows)) - set(elements)):
            warn(
                f"runs.{run}: {len(part) - len(part.made_of(elements))} of the {len(part)} "
                f"structures of `{name}` have {', '.join(symbols(unseen))}, which training has "
                "not seen. They get no prediction, and the errors are over the rest."
            )


def _warn_of_compositions(run: str, parts: Mapping[str, Part], dress: Dress) -> None:
    if dress.fixes_nothing:
        warn(f"runs.{run}: trained on no energy, so its energies have an unknown offset.")
        return
    for name, part in parts.items():
        counts = part.cache.catalogue.counts_of(dress.elements)[part.made_of(dress.elements).rows]
        if name != "train" and (beyond := int((~dress.reaches(counts)).sum())):
            warn(
                f"runs.{run}: the formulas that the dress was fitted on do not combine to those of "
                f"{beyond} structures of `{name}`, so their energies have an unknown offset."
            )


def _warn_of_leaks(
    run: str, parts: Mapping[str, Part], seen: NDArray[np.uint64], place: str
) -> None:
    for name, part in parts.items():
        if shared := int(np.isin(part.cache.catalogue.likenesses[part.rows], seen).sum()):
            warn(
                f"runs.{run}: {shared} of the {len(part)} structures of `{name}` are also in "
                f"{place}, so its errors look better than they are. Remove the copies."
            )
