"""Streams a source through a model or a committee into one extended XYZ file."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import tee
from pathlib import Path
from typing import Any

from potflow.config import Dataset
from potflow.data.api import inputs_of
from potflow.data.census import Census
from potflow.data.intake import Input, first_files, name_of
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
from potflow.io.writing import check_writable, frame_text, new_file, real_column, real_value
from potflow.models.members import members_of
from potflow.structure import Structure


def predict_sources(
    models: Sequence[Path],
    dataset: Dataset,
    out: Path,
    advance: Callable[[], object] = lambda: None,
) -> int:
    """Write `out`, call `advance` after each structure, and return their number."""
    inputs = inputs_of(dataset, required=False)
    files = [own.file for own in inputs if isinstance(own.file, SourceFile)]
    check_writable(out, (file.path for file in files))
    members = members_of(models)

    # Imported late, so that the refusals above do not wait for TensorFlow.
    from potflow.models.committee import engines_of, verdicts_on
    from potflow.training.devices import prepare_tensorflow

    prepare_tensorflow()
    engines = engines_of(members)
    written = 0
    with blaming_damage(files), new_file(out) as stream:
        frames, ahead = tee(_frames(files, inputs))
        verdicts = verdicts_on((structure for structure, _ in ahead), engines)
        for (mean, energy_std, forces_std), (structure, extras) in zip(
            verdicts, frames, strict=True
        ):
            labelled = replace(
                structure, energy=mean.energy, forces=mean.forces, stress=mean.stress
            )
            # For one model too: an earlier committee's spread would pass for that of this output.
            _set_aside(extras.keys, "energy_std")
            _set_aside(extras.columns, "forces_std")
            if len(engines) > 1:
                extras.keys["energy_std"] = real_value(energy_std)
                extras.columns["forces_std"] = real_column(forces_std)
            stream.write(frame_text(labelled, extras))
            written += 1
            advance()
    return written


def _set_aside(holder: dict[str, Any], name: str) -> None:
    if name in holder:
        _set_aside(holder, f"source_{name}")
        holder[f"source_{name}"] = holder.pop(name)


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
        ledger.add(Stretch(raw.file, reading.choices, labels))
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
    ledger.finish(name_of(inputs), first_files(inputs))


def _size(raw: RawFrame, labels: Labels, quantity: str) -> float:
    try:
        return scale_of(quantity, None, None, raw.dialect, labels).size
    except ValueError as error:
        raise PotflowError(f"{raw.where}: {error}.") from None
