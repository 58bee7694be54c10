"""The user's functions, and when each is called."""

from collections.abc import Callable
from typing import Any, NamedTuple

from potflow.errors import PotflowError

# In the order of a run, with how deep each lies in its loops.
_TRIGGERS = {
    "pre_training": 0,
    "pre_epoch": 1,
    "pre_batch": 2,
    "post_batch": 2,
    "post_epoch": 1,
    "post_training": 0,
}


class Update(NamedTuple):
    """One step: the ids of its structures over all devices and, once it is done, its numbers."""

    ids: list[str]
    loss: float | None = None
    gradient_norm: float | None = None


class Tasks:
    def __init__(self, trainer: object) -> None:
        self._trainer = trainer
        self._tasks: dict[str, list[Callable[..., Any]]] = {trigger: [] for trigger in _TRIGGERS}

    def add(self, trigger: str, task: Callable[..., Any]) -> None:
        if trigger not in _TRIGGERS:
            raise PotflowError(
                f"add_task: there is no trigger {trigger!r}. Choose from: {', '.join(_TRIGGERS)}."
            )
        if not callable(task):
            raise PotflowError(f"add_task: {task!r} cannot be called. Give the function itself.")
        self._tasks[trigger].append(task)

    def any_at(self, *triggers: str) -> bool:
        return any(self._tasks[trigger] for trigger in triggers)

    def run(self, trigger: str, *more: Update) -> None:
        for task in list(self._tasks[trigger]):
            task(self._trainer, *more)

    def outline(self) -> str:
        lines = []
        for trigger, depth in _TRIGGERS.items():
            names = [getattr(task, "__name__", None) or repr(task) for task in self._tasks[trigger]]
            lines.append(f"{'  ' * depth}{trigger}: {', '.join(names) or '-'}")
        return "\n".join(lines)
