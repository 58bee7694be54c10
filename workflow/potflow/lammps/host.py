"""Holds LAMMPS' library in a process of its own, and answers what `process.py` asks.

It runs as a script, on the standard library alone. Beside NumPy and TensorFlow, a LAMMPS from
another toolchain would get the wrong C++ runtime, and an old one ends its process on any error.

Each message is a kind and a value. A request gets a `result` or an `error`, and before that any
number of `forces`, each of which waits for its answer.
"""

import ctypes
import os
import signal
import sys
from ctypes import POINTER, c_char_p, c_double, c_int, c_void_p
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NoReturn

_ROWS = POINTER(POINTER(c_double))
# The caller's pointer, the step, the number of atoms, their ids, positions and forces.
_CALLBACK = ctypes.CFUNCTYPE(None, c_void_p, ctypes.c_int64, c_int, c_void_p, _ROWS, _ROWS)
# 29 September 2021, the first stable release with these setters of `fix external`.
_OLDEST = 20210929
_LIBC = ctypes.CDLL(None)


class Refused(Exception):
    pass


class Host:
    def __init__(self, parent: Connection) -> None:
        self._parent, self._fix = parent, b""
        self._callback = _CALLBACK(self._on_forces)
        self._handle = c_void_p()

    def open(self, path: str, options: list[str]) -> int:
        """Returns the version."""
        try:
            # Global, as the plugins of LAMMPS and of MPI look for their symbols.
            self._library = ctypes.CDLL(path, ctypes.RTLD_GLOBAL)
            start = self._library.lammps_open_no_mpi
        except (OSError, AttributeError) as error:
            raise Refused(f"cannot be loaded as LAMMPS ({error})") from None
        words = [os.fsencode(word) for word in ("lmp", *options)]
        # LAMMPS keeps the pointers, and MPI expects a null one after them.
        self._arguments = (c_char_p * (len(words) + 1))(*words)
        start.restype = c_void_p
        self._handle = c_void_p(start(len(words), self._arguments, None))
        if not self._handle:
            raise Refused("did not start with these options")
        if (version := self._call("version")) < _OLDEST:
            raise Refused(f"is LAMMPS {version}, and potflow needs {_OLDEST} or later")
        return int(version)

    def command(self, text: str) -> None:
        self._call("command", os.fsencode(text), returns=None)
        if self._call("has_error"):
            message = ctypes.create_string_buffer(2000)
            self._call("get_last_error_message", message, len(message))
            raise Refused(message.value.decode(errors="replace"))

    def setting(self, name: str) -> int:
        return int(self._call("extract_setting", name.encode()))

    def units(self) -> str:
        return str(self._call("extract_global", b"units", returns=c_char_p).decode())

    def folder(self) -> str:
        """The working directory, which `shell cd` changes in this process alone."""
        return str(Path.cwd())

    def ids(self, category: str) -> list[str]:
        """Of all fixes or all variables, in the order of their definition."""
        names, name = [], ctypes.create_string_buffer(256)
        for number in range(self._call("id_count", category.encode())):
            self._call("id_name", category.encode(), number, name, len(name))
            names.append(os.fsdecode(name.value))
        return names

    def masses(self) -> list[float]:
        """Of each type, or zeros if it is atoms that have them."""
        masses = self._call("extract_atom", b"mass", returns=POINTER(c_double))
        return [masses[n + 1] if masses else 0.0 for n in range(self.setting("ntypes"))]

    def attach(self, fix: str, outputs: int) -> None:
        self._fix = fix.encode()
        # The last pointer is of no use here, but LAMMPS of 2025 ignores a call with a null one.
        callback = self._callback, self._handle
        self._call("set_fix_external_callback", self._fix, *callback, returns=None)
        if outputs:
            self._set("vector_length", outputs)

    def close(self) -> None:
        self._call("close", returns=None)
        self._library.lammps_mpi_finalize()

    def _on_forces(self, _: Any, step: int, atoms: int, ids: Any, places: Any, forces: Any) -> None:
        # No exception can pass through LAMMPS, which would go on with the forces of before.
        try:
            self._parent.send(("forces", self._snapshot(step, atoms, places)))
            energy, energies, values, virial, outputs = self._parent.recv()
            if atoms:
                ctypes.memmove(forces[0], values, 24 * atoms)
            self._set("energy_global", c_double(energy))
            self._set("energy_peratom", energies)
            self._set("virial_global", virial)
            for number, value in enumerate(outputs, 1):
                self._set("vector", number, c_double(value))
        except BaseException:
            _leave()

    def _snapshot(self, step: int, atoms: int, places: Any) -> tuple[Any, ...]:
        def numbers(name: str, count: int, kind: Any = c_double) -> list[Any]:
            return list(self._call("extract_global", name.encode(), returns=POINTER(kind))[:count])

        types = self._call("extract_atom", b"type", returns=c_void_p)
        return (
            step,
            ctypes.string_at(types, 4 * atoms) if atoms else b"",
            ctypes.string_at(places[0], 24 * atoms) if atoms else b"",
            [
                high - low
                for low, high in zip(numbers("boxlo", 3), numbers("boxhi", 3), strict=True)
            ],
            [numbers(tilt, 1)[0] * self.setting("triclinic") for tilt in ("xy", "xz", "yz")],
            numbers("periodicity", 3, c_int),
        )

    def _set(self, name: str, *values: Any) -> None:
        self._call(f"fix_external_set_{name}", self._fix, *values, returns=None)

    def _call(self, name: str, *arguments: Any, returns: Any = c_int) -> Any:
        function = getattr(self._library, f"lammps_{name}")
        function.restype = returns
        return function(self._handle, *arguments)


def _leave() -> NoReturn:
    """The log and the dumps keep all that was written to them."""
    _LIBC.fflush(None)
    os._exit(1)


def serve(parent: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    host, name = Host(parent), ""
    try:
        while name != "close":
            name, arguments = parent.recv()
            try:
                answer = "result", getattr(host, name)(*arguments)
            except Refused as error:
                answer = "error", str(error)
            _LIBC.fflush(None)
            parent.send(answer)
    except (EOFError, ConnectionError):
        _leave()


if __name__ == "__main__":
    # Or a process that `shell` leaves behind would hold it open, and hide the end of this one.
    os.set_inheritable(int(sys.argv[1]), False)
    serve(Connection(int(sys.argv[1])))
