"""The config's schema: the one home of each default."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from potflow.config.datasets import PARTS, Dataset, Dressing, Filter, Split
from potflow.config.runs import Model, Run, Training
from potflow.config.software import Software
from potflow.config.sources import DataSource, Interpretation, Keys, Source, Units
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
    "Source",
    "Split",
    "Training",
    "Units",
    "Widths",
]


class Config(Section):
    datasets: Annotated[dict[Name, Dataset], Field(min_length=1)]
    runs: dict[Name, Run] = Field(
        default_factory=lambda given: {n: Run(dataset=n) for n in given.get("datasets", ())}
    )
    software: Software = Software()

    @model_validator(mode="after")
    def _datasets_exist(self) -> Self:
        for name, run in self.runs.items():
            if run.dataset not in self.datasets:
                raise ValueError(
                    f"runs.{name}.dataset: there is no dataset `{run.dataset}`. "
                    f"Choose from: {', '.join(self.datasets)}"
                )
        return self
