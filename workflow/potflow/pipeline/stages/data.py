"""The stages from an address or a file to the cache. None imports TensorFlow."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from potflow.config.lineage import dressed_as
from potflow.config.values import to_size
from potflow.data.cache import build_cache
from potflow.data.catalogue import Catalogue
from potflow.data.decode import decode as decode_files
from potflow.data.dress import describe_residuals
from potflow.data.dressing import choose_dress, isolated_atoms_in
from potflow.data.extending import check_trainable, extend_parts
from potflow.data.filters import apply_filters, write_dropped
from potflow.data.intake import Policy, labelled
from potflow.data.ledger import Role
from potflow.data.split import assign_parts, read_split, write_split
from potflow.data.subsets import training_subset
from potflow.errors import PotflowError, warn
from potflow.files import read_json, sha256_of, write_json
from potflow.io.download import download as fetch
from potflow.io.exclusions import read_exclusions
from potflow.io.names import DOWNLOADS
from potflow.io.sources import SourceFile
from potflow.pipeline import layout
from potflow.pipeline.layout import Job
from potflow.pipeline.plan import ATOMS, SOURCE, InputFile, Plan
from potflow.pipeline.receipts import outcome_of
from potflow.structure import Integers

_ROLES: dict[str, Role] = {SOURCE: "source", ATOMS: "atoms"}


def download(plan: Plan, job: Job, threads: int) -> dict[str, Any]:
    source = plan.downloads[job.values[0]]
    target = job.path(layout.DOWNLOAD)
    # The same file may have come before, when the config had no checksum for it.
    for receipt in Path(DOWNLOADS).glob("*.json") if source.sha256 else ():
        earlier = receipt.with_suffix("")
        recorded = source.sha256 == read_json(receipt)["outcome"]["sha256"]
        if recorded and earlier.exists() and sha256_of(earlier) == source.sha256:
            with suppress(OSError):  # not every file system has hard links
                target.hardlink_to(earlier)
                return {"sha256": source.sha256}
    return {"sha256": fetch(source.urls, target, source.sha256)}


def decode(plan: Plan, job: Job, threads: int) -> dict[str, Any]:
    dataset, name = job.values
    collection = plan.collections[dataset][name]
    inputs = collection.files + collection.exclusions
    # Before, so that damage is not blamed on the format; after, so that no edit slips in between.
    checksums = _checksums(inputs)
    # A download is named by its content, so that its ids are the same with and without `sha256`.
    names = [
        f"{DOWNLOADS}/{checksums[file.name][:16]}" if file.download else file.name
        for file in collection.files
    ]
    files = [
        (SourceFile(Path(file.path), own, insisted=file.insisted), file.settings)
        for own, file in zip(names, collection.files, strict=True)
    ]
    settings = plan.config.datasets[dataset]
    exclusions = read_exclusions(Path(file.path) for file in collection.exclusions)
    policy = Policy(
        role=_ROLES.get(name, "part"),
        skip_errors=settings.on_error == "skip",
        check_zeros=settings.check_energy_zeros,
        group_key=plan.group_key(dataset, name),
        exclusions=exclusions,
    )
    counts = decode_files(labelled(files, settings), policy, job.path(layout.STRUCTURES), threads)
    if name == SOURCE:
        exclusions.warn_of_unused()
    return counts | {"files": _checksums(inputs)}


def _checksums(files: list[InputFile]) -> dict[str, str]:
    found = {}
    for file in files:
        found[file.name] = sha256 = sha256_of(Path(file.path))
        if file.sha256 in (None, sha256):
            continue
        if file.download:
            raise PotflowError(
                f"{file.path}: its sha256 is now {sha256}, not {file.sha256}. "
                "Delete it, and the next run downloads it again."
            )
        raise PotflowError(f"{file.path}: it changed after the workflow started. Run again.")
    return found


def _catalogue(dataset: str, collection: str = SOURCE) -> Catalogue:
    return Catalogue.load(Job("decode", (dataset, collection)).path(layout.STRUCTURES))


def split(plan: Plan, job: Job, threads: int) -> dict[str, Any]:
    (dataset,) = job.values
    catalogue, settings = _catalogue(dataset), plan.config.datasets[dataset]
    filtered = apply_filters(catalogue, settings.filter, f"datasets.{dataset}.filter")
    where = f"datasets.{dataset}.split"
    if earlier := settings.extends:
        is_old = catalogue.origins < len(plan.collections[earlier][SOURCE].files)
        _warn_about_round(plan, dataset, earlier)
        before = _catalogue(earlier), read_split(Job("split", (earlier,)).path(layout.SPLIT))
        parts = extend_parts(catalogue, filtered.kept, is_old, *before, settings.split, where)
    else:
        parts = assign_parts(catalogue, settings.split, where, filtered.kept)
    write_dropped(job.path(layout.FILTERED), filtered)
    write_split(job.path(layout.SPLIT), catalogue, parts)
    return {
        "parts": {part: len(rows) for part, rows in parts.items()},
        "filtered": filtered.dropped["filter"].value_counts().to_dict(),
    }


def _warn_about_round(plan: Plan, dataset: str, earlier: str) -> None:
    files, old_files = (plan.collections[name][SOURCE].files for name in (dataset, earlier))
    if len(files) == len(old_files):
        warn(
            f"datasets.{dataset}: its `source` has no file that `{earlier}` lacks, so it adds no "
            f"structure. Keep new files out of the folders and globs of `{earlier}`."
        )
        return
    own, old = (plan.config.datasets[name].split.group_by for name in (dataset, earlier))
    if old not in (None, "file", own):
        warn(
            f"datasets.{dataset}.split: `{earlier}` keeps each {old} in one part, but this round "
            f"does not, so a test may be of a group that was trained on. Add `group_by: {old}`."
        )


def dress(plan: Plan, job: Job, threads: int) -> dict[str, Any]:
    (dataset,) = job.values
    parts = read_split(job.path(layout.SPLIT))
    # A dataset that is only tested on has a dress just for the report.
    rows = next(parts[part] for part in ("train", "test", "validation") if part in parts)
    _write_dress(plan, dataset, _catalogue(dataset), rows, job.path(layout.DRESS))
    return {}


def subset(plan: Plan, job: Job, threads: int) -> dict[str, Any]:
    dataset, size = job.values
    catalogue, parts = _catalogue(dataset), read_split(job.path(layout.SPLIT))
    check_trainable(parts, dataset)
    seed, where = plan.config.datasets[dataset].split.seed, f"datasets.{dataset}"
    parts["train"] = training_subset(catalogue, parts["train"], to_size(size), seed, where)
    write_split(job.path(layout.SUBSET_SPLIT), catalogue, parts)
    _write_dress(plan, dataset, catalogue, parts["train"], job.path(layout.SUBSET_DRESS))
    return outcome_of(Job("split", (dataset,))) | {"parts": {p: len(r) for p, r in parts.items()}}


def _write_dress(
    plan: Plan, dataset: str, catalogue: Catalogue, rows: Integers, path: Path
) -> None:
    stating = dressed_as(plan.config.datasets, dataset)
    settings = plan.config.datasets[stating]
    dressing, unit = settings.dress, settings.units.size("energy")
    if dressing.source:
        isolated = isolated_atoms_in(_catalogue(dataset, ATOMS))
    else:
        isolated = outcome_of(Job("decode", (dataset, SOURCE)))["isolated_atoms"]
    chosen = choose_dress(dressing, catalogue, rows, isolated, unit, f"datasets.{stating}.dress")
    residuals = describe_residuals(chosen.residuals(catalogue)[rows])
    write_json(path, chosen.to_json() | {"residuals": residuals})


def cache(plan: Plan, job: Job, threads: int) -> dict[str, Any]:
    cutoff = float(job.values[-1])
    return build_cache(job.path(layout.STRUCTURES), cutoff, job.path(layout.CACHE), threads)
