"""A run as its provenance describes it, and what is found of each link in its chain."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

from potflow.config import Config
from potflow.config_file import check_config
from potflow.errors import PotflowError


class Link(NamedTuple):
    name: str
    state: Literal["ok", "broken", "unchecked"]
    detail: str

    @classmethod
    def judged(cls, name: str, faults: Sequence[str], otherwise: str) -> Self:
        if not faults:
            return cls(name, "ok", otherwise)
        more = f", and {len(faults) - 1} more" if len(faults) > 1 else ""
        return cls(name, "broken", faults[0] + more)


@dataclass(frozen=True)
class Run:
    results: Path
    folder: Path
    provenance: dict[str, Any]
    config: Config

    @classmethod
    def read(cls, results: Path, folder: Path) -> Self:
        path = folder / "provenance.json"
        provenance = read_result(path)
        return cls(results, folder, provenance, check_config(provenance["config"], str(path)))

    @property
    def name(self) -> str:
        return str(self.provenance["run"])

    @property
    def dataset(self) -> str:
        return self.config.runs[self.name].dataset

    @property
    def metrics(self) -> dict[str, dict[str, float]]:
        return dict(read_result(self.folder / "metrics.json"))


def read_result(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except OSError as error:
        raise PotflowError(f"{path}: {error.strerror}") from None
    except ValueError:
        raise PotflowError(f"{path}: is cut short or changed") from None
