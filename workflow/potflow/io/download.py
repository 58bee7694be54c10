"""Fetch a file from the first mirror that works, resuming what an earlier try left."""

import glob
import json
import logging
import os
import re
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import requests

from potflow.errors import PotflowError, warn
from potflow.files import digest, sha256_of
from potflow.io import transfer
from potflow.io.transfer import Fault, redacted

LONGEST_WAIT = 120.0
# A round that adds this many resumable bytes uses no attempt, up to FREE_ROUNDS times.
REAL_PROGRESS = 64 * 1024
FREE_ROUNDS = 200
SECONDS_BETWEEN_NOTES = 30.0

log = logging.getLogger("potflow")


def download(
    urls: Sequence[str],
    target: Path,
    sha256: str | None = None,
    *,
    attempts: int = 4,
    backoff: float = 1.0,
    timeout: float = 60.0,
) -> str:
    """Put the file at `target` and return its sha256. Times are in seconds.

    An attempt is one round over the mirrors. Only one process may fetch a given target at a time.
    """
    if not urls:
        raise PotflowError(f"{target}: no URL to fetch it from. Give a URL or a path as `source`.")
    if sha256 is not None and not re.fullmatch(r"[0-9a-fA-F]{64}", sha256):
        raise PotflowError(
            f"{target}: `sha256: {sha256}` is not 64 hexadecimal digits. Correct it or remove it."
        )
    expected = sha256.lower() if sha256 else None
    target.parent.mkdir(parents=True, exist_ok=True)
    for partial in _partials(target):
        if expected and sha256_of(partial) == expected:
            _finish(partial, target)
            return expected

    mirrors = [_Mirror(url, target, expected, timeout) for url in dict.fromkeys(urls)]
    alive, used, free, pause = list(mirrors), 0, 0, backoff
    while True:
        progressed, asked = False, 0.0
        for mirror in list(alive):
            before = mirror.resumable_bytes()
            try:
                found = mirror.fetch()
            except Fault as fault:
                mirror.cause = str(fault)
                log.info("%s: %s: %s", target.name, redacted(mirror.url), fault)
                if fault.lasting:
                    alive.remove(mirror)
                else:
                    asked = max(asked, fault.retry_after)
                    progressed |= mirror.resumable_bytes() - before >= REAL_PROGRESS
                continue
            _finish(mirror.partial, target)
            if expected is None:
                warn(
                    f"{redacted(mirror.url)} was downloaded unchecked. To be sure of the same "
                    f"data next time, put `sha256: {found}` in the config."
                )
            return found
        if progressed and free < FREE_ROUNDS:
            free, pause = free + 1, backoff
        else:
            used += 1
        if not alive or used >= attempts:
            raise _failure(target, mirrors)
        wait = min(max(pause, asked), LONGEST_WAIT)
        log.info("%s: trying again in %g s", target.name, wait)
        time.sleep(wait)
        pause *= 2


@dataclass
class _Mirror:
    url: str
    target: Path
    expected: str | None
    timeout: float
    cause: str = ""
    mismatch: str = ""

    @property
    def partial(self) -> Path:
        # One for each mirror, so that a mirror that starts from zero undoes no other's progress.
        return self.target.with_name(f".{self.target.name}.{digest(self.url)}.unfinished")

    def origin(self) -> dict[str, Any]:
        """Which version of which file the partial is the start of. Empty if that is not known."""
        try:
            return json.loads(_record(self.partial).read_bytes())
        except (FileNotFoundError, ValueError):
            return {}

    def resumable(self) -> Path | None:
        if self.expected:
            # Any mirror's bytes will do, because the checksum would expose a splice.
            return max(_partials(self.target), key=_size, default=None)
        return self.partial if self.origin() and self.partial.exists() else None

    def resumable_bytes(self) -> int:
        return _size(self.resumable())

    def fetch(self) -> str:
        """Make `partial` whole and return its sha256, or raise a Fault."""
        if (start := self.resumable()) and (offset := _size(start)):
            headers = {"Range": f"bytes={offset}-"}
            if not self.expected:
                headers["If-Range"] = self.origin()["validator"]
            with transfer.get(self.url, headers, self.timeout) as response:
                if response.status_code != 416 and transfer.extent(response)[0] == 0:
                    return self.take_whole(response)
                if self.take_rest(response, start) and (found := self.verified()):
                    return found
        # A resumption that went wrong may be the fault of the older bytes, not of this mirror.
        with transfer.get(self.url, {}, self.timeout) as response:
            return self.take_whole(response)

    def take_whole(self, response: requests.Response) -> str:
        transfer.check_status(response)
        first, size = transfer.extent(response)
        if first != 0:
            raise Fault("sent a part of the file that was not asked for")
        pieces = transfer.body(response, self.timeout)
        head = transfer.head_of(response, pieces)
        if transfer.is_html(head):
            raise Fault("a web page in place of the data; use the direct link", lasting=True)
        _discard(self.partial)
        if (origin := transfer.origin_of(response))["validator"]:
            _record(self.partial).write_text(json.dumps(origin), encoding="utf-8")
        log.info("%s: downloading from %s", self.target.name, redacted(self.url))
        self.append(chain([head], pieces), size)
        if found := self.verified():
            return found
        # With neither a length nor chunks, a cut transfer looks like a whole one.
        raise Fault(self.mismatch, lasting=size is not None or bool(response.raw.chunked))

    def take_rest(self, response: requests.Response, start: Path) -> bool:
        """Complete the file that `start` begins. False if the answer does not fit onto it."""
        offset, origin = _size(start), self.origin()
        if response.status_code == 416:
            stated = response.headers.get("Content-Range")
            whole = origin.get("size") == offset and stated == f"bytes */{offset}"
            return whole and not self.expected
        first, size = transfer.extent(response)
        if first != offset:
            return False
        if not self.expected:
            # Not every server heeds If-Range, and a redirect may lead elsewhere by now.
            known = {**origin, "size": origin["size"] or size}
            if transfer.origin_of(response) != known:
                return False
        pieces = transfer.body(response, self.timeout)
        head = transfer.head_of(response, pieces)
        if transfer.is_html(head):
            return False
        if self.expected:
            # From here on only the checksum vouches for these bytes.
            _record(start).unlink(missing_ok=True)
            _record(self.partial).unlink(missing_ok=True)
            start.replace(self.partial)
        log.info("%s: resuming at %.1f MB", self.target.name, offset / 1e6)
        self.append(chain([head], pieces), size)
        return True

    def append(self, pieces: Iterable[bytes], size: int | None) -> None:
        noted = time.monotonic()
        with self.partial.open("ab") as stream:
            for piece in pieces:
                if size is not None and stream.tell() + len(piece) > size:
                    _discard(self.partial)
                    raise Fault("sent more bytes than it announced")
                stream.write(piece)
                stream.flush()
                if time.monotonic() - noted >= SECONDS_BETWEEN_NOTES:
                    noted = time.monotonic()
                    total = f" of {size / 1e6:.1f}" if size else ""
                    log.info("%s: %.1f%s MB", self.target.name, stream.tell() / 1e6, total)
            if size is not None and stream.tell() < size:
                raise Fault("transfer cut short")

    def verified(self) -> str | None:
        found = sha256_of(self.partial)
        if self.expected in (None, found):
            return found
        self.mismatch = f"wrong checksum: expected {self.expected}, found {found}"
        _discard(self.partial)
        return None


def _partials(target: Path) -> list[Path]:
    return sorted(target.parent.glob(f".{glob.escape(target.name)}.{'[0-9a-f]' * 16}.unfinished"))


def _record(partial: Path) -> Path:
    return partial.with_name(f"{partial.name}.json")


def _size(partial: Path | None) -> int:
    return partial.stat().st_size if partial else 0


def _discard(partial: Path) -> None:
    _record(partial).unlink(missing_ok=True)
    partial.unlink(missing_ok=True)


def _finish(partial: Path, target: Path) -> None:
    # Without this, a power cut can leave the new name on contents that were never written.
    with partial.open("rb") as stream:
        os.fsync(stream.fileno())
    partial.replace(target)
    for leftover in [partial, *_partials(target)]:
        _discard(leftover)


def _failure(target: Path, mirrors: Sequence[_Mirror]) -> PotflowError:
    lines = [f"{target}: could not be downloaded."]
    for mirror in mirrors:
        earlier = f" (earlier, {mirror.mismatch})" if mirror.mismatch not in mirror.cause else ""
        lines.append(f"  {redacted(mirror.url)}: {mirror.cause}{earlier}")
    if any(mirror.mismatch for mirror in mirrors):
        lines.append("If the file was changed on purpose, update `sha256:` in the config.")
    lines.append(
        "Check the URLs and the network (http_proxy, https_proxy, no_proxy) and run again, "
        "or fetch the file by hand and give its path as `source`."
    )
    return PotflowError("\n".join(lines))
