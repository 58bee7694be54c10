"""Not yet written."""

from typing import Any


def recognises(member: Any) -> bool:
    return False


def read(member: Any) -> Any:
    raise NotImplementedError
