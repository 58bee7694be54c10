"""Names in CSV cells, which a spreadsheet must show and never run."""

import re

# Where the list separator is a semicolon or a tab, a spreadsheet starts a new cell after it.
_START = r"(?:^|(?<=[;\t\n]))"
# Apostrophes that a name has of its own get one more, so that it can be restored.
_FORMULA = r"""(?=['"\s]*[-=+@－＝＋＠])"""
_BARE, _GUARDED = re.compile(_START + _FORMULA), re.compile(f"{_START}'{_FORMULA}")


def as_cell(name: str) -> str:
    """The name, with an apostrophe before whatever would start a formula. Not for numbers."""
    # Before Python 3.13, `csv` may leave a carriage return unquoted, where it ends the row.
    return _BARE.sub("'", name.replace("\r", r"\r"))


def from_cell(cell: str) -> str:
    """The name that `as_cell` was given, but that a carriage return stays spelled out."""
    return _GUARDED.sub("", cell)
