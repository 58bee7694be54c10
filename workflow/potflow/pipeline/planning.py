"""Finds and checks every file that a config names, before any job starts."""

from collections.abc import Callable, Sequence
from pathlib import PurePath

from potflow.config import Config, Dataset, Source
from potflow.data.decode import warn_passed_over
from potflow.errors import PotflowError
from potflow.io.sources import download_name, find_files, is_data, is_list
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


def make_plan(config: Config) -> Plan:
    finder = _Finder()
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


class _Finder:
    def __init__(self) -> None:
        self.digests = Digests(STATE / "digests.json")
        self.downloads: dict[str, Source] = {}

    def collections(self, dataset: Dataset) -> dict[str, Collection]:
        sources = {SOURCE: dataset.source}
        if dataset.validation_set:
            sources[VALIDATION] = dataset.validation_set
        sources |= {TEST_PREFIX + name: given for name, given in sorted(dataset.test_sets.items())}
        if dataset.dress.source:
            sources[ATOMS] = dataset.dress.source
        exclusions = self._files(dataset.exclude, is_list)
        return {
            name: Collection(files=self._files(given, is_data), exclusions=exclusions)
            for name, given in sources.items()
        }

    def _files(
        self, sources: Sequence[Source], wanted: Callable[[PurePath], bool]
    ) -> list[InputFile]:
        for source in sources:
            if source.urls:
                self._add_download(source)
        passed_over: list[str] = []
        files = []
        for file in find_files(sources, wanted, passed_over.append):
            sha256 = file.sha256 if file.downloaded else self.digests.of(file.path)
            if file.sha256 and sha256 != file.sha256:
                raise PotflowError(
                    f"{file.path}: its sha256 is {sha256}, but the config expects {file.sha256}. "
                    "Copy the file again, or correct `sha256`."
                )
            download = file.path.name if file.downloaded else None
            files.append(
                InputFile(path=str(file.path), name=file.name, sha256=sha256, download=download)
            )
        warn_passed_over(passed_over)
        return files

    def _add_download(self, source: Source) -> None:
        name = download_name(source)
        known = self.downloads[name].urls if name in self.downloads else []
        mirrors = list(dict.fromkeys(known + source.urls))
        self.downloads[name] = source.model_copy(update={"urls": mirrors})
