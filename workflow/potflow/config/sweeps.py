"""Turns a run with `{sweep: [...]}` settings into one run for each combination of values."""

import re
from collections.abc import Iterator, Mapping
from itertools import islice, product
from typing import Any

from pydantic import BaseModel, ValidationError

from potflow.config.runs import Run
from potflow.config.values import to_size
from potflow.files import digest

Place = tuple[str, ...]
# For each dataset, the training sizes that its split sweeps.
Sizes = Mapping[str, list[int | float]]

MOST_RUNS = 1000
_LONGEST_VALUE, _LONGEST_NAME = 40, 160
_TRAINING_SIZE = ("split", "train")


def expanded(config: Mapping[str, Any]) -> dict[str, Any]:
    """Of a config that is not checked yet. What is malformed is left for the schema to word."""
    config = _copied(dict(config))
    datasets = config.get("datasets")
    if not isinstance(datasets, dict):
        return config
    sizes = {str(name): _take_sizes(name, dataset) for name, dataset in datasets.items()}
    if config.get("runs") is None and any(sizes.values()):
        config["runs"] = {name: {"dataset": name} for name in datasets}
    if not isinstance(given := config.get("runs"), dict):
        return config
    runs: dict[Any, Any] = {}
    for name, run in given.items():
        for own_name, point in _points(name, run, sizes):
            if own_name in runs or (own_name != name and own_name in given):
                raise ValueError(
                    f"runs.{name}: its sweep gives `{own_name}` twice, or the name of another "
                    "run. List each value once"
                )
            runs[own_name] = point
    return config | {"runs": runs}


def _copied(given: Any) -> Any:
    """Unlike `deepcopy`, it parts what a YAML alias shares, so that an edit stays in one place."""
    if isinstance(given, dict):
        return {key: _copied(inner) for key, inner in given.items()}
    return given


def _sweeps_in(given: Any, where: str, place: Place = ()) -> Iterator[tuple[Place, list[Any]]]:
    if not isinstance(given, dict):
        return
    if "sweep" in given and place:
        if len(given) > 1 or not (isinstance(given["sweep"], list) and given["sweep"]):
            raise ValueError(
                f"{'.'.join((where, *place))}: a sweep is a list of values and nothing else, as in "
                "`{sweep: [1, 2]}`"
            )
        yield place, given["sweep"]
        return
    for key, inner in given.items():
        yield from _sweeps_in(inner, where, (*place, str(key)))


def _take_sizes(name: Any, dataset: Any) -> list[int | float]:
    """A swept `split.train` becomes each run's `train_size`, so that all share the other parts."""
    where = f"datasets.{name}"
    sweeps = dict(_sweeps_in(dataset, where))
    for place in sweeps.keys() - {_TRAINING_SIZE}:
        raise ValueError(
            f"{'.'.join((where, *place))}: of a dataset's settings, only `split.train` can be "
            "swept. Define a dataset for each value, and sweep the run's `dataset`"
        )
    if not sweeps:
        return []
    split = dataset["split"]
    del split["train"]
    try:
        sizes = [to_size(value) for value in sweeps[_TRAINING_SIZE]]
        others = [to_size(split[p]) for p in ("validation", "test") if split.get(p) is not None]
    except ValueError as error:
        raise ValueError(f"{where}.split: {error}") from None
    if all(isinstance(size, int) for size in sizes):
        return sizes
    # These fractions are of the whole source, and those of `train_size` are of the training part.
    rest = 1 - sum(others)
    if not others or rest <= 0 or any(size > rest + 1e-9 for size in sizes if size <= 1):
        raise ValueError(
            f"{where}.split: to sweep fractions, give `validation` or `test` as fractions that "
            "leave room for the largest. Or sweep counts"
        )
    return [s if isinstance(s, int) else round(s / rest, 6) for s in sizes]


def _points(name: Any, run: Any, sizes: Sizes) -> list[tuple[Any, Any]]:
    if not isinstance(run, dict):
        return [(name, run)]
    sweeps = dict(sorted(_sweeps_in(run, f"runs.{name}"), key=lambda sweep: sweep[0]))
    if ("seeds",) in sweeps:
        run["seeds"] = sweeps.pop(("seeds",))
    choices = list(islice(_choices(run, sweeps, sizes), MOST_RUNS + 1))
    if choices == [{}]:
        return [(name, run)]
    if len(choices) > MOST_RUNS:
        raise ValueError(f"runs.{name}: its sweeps give over {MOST_RUNS} runs. Sweep fewer")
    points: list[tuple[Any, Any]] = []
    for choice in choices:
        point = _with(run, choice)
        try:
            checked = Run.model_validate(point)
        except ValidationError:
            return [(name, point)]  # so the fault is told once, under the name that the user gave
        # As the schema reads them, so that 1e-3 and 0.001 name the same run.
        # Sorted, so that moving a line in the config renames no run.
        chosen = {".".join(at): _checked_value(checked, point, at) for at in sorted(choice)}
        points.append((_name(name, chosen), point | {"swept": {"run": name, "values": chosen}}))
    return points


def _choices(
    run: dict[str, Any], sweeps: Mapping[Place, list[Any]], sizes: Sizes
) -> Iterator[dict[Place, Any]]:
    """Each combination of the run's own sweeps, with each size that its dataset sweeps."""
    for values in product(*sweeps.values()):
        choice = dict(zip(sweeps, values, strict=True))
        point = _with(run, choice)
        training = point.get("training")
        only_evaluates = isinstance(training, dict) and training.get("steps") == 0
        offered = sizes.get(str(point.get("dataset")))
        if offered and run.get("train_size") is None and not only_evaluates:
            yield from (choice | {("train_size",): size} for size in offered)
        else:
            yield choice


def _with(run: dict[str, Any], choice: Mapping[Place, Any]) -> dict[str, Any]:
    point: dict[str, Any] = _copied(run)
    for (*sections, key), value in choice.items():
        _within(point, sections)[key] = _copied(value)
    return point


def _within(settings: Any, place: Any) -> Any:
    for key in place:
        if isinstance(settings, BaseModel):
            settings = getattr(settings, key)
        else:
            settings = next(value for own, value in settings.items() if str(own) == key)
    return settings


def _checked_value(run: Run, given: dict[str, Any], place: Place) -> Any:
    value = _within(run, place)
    return _within(given, place) if isinstance(value, BaseModel) else value


def _name(run: Any, values: Mapping[str, Any]) -> str:
    name = "+".join(
        [str(run), *(f"{place.rpartition('.')[2]}-{_word(v)}" for place, v in values.items())]
    )
    return name if len(name) <= _LONGEST_NAME else f"{run}+{digest(values)}"


def _word(value: Any) -> str:
    if isinstance(value, dict):
        text = "-".join(f"{key}-{_word(value[key])}" for key in sorted(value, key=str))
    elif isinstance(value, list):
        text = "x".join(map(_word, value)) or "none"
    else:
        text = str(value).lower() if isinstance(value, bool | None) else str(value)
    word = re.sub(r"[^A-Za-z0-9_.-]+", "_", text)
    return word if len(word) <= _LONGEST_VALUE else digest(value)[:8]
