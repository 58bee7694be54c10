"""Not yet written."""

from typing import Any


def bundle_of(member: Any) -> None:
    return None


def companions(member: Any) -> Any:
    return []


def read(members: Any) -> Any:
    raise NotImplementedError
