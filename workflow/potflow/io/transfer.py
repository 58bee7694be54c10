"""One HTTP request: what its answer means, and whether a failure is worth another try.

Causes are worded here and never copied from `requests`, whose messages quote whole URLs.
"""

import re
import ssl
import time
import zlib
from collections.abc import Iterator
from contextlib import suppress
from email.utils import parsedate_to_datetime
from http.client import responses
from typing import Any
from urllib.parse import urlsplit

import requests
import urllib3

HEAD_BYTES = 1024
FEWEST_BYTES_PER_TIMEOUT = 1024

# Only tags that mark a web page, because XML such as vasprun.xml is data.
_HTML = re.compile(
    rb"(?:\xef\xbb\xbf)?(?>\s|<\?xml.*?>|<!--.*?-->)*"
    rb"<(?:!doctype\s+html|html|head|body|title|script|meta\s+(?:http-equiv|charset))[\s>=]",
    re.IGNORECASE | re.DOTALL,
)


class Fault(Exception):
    """A mirror's failure. A lasting one would only happen again."""

    def __init__(self, cause: str, *, lasting: bool = False, retry_after: float = 0.0) -> None:
        super().__init__(cause)
        self.lasting = lasting
        self.retry_after = retry_after


class _Session(requests.Session):
    def rebuild_proxies(self, prepared_request: Any, proxies: Any) -> Any:
        # Left alone, requests keeps the first host's proxy for a redirect to a host in no_proxy.
        return super().rebuild_proxies(prepared_request, {})


def redacted(url: str) -> str:
    """`url` without the parts that can hold a secret."""
    with suppress(ValueError):
        parts = urlsplit(url)
        # Reading the port refuses a URL whose password was split by an unescaped / or ?.
        if parts.hostname and parts.port != 0:
            return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"
    return "(malformed URL)"


def get(url: str, headers: dict[str, str], timeout: float) -> requests.Response:
    """The answer, with its body unread. The caller closes it."""
    headers = {"Accept-Encoding": "identity", **headers}
    try:
        with _Session() as session:
            return session.get(url, headers=headers, stream=True, timeout=timeout)
    except requests.TooManyRedirects:
        raise Fault("redirects without end", lasting=True) from None
    except ValueError:
        raise Fault(
            "the URL, its redirect or the proxy is not a valid http(s) address", lasting=True
        ) from None
    except requests.Timeout:
        raise Fault(f"no answer in {timeout:g} s") from None
    except (requests.RequestException, urllib3.exceptions.HTTPError) as error:
        raise _connection_fault(error) from None


def _connection_fault(error: BaseException) -> Fault:
    proxied = isinstance(error, requests.exceptions.ProxyError)
    cause = "no connection through the proxy" if proxied else "no connection"
    link: BaseException | None = error
    while link is not None:
        if isinstance(link, ssl.SSLCertVerificationError):
            return Fault(
                f"TLS certificate refused ({link.verify_message}); "
                "to trust a private authority, set REQUESTS_CA_BUNDLE",
                lasting=True,
            )
        if isinstance(link, OSError) and link.strerror:
            return Fault(f"{cause} ({link.strerror})")
        link = link.__cause__ or link.__context__
    return Fault(cause)


def check_status(response: requests.Response) -> None:
    status = response.status_code
    if status in (200, 203, 206):
        return
    # Archives answer 202 while they fetch a file from cold storage.
    passing = status < 300 or status in (408, 429) or status >= 500
    raise Fault(
        f"HTTP {status} {responses.get(status, '')}".strip(),
        lasting=not passing,
        retry_after=_number(response, "Retry-After") or 0,
    )


def _number(response: requests.Response, header: str) -> int | None:
    text = response.headers.get(header, "").strip()
    return int(text) if re.fullmatch(r"[0-9]{1,18}", text) else None


def extent(response: requests.Response) -> tuple[int | None, int | None]:
    """Where in the file the body starts, and the size of the file. None for unknown."""
    length = None if response.raw.chunked else _number(response, "Content-Length")
    if response.status_code != 206:
        return 0, length
    stated = response.headers.get("Content-Range", "").strip()
    if match := re.fullmatch(r"bytes (\d{1,18})-(\d{1,18})/(\d{1,18})", stated):
        first, last, size = map(int, match.groups())
        if first <= last < size and length in (None, last - first + 1):
            return first, size
    return None, None


def origin_of(response: requests.Response) -> dict[str, Any]:
    """What two answers must share to be parts of one file."""
    # Without the query, which a redirect to signed storage changes each time.
    place = redacted(response.url)
    return {"place": place, "validator": _strong_validator(response), "size": extent(response)[1]}


def _strong_validator(response: requests.Response) -> str | None:
    """A value for If-Range that changes whenever a byte of the file does."""
    if etag := response.headers.get("ETag"):
        return None if etag.startswith("W/") else etag
    with suppress(KeyError, TypeError, ValueError):
        modified = response.headers["Last-Modified"]
        age = parsedate_to_datetime(response.headers["Date"]) - parsedate_to_datetime(modified)
        # A file that was new when served could have changed again within the same second.
        if age.total_seconds() >= 60:
            return modified
    return None


def body(response: requests.Response, timeout: float) -> Iterator[bytes]:
    """The bytes as served, each piece as soon as it arrives, so that a cut loses none."""
    since, received = time.monotonic(), 0
    try:
        while piece := response.raw.read1(1 << 20, decode_content=False):
            yield piece
            received += len(piece)
            if received >= FEWEST_BYTES_PER_TIMEOUT:
                since, received = time.monotonic(), 0
            elif time.monotonic() - since > timeout:
                # A trickle never trips the socket's timeout.
                raise Fault(f"transfer stalled for {timeout:g} s")
    except urllib3.exceptions.TimeoutError:
        raise Fault(f"transfer stalled for {timeout:g} s") from None
    except (urllib3.exceptions.HTTPError, OSError):
        raise Fault("transfer cut short") from None


def head_of(response: requests.Response, pieces: Iterator[bytes]) -> bytes:
    """Take enough from `pieces` to judge the content by."""
    head = b""
    for piece in pieces:
        head += piece
        if len(head) >= HEAD_BYTES:
            break
    if not head:
        raise Fault("empty answer", retry_after=_number(response, "Retry-After") or 0)
    return head


def is_html(head: bytes) -> bool:
    if head.startswith(b"\x1f\x8b"):
        # Some portals compress their pages whatever the client asks for.
        with suppress(zlib.error):
            head = zlib.decompressobj(wbits=31).decompress(head, HEAD_BYTES)
    return _HTML.match(head[:HEAD_BYTES]) is not None
