"""Goes through the links of each run in a folder of results."""

import os
from collections.abc import Iterator
from contextlib import chdir
from pathlib import Path
from typing import Any

from potflow.errors import PotflowError
from potflow.pipeline import layout
from potflow.pipeline.verifying import stored
from potflow.pipeline.verifying.links import Link, Run


def verify(results: Path) -> Iterator[tuple[str, Link]]:
    """Each link, after its run's title. Sources are looked for from the folder above `results`."""
    # Not resolved, as `results` may be a link to scratch.
    results = Path(os.path.normpath(results.absolute()))
    if (results / layout.RESULTS / "runs").is_dir():
        results /= layout.RESULTS
    folders = sorted(path for path in results.glob("runs/*/seed-*") if path.is_dir())
    finished = [folder for folder in folders if any(folder.glob("*.json"))]
    if not finished:
        raise PotflowError(f"{results}: holds no evaluated run. Give a project's `results` folder.")

    # Imported late, so that the refusal above does not wait for TensorFlow.
    from potflow.pipeline.verifying.recomputing import Recomputer

    with chdir(results.parent), Recomputer() as recomputer:
        for folder in folders:
            title = f"{folder.parent.name}, seed {folder.name.removeprefix('seed-')}"
            if folder not in finished:
                yield title, Link("provenance", "unchecked", "the run has not been evaluated")
                continue
            yield from ((title, link) for link in _links(results, folder, recomputer))


def _links(results: Path, folder: Path, recomputer: Any) -> Iterator[Link]:
    try:
        run = Run.read(results, folder)
        yield (sources := stored.sources(run))
        yield stored.files(run)
        yield stored.settings(run)
        yield from recomputer.links(run, from_sources=sources.state == "ok")
        yield stored.summary(run)
    except (PotflowError, OSError) as error:
        yield Link("results", "broken", str(error))
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        cause = f"{folder}: a result file is not as potflow writes it ({error!r})"
        yield Link("results", "broken", cause)
