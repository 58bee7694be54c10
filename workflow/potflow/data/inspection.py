"""`potflow inspect`: what a source holds, how it is read, and what is suspect in it."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from potflow.config import Dataset
from potflow.data import suspects
from potflow.data.api import inputs_of, policy_of
from potflow.data.catalogue import Catalogue
from potflow.data.intake import Intake, paths_of
from potflow.data.suspects import Suspect
from potflow.errors import warn
from potflow.files import staged
from potflow.io.writing import check_apart

_MOST_SHOWN = 5
_DROPPED = ("excluded", "unconverged", "skipped")


def inspect_dataset(dataset: Dataset, exclusion_list: Path | None = None) -> str:
    """The description. Into `exclusion_list` go the ids of the suspects."""
    inputs, policy = inputs_of(dataset, required=False), policy_of(dataset, "shown")
    if exclusion_list:
        check_apart(exclusion_list, [*paths_of(inputs), *policy.exclusions.entries.values()])
    intake = Intake(inputs, policy)
    catalogues, overlapping, unlabelled = [], list[Suspect](), list[Suspect]()
    lacking: dict[str, str] = {}
    for table in intake.tables():
        catalogues.append(Catalogue.of(table))
        overlapping += suspects.overlapping(table)
        without = np.isnan(table.energies), ~table.has_forces, np.isnan(table.stresses[:, 0])
        bare = table.ids[np.all(without, axis=0)]
        unlabelled += (Suspect(name.decode(), "no energy, forces or stress") for name in bare)
        for label, lacks in zip(("energy", "forces", "stress"), without, strict=True):
            if lacks.any():
                lacking.setdefault(label, table.ids[lacks.argmax()].decode())
    policy.exclusions.warn_of_unused()
    catalogue = Catalogue.joined(catalogues)
    found = {
        "missing labels": unlabelled,
        "overlapping atoms": overlapping,
        "outliers": suspects.outliers(catalogue),
        "duplicates": suspects.duplicates(catalogue),
    }
    found = {kind: own for kind, own in found.items() if own}
    for kind, own in found.items():
        warn(
            f"{intake.name}: {kind} in {len(own):,} of {len(catalogue):,} structures, such as "
            f"{own[0].id}: {own[0].why}. `--write-exclude LIST` lists them for `exclude`."
        )
    rows = [
        ("source", intake.name),
        *_counts(intake.summary(), catalogue),
        *_labels(intake.summary(), lacking),
        *_charges(intake.census.total_charges()),
        *_suspects(found),
    ]
    if exclusion_list:
        rows.append(("written", _write(exclusion_list, found)))
    width = max(len(name) for name, _ in rows)
    return "\n".join(f"{name:{width}}  {text}" for name, text in rows)


def _counts(summary: Mapping[str, Any], catalogue: Catalogue) -> Iterator[tuple[str, str]]:
    formats = summary["formats"]
    counted = (f"{name} ({count})" for name, count in formats.items())
    yield "format", ", ".join(counted if len(formats) > 1 else formats)
    dropped = ", ".join(f"{summary[why]} {why}" for why in _DROPPED if summary[why])
    yield (
        "structures",
        f"{len(catalogue)}" + (f" of {summary['read']}: {dropped}" if dropped else ""),
    )
    least, most = catalogue.atoms.min(), catalogue.atoms.max()
    yield "atoms", f"{summary['atoms']}, with {least}{f' to {most}' * int(most > least)} in each"
    yield "elements", " ".join(summary["elements"])
    yield "periodic", f"{summary['periodic']} structures"


def _labels(summary: Mapping[str, Any], lacking: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    yield "length", ", ".join(f"in {r['unit']}" for r in summary["keys"] if r["label"] == "length")
    for label in ("energy", "forces", "stress"):
        own = [row for row in summary["keys"] if row["label"] == label]
        texts = [f"{row['structures']} from `{row['key']}`, in {row['unit']}" for row in own]
        if own and label in lacking:
            missing = summary["structures"] - summary[f"with_{label}"]
            texts.append(f"missing in {missing}, such as {lacking[label]}")
        yield label, "; ".join(texts) or "none"


def _charges(charges: Mapping[str, int]) -> Iterator[tuple[str, str]]:
    if set(charges) != {"0"}:
        yield "total charge", ", ".join(f"{charge} in {count}" for charge, count in charges.items())


def _suspects(found: Mapping[str, Sequence[Suspect]]) -> Iterator[tuple[str, str]]:
    for kind, own in found.items():
        yield kind, f"{len(own)}"
        yield from (("", f"{suspect.id}: {suspect.why}") for suspect in own[:_MOST_SHOWN])
    if not found:
        yield "suspects", "none"


def _write(path: Path, found: Mapping[str, Sequence[Suspect]]) -> str:
    reasons: dict[str, list[str]] = {}
    for suspect in (suspect for own in found.values() for suspect in own):
        reasons.setdefault(suspect.id, []).append(suspect.why)
    lines = (
        f"{'./' * name.startswith('#')}{name}  # {'; '.join(whys)}\n"
        for name, whys in reasons.items()
    )
    with staged(path) as partial:
        partial.write_text("# Suspects, by potflow inspect.\n" + "".join(lines), encoding="utf-8")
    return f"{path}, with {len(reasons)} ids"
