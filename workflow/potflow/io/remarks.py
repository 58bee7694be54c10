"""What a reader has to say of many frames or files, said once for the whole source."""

from collections import Counter

from potflow.errors import note, warn


class Remarks:
    """Each is said of the first that it holds for, with a count."""

    def __init__(self) -> None:
        self._counts: Counter[tuple[bool, str, str]] = Counter()
        self._first: dict[tuple[bool, str, str], str] = {}

    def add(self, where: str, text: str, grave: bool = True, of: str = "frames") -> None:
        self._counts[grave, text, of] += 1
        self._first.setdefault((grave, text, of), where)

    def say(self) -> None:
        for (grave, text, of), count in self._counts.items():
            more = f" {count} {of} are like this." if count > 1 else ""
            (warn if grave else note)(f"{self._first[grave, text, of]}: {text}.{more}")
