"""Finds and checks every file that a config names, before any job starts."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path

from potflow.config import Config, Dataset, DataSource, Interpretation, Source
from potflow.errors import PotflowError
from potflow.io.sniffing import is_data
from potflow.io.sources import SourceFile, download_name, find_files, is_list, warn_passed_over
from potflow.networks import code_digest
from potflow.pipeline.digests import Digests
from potflow.pipeline.layout import STATE
from potflow.pipeline.messages import collected
from potflow.pipeline.plan import (
    ATOMS,
    SOURCE,
    TEST_PREFIX,
    VALIDATION,
    Collection,
    InputFile,
    Plan,
)

_NEVER_A_TWIN = re.compile(r"(?<!\d)\.(ext)?xyz|\.npz", re.IGNORECASE)


def make_plan(config: Config, remembering: bool = True) -> Plan:
    """Unless `remembering`, every checksum is computed anew, and nothing is written."""
    finder = _Finder(Digests(STATE / "digests.json" if remembering else None))
    with collected() as told:
        collections = {name: finder.collections(d) for name, d in config.datasets.items()}
    finder.digests.save()
    return Plan(
        config=config,
        collections=collections,
        downloads=finder.downloads,
        code_digests={run.model.name: code_digest(run.model.name) for run in config.runs.values()},
        warnings=list(dict.fromkeys(told.warnings)),
    )


def sources_of(dataset: Dataset) -> dict[str, list[DataSource]]:
    """By collection."""
    sources = {SOURCE: dataset.source}
    if dataset.validation_set:
        sources[VALIDATION] = dataset.validation_set
    sources |= {TEST_PREFIX + name: given for name, given in sorted(dataset.test_sets.items())}
    if dataset.dress.source:
        sources[ATOMS] = dataset.dress.source
    return sources


class _Finder:
    def __init__(self, digests: Digests) -> None:
        self.digests = digests
        self.downloads: dict[str, Source] = {}

    def collections(self, dataset: Dataset) -> dict[str, Collection]:
        exclusions = [self._input(file) for file in self._files(dataset.exclude, is_list)]
        return {
            name: Collection(files=self._data(given, dataset), exclusions=exclusions)
            for name, given in sources_of(dataset).items()
        }

    def _data(self, sources: Sequence[Source], dataset: Dataset) -> list[InputFile]:
        inputs = []
        for file in self._files(sources, is_data):
            inputs.append(own := self._input(file))
            assert isinstance(file.source, DataSource)
            own.weight = file.source.weight
            # It matters only for a format that can have a twin, and should otherwise rerun nothing.
            own.insisted = file.insisted and not _NEVER_A_TWIN.search(file.name)
            if file.source.model_fields_set & Interpretation.model_fields.keys():
                own.settings = file.source.within(dataset)
        return inputs

    def _files(self, sources: Sequence[Source], wanted: Callable[[Path], bool]) -> list[SourceFile]:
        for source in sources:
            if source.urls:
                self._add_download(source)
        passed_over: list[str] = []
        files = find_files(sources, wanted, passed_over.append)
        warn_passed_over(passed_over)
        return files

    def _input(self, file: SourceFile) -> InputFile:
        assert file.source
        expected, download = file.source.sha256, file.path.name if file.source.urls else None
        sha256 = expected if download else self.digests.of(file.path)
        if expected and sha256 != expected:
            raise PotflowError(
                f"{file.path}: its sha256 is {sha256}, but the config expects {expected}. "
                "Copy the file again, or correct `sha256`."
            )
        return InputFile(path=str(file.path), name=file.name, sha256=sha256, download=download)

    def _add_download(self, source: Source) -> None:
        name = download_name(source)
        known = self.downloads[name].urls if name in self.downloads else []
        mirrors = list(dict.fromkeys(known + source.urls))
        self.downloads[name] = source.model_copy(update={"urls": mirrors})
