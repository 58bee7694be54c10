"""The job's share of the machine, CUDA, and what TensorFlow makes of them."""

import json
import os
import signal
import subprocess
import sys
from collections.abc import Iterator

from potflow import allocation
from potflow.doctor.findings import Finding
from potflow.training import cuda

_PROBE = [sys.executable, "-P", "-m", "potflow.doctor.probe"]
_PATIENCE = 600  # seconds; TensorFlow can take minutes to load from a cluster's shared disk


def allocation_findings() -> Iterator[Finding]:
    limits = ", ".join(f"{by} {count}" for by, count in allocation.core_limits().items())
    yield Finding("cores", f"{allocation.cores()} ({limits})")
    yield Finding("memory", f"{allocation.spare_memory() / 2**30:.1f} GiB to spare")
    given = allocation.given_gpus()
    yield Finding("GPUs", f"{given.number} ({given.by})" if given else "none set aside for it")


def cuda_findings() -> Iterator[Finding]:
    driver, given = cuda.driver(), allocation.given_gpus()
    if driver:
        state = f"supports CUDA {driver.cuda[0]}.{driver.cuda[1]}; GPUs shown: {driver.gpus}"
    else:
        state = "not installed"
    # A machine with no GPU needs neither driver nor libraries.
    needed = bool(given or (driver and (driver.gpus or driver.error)))
    fault = cuda.driver_fault(given.number if given else 1) if needed else None
    yield Finding("NVIDIA driver", state, fault and f"{fault}.")
    if missing := cuda.load_libraries():
        state = f"cannot load {', '.join(missing)}{'' if needed else '; only a GPU needs them'}"
        yield Finding("libraries", state, f"{cuda.INSTALL}." if needed else None)
    else:
        yield Finding("libraries", f"{', '.join(cuda.LIBRARIES)} all load")


def device_findings() -> Iterator[Finding]:
    """From a process of its own, as a broken TensorFlow may crash or hang."""
    # Level 0 asks for TensorFlow's own account.
    stderr = None if os.environ.get("TF_CPP_MIN_LOG_LEVEL") == "0" else subprocess.PIPE
    try:
        done = subprocess.run(
            _PROBE, stdout=subprocess.PIPE, stderr=stderr, errors="replace", timeout=_PATIENCE
        )
    except subprocess.TimeoutExpired:
        remedy = "See whether `nvidia-smi` hangs too; if so, the machine needs a restart."
        yield Finding("TensorFlow", f"gave no answer in {_PATIENCE} s", remedy)
        return
    if done.returncode == 0:
        yield from (Finding(*found) for found in json.loads(done.stdout.splitlines()[-1]))
    elif done.returncode == -signal.SIGILL:
        remedy = "Use a CPU with AVX, or a TensorFlow that is built for this one."
        yield Finding("TensorFlow", "needs instructions that this CPU lacks", remedy)
    else:
        last = (done.stderr or "").strip().rpartition("\n")[2]
        cause = signal.strsignal(-done.returncode) if done.returncode < 0 else last or "see above"
        remedy = "Mend any fault under Versions, or install potflow in a new environment."
        yield Finding("TensorFlow", f"does not start: {cause}", remedy)
