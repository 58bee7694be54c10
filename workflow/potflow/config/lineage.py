"""Datasets that extend one another."""

from collections.abc import Mapping

from potflow.config.datasets import Dataset


def lineage(datasets: Mapping[str, Dataset], name: str) -> list[str]:
    """The datasets that this one extends, oldest first, and then itself."""
    names = [name]
    while earlier := datasets[names[0]].extends:
        if earlier not in datasets:
            raise ValueError(
                f"datasets.{names[0]}.extends: there is no dataset `{earlier}`. "
                f"Choose from: {', '.join(other for other in datasets if other != names[0])}"
            )
        if earlier in names:
            raise ValueError(
                f"datasets.{name}.extends: {' extends '.join([*reversed(names), earlier])}. "
                "One of them must extend nothing"
            )
        names.insert(0, earlier)
    return names


def dressed_as(datasets: Mapping[str, Dataset], name: str) -> str:
    """The newest dataset of the lineage that says where its dress comes from."""
    stating = [own for own in lineage(datasets, name) if datasets[own].dress.origin != "auto"]
    return stating[-1] if stating else name


def settle_splits(datasets: Mapping[str, Dataset]) -> None:
    """Ready-made sets are inherited, and replace their parts of the split as a dataset's own do."""
    for name in sorted(datasets, key=lambda name: len(lineage(datasets, name))):
        line = [datasets[own] for own in lineage(datasets, name)]
        validation = any(dataset.validation_set for dataset in line)
        tests = {test for dataset in line for test in dataset.test_sets}
        datasets[name].split.fill_in(validation=not validation, test=not tests)
        for part, ready in ("validation", validation), ("test", "test" in tests):
            if ready and any(getattr(dataset.split, part) for dataset in line):
                raise ValueError(
                    f"datasets.{name}: `{part}` is split off by one dataset of "
                    f"{', '.join(lineage(datasets, name))}, and ready-made in another. "
                    "Give it in one way"
                )
