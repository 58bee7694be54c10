"""The links that are computed anew: the split, the training data, and the metrics."""

import math
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, chdir
from pathlib import Path

import numpy as np
import pandas as pd

from potflow import allocation
from potflow.config import Config
from potflow.config.lineage import lineage
from potflow.data.batches import Part
from potflow.data.dress import Dress
from potflow.errors import PotflowError
from potflow.files import digest, sha256_of, write_json
from potflow.models.folder import read_description
from potflow.models.potential import Potential
from potflow.pipeline import layout
from potflow.pipeline.layout import Job
from potflow.pipeline.messages import collected
from potflow.pipeline.plan import Collection, InputFile, Plan
from potflow.pipeline.planning import make_plan
from potflow.pipeline.stages import data
from potflow.pipeline.stages.parts import parts_of
from potflow.pipeline.starts import model_digest
from potflow.pipeline.verifying.links import Link, Run, read_result
from potflow.results.evaluate import metrics_of, predict_parts
from potflow.results.scores import Scores
from potflow.training.devices import prepare_tensorflow
from potflow.training.run import checkpoint_name

# Another CPU or thread count sums float32 in another order.
_RELATIVE, _ABSOLUTE = 1e-4, 1e-6
_EV_FOR_EACH_ATOM = 1e-5
_FIRST_TRAINING_VERSION = 2
_PREPARING = ("decode", "split", "subset", "cache")


class Recomputer(ExitStack):
    """Prepares the data again in $TMPDIR, once for all the runs that share it."""

    def __init__(self) -> None:
        super().__init__()
        prepare_tensorflow()
        self._scratch = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="potflow-")))

    def links(self, run: Run, from_sources: bool) -> Iterator[Link]:
        job = Job("evaluate", (run.name, str(run.provenance["seed"])))
        plan = make_plan(_alone(run), remembering=False) if from_sources else None
        # A download with no checksum is named by its address, whose query is not on record.
        if plan and all(Path(file.path).exists() for file in _files_of(plan)):
            parts, split = self._prepared_again(plan, run, job)
            yield _split(run, split)
            yield _training(run, parts)
        else:
            parts = self._cached(run, job)
            yield Link("split", "unchecked", "that needs the sources; the caches are used instead")
        scores = predict_parts(Potential.load(run.folder / "model"), parts)
        yield _metrics(run, scores)
        yield _predictions(run, scores)

    def _prepared_again(self, plan: Plan, run: Run, job: Job) -> tuple[dict[str, Part], Path]:
        for file in _files_of(plan):
            file.path = str(Path(file.path).absolute())
        split = plan.splitter(run.name)
        folder = self._scratch / digest(run.provenance["config"]["datasets"])
        folder.mkdir(exist_ok=True)
        with chdir(folder), collected():  # the workflow has given these warnings
            for need in plan.history_of(job):
                if need.stage in _PREPARING and not need.outputs[0].exists():
                    outcome = getattr(data, need.stage)(plan, need, allocation.cores())
                    write_json(need.receipt, {"outcome": outcome})
            return parts_of(plan, job), split.outputs[0].absolute()

    def _cached(self, run: Run, job: Job) -> dict[str, Part]:
        folder = Path(tempfile.mkdtemp(dir=self._scratch))
        (folder / layout.RESULTS).symlink_to(run.results)  # which may have been renamed
        try:
            with chdir(folder):
                return parts_of(_bare_plan(run), job)
        except PotflowError as error:
            raise PotflowError(
                "the metrics cannot be recomputed without the sources as they were, or the caches "
                f"({str(error).partition('. ')[0]})"
            ) from None


def _files_of(plan: Plan) -> list[InputFile]:
    collections = (own for dataset in plan.collections.values() for own in dataset.values())
    return [file for own in collections for file in own.files + own.exclusions]


def _alone(run: Run) -> Config:
    """Without the model that the run started from, nor that model's data, which may be gone."""
    own = run.config.runs[run.name].model_copy(update={"start_from": None})
    datasets = {
        name: run.config.datasets[name] for name in lineage(run.config.datasets, run.dataset)
    }
    return Config.model_construct(datasets=datasets, runs={run.name: own})


def _bare_plan(run: Run) -> Plan:
    """It knows where the run's files are, but no source."""
    empty = {name: Collection(files=[], exclusions=[]) for name in run.provenance["data"]}
    return Plan.model_construct(config=_alone(run), collections={run.dataset: empty})


def _split(run: Run, again: Path) -> Link:
    name = _bare_plan(run).splitter(run.name).outputs[0].relative_to(layout.RESULTS).as_posix()
    expected = run.provenance.get("files", {}).get(name)
    if expected is None and not (run.results / name).is_file():
        return Link("split", "unchecked", f"there is no {name}")
    same = sha256_of(again) == (expected or sha256_of(run.results / name))
    faults = [] if same else ["the sources and the config give another split"]
    return Link.judged("split", faults, "the sources and the config give the same split")


def _training(run: Run, parts: Mapping[str, Part]) -> Link:
    """The name of a run's checkpoints is a hash of all that it was trained from."""
    own, dress = run.config.runs[run.name], read_description(run.folder / "model").dress
    start = run.provenance.get("start", {}).get("digest")
    if not own.training.trains:
        faults = [] if model_digest(run.folder / "model") == start else ["the model has changed"]
        return Link.judged("training", faults, "the model is the one that the run was given")
    validation = parts["validation"].made_of(dress.elements) if "validation" in parts else None
    if start or dress.origin != "fit":
        path = _bare_plan(run).dresser(run.name).outputs[-1].relative_to(layout.RESULTS)
        if not (run.results / path).is_file():
            return Link("training", "unchecked", f"there is no {path.name}")
        dress = Dress.from_json(read_result(run.results / path))
    version = run.provenance.get("stages", {}).get("train", _FIRST_TRAINING_VERSION)
    seed = run.provenance["seed"]
    training = own.training
    if budget := run.provenance.get("budget"):
        training = training.model_copy(update=budget)
    name = checkpoint_name(
        own.model, training, seed, parts["train"], validation, dress, version, start
    )
    same = name == run.provenance["checkpoints"]
    faults = [] if same else ["it was trained on other data, or with other settings or code"]
    return Link.judged("training", faults, "it was trained on that split, with those settings")


def _metrics(run: Run, scores: Mapping[str, Scores]) -> Link:
    def flat(metrics: Mapping[str, Mapping[str, float]]) -> dict[str, float]:
        return {f"{part} {key}": v for part, own in metrics.items() for key, v in own.items()}

    stored = flat(run.metrics)
    again = flat({part: metrics_of(own.table) for part, own in scores.items()})
    faults = [
        f"{key} is {stored.get(key, 'absent')}, but the model gives {again.get(key, 'none')}"
        for key in stored | again
        if not math.isclose(
            stored.get(key, math.nan),
            again.get(key, math.nan),
            rel_tol=_RELATIVE,
            abs_tol=_ABSOLUTE,
        )
    ]
    return Link.judged("metrics", faults, f"the saved model gives all {len(again)} again")


def _predictions(run: Run, scores: Mapping[str, Scores]) -> Link:
    path, names = run.folder / "predictions.csv", ["energy", "energy_predicted"]
    stored = pd.read_csv(path, usecols=names)[names].to_numpy()
    again = np.concatenate([own.table[names].to_numpy() for own in scores.values()])
    atoms = np.concatenate([own.table[["atoms"]].to_numpy() for own in scores.values()])
    if stored.shape != again.shape:
        return Link("predictions", "broken", f"has {len(stored)} rows, not {len(again)}")
    same = np.isclose(stored, again, rtol=0, atol=_EV_FOR_EACH_ATOM * atoms, equal_nan=True)
    faults = [f"line {row + 2} of {path.name} differs" for row in np.flatnonzero(~same.all(axis=1))]
    return Link.judged("predictions", faults, f"the saved model gives all {len(again):,} again")
