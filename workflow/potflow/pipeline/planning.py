"""Finds and checks every file that a config names, before any job starts."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path

from potflow.config import Config, Dataset, DataSource, Interpretation, Source
from potflow.config.lineage import dressed_as, lineage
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
from potflow.pipeline.starts import settle_networks

_NEVER_A_TWIN = re.compile(r"(?<!\d)\.(ext)?xyz|\.npz", re.IGNORECASE)


def make_plan(config: Config, remembering: bool = True, saving: bool = True) -> Plan:
    """Unless `remembering`, every checksum is computed anew. Unless `saving`, none is written."""
    finder = _Finder(Digests(STATE / "digests.json" if remembering else None))
    model_digests = settle_networks(config)
    with collected() as told:
        collections = {name: finder.collections(config, name) for name in config.datasets}
    if saving:
        finder.digests.save()
    return Plan(
        config=config,
        collections=collections,
        downloads=finder.downloads,
        model_digests=model_digests,
        home=os.path.expanduser("~"),  # noqa: PTH111 (Path's raises if there is none)
        code_digests={run.model.name: code_digest(run.model.name) for run in config.runs.values()},
        warnings=list(dict.fromkeys(told.warnings)),
    )


def sources_of(config: Config, name: str) -> dict[str, dict[str, list[DataSource]]]:
    """By collection, then by the dataset of the lineage that gives them, oldest first."""
    sources: dict[str, dict[str, list[DataSource]]] = defaultdict(dict)
    for own in lineage(config.datasets, name):
        dataset = config.datasets[own]
        sources[SOURCE][own] = dataset.source
        if dataset.validation_set:
            sources[VALIDATION][own] = dataset.validation_set
        for test, given in sorted(dataset.test_sets.items()):
            sources[TEST_PREFIX + test][own] = given
    own = dressed_as(config.datasets, name)
    if atoms := config.datasets[own].dress.source:
        sources[ATOMS][own] = atoms
    return dict(sources)


def exclusions_of(config: Config, name: str) -> list[Source]:
    return [s for own in lineage(config.datasets, name) for s in config.datasets[own].exclude]


class _Finder:
    def __init__(self, digests: Digests) -> None:
        self.digests = digests
        self.downloads: dict[str, Source] = {}

    def collections(self, config: Config, name: str) -> dict[str, Collection]:
        lists = self._files(exclusions_of(config, name), is_list)
        exclusions, collections = [self._input(file) for file in lists], {}
        for collection, by_dataset in sources_of(config, name).items():
            found: list[SourceFile] = []
            inputs: list[InputFile] = []
            for own, sources in by_dataset.items():
                found += (files := self._files(sources, is_data, found))
                inputs += (self._data(file, config.datasets[own], own != name) for file in files)
            collections[collection] = Collection(files=inputs, exclusions=exclusions)
        return collections

    def _data(self, file: SourceFile, dataset: Dataset, inherited: bool) -> InputFile:
        own = self._input(file)
        assert isinstance(file.source, DataSource)
        own.weight = file.source.weight
        # It matters only for a format that can have a twin, and should otherwise rerun nothing.
        own.insisted = file.insisted and not _NEVER_A_TWIN.search(file.name)
        if inherited or file.source.model_fields_set & Interpretation.model_fields.keys():
            own.settings = file.source.within(dataset)
        return own

    def _files(
        self,
        sources: Sequence[Source],
        wanted: Callable[[Path], bool],
        earlier: Sequence[SourceFile] = (),
    ) -> list[SourceFile]:
        for source in sources:
            if source.urls:
                self._add_download(source)
        passed_over: list[str] = []
        files = find_files(sources, wanted, passed_over.append, earlier)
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
