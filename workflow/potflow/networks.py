"""The register of networks. It names their classes, and imports neither them nor TensorFlow."""

import importlib
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

from potflow.errors import PotflowError
from potflow.files import sha256_of

OWN_NETWORK = re.compile(r"[A-Za-z_][\w.]*:[A-Za-z_]\w*")


class Registered(NamedTuple):
    """`location` is `module:Class`. `defaults` replace those of the config's `model`."""

    location: str
    defaults: dict[str, Any]


NETWORKS = {
    "pinet": Registered("potflow.models.pinet:PiNet", {}),
    "pinet2": Registered(
        "potflow.models.pinet2:PiNet2",
        {
            "rank": 3,
            "cutoff": 4.5,
            "depth": 3,
            "basis": "gaussian",
            "n_basis": 10,
            "pi_nodes": [16],
            "out_nodes": [16],
        },
    ),
}


def network_class(name: str) -> Any:
    """The class of a registered network, or of `module:Class`."""
    module, _, attribute = (NETWORKS[name].location if name in NETWORKS else name).partition(":")
    try:
        with _working_directory_importable(name not in NETWORKS):
            return getattr(importlib.import_module(module), attribute)
    except (ImportError, AttributeError, SyntaxError) as error:
        raise _not_found(name, str(error)) from None


def code_digest(name: str) -> str | None:
    """For a user's own network, the checksum of its module, so that an edit trains again."""
    if name in NETWORKS:
        return None
    top, *inner = name.partition(":")[0].split(".")
    with _working_directory_importable(True):
        spec = find_spec(top)
    # Part by part, as `find_spec` would import the packages above the module.
    for part in inner:
        folders = spec and spec.submodule_search_locations
        spec = PathFinder.find_spec(part, list(folders)) if folders else None
    if not (spec and spec.origin and spec.has_location):
        raise _not_found(name, "there is no such module")
    return sha256_of(Path(spec.origin))


@contextmanager
def _working_directory_importable(wanted: bool) -> Iterator[None]:
    # Last on the path, so that a stray file there cannot replace an installed package.
    added = [str(Path.cwd())] if wanted and str(Path.cwd()) not in sys.path else []
    sys.path.extend(added)
    importlib.invalidate_caches()
    try:
        yield
    finally:
        for folder in added:
            sys.path.remove(folder)


def _not_found(name: str, cause: str) -> PotflowError:
    return PotflowError(
        f"the network `{name}` cannot be loaded: {cause}. Put its module in the working "
        "directory or install it, and check the class's name."
    )
