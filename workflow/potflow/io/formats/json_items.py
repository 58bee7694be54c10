"""The items of a JSON object, one at a time, so that the file need not fit in memory."""

import json
import re
from collections.abc import Iterator
from typing import IO, Any

_CHUNK = 1 << 16
_MAX_ITEM = 1 << 28
_KEY = re.compile(r'\s*[{,]\s*"([^"]*)"\s*:\s*')
_NEXT = re.compile(r"\s*[,}]")


def items_of(stream: IO[str], decoder: json.JSONDecoder) -> Iterator[tuple[str, Any]]:
    """Raises ValueError if the text is cut or damaged."""
    text, start = "", 0
    while True:
        item = None
        if key := _KEY.match(text, start):
            try:
                value, end = decoder.raw_decode(text, key.end())
                # Until something follows it, a number may have more digits to come.
                item = (key[1], value) if _NEXT.match(text, end) else None
            except json.JSONDecodeError:
                pass
        if item:
            yield item
            start = end
            continue
        text, start = text[start:], 0
        if len(text) > _MAX_ITEM:
            raise ValueError(f"no row ends within {_MAX_ITEM >> 20} MiB")
        more = stream.read(max(_CHUNK, len(text)))
        if not more:
            if text.strip() != "}":
                raise ValueError("its JSON breaks off")
            return
        text += more
