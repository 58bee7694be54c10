"""What is asked of SLURM, as far as no scheduler is needed to tell."""

import os
import sys

import pytest
import yaml

from potflow.config import Training
from potflow.errors import PotflowError
from potflow.pipeline.slurm.attempts import Attempt
from potflow.pipeline.slurm.nodes import peers_of
from potflow.pipeline.slurm.partitions import Limits, parse_limits
from potflow.pipeline.slurm.request import request
from project import CLONE, ENVIRONMENT, Project

SINFO = """\
batch*|2-00:00:00|190000|48
batch*|2-00:00:00|760000|32
debug|30:00|190000|48
long|infinite|1|16
"""
GPU_LINES = {"slurm_partition": "cpu", "gpu": 1, "gpu_model": "a100", "gpu_partition": "big"}


def asked(stage, given=(), training=None, partition=None, **factors):
    given = {"_cores": 4, "mem_mb": 3000, "runtime": 600, **dict(given)}
    attempt = Attempt(stage=stage, values=(), key="", **factors)
    training = None if training is None else Training(**training)
    return request(given, stage, training, attempt, lambda _: partition or Limits())


@pytest.mark.parametrize(
    ("partitions", "limits"),
    [
        (None, (2880, 684000, 48)),
        ("debug", (30, 171000, 48)),
        ("batch,debug", (30, 171000, 48)),
        ("long", (sys.maxsize, sys.maxsize, 16)),
        ("absent", (sys.maxsize,) * 3),
    ],
)
def test_limits_are_those_of_a_partitions_largest_node(partitions, limits):
    assert parse_limits(SINFO, partitions) == limits


def test_request_grows_until_it_meets_the_partitions_limits():
    free = asked("decode", memory_factor=4, time_factor=2)
    assert (free["mem_mb"], free["runtime"]) == (12000, 1200)
    cut = asked("decode", partition=Limits(720, 8000, 2), memory_factor=4, time_factor=2)
    assert (cut["mem_mb"], cut["runtime"], cut["_cores"]) == (8000, 720, 2)


def test_training_is_warned_within_its_limit_and_keeps_the_profiles_own_options():
    given = {"slurm_extra": "--mail-type=END"}
    assert asked("train", given, {})["slurm_extra"] == "--signal=URG@120 --mail-type=END"
    assert asked("train", {}, {}, Limits(minutes=2))["slurm_extra"] == "--signal=URG@12"
    assert "slurm_extra" not in asked("evaluate", {}, {})


@pytest.mark.parametrize("lines", [GPU_LINES, {"slurm_partition": "cpu", "gres": "gpu:a100:1"}])
@pytest.mark.parametrize(("stage", "training"), [("cache", None), ("train", {"device": "cpu"})])
def test_job_with_no_use_for_a_gpu_asks_for_none(stage, training, lines):
    own = asked(stage, lines, training)
    assert own["slurm_partition"] == "cpu" and not {"gpu", "gpu_model", "gres"} & own.keys()


def test_gpus_are_counted_for_each_node_and_evaluation_takes_one_node():
    training = {"devices": 4, "nodes": 3}
    train, evaluate = (asked(stage, GPU_LINES, training) for stage in ("train", "evaluate"))
    assert (train["gres"], train["nodes"], train["tasks"]) == ("gpu:a100:4", 3, 3)
    assert "gpu" not in train and "gpu_model" not in train
    assert (evaluate["gpu"], evaluate["nodes"], evaluate["slurm_partition"]) == (1, 1, "big")


def test_peers_are_addresses_in_the_order_of_tasks_with_ports_that_no_near_job_has():
    described = (
        "NodeName=c10 Arch=x86_64 NodeAddr=fd00::a NodeHostName=c10\n"
        "NodeName=c9 Arch=x86_64 NodeAddr=c9-ib NodeHostName=c9\n"
    )
    peers = [peers_of(job, ["c9", "c10"], described) for job in range(41_995_000, 42_000_000)]
    assert [peer.rpartition(":")[0] for peer in peers[0]] == ["c9-ib", "[fd00::a]"]
    ports = {int(peer.rpartition(":")[2]) for pair in peers for peer in pair}
    assert len(ports) == 10_000 and min(ports) > 1024 and max(ports) < 32768
    with pytest.raises(PotflowError, match="no address for c11"):
        peers_of(1, ["c9", "c11"], described)


def test_container_profile_differs_only_in_its_software():
    plain, image = (
        yaml.safe_load((CLONE / "profiles" / name / "config.yaml").read_text())
        for name in ("slurm", "slurm-apptainer")
    )
    assert image == plain | {"software-deployment-method": "apptainer"}


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--profile", str(CLONE / "profiles/local")], "the executor is `local`, not `slurm`"),
        (["--forcerun", "train"], "would force the work anew"),
        (["--no-such-option"], "unrecognized arguments: --no-such-option"),
    ],
)
def test_submit_refuses_what_it_cannot_hand_over(tmp_path, options, cause):
    project = Project(tmp_path)
    project.write_config()
    status, text = project.call(
        [sys.executable, "-m", "potflow", "submit", "config.yaml", *options]
    )
    assert status == 1 and cause in text and "Traceback" not in text, text


@pytest.mark.parametrize("wishes", [[], ["--qos=long", "--reservation=course"]])
def test_controller_asks_for_a_qos_or_a_reservation_only_if_told_to(tmp_path, monkeypatch, wishes):
    project = Project(tmp_path)
    project.write_config()
    for name, script in {"sinfo": "", "squeue": "", "sbatch": 'echo "$@" > asked; echo 7'}.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
    monkeypatch.setitem(ENVIRONMENT, "PATH", f"{tmp_path}{os.pathsep}{os.defpath}")
    options = [wish.replace("--", "--slurm-") for wish in wishes]
    status, text = project.call(
        [sys.executable, "-m", "potflow", "submit", "config.yaml", *options]
    )
    assert status == 0 and "SLURM job 7" in text, text
    asked = (project / "asked").read_text().split()
    assert [word for word in asked if word.startswith(("--qos", "--reservation"))] == wishes
