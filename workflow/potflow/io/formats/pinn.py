"""PiNN's datasets: records in NAME.tfr, and their count in NAME.yml."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from potflow.errors import warn
from potflow.io import names
from potflow.io.formats.tfrecord import records_of, tensors_of
from potflow.io.member import HEAD_BYTES, Kept, Member
from potflow.io.raw import Dialect, FrameError, RawFrame, at
from potflow.io.remarks import Remarks

# PiNN fits `s_data` to (1/V) dE/dstrain, in the unit of `e_data`: that is ASE's stress.
_PINN = Dialect(
    "PiNN's format",
    unsure=True,
    own_keys={"energy": "e_data", "forces": "f_data", "stress": "s_data"},
)
# But its loader of RuNNer's files, the only one to write these keys, multiplies the stress by
# Bohr³ where it should divide, and keeps the file's sign.
_RUNNER_KEYS = {"q_data", "e_weight", "f_weights"}
_FROM_RUNNER = replace(
    _PINN, own_keys={"energy": "e_data", "forces": "f_data"}, aside=frozenset({"s_data"})
)
_SUFFIXES = (".yml", ".tfr")
_FORMAT = re.compile(rb"(?m)^(?:\xef\xbb\xbf)?format:")
_COUNT = re.compile(rb"\bn_sample: *(\d{1,18})\b")
_BATCH_KEYS = ("ind_1", "ind_2", "ind_3", "dist", "diff")


def bundle_of(member: Member) -> str | None:
    suffix = member.place[-4:].lower()
    if suffix == ".tfr" or (
        suffix == ".yml" and b"dtype" in member.head and _FORMAT.search(member.head)
    ):
        return member.place[:-4]
    return None


def companions(member: Member) -> Iterator[Path]:
    assert member.path
    stem = member.place.rpartition("/")[2][:-4]
    for path in member.path.parent.iterdir():
        name = names.uncompressed(path.name)
        if name[:-4] == stem and name[-4:].lower() in _SUFFIXES:
            yield path


def read(members: Sequence[Kept], remarks: Remarks) -> Iterator[RawFrame]:
    by_suffix = {member.place[-4:].lower(): member for member in members}
    for suffix in set(_SUFFIXES) - by_suffix.keys():
        raise FrameError(
            f"{members[0].name}: PiNN's datasets are a .yml with a .tfr of the same name, and its "
            f"{suffix} is missing or not PiNN's. Copy that beside it."
        )
    expected, file = _count(by_suffix[".yml"]), by_suffix[".tfr"].name
    number = records = 0
    warned = False
    with by_suffix[".tfr"].open() as stream:
        try:
            for tensors in map(tensors_of, records_of(stream)):
                records += 1
                dialect = _FROM_RUNNER if tensors.keys() >= _RUNNER_KEYS else _PINN
                for own in _structures(tensors, at(file, number)):
                    frame = _frame(own, file, number, dialect)
                    if dialect is _FROM_RUNNER and "s_data" in frame.info and not warned:
                        warned = True
                        warn(
                            f"{file}: `s_data` came through PiNN's RuNNer loader, which leaves its "
                            "sign and unit in doubt. It is read only with `keys: {stress: s_data}`."
                        )
                    yield frame
                    number += 1
        except ValueError as error:
            raise FrameError(
                f"{at(file, number)}: cut short or damaged ({error}). Copy it again."
            ) from None
    if records != expected:
        raise FrameError(
            f"{at(file, number)}: the file ends after {records} records, but "
            f"{by_suffix['.yml'].name} counts {expected}. One is cut short or of another dataset: "
            "copy both again."
        )


def _count(description: Kept) -> int:
    with description.open() as stream:
        if match := _COUNT.search(stream.read(HEAD_BYTES)):
            return int(match[1])
    raise FrameError(f"{description.name}: has no `n_sample`, so it is cut short. Copy it again.")


def _structures(tensors: dict[str, Any], where: str) -> Iterator[dict[str, Any]]:
    """The tensors of each structure of a record, which may be a batch."""
    elems, coord = tensors.get("elems"), tensors.get("coord")
    if elems is None or coord is None or elems.ndim not in (1, 2) or not elems.size:
        raise FrameError(
            f"{where}: has no atoms in `elems` and `coord`, as PiNN's records do. "
            f"Keys found: {', '.join(tensors) or 'none'}. Write it with PiNN's `write_tfrecord`."
        )
    _check_shape(tensors, "coord", (*elems.shape, 3), where)
    _check_shape(tensors, "f_data", coord.shape, where)
    owners = tensors.get("ind_1")
    if owners is None and elems.ndim == 1:
        _check_shape(tensors, "cell", (3, 3), where)
        yield tensors
        return
    if owners is not None:
        owners = owners[:, 0] if owners.ndim == 2 and owners.size else owners
        fits = owners.shape == elems.shape == (elems.size,) and owners.dtype.kind in "iu"
        if not (fits and owners[0] == 0 and np.isin(np.diff(owners), (0, 1)).all()):
            raise FrameError(
                f"{where}: `ind_1` does not give the atoms to structures in order. "
                "Write the dataset again, unbatched."
            )
    count = len(elems) if owners is None else int(owners[-1]) + 1
    for key, shape in {"e_data": (), "cell": (3, 3), "s_data": (3, 3)}.items():
        _check_shape(tensors, key, (count, *shape), where)
    known = {k: v for k, v in tensors.items() if v is not None and k not in _BATCH_KEYS}
    of_atoms = {"elems"} | {key for key, v in known.items() if v.shape == coord.shape}
    of_frames = {key for key, v in known.items() if v.shape[:1] == (count,)} - of_atoms
    for index in range(count):
        atoms = index if owners is None else slice(*np.searchsorted(owners, (index, index + 1)))
        yield {
            k: known[k][atoms if k in of_atoms else index]
            for k in known
            if k in of_atoms | of_frames
        }


def _check_shape(tensors: dict[str, Any], key: str, shape: tuple[int, ...], where: str) -> None:
    if key in tensors and (tensors[key] is None or tensors[key].shape != shape):
        raise FrameError(
            f"{where}: `{key}` is not real numbers of shape {shape}. Write the dataset again."
        )


def _frame(tensors: dict[str, Any], file: str, number: int, dialect: Dialect) -> RawFrame:
    elems, coord, cell = tensors["elems"], tensors["coord"], tensors.get("cell")
    real = elems != 0  # PiNN pads with element 0
    rest = {key: v for key, v in tensors.items() if key not in ("elems", "coord", "cell")}
    arrays = {key: v[real] for key, v in rest.items() if v is not None and v.shape == coord.shape}
    info = {key: v for key, v in rest.items() if key != "f_data" and (v is None or v.size <= 9)}
    if dialect is _FROM_RUNNER and not np.any(info.get("s_data")):
        info.pop("s_data", None)  # that loader writes zeros for a frame with no stress
    return RawFrame(file, number, dialect, elems[real], coord[real], cell, None, info, arrays)
