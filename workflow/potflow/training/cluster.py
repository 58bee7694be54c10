"""The processes that train one model together, as TF_CONFIG lists them. It needs no TensorFlow."""

import json
import os
from typing import NamedTuple

from potflow.errors import PotflowError

_EXAMPLE = '{"cluster": {"worker": ["a:2222", "b:2222"]}, "task": {"type": "worker", "index": 0}}'
_KINDS = ("chief", "worker")


class Cluster(NamedTuple):
    """`addresses` starts with the chief's, and is empty for a process that is alone."""

    addresses: tuple[str, ...] = ()
    rank: int = 0

    def __str__(self) -> str:
        return f"worker {self.rank} of {', '.join(self.addresses)}"

    @property
    def size(self) -> int:
        return len(self.addresses) or 1

    @property
    def is_chief(self) -> bool:
        return self.rank == 0


def set_cluster(addresses: list[str], rank: int) -> None:
    """TensorFlow itself reads TF_CONFIG, so there is no other way to tell it."""
    task = {"type": "worker", "index": rank}
    os.environ["TF_CONFIG"] = json.dumps({"cluster": {"worker": addresses}, "task": task})


def find_cluster() -> Cluster:
    text = os.environ.get("TF_CONFIG", "").strip()
    try:
        given = json.loads(text or "{}")
        if not given.get("cluster"):
            return Cluster()
        listed, task = given["cluster"], given["task"]
        if others := sorted(set(listed) - set(_KINDS)):
            raise ValueError(f"potflow has no use for `{others[0]}`")
        members = [(kind, n) for kind in _KINDS for n in range(len(listed.get(kind, ())))]
        addresses = tuple(listed[kind][n] for kind, n in members)
        if not all(address.rpartition(":")[2].isdecimal() for address in addresses):
            raise ValueError("an address is not `host:port`")
        if len(set(addresses)) < len(addresses):
            raise ValueError("an address is given twice")
        if (own := (task["type"], int(task["index"]))) not in members:
            raise ValueError(f"`cluster` has no {own[0]} {own[1]}")
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else str(error)
        raise PotflowError(f"TF_CONFIG: {cause}. Unset it, or write it as {_EXAMPLE}") from None
    return Cluster(addresses, members.index(own)) if len(addresses) > 1 else Cluster()
