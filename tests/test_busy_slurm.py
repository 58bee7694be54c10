"""A SLURM that is busy, or takes no more jobs. The test cluster cannot be made to do either."""

import os

import pytest

from potflow.config_file import check_config
from potflow.errors import PotflowError
from potflow.pipeline.layout import Job
from potflow.pipeline.planning import make_plan
from potflow.pipeline.slurm import commands, controller
from potflow.pipeline.slurm.standing import Order
from potflow.pipeline.slurm.watch import Watch
from potflow.pipeline.starting import Starter
from project import write_molecules

TIMED_OUT = "slurm_load_jobs error: Socket timed out on send/recv operation"
FULL = "sbatch: error: QOSMaxSubmitJobPerUserLimit"


@pytest.fixture
def command(tmp_path, monkeypatch):
    """Makes one that fails so many times, and then prints its answer. Gives its count of calls."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setattr(commands, "RETRY_SECONDS", 0)

    def make(name, answer="", failures=0, cause=TIMED_OUT):
        calls = tmp_path / f"{name}.calls"
        fails = f"[ $(wc -l < {calls}) -le {failures} ] && echo '{cause}' >&2 && exit 1"
        (tmp_path / name).write_text(f"#!/bin/sh\necho >> {calls}\n{fails}\necho '{answer}'\n")
        (tmp_path / name).chmod(0o755)
        return lambda: len(calls.read_text())

    return make


def test_controller_waits_for_a_busy_slurm_and_a_user_is_told_at_once(command, monkeypatch):
    command("squeue", f"7|RUNNING|{commands.job_name()}", failures=3)
    with pytest.raises(PotflowError, match="Socket timed out"):
        commands.live_jobs()
    for name, value in Starter.CONTROLLER.variables.items():
        monkeypatch.setenv(name, value)
    assert [job.id for job in commands.live_jobs()] == ["7"]


@pytest.mark.parametrize(("listed", "queued", "calls"), [("1", "9", 2), ("8", "8", 1)])
def test_refused_successor_is_queued_later_unless_it_arrived(command, listed, queued, calls):
    submissions = command("sbatch", "9", failures=1)
    command("squeue", f"{listed}|PENDING|{commands.controller_name()}")
    successor = controller._Successor(Order(sbatch=[], snakemake=[], variables={}), own="1")
    successor.queue()
    assert successor.id is None
    successor.queue()
    successor.queue()
    assert (successor.id, submissions()) == (queued, calls)


def test_submit_limit_costs_no_retry_while_a_job_of_ours_can_make_room(command, tmp_path):
    command("squeue")
    write_molecules(tmp_path / "a.xyz", 10)
    given = {
        "datasets": {"d": {"source": "a.xyz"}},
        "runs": {"r": {"dataset": "d", "seeds": [0, 1]}},
    }
    watch = Watch(make_plan(check_config(given, "config")), retries=0)
    first, second = (Job("train", ("r", seed)) for seed in "01")

    def refused():
        watch.begin(second)
        return watch.goes_again(second, FULL)

    watch.begin(first)
    watch.submitted(first, "7")
    assert all(refused() for _ in range(5))
    watch.finished(first)
    assert not refused()
