"""A `debug.prefix` that runs the real trainer, and lets a test watch it and set its pace.

Files in the working directory steer it. While `hold` exists, it rests at its second checkpoint
until a signal comes, so that it outlasts whatever the test does, on any machine. While `doomed`
exists, it is killed as the kernel kills for memory, on which this SLURM enforces no limit.
"""

import json
import os
import runpy
import select
import signal
import sys
from itertools import count
from pathlib import Path

HOLD, DOOMED = Path("hold"), Path("doomed")
checkpoints = count()
# Python notes each signal here, whichever handler the trainer has set.
signalled, noted = os.pipe2(os.O_NONBLOCK)
signal.set_wakeup_fd(noted)


def rest():
    Path(f"resting-{os.environ['SLURM_JOB_ID']}").touch()
    while HOLD.exists() and not select.select([signalled], [], [], 0.5)[0]:
        pass


def hear(event, arguments):
    if (
        event == "os.rename"
        and ".step-" in str(arguments[0])
        and next(checkpoints)
        and HOLD.exists()
    ):
        rest()
    if event == "import" and arguments[0] == "tensorflow" and DOOMED.exists():
        os.kill(os.getpid(), signal.SIGKILL)


names = ("SLURM_JOB_ID", "SLURMD_NODENAME", "CUDA_VISIBLE_DEVICES")
with Path("trainers.jsonl").open("a") as record:
    print(json.dumps([os.environ.get(name) for name in names]), file=record)
sys.addaudithook(hear)
sys.argv = sys.argv[1:]
runpy.run_path(sys.argv[0], run_name="__main__")
