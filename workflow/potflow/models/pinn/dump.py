"""Reads YAML that Python objects were dumped into, without running anything that it names."""

from pathlib import Path
from typing import Any

import numpy as np
import yaml

from potflow.errors import PotflowError


class _Loader(yaml.SafeLoader):
    """Tuples and NumPy's numbers become plain values, and any other object its tag."""


def read_dump(path: Path) -> Any:
    try:
        return yaml.load(path.read_bytes(), _Loader)
    except (yaml.YAMLError, LookupError, TypeError, ValueError) as error:
        cause = getattr(error, "problem", None) or " ".join(str(error).split())
        raise PotflowError(f"{path}: damaged ({cause}). Copy it again.") from None


def _python_object(loader: Any, tag: str, node: yaml.Node) -> Any:
    name = tag.rpartition(".")[2] if tag.startswith("object/apply:numpy.") else None
    if tag == "tuple":
        return loader.construct_sequence(node, deep=True)
    if name == "dtype":
        fields = loader.construct_mapping(node, deep=True)
        return np.dtype(fields["args"][0]).newbyteorder(fields["state"][1])
    if name == "scalar":
        dtype, content = loader.construct_sequence(node, deep=True)
        return np.frombuffer(content, dtype).item()
    if name == "_reconstruct":
        _, shape, dtype, _, content = loader.construct_mapping(node, deep=True)["state"]
        return np.frombuffer(content, dtype).reshape(shape).tolist()
    return f"!!python/{tag}"


_Loader.add_multi_constructor("tag:yaml.org,2002:python/", _python_object)
