"""Sets TensorFlow up as a run does, computes on each device, and prints its findings as JSON."""

import json
import os
from collections.abc import Iterator

import tensorflow as tf

from potflow import allocation
from potflow.config import Training
from potflow.doctor.findings import Finding
from potflow.errors import PotflowError
from potflow.pipeline.messages import collected
from potflow.training.cuda import INSTALL
from potflow.training.devices import use_devices
from potflow.training.gpus import name_of


def findings() -> Iterator[Finding]:
    build = tf.sysconfig.get_build_info()
    cuda = f"CUDA {build.get('cuda_version')} and cuDNN {build.get('cudnn_version')}"
    yield Finding("TensorFlow", f"built for {cuda if build.get('is_cuda_build') else 'CPUs only'}")
    try:
        with collected() as told:
            devices = use_devices(Training(), allocation.cores())
    except PotflowError as error:
        yield Finding("`device: auto`", "a run would stop", _as_sentence(str(error)))
        return
    remedy = _as_sentence(" ".join(told.warnings)) or None
    yield Finding("`device: auto`", f"trains on {devices.description}", remedy)
    for gpu in tf.config.get_visible_devices("GPU"):
        details = tf.config.experimental.get_device_details(gpu)
        capability = ".".join(map(str, details.get("compute_capability", ["unknown"])))
        # The variable has the last word.
        refused = os.environ.get("TF_FORCE_GPU_ALLOW_GROWTH") == "false"
        growth = tf.config.experimental.get_memory_growth(gpu) and not refused
        memory = "grows on demand" if growth else "is taken all at once"
        yield Finding(name_of(gpu), f"compute capability {capability}; memory {memory}")
    yield from map(_computed_on, devices.names)
    yield Finding("threads", f"{devices.threads}, unless a run sets `threads`")
    tf32 = "on" if tf.config.experimental.tensor_float_32_execution_enabled() else "off"
    yield Finding("TF32", f"{tf32}, unless a run sets `tf32`")
    yield Finding("op determinism", "off, unless a run sets `deterministic`")


def _computed_on(device: str) -> Finding:
    """A product needs cuBLAS, and an exponential under XLA needs ptxas and libdevice."""
    compiled = tf.function(lambda x: tf.exp(x @ x), jit_compile=True, autograph=False)
    try:
        with tf.device(device):
            compiled(tf.eye(8)).numpy()
    except tf.errors.OpError as error:
        cause = error.message.strip().splitlines()[-1].strip()
        remedy = "Install TensorFlow again."
        if "GPU" in device:
            remedy = f"See with `nvidia-smi` that the GPU is free. {INSTALL}."
        return Finding(device, f"XLA fails: {cause}", remedy)
    return Finding(device, "XLA compiles and runs")


def _as_sentence(text: str) -> str:
    return text[:1].upper() + text[1:]


if __name__ == "__main__":
    print(json.dumps(list(findings())))
