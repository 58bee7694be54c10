"""Streams a source through a model into one extended XYZ file."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import tee
from pathlib import Path

from potflow.config import Source
from potflow.data.decode import blaming_damage, warn_passed_over
from potflow.errors import PotflowError, warn
from potflow.io.extras import Extras, extras_of, quoted
from potflow.io.labels import Labels
from potflow.io.reading import parse, read_frames
from potflow.io.references import has_references, keep_as_references
from potflow.io.sources import SourceFile, find_files
from potflow.io.writing import check_writable, frame_text, new_file
from potflow.models.folder import read_description
from potflow.structure import Structure


def predict_sources(
    model: Path,
    sources: Sequence[str],
    labels: Labels,
    out: Path,
    advance: Callable[[], object] = lambda: None,
) -> int:
    """Write `out`, call `advance` after each structure, and return their number."""
    files = _files_of(sources)
    if out.exists() and any(out.samefile(file.path) for file in files):
        raise PotflowError(
            f"{out}: is part of the source, which the output would replace. Name another file."
        )
    check_writable(out)
    read_description(model)

    # Imported late, so that the refusals above do not wait for TensorFlow.
    from potflow.models.engine import Engine
    from potflow.models.potential import Potential
    from potflow.training.devices import prepare_tensorflow

    prepare_tensorflow()
    engine = Engine(Potential.load(model))
    written = 0
    with blaming_damage(files), new_file(out) as stream:
        frames, ahead = tee(_frames(files, replace(labels, required=False)))
        predictions = engine.label_each(structure for structure, _ in ahead)
        for predicted, (structure, extras) in zip(predictions, frames, strict=True):
            labelled = replace(
                structure, energy=predicted.energy, forces=predicted.forces, stress=predicted.stress
            )
            stream.write(frame_text(labelled, extras))
            written += 1
            advance()
    return written


def _files_of(sources: Sequence[str]) -> list[SourceFile]:
    for source in sources:
        if not source or "://" in source:
            raise PotflowError(f"{source!r}: is no path. Give a file, folder or glob on this disk.")
    passed_over: list[str] = []
    files = find_files([Source(path=source) for source in sources], passed_over=passed_over.append)
    warn_passed_over(passed_over)
    return files


def _frames(files: Sequence[SourceFile], labels: Labels) -> Iterator[tuple[Structure, Extras]]:
    """Each structure, with all that goes into the output beside its prediction."""
    origin = files[0].name + (f" and {len(files) - 1} more files" if len(files) > 1 else "")
    passed_over: list[str] = []
    unseen = {"stress" if label == "virial" else label: key for label, key in labels.keys.items()}
    empty, warned = True, False
    for file in files:
        for frame in read_frames(file, labels, 1, passed_over.append):
            structure, extras = parse(frame, labels), extras_of(frame, labels)
            empty = False
            unseen = {k: key for k, key in unseen.items() if getattr(structure, k) is None}
            if not warned and has_references(extras, labels):
                warned = True
                warn(
                    f"{structure.id}: has REF_ labels already. They stay, and its other labels "
                    "are kept as source_energy and so on. To choose otherwise, use `--key`."
                )
            keep_as_references(structure, extras, labels)
            extras.keys.setdefault("potflow_id", quoted(structure.id))
            yield structure, extras
    warn_passed_over(passed_over)
    if empty:
        raise PotflowError(f"{origin}: holds no .xyz, .extxyz or .npz file. Check the source.")
    for label, key in unseen.items():
        needs = " and a cell" if label == "stress" else ""
        raise PotflowError(f"{origin}: no frame has `{key}`{needs}. Mend or remove that `--key`.")
