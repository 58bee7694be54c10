"""The `key=value` pairs of an XYZ comment line, as programs write them and people type them."""

import re

from potflow.io.values import FLAGS, as_text, count_numbers
from potflow.units import in_full, is_unit

PAIR = re.compile(
    rb"""(?P<key>"[^"]*"|[^\s="]+)
    (?:\s*+=(?:
        (?=\s++[A-Za-z_]\w*+=)  # no value, but the next pair
      | \s*+(?P<value>
          "(?:[^"\\]++|\\.)*+" | '[^']*' | \{[^{}]*\} | \[(?:[^\[\]]++|\[[^\[\]]*\])*+\] | \S+
        )
    ))?""",
    re.VERBOSE,
)
_ESCAPE = re.compile(rb'\\(["\\])')
_MOST_UNQUOTED = 200  # bytes: nine numbers with every digit


def comment_pairs(comment: bytes) -> dict[str, bytes]:
    """Numbers or flags after an unquoted value belong to it, and a unit becomes `<key>_unit`.

    Raises ValueError with the cause of a fault.
    """
    info: dict[str, bytes] = {}
    last, quoted = None, False
    for match in PAIR.finditer(comment):
        word, value = match["key"], match["value"]
        if value is not None:
            last, quoted = as_text(word.strip(b'"')), value[:1] in b"\"'[{"
            if value.startswith(b'"') and not value.endswith(b'"'):
                raise ValueError(f"the quotes after `{last}` are not closed. Close them")
            if value.startswith(b'"'):
                value = _ESCAPE.sub(rb"\1", value[1:-1]) if b"\\" in value else value[1:-1]
            else:
                value = value.strip(b"'")
            if info.setdefault(last, value) != value:
                raise ValueError(f"`{last}` is given twice, with different values. Keep one")
            number, _, unit = value.partition(b" ")
            if len(value) < _MOST_UNQUOTED and count_numbers(number) and (name := _unit(unit)):
                info[last], info[f"{last}_unit"] = number, name
        elif word.lower().lstrip(b"(") == b"in":
            continue
        elif last and not quoted and _continues(last, info[last], word):
            info[last] += b" " + word
        else:
            if last and (name := _unit(word)) and count_numbers(info[last]):
                info.setdefault(f"{last}_unit", name)
            last = None
    return info


def _unit(word: bytes) -> bytes | None:
    name = in_full(as_text(word).strip("()[],; "))
    return name.encode() if name and (is_unit("energy", name) or is_unit("stress", name)) else None


def _continues(key: str, value: bytes, word: bytes) -> bool:
    if len(value) > _MOST_UNQUOTED:
        return False
    if key.lower() == "pbc":
        return word.lower().strip(b",") in FLAGS
    return bool(count_numbers(value) and count_numbers(word))
