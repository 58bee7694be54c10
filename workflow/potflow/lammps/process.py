"""A LAMMPS in a process of its own, which asks this one for its forces."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from potflow.errors import PotflowError

_HOST = Path(__file__).with_name("host.py")
# How Open MPI, MPICH and its kin, and srun tell a process how many they started.
_RANK_COUNTS = ("OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "MV2_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS")
_OF_A_LAUNCHER = ("OMPI_", "PMI_", "PMIX_", "SLURM_STEP_ID", "SLURM_STEPID")
# One rank needs no daemon and no network, and Open MPI takes seconds to look for them.
_ALONE = {"OMPI_MCA_ess_singleton_isolated": "1", "OMPI_MCA_pml": "ob1", "OMPI_MCA_btl": "self"}
_SECONDS_TO_END = 5


class Quit(Exception):
    """The input ended LAMMPS with `quit`."""


class Lammps:
    """`on_forces` takes what the host tells of the atoms, and gives what it hands to LAMMPS."""

    def __init__(self, child: subprocess.Popen[bytes], line: Connection, scratch: Path) -> None:
        self._child, self._line, self._scratch = child, line, scratch
        self.on_forces: Callable[..., Any] | None = None
        self.version = 0

    def ask(self, name: str, *arguments: Any) -> Any:
        """Call a method of the host."""
        kind, value = self._exchange((name, arguments))
        while kind == "forces":
            if self.on_forces is None:
                raise PotflowError(
                    "this command needs forces, which only `run`, `minimize` and `rerun` get."
                )
            kind, value = self._exchange(self.on_forces(*value))
        if kind == "error":
            raise PotflowError(f"{value.strip().splitlines()[0].rstrip('.')}.")
        return value

    def command(self, text: str) -> None:
        self.ask("command", text)

    def expanded(self, text: str) -> str:
        """With LAMMPS' values for `$x`, `${name}` and `$(formula)`."""
        # Through `print`, as only the newest libraries have a function for this.
        self.command(f'print """ {text} """ file "{self._scratch}" screen no')
        return os.fsdecode(self._scratch.read_bytes())[1:-2]

    def _exchange(self, message: Any) -> tuple[str, Any]:
        try:
            self._line.send(message)
            kind, value = self._line.recv()
        except (EOFError, ConnectionError):
            if not (status := self._child.wait()):
                raise Quit from None
            how = f"on signal {-status}" if status < 0 else f"with status {status}"
            raise PotflowError(f"LAMMPS ended {how}. See its last message, or its log.") from None
        return kind, value


def check_one_rank() -> None:
    for name in _RANK_COUNTS:
        if (count := os.environ.get(name, "1")).isdigit() and int(count) > 1:
            raise PotflowError(
                f"started as one of {count} ranks (${name}), but a model needs all atoms in one. "
                "Start it without mpirun, or with `srun --ntasks 1`. It uses all cores or a GPU."
            )


@contextmanager
def started(library: str, options: Sequence[str], stderr: int | None = None) -> Iterator[Lammps]:
    check_one_rank()
    # A launcher's variables describe this process. The host must not take them for its own.
    inherited = {k: v for k, v in os.environ.items() if not k.startswith(_OF_A_LAUNCHER)}
    ours, theirs = Pipe()
    with theirs:
        child = subprocess.Popen(
            [sys.executable, "-I", "-S", _HOST, str(theirs.fileno())],
            pass_fds=[theirs.fileno()],
            stderr=stderr,
            env=inherited | _ALONE,
        )
    try:
        with ours, tempfile.TemporaryDirectory(prefix="potflow-") as folder:
            lammps = Lammps(child, ours, Path(folder, "text"))
            try:
                lammps.version = lammps.ask("open", library, list(options))
            except PotflowError as error:
                raise PotflowError(
                    f"{library}: {error} Check the options, or name another with --library."
                ) from None
            if (ranks := lammps.ask("setting", "world_size")) > 1:
                raise PotflowError(f"{library}: runs on {ranks} ranks. Start it on one.")
            yield lammps
            lammps.ask("close")
    except Quit:
        pass
    finally:
        try:
            child.wait(_SECONDS_TO_END)
        except subprocess.TimeoutExpired:
            child.kill()
            child.wait()
