"""Where a run keeps its files, and the lock that makes it their only writer."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from potflow.files import locked


@dataclass
class RunFolder:
    """`title` starts each line of progress. `budgets` holds the steps that time budgets gave."""

    title: str
    checkpoints: Path
    tensorboard: Path
    budgets: Path
    after_checkpoint: Callable[[], None] = lambda: None
    _held: bool = field(default=False, init=False)

    @classmethod
    def at(cls, folder: Path) -> Self:
        # Absolute, so that a notebook may change its directory.
        folder = folder.absolute()
        return cls(folder.name, folder / "checkpoints", folder / "tensorboard", folder)

    @contextmanager
    def held(self) -> Iterator[None]:
        """It may be entered again from within."""
        if self._held:
            yield
            return
        with locked(self.checkpoints, held_by="another training job"):
            self._held = True
            try:
                yield
            finally:
                self._held = False
