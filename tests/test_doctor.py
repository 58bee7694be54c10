"""`potflow doctor` on made-up machines."""

import json
import sys

import pytest
from click.testing import CliRunner

from fake_cuda import install_cuda, set_job, unstarted_tensorflow
from potflow.cli import main
from potflow.doctor import hardware, scheduler, versions


@pytest.fixture(autouse=True)
def laptop(tmp_path, monkeypatch):
    """No GPU, and only the commands that a test puts in `tmp_path`."""
    set_job(monkeypatch)
    install_cuda(monkeypatch, gpus=None, missing=["libcudnn.so.9"])
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("TF_CPP_MIN_LOG_LEVEL", raising=False)


def doctor(monkeypatch, probe="print([])"):
    """The exit status and the text. `probe` stands in for the process that runs TensorFlow."""
    if probe:
        monkeypatch.setattr(hardware, "_PROBE", [sys.executable, "-c", probe])
    result = CliRunner().invoke(main, ["doctor"], catch_exceptions=False)
    assert ("FAULT" in result.stdout) == (result.exit_code == 1) == ("error: " in result.stderr)
    return result.exit_code, " ".join(result.stdout.split())


def write_command(path, code):
    path.write_text(f"#!/bin/sh\n{code}\n")
    path.chmod(0o755)


def test_machine_without_gpu_or_scheduler_has_no_fault(monkeypatch):
    status, text = doctor(monkeypatch)
    assert status == 0, text
    assert "ok tensorflow: 2.21" in text
    assert "libcudnn.so.9; only a GPU needs them" in text
    assert "jobs run on this machine" in text


def test_gpu_without_its_library_is_a_fault_with_the_command_that_mends_it(monkeypatch):
    install_cuda(monkeypatch, gpus=2, missing=["libcudnn.so.9"])
    _, text = doctor(monkeypatch)
    assert "ok NVIDIA driver: supports CUDA 12.4; GPUs shown: 2" in text
    assert "FAULT libraries: cannot load libcudnn.so.9 Install" in text
    assert "pip install 'tensorflow[and-cuda]" in text


def test_gpu_job_without_a_driver_is_a_fault(monkeypatch):
    set_job(monkeypatch, SLURM_JOB_ID="77", SLURM_GPUS_ON_NODE="2", SLURM_CPUS_PER_TASK="1")
    _, text = doctor(monkeypatch)
    assert "cores: 1 (" in text and "SLURM 1)" in text and "SLURM job: 77" in text
    assert "GPUs: 2 (SLURM_GPUS_ON_NODE=2)" in text
    assert "FAULT NVIDIA driver: not installed" in text


@pytest.mark.parametrize(("version", "state"), [("2.15.0", "2.15.0"), (None, "not installed")])
def test_wrong_package_is_a_fault(monkeypatch, version, state):
    real = versions.installed
    monkeypatch.setattr(versions, "installed", lambda n: version if n == "keras" else real(n))
    _, text = doctor(monkeypatch)
    assert f"FAULT keras: {state}, but potflow needs" in text
    assert "pip install 'keras" in text


@pytest.mark.parametrize(
    ("probe", "state"),
    [
        ("import tensorflou", "does not start: ModuleNotFoundError"),
        ("import os; os.kill(os.getpid(), 4)", "needs instructions that this CPU lacks"),
    ],
)
def test_tensorflow_that_dies_is_a_fault_and_the_checks_go_on(monkeypatch, tmp_path, probe, state):
    monkeypatch.chdir(tmp_path)
    _, text = doctor(monkeypatch, probe)
    assert f"FAULT TensorFlow: {state}" in text
    assert "Scheduler" in text and "Traceback" not in text


def test_cluster_is_described_and_its_faults_are_named(monkeypatch, tmp_path):
    write_command(tmp_path / "sbatch", "echo slurm 22.05.8")
    write_command(tmp_path / "sinfo", "echo 'cpu* (null)'; echo 'big gpu:h100:4'")
    monkeypatch.setattr(scheduler, "installed", lambda name: "2.8.0")
    status, text = doctor(monkeypatch)
    assert status == 0 and "slurm 22.05.8" in text and ": cpu*, big gpu:h100:4" in text

    write_command(tmp_path / "sinfo", "echo Unable to contact slurm controller >&2; exit 1")
    monkeypatch.setattr(scheduler, "installed", lambda name: None)
    _, text = doctor(monkeypatch)
    assert "`sinfo` fails: Unable to contact slurm controller Run on a login node" in text
    assert "pip install snakemake-executor-plugin-slurm" in text


def test_probe_describes_each_gpu_and_passes_on_why_a_run_would_stop(monkeypatch):
    from potflow.doctor import probe

    unstarted_tensorflow(monkeypatch, gpus=1)
    monkeypatch.setattr(probe, "_computed_on", lambda name: probe.Finding(name, "runs"))
    _, text = doctor(monkeypatch, f"print({json.dumps(list(probe.findings()))!r})")
    assert "H100: compute capability 9.0; memory grows on demand" in text
    set_job(monkeypatch, CUDA_VISIBLE_DEVICES="0,1")
    *_, last = probe.findings()
    assert last.remedy.startswith("The job was given 2 GPUs")


@pytest.mark.slow
def test_real_tensorflow_computes_on_the_cpu(monkeypatch):
    set_job(monkeypatch, CUDA_VISIBLE_DEVICES="", SLURM_CPUS_PER_TASK="1")
    status, text = doctor(monkeypatch, probe=None)
    assert status == 0, text
    assert "trains on CPU ok /device:CPU:0: XLA compiles and runs ok threads: 1," in text
    assert "TF32: off" in text
