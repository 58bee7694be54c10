"""Sets up TensorFlow's devices and threads. This must come before its first operation."""

import os

import tensorflow as tf

from potflow.errors import PotflowError


def prepare_tensorflow() -> None:
    """What holds for training and prediction alike. It is safe to call at any time."""
    # Otherwise each call maps its scratch memory anew, and takes thousands of page faults.
    os.environ.setdefault("TF_CPU_ALLOCATOR_USE_BFC", "true")
    # On by default, it keeps only 10 bits of each factor.
    tf.config.experimental.enable_tensor_float_32_execution(False)


def use_device(device: str, threads: int) -> str:
    """Apply `device` (auto, cpu or gpu), and name what will compute."""
    prepare_tensorflow()
    tf.config.threading.set_intra_op_parallelism_threads(threads)
    tf.config.threading.set_inter_op_parallelism_threads(1)
    gpus = [] if device == "cpu" else tf.config.list_physical_devices("GPU")[:1]
    if device == "gpu" and not gpus:
        raise PotflowError(
            "`device: gpu`, but TensorFlow finds no GPU. Check `nvidia-smi`, and install the CUDA "
            f"libraries with `pip install 'tensorflow[and-cuda]=={tf.__version__}'`; "
            "or set `device: auto`."
        )
    tf.config.set_visible_devices(gpus, "GPU")
    if not gpus:
        return "CPU"
    tf.config.experimental.set_memory_growth(gpus[0], True)
    return str(tf.config.experimental.get_device_details(gpus[0]).get("device_name", "GPU"))
