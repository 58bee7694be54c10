"""ASE's databases, in SQLite or JSON. Frames are the rows, in the order of their ids."""

import re
from collections.abc import Iterator, Mapping
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import numpy as np

from potflow.io.formats.ase_values import DAMAGE, RESULTS, damaged_frame, decoder, stored_frame
from potflow.io.formats.json_items import items_of
from potflow.io.formats.schnetpack import dialect_from, with_arrays
from potflow.io.member import Member
from potflow.io.raw import Dialect, Fault, FrameError, RawFrame

_SQLITE = b"SQLite format 3\0"
_JSON = re.compile(rb'(?:\xef\xbb\xbf)?\s*\{\s*"\d+"\s*:\s*\{')
_ROW_KEY = re.compile(rb'"(?:cell|ctime|numbers|positions)"\s*:')
_DECODER = decoder()


def recognises(member: Member) -> bool:
    if member.head.startswith(_SQLITE):
        return b"CREATE TABLE systems" in member.head
    return bool(_JSON.match(member.head) and _ROW_KEY.search(member.head))


def read(member: Member) -> Iterator[RawFrame | Fault]:
    import sqlite3

    name, number = member.name, 0
    rows_of = _sqlite_rows if member.head.startswith(_SQLITE) else _json_rows
    with member.on_disk() as path:
        try:
            for dialect, row in rows_of(path, name):
                try:
                    yield _frame(name, number, dialect, row)
                except DAMAGE as error:
                    yield damaged_frame(name, number, error)
                number += 1
        except (sqlite3.Error, *DAMAGE) as error:
            yield damaged_frame(name, number, error)
            return
    if not number:
        raise FrameError(f"{name}: the database has no rows. Fill it, or leave it out.")


def _sqlite_rows(path: Path, name: str) -> Iterator[tuple[Dialect, Mapping[str, Any]]]:
    import sqlite3

    path = path.resolve()
    _check_whole(path, name)
    # As immutable, it takes no lock and makes no file beside itself.
    with closing(sqlite3.connect(f"{path.as_uri()}?mode=ro&immutable=1", uri=True)) as database:
        database.execute("PRAGMA trusted_schema = OFF")
        # A view could compute rows without end.
        query = "SELECT name FROM sqlite_master WHERE type = 'table'"
        if not {("systems",), ("information",)} <= set(database.execute(query)):
            raise ValueError("it lacks a table of ASE's")
        # A damaged page can hide rows without any error.
        if (verdict := database.execute("PRAGMA quick_check(1)").fetchone()[0]) != "ok":
            raise ValueError(" ".join(verdict.split()))
        information = dict(database.execute("SELECT name, value FROM information"))
        dialect = dialect_from(_unpacked(information.get("metadata")))
        cursor = database.execute("SELECT * FROM systems ORDER BY id")
        names = [column[0] for column in cursor.description]
        for values in cursor:
            yield dialect, dict(zip(names, values, strict=True))


def _check_whole(path: Path, name: str) -> None:
    for suffix in ("-wal", "-journal"):
        with suppress(OSError), Path(f"{path}{suffix}").open("rb") as journal:
            if any(journal.read(8)):
                raise FrameError(
                    f"{name}: has unfinished changes in {path.name}{suffix}. Wait for the program "
                    "that writes it, or open it once with `ase db`."
                )
    if path.stat().st_size % 512:  # SQLite would fill the last page with zeros
        raise ValueError("it ends within a page")


def _json_rows(path: Path, name: str) -> Iterator[tuple[Dialect, Mapping[str, Any]]]:
    def items() -> Iterator[tuple[str, Any]]:
        with path.open(encoding="utf-8-sig", errors="replace") as stream:
            yield from items_of(stream, _DECODER)

    metadata: dict[str, Any] = {}
    # It comes after the rows. Damage is met again below, where its frame is known.
    with suppress(*DAMAGE):
        metadata = next((value for key, value in items() if key == "metadata"), {})
    dialect = dialect_from(metadata)
    for key, row in items():
        if key not in ("ids", "nextid", "metadata"):
            yield dialect, row


def _unpacked(value: Any) -> Mapping[str, Any]:
    """From JSON, or from a blob: the offset of its JSON, then arrays, then that JSON."""
    if isinstance(value, bytes):
        return decoder(value).decode(value[int.from_bytes(value[:8], "little") :].decode()) or {}
    return (_DECODER.decode(value) if isinstance(value, str) else value) or {}


def _array(value: Any, dtype: str = "<f8") -> Any:
    return np.frombuffer(value, dtype) if isinstance(value, bytes) else value


def _frame(name: str, number: int, dialect: Dialect, row: Mapping[str, Any]) -> RawFrame:
    pbc = row["pbc"]
    atoms = {
        "numbers": _array(row["numbers"], "<i4"),
        "positions": _array(row["positions"]),
        "cell": _array(row["cell"]),
        "pbc": [bool(pbc & bit) for bit in (1, 2, 4)] if type(pbc) is int else pbc,
    }
    groups = {
        "calculator": {key: _array(row.get(key)) for key in RESULTS},
        "key": _unpacked(row.get("key_value_pairs")),
        "data": with_arrays(_unpacked(row.get("data"))),
        "atoms": {"initial_charges": _array(row.get("initial_charges"))},
    }
    return stored_frame(name, number, dialect, atoms, groups)
