"""Joins the positions, forces, cells and logs of one CP2K run, step by step."""

from collections.abc import Iterator
from contextlib import closing

import numpy as np

from potflow.errors import warn
from potflow.io.formats.cp2k.files import Run
from potflow.io.formats.cp2k.history import History, agree
from potflow.io.formats.cp2k.labels import add_labels, add_setup, dialect_of
from potflow.io.formats.cp2k.log import Evaluation
from potflow.io.formats.cp2k.setup import Setup
from potflow.io.formats.cp2k.steps import Cursor, Steps, cell_steps, xyz_steps
from potflow.io.formats.cp2k.xyz import Stamp, contents, elements_of, frames_of, stamp_of
from potflow.io.frames import Frame
from potflow.io.raw import Fault, FrameError, RawFrame, at
from potflow.io.remarks import Remarks
from potflow.structure import Floats

_SAME_ENERGY = 1.5e-10  # Hartree: the last digit
_REPEATED = 1e-5  # Hartree: a restart retraces its steps about as well as the SCF converges
_REMEDY = "Copy the run's files again, or keep the steps that agree with `on_error: skip`."


class _LeftOut(Exception):
    """A frame that is not read, though nothing is wrong with the files."""


class Joiner:
    def __init__(self, run: Run, history: History, remarks: Remarks) -> None:
        self._history, self._remarks = history, remarks
        self._positions = own = xyz_steps(run.positions)
        self._forces = xyz_steps(run.forces) if run.forces else None
        self._cells = cell_steps(run.cells) if run.cells else None
        self._force_frames = Cursor(run.forces or run.positions, frames_of)
        self._cell_is_fixed = bool(
            self._cells and (self._cells.values[:, 1:] == self._cells.values[:1, 1:]).all()
        )
        self._log, self._setup = self._first_logged(own)

    def _first_logged(self, own: Steps) -> tuple[str, Setup | None]:
        for step, energy in zip(own.steps, own.values[:, 0], strict=True):
            for log, number in self._history.places(step, energy):
                name, setup = (
                    self._history.logs[log].name,
                    self._history.evaluation(log, number).setup,
                )
                if setup.changes_cell and not self._cells:
                    warn(
                        f"{own.file.name}: by {name} the cell changes along the run, so no one "
                        "`cell` is right for it. Put the run's .cell file beside it."
                    )
                return name, setup
        return "", None

    def frames(self) -> Iterator[RawFrame | Fault]:
        file, number, sound = self._positions.file, 0, True
        with closing(self._force_frames):
            for number, frame in enumerate(frames_of(file)):
                try:
                    stamp = stamp_of(frame)
                    assert isinstance(frame, Frame)
                    yield self._joined(frame, stamp)
                except _LeftOut as why:
                    self._remarks.add(at(file.name, number), str(why), grave=False)
                except FrameError as error:
                    sound = False
                    yield Fault(file.name, number, str(error))
        for extra, message in enumerate(self._unmatched(sound), number + 1):
            yield Fault(file.name, extra, message)

    def _unmatched(self, sound: bool) -> Iterator[str]:
        """What the other files have beyond the positions."""
        own, told = self._positions, set()
        for other in filter(None, (self._forces, self._cells)):
            # The step of a damaged frame is not known, and that frame has been refused.
            for step in [] if own.damage else np.setdiff1d(other.steps, own.steps).tolist():
                if not own.skips(step) and step not in told:
                    told.add(step)
                    yield f"{other.file.name}: {_lacks(own, step)}"
            if other.damage and sound and not told:
                yield other.damage

    def _joined(self, frame: Frame, stamp: Stamp) -> RawFrame:
        own = self._positions
        rows = own.rows_of(stamp.step)
        turn = int(np.searchsorted(own.numbers[rows.start : rows.stop], frame.number))
        if (abs(own.values[rows.start + turn + 1 : rows.stop] - stamp.energy) < _REPEATED).any():
            raise _LeftOut("a restart computed this step again, and only the later one is read")
        names, positions = contents(frame)
        forces = self._forces_at(frame, stamp, names)
        cell = self._cell_at(frame, stamp, turn, len(rows))
        logged = [
            self._history.evaluation(*p) for p in self._history.places(stamp.step, stamp.energy)
        ]
        setup = logged[0].setup if logged else self._setup
        try:
            numbers = elements_of(names, setup.numbers if setup else None)
            if setup and setup.has_ghosts:
                raise ValueError("it has ghost atoms, which a potential cannot describe. Remove it")
        except ValueError as error:
            raise frame.refusal(f"{error}.") from None
        raw = RawFrame(frame.file, frame.number, dialect_of(), numbers, positions, cell)
        raw.line, raw.converged = frame.line, all(one.converged for one in logged)
        add_labels(raw, stamp.energy, forces, self._labelling(raw, logged), self._remarks)
        if setup:
            add_setup(raw, setup, _share_a_fixed_cell(logged), self._remarks)
        return raw

    def _labelling(self, frame: RawFrame, logged: list[Evaluation]) -> Evaluation | None:
        """The evaluation whose forces and stress are certain to be this frame's."""
        sound = [one for one in logged if not one.fault]
        if sound and agree(sound):
            best = max(sound, key=lambda one: (one.forces is not None, one.pressure is not None))
            if best.forces is None or len(best.forces) == frame.size:
                return best
        if logged:
            cause = "is cut or damaged at this step" if not sound else "does not single it out"
            self._remarks.add(frame.where, f"its log {cause}, so gives it no forces or stress")
        elif self._setup:
            self._remarks.add(
                frame.where,
                f"its energy is not in {self._log} or another log, as other steps' are. So it has "
                "no cell, forces or stress from there, and its SCF may not have converged",
            )
        return None

    def _forces_at(self, frame: Frame, stamp: Stamp, names: tuple[bytes, ...]) -> Floats | None:
        if (other := self._forces) is None:
            return None
        if not (rows := other.rows_of(stamp.step)):
            if not other.skips(stamp.step):
                raise frame.refusal(_lacks(other, stamp.step))
            text = f"{other.file.name} has forces only every {other.stride} steps, and not for this"
            self._remarks.add(at(frame.file, frame.number), text, grave=False)
            return None
        energies = other.values[rows.start : rows.stop, 0]
        if not (same := np.flatnonzero(abs(energies - stamp.energy) < _SAME_ENERGY)).size:
            raise frame.refusal(
                f"at step {stamp.step} its energy is {stamp.energy:.10f}, but that in "
                f"{other.file.name} is {energies[-1]:.10f}. {_REMEDY}"
            )
        partner = self._force_frames[other.numbers[rows[same[-1]]]]
        stamp_of(partner)
        assert isinstance(partner, Frame)
        theirs, forces = contents(partner)
        if len(theirs) != len(names) or not _same_atoms(names, theirs):
            raise frame.refusal(
                f"at step {stamp.step} its atoms differ from those in {other.file.name}. {_REMEDY}"
            )
        return forces

    def _cell_at(self, frame: Frame, stamp: Stamp, turn: int, turns: int) -> Floats | None:
        """The positions have this step `turns` times, and `turn` of them before this frame."""
        if (other := self._cells) is None:
            return None
        if not (rows := other.rows_of(stamp.step)):
            if not other.skips(stamp.step):
                raise frame.refusal(_lacks(other, stamp.step))
            if self._cell_is_fixed:
                return other.values[0, 1:]
            raise _LeftOut(
                f"the cell changes, and {other.file.name} has it only every {other.stride} "
                "steps, so this frame is not read"
            )
        values = other.values[rows.start : rows.stop]
        if len(rows) != turns and not self._cell_is_fixed:
            raise frame.refusal(
                f"step {stamp.step} is here {turns} times and in {other.file.name} {len(rows)} "
                f"times, so its cell is not certain. {_REMEDY}"
            )
        time, *cell = values[min(turn, len(rows) - 1)]
        if stamp.time is not None and abs(time - stamp.time) > 2e-3:
            raise frame.refusal(
                f"step {stamp.step} is at {stamp.time} fs, but in {other.file.name} at {time} fs. "
                f"{_REMEDY}"
            )
        return np.array(cell)


def _lacks(other: Steps, step: int) -> str:
    early = not len(other.steps) or step > other.steps[-1]
    cause = f"has step {step}, but {other.file.name} {'ends before' if early else 'lacks'} it."
    return f"{cause} {_REMEDY}" + (f" See {other.damage}" if other.damage else "")


def _same_atoms(names: tuple[bytes, ...], others: tuple[bytes, ...]) -> bool:
    """PRINT_ATOM_KIND is set for each file, so one may have Fe1 where the other has Fe."""
    return names == others or all(
        (one.startswith(two) and not one[len(two) :][:1].islower())
        or (two.startswith(one) and not two[len(one) :][:1].islower())
        for one, two in zip(names, others, strict=True)
    )


def _share_a_fixed_cell(logged: list[Evaluation]) -> bool:
    setups = [one.setup for one in logged]
    return bool(setups) and all(
        setup.keeps_cell
        and not setup.fault
        and setup.cell is not None
        and np.allclose(setup.cell, setups[0].cell, rtol=0, atol=1e-3)  # type: ignore[arg-type]
        for setup in setups
    )
