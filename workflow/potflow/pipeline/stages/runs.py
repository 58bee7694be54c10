"""The stages that need TensorFlow."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from potflow.data.batches import Part
from potflow.data.cache import Cache
from potflow.data.catalogue import symbols
from potflow.data.dress import Dress
from potflow.data.split import read_split
from potflow.errors import PotflowError, warn
from potflow.files import read_json, staged, write_json
from potflow.io.transfer import redacted
from potflow.models.potential import Potential
from potflow.networks import code_digest
from potflow.pipeline import layout
from potflow.pipeline.layout import Job
from potflow.pipeline.plan import SOURCE, TEST_PREFIX, VERSIONS, Plan
from potflow.pipeline.receipts import outcome_of
from potflow.results.evaluate import breakdown_of, predict_parts, write_results
from potflow.results.machine import describe_hardware, describe_software
from potflow.training.devices import use_device
from potflow.training.run import train_run


def train(plan: Plan, job: Job, threads: int) -> dict[str, Any]:
    name, seed = job.values
    run = plan.config.runs[name]
    _check_code(plan, name)
    # These describe the model that is being replaced, and would outlive it if training fails.
    evaluation = Job("evaluate", job.values)
    for path in (evaluation.receipt, *evaluation.outputs):
        path.unlink(missing_ok=True)
    # The result depends on the thread count, so a stated one holds even on fewer cores.
    threads = run.training.threads or threads
    hardware = describe_hardware(use_device(run.training.device, threads), threads)
    dress = Dress.from_json(read_json(Job("dress", (run.dataset,)).path(layout.DRESS)))
    parts = _parts(plan, job)
    validation = parts["validation"].made_of(dress.elements) if "validation" in parts else None
    potential, record = train_run(
        run.model,
        run.training,
        int(seed),
        parts["train"],
        validation,
        dress,
        job.path(layout.RUN),
        version=VERSIONS["train"],
        hardware=hardware,
    )
    _check_code(plan, name)
    potential.save(job.path(layout.MODEL))
    with staged(job.path(layout.HISTORY)) as partial:
        pd.DataFrame(record.pop("history")).to_csv(partial, index=False)
    del record["losses_since_row"]
    return record | {"software": describe_software(), "settings": run.model_dump()}


def evaluate(plan: Plan, job: Job, threads: int) -> dict[str, Any]:
    _check_code(plan, job.values[0])
    training = plan.config.runs[job.values[0]].training
    use_device(training.device, training.threads or threads)
    potential, parts = Potential.load(job.path(layout.MODEL)), _parts(plan, job)
    _warn_of_unseen_elements(job.values[0], parts, potential.dress.elements)
    _warn_of_compositions(job.values[0], parts, potential.dress)
    _warn_of_leaks(job.values[0], parts)
    outputs = map(job.path, (layout.METRICS, layout.PREDICTIONS, layout.PARITY))
    scores = predict_parts(potential, parts)
    write_results(scores, *outputs)
    breakdown = {name: breakdown_of(own, potential.dress.elements) for name, own in scores.items()}
    write_json(job.path(layout.BREAKDOWN), breakdown)
    write_json(job.path(layout.PROVENANCE), _provenance(plan, job))
    return {}


def _check_code(plan: Plan, run: str) -> None:
    network = plan.config.runs[run].model.name
    if code_digest(network) != plan.code_digests[network]:
        raise PotflowError(
            f"`{network}`: its module changed after the workflow started. Run again."
        )


def _parts(plan: Plan, job: Job) -> dict[str, Part]:
    """The parts that this job reads: the split of the source, then each ready-made set."""
    parts: dict[str, Part] = {}
    for name, maker in plan.caches(job.values[0]).items():
        if maker not in plan.needs(job):
            continue
        cache = Cache(maker.path(layout.CACHE))
        if name == SOURCE:
            split = read_split(maker.path(layout.SPLIT))
            parts |= {part: Part(cache, rows) for part, rows in split.items()}
        else:
            parts[name.removeprefix(TEST_PREFIX)] = Part(cache, np.arange(len(cache.catalogue)))
    return dict(sorted(parts.items(), key=lambda item: item[0] not in ("train", "validation")))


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


def _warn_of_leaks(run: str, parts: Mapping[str, Part]) -> None:
    geometries = {name: p.cache.catalogue.fingerprints[p.rows] for name, p in parts.items()}
    trained_on = geometries.pop("train")
    for name, own in geometries.items():
        if shared := int(np.isin(own, trained_on).sum()):
            warn(
                f"runs.{run}: {shared} of the {len(own)} structures of `{name}` are also in "
                "`train`, so its errors look better than they are. Remove the copies."
            )


def _provenance(plan: Plan, job: Job) -> dict[str, Any]:
    name, seed = job.values
    dataset = plan.config.runs[name].dataset
    record = outcome_of(Job("train", job.values))
    settings = _without_secrets(plan.config.datasets[dataset].model_dump(exclude_none=True))
    decodes = {c: Job("decode", (dataset, c)) for c in plan.collections[dataset]}
    return {
        "run": name,
        "seed": int(seed),
        "config": {"datasets": {dataset: settings}, "runs": {name: record.pop("settings")}},
        "data": {collection: outcome_of(decode) for collection, decode in decodes.items()},
        **record,
    }


def _without_secrets(settings: Any) -> Any:
    if isinstance(settings, list):
        return [_without_secrets(item) for item in settings]
    if isinstance(settings, dict):
        if isinstance(settings.get("urls"), list) and all(
            isinstance(url, str) for url in settings["urls"]
        ):
            return settings | {"urls": [redacted(url) for url in settings["urls"]]}
        return {key: _without_secrets(value) for key, value in settings.items()}
    return settings
