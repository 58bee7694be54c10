"""The children of an XML file's root, one at a time, with no entity ever expanded."""

from collections.abc import Collection, Iterator
from typing import IO, Any
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

_CHUNK_BYTES = 1 << 16


class _Parts:
    def __init__(self, unwanted: Collection[str]) -> None:
        self.whole: list[Element] = []
        self._unwanted, self._builder = unwanted, TreeBuilder()
        self._depth = self._passing = 0

    def start(self, tag: str, attributes: dict[str, str]) -> None:
        self._depth += 1
        if self._passing or tag in self._unwanted:
            self._passing += 1
        elif self._depth > 1:
            self._builder.start(tag, attributes)

    def data(self, text: str) -> None:
        if self._depth > 1 and not self._passing:
            self._builder.data(text)

    def end(self, tag: str) -> None:
        self._depth -= 1
        if self._passing:
            self._passing -= 1
        elif self._depth:
            element = self._builder.end(tag)
            if self._depth == 1:
                self.whole.append(element)
                self._builder = TreeBuilder()


def _refuse_doctype(*_: Any) -> None:
    raise ValueError("it has a DOCTYPE, whose entities are never expanded")


def parts_of(stream: IO[bytes], unwanted: Collection[str]) -> Iterator[Element]:
    """Without the `unwanted` tags. Raises EOFError if it is cut, and ValueError if damaged."""
    parts, parser = _Parts(unwanted), expat.ParserCreate("ISO-8859-1")
    parser.buffer_text = True
    parser.StartElementHandler, parser.EndElementHandler = parts.start, parts.end
    parser.CharacterDataHandler, parser.StartDoctypeDeclHandler = parts.data, _refuse_doctype
    chunk = stream.read(_CHUNK_BYTES).removeprefix(b"\xef\xbb\xbf").lstrip()
    while True:
        fault: Exception | None = None
        try:
            # VASP copies a title such as "Si & O" as it is, which XML does not allow.
            parser.Parse(chunk.replace(b"&", b"?"), not chunk)
        except expat.ExpatError as error:
            fault = ValueError(f"its XML is damaged ({error})") if chunk else EOFError()
        yield from parts.whole
        parts.whole.clear()
        if fault:
            raise fault
        if not chunk:
            return
        chunk = stream.read(_CHUNK_BYTES)
