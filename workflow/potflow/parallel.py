"""An ordered map over processes that never reads far ahead."""

import multiprocessing
import os
import signal
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from itertools import chain, islice
from typing import TypeVar

from potflow.errors import PotflowError

Task = TypeVar("Task")
Result = TypeVar("Result")

# Starting the workers takes about as long as this many tasks.
_TASKS_WORTH_A_POOL = 8


def _follow_parent() -> None:
    """Leave Ctrl-C to the parent, and end with it: a killed one cannot tell its workers to."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    parent = multiprocessing.parent_process()
    assert parent is not None

    def wait() -> None:
        parent.join()
        os._exit(1)

    threading.Thread(target=wait, daemon=True).start()


def ordered_map(
    function: Callable[[Task], Result], tasks: Iterable[Task], workers: int
) -> Iterator[Result]:
    """`map(function, tasks)` on `workers` processes. `function` must be importable."""
    tasks = iter(tasks)
    head = list(islice(tasks, _TASKS_WORTH_A_POOL))
    if workers == 1 or len(head) < _TASKS_WORTH_A_POOL:
        yield from map(function, chain(head, tasks))
        return
    # Not fork: the decompressor's threads are running by now.
    pool = ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"), _follow_parent)
    pending: deque[Future[Result]] = deque()
    try:
        for task in chain(head, tasks):
            pending.append(pool.submit(function, task))
            if len(pending) > 2 * workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    except BrokenProcessPool:
        raise PotflowError(
            "a worker process was killed, most often for lack of memory. "
            "Give the job more memory or fewer cores."
        ) from None
    finally:
        pool.shutdown(cancel_futures=True)
