"""What the submitting Snakemake tells those on the node, which read the Snakefile anew.

Left to themselves they would plan from a config that may have been edited since, and would start
a job step with more than the job was granted.
"""

import os
from pathlib import Path
from typing import Any, NamedTuple, Self

_VARIABLE = "POTFLOW_GRANT"


class Grant(NamedTuple):
    plan_file: Path
    threads: int
    gpus: int
    nodes: int

    def as_command(self) -> str:
        return f"export {_VARIABLE}={':'.join(map(str, self))}"

    @classmethod
    def received(cls) -> Self | None:
        if not (text := os.environ.get(_VARIABLE)):
            return None
        plan_file, *counts = text.rsplit(":", 3)
        return cls(Path(plan_file), *map(int, counts))

    def apply_to(self, rule: Any) -> None:
        # With `mpi`, the plugin starts no step, and leaves `srun` to the rule's command.
        mpi = "srun" if self.nodes > 1 else None
        rule.resources.update(
            {"_cores": self.threads, "gpu": self.gpus or None, "nodes": self.nodes, "mpi": mpi}
        )
