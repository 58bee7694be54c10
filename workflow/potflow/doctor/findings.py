"""What a check gives, and how it is shown."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple


class Finding(NamedTuple):
    """One with a `remedy` is a fault."""

    subject: str
    state: str
    remedy: str | None = None


def lines_of(title: str, findings: Iterable[Finding]) -> Iterator[str]:
    yield title
    for subject, state, remedy in findings:
        yield f"  {'FAULT' if remedy else 'ok':<5}  {subject}: {state}"
        if remedy:
            yield f"{'':9}{remedy}"
