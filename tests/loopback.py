"""A real HTTP server on 127.0.0.1 whose answers a test scripts, path by path."""

import hashlib
import re
import threading
from contextlib import suppress
from dataclasses import dataclass, field, replace
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

PROXY_VARIABLES = [
    spelling
    for name in ("http_proxy", "https_proxy", "all_proxy", "no_proxy")
    for spelling in (name, name.upper())
]


@dataclass
class Request:
    path: str
    target: str  # As sent: with the query, and a whole URL when the server stands as a proxy.
    headers: Message


@dataclass
class Answer:
    """Sent as it stands. Content-Length is added, unless `headers` sets it to None."""

    body: bytes = b""
    status: int = 200
    headers: dict = field(default_factory=dict)
    cut: int | None = None  # Hang up after this many bytes of the body.
    hang: bool = False  # Fall silent instead of hanging up.
    delay: float = 0.0  # Seconds before the status line.
    drip: float = 0.0  # Seconds between bytes.


def file(content, *, headers=None, ranges=True, if_range=True, **faults):
    """Serve `content` with an ETag, heeding Range and If-Range. `faults` are fields of Answer."""
    headers = {"ETag": f'"{hashlib.sha256(content).hexdigest()[:16]}"', **(headers or {})}

    def answer(request):
        whole = Answer(content, headers=headers, **faults)
        asked = re.fullmatch(r"bytes=(\d+)-", request.headers.get("Range", ""))
        current = (None, headers["ETag"], headers.get("Last-Modified"))
        if not (asked and ranges) or (if_range and request.headers["If-Range"] not in current):
            return whole
        first, size = int(asked[1]), len(content)
        if first >= size:
            return Answer(status=416, headers={"Content-Range": f"bytes */{size}"})
        part = {**headers, "Content-Range": f"bytes {first}-{size - 1}/{size}"}
        return replace(whole, body=content[first:], status=206, headers=part)

    return answer


def redirect(url):
    return Answer(status=302, headers={"Location": url})


class Loopback:
    """`with Loopback() as server: url = server.serve("/a.xyz", Answer(status=503), b"data")`"""

    def __init__(self, tls=None):
        self.requests = []
        self._scripts = {}
        self._closing = threading.Event()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.loopback = self
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.address = f"{'https' if tls else 'http'}://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.005,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._closing.set()
        self._server.shutdown()
        self._server.server_close()

    def serve(self, path, *answers):
        """Give `answers` in turn, the last for ever, and return the URL. Other paths are 404.

        Each is an Answer, a function from a Request to one, or bytes, short for `file(bytes)`.
        """
        self._scripts[path] = [file(a) if isinstance(a, bytes) else a for a in answers]
        return self.address + path

    def sent(self, header):
        """The value of `header` in each request so far, None where it was absent."""
        return [request.headers[header] for request in self.requests]

    @property
    def paths(self):
        return [request.path for request in self.requests]

    def _answer(self, request):
        self.requests.append(request)
        script = self._scripts.get(request.path) or [Answer(status=404)]
        answer = script.pop(0) if len(script) > 1 else script[0]
        return answer(request) if callable(answer) else answer


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        loopback = self.server.loopback
        answer = loopback._answer(Request(urlsplit(self.path).path, self.path, self.headers))
        loopback._closing.wait(answer.delay)
        # The client is free to leave in the middle of an answer.
        with suppress(OSError):
            self.send_response(answer.status)
            for name, value in {"Content-Length": len(answer.body), **answer.headers}.items():
                if value is not None:
                    self.send_header(name, str(value))
            self.end_headers()
            body = answer.body[: answer.cut]
            for piece in (bytes([byte]) for byte in body) if answer.drip else [body]:
                self.wfile.write(piece)
                if loopback._closing.wait(answer.drip):
                    return
            if answer.hang:
                loopback._closing.wait()

    def log_message(self, *_):
        pass
