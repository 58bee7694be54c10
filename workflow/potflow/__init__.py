"""From DFT data to a tested neural-network potential."""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

# Imported on first use, as TensorFlow takes seconds to load.
_PUBLIC = {
    "Calculator": "potflow.calculator",
    "Graph": "potflow.models.network",
    "Network": "potflow.models.network",
    "PotflowError": "potflow.errors",
    "Trainer": "potflow.training.trainer",
    "Structure": "potflow.structure",
    "envelope": "potflow.models.radial",
    "radial_basis": "potflow.models.radial",
    "read": "potflow.data.api",
}


def __getattr__(name: str) -> Any:
    if name not in _PUBLIC:
        raise AttributeError(f"module 'potflow' has no attribute {name!r}")
    return getattr(import_module(_PUBLIC[name]), name)


def __dir__() -> list[str]:
    return ["__version__", *_PUBLIC]
