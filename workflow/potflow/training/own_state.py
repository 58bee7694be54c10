"""The user's objects that a checkpoint holds too. They are stored without pickle."""

from collections.abc import Mapping
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from potflow.errors import PotflowError

_VARIABLES = (tf.Variable, keras.Variable)
_CONTAINERS: dict[str, type] = {"list": list, "tuple": tuple, "set": set}


class OwnState:
    """Objects are restored in place, as the user's functions hold on to them."""

    def __init__(self) -> None:
        self._objects: dict[str, Any] = {}
        # Restored before their objects were named. Later checkpoints carry them on.
        self._waiting: dict[str, Any] = {}

    def add(self, name: str, own: Any) -> None:
        if not isinstance(own, (dict, list, set, np.ndarray, np.random.Generator, *_VARIABLES)):
            raise PotflowError(
                f"checkpoint({name!r}): a {type(own).__name__} cannot be restored in place. Give "
                "a dict, list, set, array, variable or NumPy generator; put a number in a dict."
            )
        _encoded(name, _content(own), {})
        self._objects[name] = own
        if name in self._waiting:
            _fill(name, own, self._waiting.pop(name))

    def dump(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """What JSON can hold, and the arrays that it refers to."""
        arrays: dict[str, Any] = {}
        contents = self._waiting | {name: _content(own) for name, own in self._objects.items()}
        return {name: _encoded(name, own, arrays) for name, own in contents.items()}, arrays

    def load(self, encoded: Mapping[str, Any], arrays: Mapping[str, Any]) -> None:
        self._waiting = {name: _decoded(own, arrays) for name, own in encoded.items()}
        for name in self._objects.keys() & encoded.keys():
            _fill(name, self._objects[name], self._waiting.pop(name))


def _content(own: Any) -> Any:
    if isinstance(own, np.random.Generator):
        return own.bit_generator.state
    return np.asarray(own) if isinstance(own, _VARIABLES) else own


def _fill(name: str, own: Any, saved: Any) -> None:
    present = _content(own)
    if not isinstance(present, type(saved)) or _shape(present) != _shape(saved):
        raise PotflowError(
            f"checkpoint({name!r}): what was saved is of another type or shape. Use another name."
        )
    if isinstance(own, np.random.Generator):
        own.bit_generator.state = saved
    elif isinstance(own, _VARIABLES):
        own.assign(saved)
    elif isinstance(own, np.ndarray):
        own[...] = saved
    elif isinstance(own, list):
        own[:] = saved
    else:
        own.clear()
        # Through dict's own method, as that of a Counter would add.
        (dict.update if isinstance(own, dict) else set.update)(own, saved)


def _shape(value: Any) -> tuple[int, ...] | None:
    return value.shape if isinstance(value, np.ndarray) else None


def _encoded(name: str, value: Any, arrays: dict[str, Any]) -> Any:
    if isinstance(value, np.number | np.bool_):
        # A list may gain one at each step, and an entry in the file for each would be slow.
        return {"number": [value.dtype.str, value.tobytes().hex()]}
    if isinstance(value, np.ndarray | np.generic | tf.Tensor) and np.asarray(value).dtype != object:
        arrays[key := str(len(arrays))] = np.array(value)
        return {"scalar" if isinstance(value, np.generic) else "array": key}
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, dict):
        return {"dict": [_encoded(name, item, arrays) for item in value.items()]}
    for tag, kind in _CONTAINERS.items():
        if isinstance(value, kind):
            return {tag: [_encoded(name, item, arrays) for item in value]}  # type: ignore[attr-defined]
    raise PotflowError(
        f"checkpoint({name!r}): holds a {type(value).__name__}, which cannot be saved. Keep to "
        "numbers, text, arrays, and lists, tuples, sets and dicts of these."
    )


def _decoded(value: Any, arrays: Mapping[str, Any]) -> Any:
    if not isinstance(value, dict):
        return value
    ((tag, content),) = value.items()
    if tag == "number":
        return np.frombuffer(bytes.fromhex(content[1]), content[0])[0]
    if tag in ("array", "scalar"):
        return arrays[content] if tag == "array" else arrays[content][()]
    return _CONTAINERS.get(tag, dict)(_decoded(item, arrays) for item in content)
