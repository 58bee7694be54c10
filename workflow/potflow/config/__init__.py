"""The config's schema: the one home of each default and of each key's meaning.

docs/generate_config.py makes docs/config.md from the fields and the text below each.
"""

from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from potflow.config.datasets import PARTS, Dataset, Dressing, Filter, Split
from potflow.config.lineage import lineage, settle_splits
from potflow.config.models import Model
from potflow.config.runs import Run, Training
from potflow.config.software import Software
from potflow.config.sources import DataSource, Interpretation, Keys, Source, Units
from potflow.config.starts import link_starts
from potflow.config.sweeps import expanded
from potflow.config.values import NAME_PATTERN, Count, Name, Number, Section, Widths

__all__ = [
    "NAME_PATTERN",
    "PARTS",
    "Config",
    "Count",
    "DataSource",
    "Dataset",
    "Dressing",
    "Filter",
    "Interpretation",
    "Keys",
    "Model",
    "Number",
    "Run",
    "Source",
    "Split",
    "Training",
    "Units",
    "Widths",
]


class Config(Section):
    datasets: Annotated[dict[Name, Dataset], Field(min_length=1)]
    """Each under a name of your choice."""
    runs: dict[Name, Run] = Field(
        default_factory=lambda given: {n: Run(dataset=n) for n in given.get("datasets", ())}
    )
    """Each under a name of your choice. With `runs: {}` nothing is trained, and the report shows
    the data alone."""
    software: Software = Software()
    """What the jobs run in, with Snakemake's `--sdm`."""

    @model_validator(mode="before")
    @classmethod
    def _expand_sweeps(cls, given: Any) -> Any:
        return expanded(given) if isinstance(given, dict) else given

    @model_validator(mode="after")
    def _datasets_exist(self) -> Self:
        for name, run in self.runs.items():
            if run.dataset not in self.datasets:
                raise ValueError(
                    f"runs.{name}.dataset: there is no dataset `{run.dataset}`. "
                    f"Choose from: {', '.join(self.datasets)}"
                )
        return self

    @model_validator(mode="after")
    def _link(self) -> Self:
        settle_splits(self.datasets)
        link_starts(self.runs)
        for name, dataset in self.datasets.items():
            runs = {key: run for key, run in self.runs.items() if run.dataset == name}
            trained = [key for key, run in runs.items() if run.training.trains]
            related = [own for own in self.datasets if name in lineage(self.datasets, own)]
            plain = not (dataset.extends or dataset.test_sets or dataset.validation_set)
            if runs and not trained and plain and related == [name]:
                dataset.split.fill_in(validation=False, test=True, train=False)
            if trained and dataset.split.is_all_test and not dataset.extends:
                raise ValueError(
                    f"datasets.{name}.split: `test: 1.0` leaves `{trained[0]}` nothing to train "
                    "on. Make it smaller"
                )
        return self
