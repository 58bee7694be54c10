"""The devices of all processes, and sums over them. tf.distribute is used for nothing else."""

import faulthandler
import os
import signal
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import tensorflow as tf

from potflow.errors import PotflowError
from potflow.structure import Floats
from potflow.training.cluster import Cluster
from potflow.training.roll_call import roll_call

_LOST = (
    tf.errors.AbortedError,
    tf.errors.CancelledError,
    tf.errors.DeadlineExceededError,
    tf.errors.UnavailableError,
)
_SECONDS_TO_JOIN = 60

# A process can make only one strategy for several workers, so its trainers share it.
_joined: dict[Cluster, Any] = {}


class Team:
    """`devices` are this process's own. `timeout` is how many seconds it waits for another."""

    def __init__(self, devices: Sequence[str], cluster: Cluster, timeout: float) -> None:
        self.devices, self.cluster, self._timeout = tuple(devices), cluster, timeout
        self.size = len(devices) * cluster.size
        self.places = range(cluster.rank * len(devices), (cluster.rank + 1) * len(devices))
        self._options = tf.distribute.experimental.CommunicationOptions(timeout_seconds=timeout)
        self._strategy: Any = None
        if cluster.size > 1:
            self._strategy = _join(cluster, timeout)
        elif len(devices) > 1:
            if not os.environ.get("TF_CONFIG", "").strip():
                os.environ.pop("TF_CONFIG", None)  # TensorFlow fails on an empty one
            self._strategy = tf.distribute.MirroredStrategy(list(devices))

    def all_reduce(self, values: Sequence[tf.Tensor]) -> list[tf.Tensor]:
        """From a tensor for each device here, the sum over all devices, once for each."""
        strategy = self._strategy
        # Across processes, the strategy knows only one CPU device in each.
        known = len(strategy.extended.worker_devices)
        own = iter(values if known == len(values) else [tf.add_n(values)])
        spread = strategy.experimental_distribute_values_from_function(lambda _: next(own))
        summed = strategy.extended.reduce_to("SUM", spread, spread, self._options)
        return list(strategy.experimental_local_results(summed)) * (len(values) // known)

    def sum(self, values: Floats) -> Floats:
        """Over the processes, each of which must call this."""
        if self.cluster.size == 1:
            return values
        shares = []
        for number, device in enumerate(self.devices):
            with tf.device(device):
                shares.append(tf.identity(np.zeros_like(values) if number else values))
        with self.losses_named():
            return np.asarray(self.all_reduce(shares)[0])

    def from_chief(self, content: bytes) -> bytes:
        """The chief's `content`, in every process."""
        if self.cluster.size == 1:
            return content
        own = content if self.cluster.is_chief else b""
        length = int(self.sum(np.array([len(own)], np.float64))[0])
        # Collectives on GPUs take only floats, and a float64 holds any four bytes exactly.
        words = np.frombuffer(own.ljust(4 * (length // 4 + 1), b"\0"), "<u4")
        return self.sum(words.astype(np.float64)).astype("<u4").tobytes()[:length]

    @contextmanager
    def losses_named(self) -> Iterator[None]:
        """Around what waits for the other processes."""
        try:
            yield
        except _LOST as error:
            if self.cluster.size == 1:
                raise
            late = isinstance(error, tf.errors.DeadlineExceededError)
            cause = f"gave no answer in {self._timeout:g} s" if late else "has ended or is frozen"
            raise PotflowError(
                f"{self.cluster}: another worker {cause}. Look in its output for the "
                "cause, and start all again: they go on from the last checkpoint."
                + (" If it was only slow, raise `worker_timeout`." if late else "")
            ) from None


def _join(cluster: Cluster, timeout: float) -> Any:
    if cluster in _joined:
        return _joined[cluster]
    roll_call(cluster, timeout)
    # Clusters often set a web proxy, through which gRPC would try to reach the next node.
    hosts = [address.rpartition(":")[0] for address in cluster.addresses]
    os.environ["no_grpc_proxy"] = ",".join(hosts)  # noqa: SIM112
    # If a worker dies just now, TensorFlow waits for good, and holds Python's lock as it does.
    # Only this watchdog runs without that lock.
    faulthandler.dump_traceback_later(timeout + _SECONDS_TO_JOIN, exit=True, file=2)
    try:
        _joined[cluster] = tf.distribute.MultiWorkerMirroredStrategy()
    except RuntimeError:
        raise PotflowError(
            "TF_CONFIG lists several workers, but TensorFlow has already started in this process. "
            "Make the trainer before anything else uses TensorFlow, and give it a Keras "
            "optimizer as `lambda: ...`."
        ) from None
    finally:
        faulthandler.cancel_dump_traceback_later()
    if threading.current_thread() is threading.main_thread():
        # The strategy has put in a handler of its own, which would swallow the signal.
        signal.signal(signal.SIGTERM, signal.getsignal(signal.SIGTERM) or signal.SIG_DFL)
    return _joined[cluster]
