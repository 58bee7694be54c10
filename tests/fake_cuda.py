"""Stand-ins for NVIDIA's driver and libraries, and for a TensorFlow that has not started."""

import ctypes
import os
from types import SimpleNamespace

from potflow.training import cuda


def set_job(monkeypatch, **variables):
    """Just these of SLURM's and CUDA's variables."""
    for name in [name for name in os.environ if name.startswith(("SLURM_", "CUDA_"))]:
        monkeypatch.delenv(name)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)


def install_cuda(monkeypatch, gpus=1, version=12040, status=0, missing=()):
    """With `gpus=None` there is no driver. `status` is what cuInit returns."""

    def giving(value):
        def call(*arguments):
            arguments[-1]._obj.value = value
            return 0

        return call

    def load(name):
        if os.path.split(name)[1] in missing or (name == "libcuda.so.1" and gpus is None):
            raise OSError(f"{name}: cannot open shared object file")
        return SimpleNamespace(
            cuInit=lambda flags: status or (0 if gpus else 100),
            cuDriverGetVersion=giving(version),
            cuDeviceGetCount=giving(gpus),
            cuGetErrorName=giving(b"CUDA_ERROR_SYSTEM_DRIVER_MISMATCH"),
        )

    monkeypatch.setattr(cuda, "ctypes", SimpleNamespace(**vars(ctypes) | {"CDLL": load}))


def unstarted_tensorflow(monkeypatch, gpus=0):
    """TensorFlow's own context, with made-up GPUs. Its `config` is what the runtime would get."""
    from tensorflow.python.eager import context

    new = context.Context()
    kinds = [("CPU", 0), *(("GPU", number) for number in range(gpus))]
    found = [context.PhysicalDevice(f"/physical_device:{kind}:{n}", kind) for kind, n in kinds]
    new._physical_devices, new._visible_device_list = found, list(found)
    new._memory_growth_map, new._pluggable_devices = dict.fromkeys(found[1:]), []
    new.get_device_details = lambda gpu: {"device_name": "H100", "compute_capability": (9, 0)}
    monkeypatch.setattr(context, "_context", new)
    monkeypatch.setattr("tensorflow.test.is_built_with_cuda", lambda: True)
    return new
