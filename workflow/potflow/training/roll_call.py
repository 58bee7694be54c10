"""Waits until every process of a cluster has started, which TensorFlow would do without end.

The others report to the chief's port before TensorFlow takes it over, and are told who is absent.
"""

import socket
import time
from contextlib import ExitStack, suppress

from potflow.errors import PotflowError
from potflow.training.cluster import Cluster

_RETRY_SECONDS = 0.2
# For a connection that is made, but says nothing: a port scan, most often.
_GREETING_SECONDS = 5.0
_ALL_PRESENT = "all present"


def roll_call(cluster: Cluster, seconds: float) -> None:
    host, _, port = cluster.addresses[0].rpartition(":")
    address = host.strip("[]"), int(port)
    absent = (_call if cluster.is_chief else _answer)(cluster, address, seconds)
    if absent != _ALL_PRESENT:
        raise PotflowError(
            f"{cluster}: {absent} did not start within {seconds:g} s. Check that each worker runs "
            "and can reach the chief's port, or raise `worker_timeout`."
        )


def _call(cluster: Cluster, address: tuple[str, int], seconds: float) -> str:
    deadline, absent = time.monotonic() + seconds, list(cluster.addresses[1:])
    with ExitStack() as sockets:
        server, present = sockets.enter_context(_listener(cluster, *address)), []
        while absent and (left := deadline - time.monotonic()) > 0:
            with suppress(OSError, ValueError):  # a timeout, or a stranger
                server.settimeout(left)
                caller = sockets.enter_context(server.accept()[0])
                caller.settimeout(_GREETING_SECONDS)
                absent.remove(_line_from(caller))
                present.append(caller)
        # First, so that no one's TensorFlow finds this socket in place of the chief's.
        server.close()
        verdict = ", ".join(absent) or _ALL_PRESENT
        for caller in present:
            with suppress(OSError):
                caller.sendall(f"{verdict}\n".encode())
    return verdict


def _answer(cluster: Cluster, address: tuple[str, int], seconds: float) -> str:
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with suppress(OSError, ValueError), socket.create_connection(address, seconds) as chief:
            chief.sendall(f"{cluster.addresses[cluster.rank]}\n".encode())
            if verdict := _line_from(chief):
                return verdict
        time.sleep(_RETRY_SECONDS)
    return f"{cluster.addresses[0]}, or a worker that it waits for,"


def _listener(cluster: Cluster, host: str, port: int) -> socket.socket:
    try:
        if host == "localhost" or host.startswith("127."):
            return socket.create_server((host, port))
        # On every interface, as a node often resolves its own name to loopback.
        both = socket.has_dualstack_ipv6()
        family = socket.AF_INET6 if both else socket.AF_INET
        return socket.create_server(("", port), family=family, dualstack_ipv6=both)
    except OSError as error:
        raise PotflowError(
            f"{cluster}: cannot listen on port {port}: {error.strerror}. Change it in TF_CONFIG."
        ) from None


def _line_from(peer: socket.socket) -> str:
    with peer.makefile(encoding="utf-8") as stream:
        return stream.readline(1 << 16).strip()
