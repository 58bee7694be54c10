"""`potflow.read`, and the sources of the commands: data with no workflow around it."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

from ase import Atoms

from potflow.config import Dataset, DataSource
from potflow.config_file import check_settings
from potflow.data.intake import InMemory, Input, Intake, Policy, labelled
from potflow.data.ledger import Role
from potflow.errors import PotflowError
from potflow.io.exclusions import read_exclusions
from potflow.io.formats import arrays, atoms
from potflow.io.labels import Labels
from potflow.io.raw import Dialect, RawFrame
from potflow.io.sources import find_files, is_list, warn_passed_over
from potflow.structure import Structure

_ATOMS = Dialect("Atoms")
_IN_MEMORY = "in memory"


def read(
    source: Any,
    *,
    keys: Mapping[str, str] | None = None,
    units: Mapping[str, str] | None = None,
    ignore: str | Sequence[str] | None = None,
    cell: Any = None,
    exclude: Any = None,
    on_error: str = "refuse",
    check_energy_zeros: bool = True,
) -> Iterator[Structure]:
    """The structures of `source` in eV and Å, one at a time, as training would see them.

    `source` is a path, folder or glob; `Atoms`; a dict of arrays; or a list or iterable of these.
    The other arguments are those of a dataset in the config. Some warnings and refusals need the
    whole source, and come after the last structure.
    """
    settings = {
        "keys": keys,
        "units": units,
        "ignore": ignore if isinstance(ignore, str | None) else list(ignore),
        "cell": cell,
        "exclude": _sorted_out(exclude)[0] if exclude else None,
        "on_error": on_error,
        "check_energy_zeros": check_energy_zeros,
    }
    return _structures(source, settings, required=True)


def read_to_predict(source: Any) -> Iterator[Structure]:
    """A frame needs no label, and energies that do not agree are no obstacle."""
    return _structures(source, {"check_energy_zeros": False}, required=False)


def _structures(source: Any, settings: dict[str, Any], required: bool) -> Iterator[Structure]:
    on_disk, in_memory = _sorted_out(source)
    dataset = check_settings(Dataset, {"source": on_disk or _IN_MEMORY} | settings, "potflow.read")
    inputs = inputs_of(dataset, required) if on_disk else []
    inputs += [Input(frames, Labels.of(dataset, required)) for frames in in_memory]
    if not inputs:
        raise PotflowError("potflow.read: the source is empty. Give a path, `Atoms` or arrays.")
    return chain.from_iterable(Intake(inputs, policy_of(dataset, "shown")).tables())


def inputs_of(dataset: Dataset, required: bool = True) -> list[Input]:
    """The files of the dataset's `source`, which must be on this disk."""
    _refuse_addresses(dataset)
    passed_over: list[str] = []
    files = find_files(dataset.source, passed_over=passed_over.append)
    warn_passed_over(passed_over)
    settings = {id(file.source): file.source for file in files}
    own = {k: s.within(dataset) for k, s in settings.items() if isinstance(s, DataSource)}
    return labelled(((file, own[id(file.source)]) for file in files), dataset, required)


def policy_of(dataset: Dataset, role: Role) -> Policy:
    _refuse_addresses(dataset)
    lists = find_files(dataset.exclude, is_list)
    exclusions = read_exclusions(file.path for file in lists)
    return Policy(role, dataset.on_error == "skip", dataset.check_energy_zeros, None, exclusions)


def _refuse_addresses(dataset: Dataset) -> None:
    if any(source.urls or source.sha256 for source in (*dataset.source, *dataset.exclude)):
        raise PotflowError(
            "an address or a checksum is no path, and only the workflow takes one. "
            "Give a file, folder or glob on this disk."
        )


def _sorted_out(source: Any) -> tuple[list[Any], list[InMemory]]:
    """The entries that name files, in the config's forms, and the rest as frames."""
    one = isinstance(source, str | os.PathLike | Mapping | Atoms | Structure)
    if not (one or isinstance(source, Iterable)):
        raise _no_source(source)
    if not (one or isinstance(source, list | tuple)):
        rest = iter(source)  # a generator or a trajectory, which may not fit in memory
        first = next(rest, None)
        if isinstance(first, Atoms | Structure):
            return [], [InMemory("atoms", _frames_of(chain([first], rest)))]
        source = [] if first is None else [first, *rest]
    on_disk: list[Any] = []
    in_memory: list[InMemory] = []
    structures = []
    for item in [source] if one else source:
        if isinstance(item, str | os.PathLike):
            on_disk.append(os.fspath(item))
        elif isinstance(item, Mapping) and "path" in item:
            on_disk.append({**item, "path": str(Path(item["path"]))})
        elif isinstance(item, Mapping):
            name = f"arrays-{len(in_memory)}" if in_memory else "arrays"
            in_memory.append(InMemory(name, arrays.frames_of(item, name)))
        else:
            structures.append(item)
    if structures:
        in_memory.append(InMemory("atoms", _frames_of(structures)))
    return on_disk, in_memory


def _frames_of(structures: Iterable[Any]) -> Iterator[RawFrame]:
    for number, item in enumerate(structures):
        if not isinstance(item, Atoms | Structure):
            raise _no_source(item)
        yield atoms.raw_frame(
            item if isinstance(item, Atoms) else item.to_atoms(), "atoms", number, _ATOMS
        )


def _no_source(item: Any) -> PotflowError:
    return PotflowError(
        f"potflow.read: {type(item).__name__} is no source. Give a path, `Atoms`, a dict of "
        "arrays, or a list of these."
    )
