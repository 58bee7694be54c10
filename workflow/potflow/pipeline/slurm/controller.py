"""The small job that runs Snakemake for `potflow submit`, in turns as long as its time limit.

Each turn first queues the next, to start when it ends. So however it ends, the work goes on. The
turn that sees Snakemake succeed or fail cancels the next.
"""

import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from potflow.errors import PotflowError
from potflow.files import digest
from potflow.pipeline.layout import RESULTS
from potflow.pipeline.messages import refusals, say, say_warning
from potflow.pipeline.sharing import wait_for_folder
from potflow.pipeline.slurm import commands
from potflow.pipeline.slurm.standing import CANCELLED, ORDER, Order
from potflow.pipeline.starting import Starter, snakemake_command

_MOST_IDLE_TURNS = 3


def queue_controller(order: Order, after: str | None = None) -> str:
    dependency = [f"--dependency=afterany:{after}"] if after else []
    remedy = "Check the account and the partition in the profile, and your limits on the cluster."
    answer = commands.ask("sbatch", "--parsable", *dependency, *order.sbatch, remedy=remedy)
    # Some sites print a greeting first.
    return answer.split()[-1].partition(";")[0]


class _Successor:
    """SLURM may refuse it for a while, as when a sweep fills the user's limit on jobs."""

    def __init__(self, order: Order, own: str) -> None:
        self._order, self._own, self._refused = order, own, False
        self.id: str | None = None

    def queue(self) -> None:
        if self.id or CANCELLED.exists():
            return
        try:
            self.id = self._arrived() or queue_controller(self._order, after=self._own)
        except PotflowError as error:
            if not self._refused:
                say_warning(f"the next controller is not queued yet, and is tried again: {error}")
            self._refused = True

    def _arrived(self) -> str | None:
        """One whose submission timed out may be in the queue all the same."""
        jobs = commands.live_jobs() if self._refused else []
        return next((job.id for job in jobs if job.is_controller and job.id != self._own), None)


def main() -> int:
    own = os.environ["SLURM_JOB_ID"]
    if CANCELLED.exists() or not ORDER.exists():
        return 0
    say(f"note: {time.ctime()}: controller job {own} starts on {socket.gethostname()}.")
    order = Order.load()
    environment = order.environment() | Starter.CONTROLLER.variables
    os.environ.clear()
    os.environ.update(environment)
    _count_turn(order)
    successor = _Successor(order, own)
    successor.queue()
    # On a busy login node, `potflow submit` may not have ended yet.
    wait_for_folder()
    status = _run(snakemake_command(order.snakemake), meanwhile=successor.queue)
    if status < 0 and successor.id:
        say(f"note: controller job {own} ends here. Job {successor.id} takes over.")
        return 1
    if status < 0:
        raise PotflowError(f"controller job {own} ends with no successor. Submit again to go on.")
    ORDER.unlink(missing_ok=True)
    if successor.id:
        commands.ask("scancel", "--quiet", successor.id)
    say(f"{'error: the work failed' if status else 'The work is done'}, at {time.ctime()}.")
    return status


def _count_turn(order: Order) -> None:
    """Turns that are killed before they get anywhere would otherwise follow each other for ever."""
    written = (
        *Path(RESULTS).glob("receipts/**/*.json"),
        *Path(RESULTS).glob("runs/*/*/*/*/step-*"),
    )
    marks = digest(sorted(map(str, written)))
    busy = marks != order.marks or any(not job.is_controller for job in commands.live_jobs())
    order.marks, order.idle_turns = marks, 0 if busy else order.idle_turns + 1
    order.save()
    if order.idle_turns >= _MOST_IDLE_TURNS:
        ORDER.unlink()
        raise PotflowError(
            f"{_MOST_IDLE_TURNS} controller jobs in a row were killed before anything was done. "
            "Give `controller` more `mem_mb` or `runtime` in the profile, and submit again."
        )


def _run(command: list[str], meanwhile: Callable[[], None]) -> int:
    """Negative if the turn was cut short."""
    child, ended = subprocess.Popen(command, stdin=subprocess.DEVNULL), []

    def end(*_: Any) -> None:
        ended.append(True)
        # Given time, Snakemake would delete files that its queued jobs wait for.
        child.kill()

    signal.signal(signal.SIGTERM, end)
    while child.poll() is None:
        try:
            child.wait(commands.RETRY_SECONDS)
        except subprocess.TimeoutExpired:
            meanwhile()
    if status := child.returncode:
        # SLURM signals one process after another, and Snakemake may have been the first.
        time.sleep(2)
    return -1 if ended and status else status


if __name__ == "__main__":
    with refusals():
        sys.exit(main())
