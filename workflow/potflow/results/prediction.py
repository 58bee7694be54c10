"""Streams a source through a model into one extended XYZ file."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import tee
from pathlib import Path

from potflow.config import Dataset
from potflow.data.api import inputs_of
from potflow.data.census import Census
from potflow.data.intake import Input, name_of
from potflow.data.ledger import Ledger, Stretch
from potflow.errors import PotflowError, warn
from potflow.io.extras import Extras, extras_of, quoted
from potflow.io.interpreting import interpret
from potflow.io.labels import Labels
from potflow.io.raw import RawFrame
from potflow.io.reading import blaming_damage, parse, read_frames
from potflow.io.references import has_references, keep_as_references
from potflow.io.scales import scale_of
from potflow.io.sources import SourceFile, warn_passed_over
from potflow.io.writing import check_writable, frame_text, new_file
from potflow.models.folder import read_description
from potflow.structure import Structure


def predict_sources(
    model: Path, dataset: Dataset, out: Path, advance: Callable[[], object] = lambda: None
) -> int:
    """Write `out`, call `advance` after each structure, and return their number."""
    inputs = inputs_of(dataset, required=False)
    files = [own.file for own in inputs if isinstance(own.file, SourceFile)]
    check_writable(out, (file.path for file in files))
    read_description(model)

    # Imported late, so that the refusals above do not wait for TensorFlow.
    from potflow.models.engine import Engine
    from potflow.models.potential import Potential
    from potflow.training.devices import prepare_tensorflow

    prepare_tensorflow()
    engine = Engine(Potential.load(model))
    written = 0
    with blaming_damage(files), new_file(out) as stream:
        frames, ahead = tee(_frames(files, inputs))
        predictions = engine.label_each(structure for structure, _ in ahead)
        for predicted, (structure, extras) in zip(predictions, frames, strict=True):
            labelled = replace(
                structure, energy=predicted.energy, forces=predicted.forces, stress=predicted.stress
            )
            stream.write(frame_text(labelled, extras))
            written += 1
            advance()
    return written


def _frames(
    files: Sequence[SourceFile], inputs: Sequence[Input]
) -> Iterator[tuple[Structure, Extras]]:
    """Each structure, with all that goes into the output beside its prediction."""
    passed_over: list[str] = []
    census, ledger, warned = Census(), Ledger("predicted"), False
    for origin, frame in read_frames(files, 1, passed_over.append):
        labels = inputs[origin].labels
        raw = parse(frame, labels)
        reading, extras = interpret(raw, labels), extras_of(frame, raw)
        census.counts["structures"] += 1
        ledger.add(Stretch(raw.file, reading.choices))
        if not warned and has_references(extras, reading.choices):
            warned = True
            warn(
                f"{reading.structure.id}: has REF_ labels already. They stay, and its other labels "
                "are kept as source_energy and so on. To choose otherwise, use `--key`."
            )
        keep_as_references(reading, extras, partial(_size, raw, labels))
        extras.keys.setdefault("potflow_id", quoted(reading.structure.id))
        yield reading.structure, extras
    warn_passed_over(passed_over)
    census.check_found(name_of(inputs))
    ledger.finish(name_of(inputs), {own.labels for own in inputs})


def _size(raw: RawFrame, labels: Labels, quantity: str) -> float:
    try:
        return scale_of(quantity, None, None, raw.dialect, labels).size
    except ValueError as error:
        raise PotflowError(f"{raw.where}: {error}.") from None
