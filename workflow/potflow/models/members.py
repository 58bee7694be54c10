"""Which models a user's folders stand for. It needs no TensorFlow."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from potflow.config.runs import NOT_IN_RECIPE
from potflow.errors import PotflowError, note, warn
from potflow.files import digest, read_json
from potflow.models.folder import read_description


def holds_models(folder: Path) -> bool:
    """Whether it is a model's folder or a run's, as opposed to a folder of data."""
    own = (folder / "model.json").is_file() and (folder / "weights.npz").is_file()
    return own or any(folder.glob("seed-*/model/model.json"))


def members_of(folders: Iterable[Path]) -> list[Path]:
    """A model's folder stands for itself, and a run's for the models of its seeds, in order."""
    members = [member for folder in folders for member in _members(folder)]
    if not members:
        raise PotflowError("the list of models is empty. Give a run's `model` folder.")
    for member in members:
        read_description(member)
    return members


def shared_elements(members: Sequence[Path]) -> list[int]:
    """The atomic numbers that every member has seen."""
    known = [set(read_description(member).dress.elements) for member in members]
    if not (shared := set.intersection(*known)):
        raise PotflowError(
            f"{', '.join(map(str, members))}: no element is known to all of these models. "
            "Give models that were trained on like data."
        )
    return sorted(shared)


def _members(folder: Path) -> list[Path]:
    seeds = [seed for seed in folder.glob("seed-*") if re.fullmatch(r"seed-\d+", seed.name)]
    if not seeds or (folder / "model.json").exists():
        return [folder]
    seeds.sort(key=lambda seed: int(seed.name.removeprefix("seed-")))
    models = [seed / "model" for seed in seeds if (seed / "model").is_dir()]
    if not models:
        raise PotflowError(f"{folder}: no seed of this run has a model yet. Let its training end.")
    if unfinished := [seed.name for seed in seeds if seed / "model" not in models]:
        warn(
            f"{folder}: no model in {', '.join(unfinished)}, so the committee has "
            f"{len(models)} of {len(seeds)} seeds. Run the workflow again to train the rest."
        )
    elif len(models) == 1:
        note(f"{folder}: has one seed, so there is no spread. Give the run several `seeds`.")
    if len({recipe for model in models if (recipe := _recipe_of(model.parent))}) > 1:
        warn(
            f"{folder}: its seeds were trained with different data or settings. Delete the "
            "folder of each seed that the config no longer has, or run the workflow again."
        )
    return models


def _recipe_of(seed: Path) -> str | None:
    """A digest of what its provenance says that it was trained on, and how."""
    try:
        record = read_json(seed / "provenance.json")
        run = record["config"]["runs"][record["run"]]
        trained = {k: v for k, v in run["training"].items() if k not in NOT_IN_RECIPE}
        splits = [sha256 for name, sha256 in record["files"].items() if name.endswith("split.csv")]
        return digest(run["model"], trained, splits)
    except (PotflowError, OSError, KeyError, TypeError):
        return None
