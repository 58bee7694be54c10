"""A `debug.prefix` that runs the real trainer, and lets a test watch it and set its pace.

Files in the working directory steer it. While `hold` exists, it rests at each checkpoint, so that
it outlasts whatever the test does, on any machine. While `doomed` exists, it is killed as the
kernel kills for memory, on which this SLURM enforces no limit.
"""

import json
import os
import runpy
import signal
import sys
import time
from pathlib import Path

HOLD, DOOMED = Path("hold"), Path("doomed")


def hear(event, arguments):
    if event == "os.rename" and ".step-" in str(arguments[0]) and HOLD.exists():
        time.sleep(4)
    if event == "import" and arguments[0] == "tensorflow" and DOOMED.exists():
        os.kill(os.getpid(), signal.SIGKILL)


names = ("SLURM_JOB_ID", "SLURMD_NODENAME", "CUDA_VISIBLE_DEVICES")
with Path("trainers.jsonl").open("a") as record:
    print(json.dumps([os.environ.get(name) for name in names]), file=record)
sys.addaudithook(hear)
sys.argv = sys.argv[1:]
runpy.run_path(sys.argv[0], run_name="__main__")
