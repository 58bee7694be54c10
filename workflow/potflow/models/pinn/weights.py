"""Matches a PiNN checkpoint's variables to potflow's weights.

Keras numbers the layers of each class as they are made, counting on from any network that the
process made earlier. So a Dense layer is known by its route, the classes of the layers around it,
and by its place in the order of those with the same route.
"""

import re
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from potflow.config import Model
from potflow.errors import PotflowError
from potflow.models.pinn.params import WEIGHTED, inexact

_NUMBER = re.compile(r"_(\d+)$")


def matched_weights(
    checkpoint: Path,
    variables: Mapping[str, Any],
    settings: Model,
    elements: int,
    shapes: Mapping[str, tuple[int, ...]],
) -> dict[str, Any]:
    """An array for each of potflow's weights, which have these `shapes`."""
    found, wanted = _layers_by_route(variables), _routes(settings, elements)
    if any("pix_layer" in route or "dot_layer" in route for route in found):
        raise inexact(checkpoint, WEIGHTED)
    weights = {}
    for route in sorted(wanted.keys() | found.keys()):
        theirs, ours = found.get(route, []), wanted.get(route, [])
        if len(theirs) != len(ours):
            raise _misfit(checkpoint, f"{len(theirs)} layers in {route}, not {len(ours)}")
        for layer, name in zip(theirs, ours, strict=True):
            for part in ("kernel", "bias") if name else ():
                values, shape = variables.get(f"{layer}/{part}"), shapes.get(f"{name}/{part}")
                if (actual := None if values is None else values.shape) != shape:
                    raise _misfit(checkpoint, f"{layer}/{part} has shape {actual}, not {shape}")
                if values is not None:
                    weights[f"{name}/{part}"] = values
    return weights


def _layers_by_route(variables: Mapping[str, Any]) -> dict[str, list[str]]:
    def numbers(layer: str) -> list[int]:
        return [int(m[1]) if (m := _NUMBER.search(part)) else 0 for part in layer.split("/")]

    routes = defaultdict(list)
    for layer in sorted({name.rpartition("/")[0] for name in variables}, key=numbers):
        routes["/".join(_NUMBER.sub("", part) for part in layer.split("/")[1:-1])].append(layer)
    return routes


def _routes(settings: Model, elements: int) -> dict[str, list[str | None]]:
    """For each route, potflow's names for its layers. None stands for one that has no effect."""
    routes: dict[str, list[str | None]] = defaultdict(list)
    for number in range(settings.depth):
        block = f"block{number}"
        pp, pi, ii, mix, out = (
            [f"{block}_{stack}_{layer}" for layer in range(len(widths))]
            for stack, widths in [
                ("pp", settings.pp_nodes),
                ("pi", settings.pi_nodes[1:]),
                ("ii", settings.ii_nodes),
                ("mix", settings.pp_nodes),
                ("out", settings.out_nodes),
            ]
        )
        if settings.name == "pinet":
            routes["gc_block/ff_layer"] += [*(pp if number else []), *ii]
            routes["gc_block/pi_layer/ff_layer"] += [f"{block}_pi_entry", *pi]
        else:
            routes["gc_block/invar_layer/ff_layer"] += [*ii, *pp]
            routes["gc_block/invar_layer/pi_layer/ff_layer"] += [f"{block}_pi_entry", *pi]
            routes["gc_block/equivar_layer/ff_layer"] += [f"{block}_blend3"]
            routes["gc_block/ff_layer"] += mix
        routes["out_layer/ff_layer"] += out
        routes["out_layer"] += [f"{block}_energy"]
    channels = settings.ii_nodes[-1]
    if elements != channels:
        routes["res_update"] += ["block0_residual" if settings.depth > 1 else None]
    if settings.name == "pinet2" and channels != 1:
        routes["res_update"] += [None]  # it widens the first vectors, which are zero
    return routes


def _misfit(checkpoint: Path, cause: str) -> PotflowError:
    return PotflowError(
        f"{checkpoint}: does not fit the network in params.yml: {cause}. "
        "Restore the params.yml that it was trained with."
    )
