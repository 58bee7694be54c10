"""The links that need only the files: checksums, settings, and the summary."""

import csv
import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from potflow.cells import from_cell
from potflow.config import Source
from potflow.config_file import check_config, read_yaml
from potflow.errors import PotflowError
from potflow.files import sha256_of
from potflow.io.sniffing import is_data
from potflow.io.sources import SourceFile, find_files, is_list
from potflow.models.folder import read_description
from potflow.pipeline.planning import exclusions_of, sources_of
from potflow.pipeline.verifying.links import Link, Run

# The other columns of summary.csv hold names and swept settings.
_METRIC = re.compile(r"structures\w*|\w+_(mae|rmse)")


def sources(run: Run) -> Link:
    exclusions = _found([exclusions_of(run.config, run.dataset)], is_list)
    faults, missing, checked = [], [], set()
    for collection, given in sources_of(run.config, run.dataset).items():
        recorded = run.provenance["data"][collection]["files"]
        paths = _found(given.values(), is_data) | exclusions
        faults += [f"{name} has been added" for name in paths.keys() - recorded.keys()]
        for name, sha256 in recorded.items():
            if not (path := paths.get(name, Path(name))).is_file():
                missing.append(name)
            elif (name, sha256) not in checked and sha256_of(path) != sha256:
                faults.append(f"{name} has changed")
            checked.add((name, sha256))
    if missing and not faults:
        gone = f"{len(set(missing))} of {len(checked)} files are not there, such as {missing[0]}"
        return Link("sources", "unchecked", gone)
    return Link.judged("sources", faults, f"the {len(checked)} checksums agree")


def _found(rounds: Iterable[Sequence[Source]], wanted: Callable[[Path], bool]) -> dict[str, Path]:
    """The local files by name, of those entries that still lead to any."""
    found: list[SourceFile] = []
    for given in rounds:
        there = []
        for source in (source for source in given if source.path):
            with suppress(PotflowError):
                find_files([source], wanted)
                there.append(source)
        found += find_files(there, wanted, earlier=found)
    return {file.name: file.path for file in found}


def files(run: Run) -> Link:
    if "files" not in run.provenance:
        return Link("files", "unchecked", "the potflow that wrote them recorded no checksums")
    faults = []
    for name, sha256 in run.provenance["files"].items():
        if not (path := run.results / name).is_file():
            # These two follow from the sources, and may be deleted with the caches.
            faults += [] if name.startswith("datasets/") else [f"{name} is missing"]
        elif sha256_of(path) != sha256:
            faults.append(f"{name} has changed")
    return Link.judged("files", faults, "split, dress, model and results have their checksums")


def settings(run: Run) -> Link:
    own, faults = run.config.runs[run.name], []
    if (run.folder.parent.name, run.folder.name) != (run.name, f"seed-{run.provenance['seed']}"):
        faults.append("provenance.json is of another run or seed")
    if read_description(run.folder / "model").settings != own.model:
        faults.append("model/model.json has another network than provenance.json")
    if (path := run.results / "config.yaml").is_file():
        resolved = check_config(read_yaml(path), str(path))
        if other := resolved.runs.get(run.name):
            same = (other.model, other.training.recipe()) == (own.model, own.training.recipe())
            if not same or resolved.datasets[other.dataset] != run.config.datasets[run.dataset]:
                faults.append("config.yaml has other settings than provenance.json")
    return Link.judged("config", faults, "the model and the results have the same settings")


def summary(run: Run) -> Link:
    if not (path := run.results / "summary.csv").is_file():
        return Link("summary", "unchecked", "there is no summary.csv")
    with path.open(encoding="utf-8", newline="") as stream:
        own = run.name, str(run.provenance["seed"])
        rows = [r for r in csv.DictReader(stream) if (from_cell(r["run"]), r["seed"]) == own]
    if not rows:
        return Link("summary", "unchecked", "summary.csv does not list this run")
    listed = {
        from_cell(row["part"]): {
            key: float(text) for key, text in row.items() if text and _METRIC.fullmatch(key)
        }
        for row in rows
    }
    metrics = run.metrics
    faults = [
        f"summary.csv and metrics.json differ on `{part}`"
        for part in sorted(listed.keys() | metrics.keys())
        if listed.get(part) != metrics.get(part)
    ]
    return Link.judged("summary", faults, "summary.csv has the metrics")
