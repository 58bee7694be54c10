"""The cores, memory and GPUs that a job was given."""

import os

import pytest

from fake_cuda import set_job
from potflow import allocation


@pytest.fixture
def cgroups(tmp_path, monkeypatch):
    """A machine of 64 cores, of which the process may run on 32; and a way to give it cgroups."""
    set_job(monkeypatch)
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(32)), raising=False)
    monkeypatch.setattr(allocation, "_CGROUPS", tmp_path)
    monkeypatch.setattr(allocation, "_MEMBERSHIP", tmp_path / "membership")

    def write(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")

    return write


V1 = {"membership": "5:memory:/job\n3:cpu,cpuacct:/job", "cpu/job/cpu.cfs_period_us": 100000}
V2 = {"membership": "0::/job/step", "job/step/cpu.max": "max 100000"}


@pytest.mark.parametrize(
    ("files", "variables", "cores"),
    [
        ({}, {}, 32),
        (V2, {}, 32),
        (V2 | {"job/cpu.max": "250000 100000"}, {}, 3),
        (V2 | {"cpu.max": "10000 100000"}, {}, 1),
        (V1 | {"cpu/job/cpu.cfs_quota_us": -1}, {}, 32),
        (V1 | {"cpu/job/cpu.cfs_quota_us": 400000}, {}, 4),
        ({}, {"SLURM_CPUS_ON_NODE": "16"}, 16),
        ({}, {"SLURM_CPUS_ON_NODE": "16", "SLURM_CPUS_PER_TASK": "8"}, 8),
        ({}, {"SLURM_CPUS_PER_TASK": "48"}, 32),
    ],
)
def test_cores_are_the_lowest_limit(cgroups, monkeypatch, files, variables, cores):
    cgroups(files)
    set_job(monkeypatch, **variables)
    assert allocation.cores() == cores


@pytest.mark.parametrize(
    "files", [V1 | {"memory/job/memory.limit_in_bytes": 1000}, V2 | {"job/memory.max": 1000}]
)
def test_no_memory_is_spare_beyond_a_cgroups_limit(cgroups, files):
    assert allocation.spare_memory() > 0
    cgroups(files)
    assert allocation.spare_memory() == 0


@pytest.mark.parametrize(
    ("variables", "number"),
    [
        ({}, None),
        ({"CUDA_VISIBLE_DEVICES": ""}, None),
        ({"CUDA_VISIBLE_DEVICES": "-1"}, None),
        ({"CUDA_VISIBLE_DEVICES": "NoDevFiles"}, None),
        ({"SLURM_GPUS_ON_NODE": "0"}, None),
        ({"CUDA_VISIBLE_DEVICES": "0"}, 1),
        ({"CUDA_VISIBLE_DEVICES": "0,2,-1,1"}, 2),
        ({"CUDA_VISIBLE_DEVICES": "GPU-8932f937,MIG-c6d4f1ef"}, 2),
        ({"SLURM_GPUS_ON_NODE": "4"}, 4),
        ({"SLURM_JOB_GPUS": "3"}, 1),
        ({"SLURM_JOB_GPUS": "0,1,2,3", "CUDA_VISIBLE_DEVICES": "2"}, 1),
        ({"SLURM_JOB_GPUS": "0,1", "CUDA_VISIBLE_DEVICES": ""}, 2),
    ],
)
def test_given_gpus_are_counted_as_cuda_and_slurm_do(monkeypatch, variables, number):
    set_job(monkeypatch, **variables)
    given = allocation.given_gpus()
    assert (given and given.number) == number
