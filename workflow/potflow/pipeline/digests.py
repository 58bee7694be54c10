"""Checksums of source files, remembered so that an unchanged file is read only once."""

import json
import time
from contextlib import suppress
from pathlib import Path

from potflow.errors import PotflowError
from potflow.files import sha256_of
from potflow.pipeline.sharing import write_shared

# A file that changed this recently could change again within one tick of a coarse clock.
_SETTLED_SECONDS = 2.0


class Digests:
    """An edit can keep the size and forge the mtime, but it always moves the ctime."""

    def __init__(self, memo: Path | None) -> None:
        self._memo = memo
        self._known: dict[str, list[int | str]] = {}
        with suppress(OSError, ValueError):
            self._known = json.loads(memo.read_text(encoding="utf-8")) if memo else {}
        self._changed = False

    def of(self, path: Path) -> str:
        try:
            status = path.stat()
            if not path.is_file():
                raise PotflowError(f"{path}: not a plain file. Save its contents as one.")
            mark = [status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino]
            known = self._known.get(str(path), [])
            if known[:-1] == mark:
                return str(known[-1])
            settled = time.time() - status.st_ctime > _SETTLED_SECONDS
            found = sha256_of(path)
        except OSError as error:
            raise PotflowError(
                f"{path}: {error.strerror}. Check that it, or what it links to, can be read."
            ) from None
        if settled:
            self._known[str(path)] = [*mark, found]
            self._changed = True
        return found

    def save(self) -> None:
        if self._changed and self._memo:
            write_shared(self._memo, json.dumps(self._known))
