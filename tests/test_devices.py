"""Which devices and threads a run gets, and what it is told if it cannot have them."""

import json
import os
import shutil
import subprocess
import sys

import pytest
import tensorflow as tf
from ase.build import molecule

import potflow
from fake_cuda import install_cuda, set_job, unstarted_tensorflow
from potflow import allocation
from potflow.config import Training
from potflow.errors import PotflowError
from potflow.models.memory import IN_TRAINING, enough_memory
from potflow.models.potential import Potential
from potflow.pipeline.messages import collected
from potflow.training import devices, gpus
from potflow.training.devices import prepare_tensorflow, use_device_to_predict, use_devices
from toy import random_potential


@pytest.fixture(autouse=True)
def plain_machine(monkeypatch):
    """Eight cores and no GPU. The switches of the process are put back afterwards."""
    set_job(monkeypatch)
    install_cuda(monkeypatch, gpus=None)
    monkeypatch.setattr(allocation, "schedulable_cores", lambda: 8)
    monkeypatch.setattr(os, "cpu_count", lambda: 8)
    monkeypatch.setattr(allocation, "_cgroup_quotas", lambda: [])
    gpus.gpus_for_prediction.cache_clear()
    yield
    gpus.gpus_for_prediction.cache_clear()
    devices._switch(Training())
    devices._set_defaults()


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("devices") / "model"
    random_potential().save(folder)
    return folder


def refusal(**settings):
    with pytest.raises(PotflowError) as caught:
        use_devices(Training(**settings), 1)
    assert "\n" not in str(caught.value)
    return str(caught.value)


@pytest.mark.parametrize(("count", "visible"), [(None, "0,1,2"), (2, "0,1")])
def test_run_gets_the_jobs_gpus_with_memory_that_grows(monkeypatch, count, visible):
    set_job(monkeypatch, CUDA_VISIBLE_DEVICES="4,5,6")
    context = unstarted_tensorflow(monkeypatch, gpus=3)
    used = use_devices(Training(devices=count), 1)
    assert used.names == tuple(f"/device:GPU:{n}" for n in visible.split(","))
    assert used.description.startswith("H100, H100")
    assert context.config.gpu_options.visible_device_list == visible
    assert context.config.gpu_options.allow_growth
    assert context._context_handle is None


def test_cpu_run_hides_the_gpus_that_the_job_was_given(monkeypatch):
    set_job(monkeypatch, SLURM_GPUS_ON_NODE="2")
    context = unstarted_tensorflow(monkeypatch, gpus=1)
    used = use_devices(Training(device="cpu", devices=2), 1)
    assert used.names == ("/device:CPU:0", "/device:CPU:1")
    assert dict(context.config.device_count) == {"CPU": 2, "GPU": 0}


@pytest.mark.parametrize(
    ("machine", "cause"),
    [
        ({"gpus": None}, "driver (libcuda.so.1) is not installed"),
        ({"status": 803}, "does not start (CUDA_ERROR_SYSTEM_DRIVER_MISMATCH)"),
        ({"gpus": 0}, "driver shows no GPU"),
        ({"version": 11080}, "supports CUDA 11.8, and TensorFlow needs 12"),
        ({"missing": ["libcudnn.so.9"]}, ": libcudnn.so.9 cannot be loaded. Install"),
        ({}, "TF_CPP_MIN_LOG_LEVEL=0 potflow doctor"),
    ],
)
def test_gpu_that_is_asked_for_or_given_but_unusable_is_refused_with_the_cause(
    monkeypatch, machine, cause
):
    install_cuda(monkeypatch, **machine)
    unstarted_tensorflow(monkeypatch)
    assert cause in refusal(device="gpu")
    for variable in ("CUDA_VISIBLE_DEVICES", "SLURM_JOB_GPUS"):
        set_job(monkeypatch, **{variable: "0"})
        message = refusal()
        assert f"given 1 GPU ({variable}=0)" in message
        assert cause in message and "`device: cpu`" in message


def test_tensorflow_without_cuda_is_named(monkeypatch):
    unstarted_tensorflow(monkeypatch)
    monkeypatch.setattr("tensorflow.test.is_built_with_cuda", lambda: False)
    assert "built without CUDA" in refusal(device="gpu")


def test_fewer_gpus_than_given_or_asked_for_are_refused(monkeypatch):
    install_cuda(monkeypatch, gpus=1)
    unstarted_tensorflow(monkeypatch, gpus=1)
    assert "`devices: 2`, but the job has 1 GPU" in refusal(devices=2)
    set_job(monkeypatch, CUDA_VISIBLE_DEVICES="0,7")
    assert "shows 1 GPU with CUDA_VISIBLE_DEVICES='0,7'" in refusal()
    assert use_devices(Training(devices=1), 1).names == ("/device:GPU:0",)


@pytest.mark.parametrize(("present", "warnings"), [(None, 0), (0, 0), (1, 1)])
def test_cpu_is_taken_silently_only_on_a_machine_without_a_gpu(monkeypatch, present, warnings):
    install_cuda(monkeypatch, gpus=present, missing=["libcufft.so.11"])
    unstarted_tensorflow(monkeypatch)
    with collected() as told:
        assert use_devices(Training(), 1).description == "CPU"
    assert ["libcufft.so.11" in text for text in told.warnings] == [True] * warnings


@pytest.mark.parametrize(("stated", "offered", "threads"), [(None, 8, 3), (None, 2, 2), (6, 2, 6)])
def test_threads_follow_the_allocation_unless_stated(monkeypatch, stated, offered, threads):
    set_job(monkeypatch, SLURM_CPUS_PER_TASK="3")
    context = unstarted_tensorflow(monkeypatch)
    assert use_devices(Training(threads=stated), offered).threads == threads
    assert context.config.intra_op_parallelism_threads == threads


def test_prediction_keeps_to_the_allocation_and_lets_gpu_memory_grow(monkeypatch):
    set_job(monkeypatch, SLURM_CPUS_PER_TASK="3")
    context = unstarted_tensorflow(monkeypatch, gpus=2)
    prepare_tensorflow()
    assert context.config.intra_op_parallelism_threads == 3
    assert context.config.gpu_options.allow_growth


def test_prediction_says_once_that_it_cannot_use_the_given_gpu(monkeypatch):
    set_job(monkeypatch, CUDA_VISIBLE_DEVICES="0")
    unstarted_tensorflow(monkeypatch)
    with collected() as told:
        prepare_tensorflow()
        prepare_tensorflow()
    (warning,) = told.warnings
    assert "the CPU predicts" in warning and "libcuda.so.1" in warning


def test_started_tensorflow_says_what_can_no_longer_be_applied():
    tf.zeros(1).numpy()
    with collected() as told:
        assert use_devices(Training(device="cpu"), 8).names == ("/device:CPU:0",)
        assert not told.warnings
        assert use_devices(Training(device="cpu", threads=61), 8).threads != 61
        use_devices(Training(device="cpu", debug={"device_placement": True}), 8)
    assert "`device_placement` cannot be applied" in told.warnings[1]
    assert "`threads: 61` cannot be applied, as TensorFlow has already started" in told.warnings[0]
    assert "`devices: 61` cannot be applied" in refusal(device="cpu", devices=61)


def test_gpus_of_a_started_tensorflow_are_used_as_far_as_they_can_be(monkeypatch):
    context = unstarted_tensorflow(monkeypatch, gpus=2)
    tf.config.set_visible_devices(tf.config.list_physical_devices("GPU")[:1], "GPU")
    monkeypatch.setattr(context, "_context_handle", "started")
    assert "only 1 can be" in refusal()
    with collected() as told:
        monkeypatch.setenv("TF_FORCE_GPU_ALLOW_GROWTH", "true")
        use_devices(Training(devices=1), 8)
        assert not told.warnings
        monkeypatch.delenv("TF_FORCE_GPU_ALLOW_GROWTH")
        assert use_devices(Training(devices=1), 8).names == ("/device:GPU:0",)
    assert "GPU memory is taken all at once" in told.warnings[0]


def products_are_exact():
    """Whether XLA is told to keep every bit of the factors, which on a GPU rules out TF32."""
    product = tf.function(lambda x: x @ x, jit_compile=True, autograph=False)
    return "{highest,highest}" in product.experimental_get_compiler_ir(tf.eye(2))("hlo")


def test_tf32_is_off_unless_a_training_asks_for_it():
    tf.config.experimental.enable_tensor_float_32_execution(True)
    use_devices(Training(device="cpu"), 8)
    assert products_are_exact()
    training = Training(device="cpu", tf32=True)
    use_devices(training, 8)
    assert not products_are_exact()
    use_device_to_predict(training, 8)
    assert products_are_exact()


def test_calculator_has_no_tf32_beside_a_training_that_does(model, monkeypatch):
    use_devices(Training(device="cpu", tf32=True), 8)
    exact, predict = [], Potential.predict

    def watched(*arguments, **more):
        with tf.init_scope():
            exact.append(products_are_exact())
        return predict(*arguments, **more)

    monkeypatch.setattr(Potential, "predict", watched)
    potflow.Calculator(model).get_forces(molecule("H2O"))
    assert exact == [True]
    assert not products_are_exact()


def test_deterministic_run_refuses_an_unseeded_draw_and_the_next_run_does_not():
    tf.random.set_seed(None)
    use_devices(Training(device="cpu", deterministic=True), 8)
    with pytest.raises(RuntimeError, match="determinism is enabled"):
        tf.random.uniform([1])
    use_devices(Training(device="cpu"), 8)
    tf.random.uniform([1])


@pytest.mark.parametrize("compiled", [False, True])
def test_tensor_too_large_for_memory_names_the_setting_to_lower(compiled):
    # More than the address space, so that no machine tries to provide it.
    fill = tf.function(lambda x: tf.fill([2**25, 2**25], x), jit_compile=compiled, autograph=False)
    refused = pytest.raises(PotflowError, match=r"^step 3: out of .*memory\. Lower `batch_size`")
    with refused, enough_memory("step 3", IN_TRAINING):
        fill(tf.constant(1.0)).numpy()


def test_full_disk_is_not_taken_for_lack_of_memory():
    with pytest.raises(tf.errors.ResourceExhaustedError), enough_memory("step 3", IN_TRAINING):
        raise tf.errors.ResourceExhaustedError(None, None, "events: No space left on device")


def test_calculator_out_of_memory_names_the_structure(model):
    calculator = potflow.Calculator(model)
    calculator._engines[0]._predictor.predict = lambda batch: tf.zeros([2**25, 2**25])
    with pytest.raises(PotflowError, match=r"^H2O: out of .*memory\. Use smaller structures"):
        calculator.get_forces(molecule("H2O"))


@pytest.mark.skipif(not shutil.which("cc") or sys.platform != "linux", reason="needs cc, on Linux")
def test_library_in_a_pip_package_can_then_be_loaded_by_name(tmp_path):
    name, folder = "libcusolver.so.11", tmp_path / "nvidia/cusolver/lib"
    folder.mkdir(parents=True)
    build = ["cc", "-shared", f"-Wl,-soname,{name}", "-o", folder / name, "-xc", "-"]
    subprocess.run(build, input=b"int made_up;", check=True)
    code = f"""
import ctypes
from potflow.training import cuda
cuda.LIBRARIES = ["{name}", "libabsent.so.1"]
assert cuda.load_libraries() == ["libabsent.so.1"]
ctypes.CDLL("{name}").made_up
"""
    (tmp_path / "nvidia/__init__.py").touch()
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)


@pytest.mark.slow
def test_new_process_has_the_stated_threads_and_devices_and_logs_placement():
    code = """
import json, os, psutil, tensorflow as tf
from potflow.config import Training
from potflow.training.devices import use_devices
assert os.environ["TF_FORCE_GPU_ALLOW_GROWTH"] == "true"
training = Training(device="cpu", devices=2, threads=300, debug={"device_placement": True})
for _ in range(2):
    used = use_devices(training, 1)
    with tf.device(used.names[1]):
        place = (tf.eye(2) @ tf.eye(2)).device
print(json.dumps([place, psutil.Process().num_threads()]))
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    place, threads = json.loads(next(x for x in done.stdout.splitlines() if x.startswith("[")))
    assert place.endswith("/device:CPU:1")
    assert threads > 300
    assert f"MatMul in device {place}" in done.stderr  # _MklMatMul, where oneDNN is on
    assert "warning:" not in done.stderr
