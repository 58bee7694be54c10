"""The workflow under SIGKILL, and beside another run in its folder."""

import os
import random
import signal
import subprocess
import sys
import time
from contextlib import suppress

import pandas as pd
import pytest

from potflow import PotflowError
from potflow.files import locked
from potflow.pipeline import sharing
from project import DATA_JOBS, ENVIRONMENT, Project

RUN = "results/runs/small/seed-0"
STEPS = 1000


def new_project(folder):
    project = Project(folder)
    project.training |= {"steps": STEPS, "checkpoint_steps": 37, "optimizer": "soap"}
    project.model |= {f"{name}_nodes": [4] for name in ("pp", "pi", "ii", "out")}
    return project


def run_until(project, is_due):
    """A workflow with its own process group, once `is_due`."""
    with (project / "output").open("w") as output:
        workflow = subprocess.Popen(
            project.command(),
            cwd=project.folder,
            env=ENVIRONMENT,
            start_new_session=True,
            stdout=output,
            stderr=subprocess.STDOUT,
        )
    while not is_due():
        assert workflow.poll() is None, (project / "output").read_text()
        time.sleep(0.005)
    return workflow


def saved_step(project):
    paths = project.folder.glob(f"{RUN}/checkpoints/*/step-*.npz")
    return max((int(path.stem.removeprefix("step-")) for path in paths), default=0)


@pytest.mark.slow
def test_run_killed_at_five_random_moments_ends_bit_identical(tmp_path):
    whole, project = new_project(tmp_path / "whole"), new_project(tmp_path / "killed")
    whole.run()
    project.training["batch_cache"] = 3  # which must change no bit either
    seed = random.randrange(10**6)
    print("seed", seed)
    dice = random.Random(seed)

    def has_begun(stage):
        return lambda: any(path.is_file() for path in (project / "logs" / stage).rglob("*"))

    def has_saved(more):
        wanted = saved_step(project) + more
        return lambda: saved_step(project) >= wanted

    def kill(workflow, within):
        time.sleep(dice.uniform(0, within))
        with suppress(ProcessLookupError):
            os.killpg(workflow.pid, signal.SIGKILL)
        workflow.wait()

    kill(run_until(project, has_begun(dice.choice(sorted(DATA_JOBS)))), within=0.5)
    kill(run_until(project, has_saved(dice.randrange(1, 150))), within=0.05)

    live = run_until(project, has_saved(dice.randrange(1, 150)))
    os.killpg(live.pid, signal.SIGSTOP)
    try:
        refusal = f"another potflow run is working in this folder (process {live.pid} on"
        assert refusal in project.refusal()
        assert "train" in project.due()
    finally:
        kill(live, within=0)

    # Snakemake alone, so that its training job lives on.
    bereaved = run_until(project, has_saved(dice.randrange(1, 150)))
    bereaved.kill()
    bereaved.wait()
    kill(run_until(project, has_begun("evaluate")), within=1.0)
    project.run()

    for name in ("predictions.csv", "metrics.json"):
        assert (project / RUN / name).read_bytes() == (whole / RUN / name).read_bytes()
    ours, theirs = (pd.read_csv(own / RUN / "history.csv", dtype=str) for own in (project, whole))
    assert ours.drop(columns="seconds").equals(theirs.drop(columns="seconds"))
    resumed = project.json(f"{RUN}/provenance.json")["resumed_from"]
    print("resumed from", resumed)
    assert len(resumed) >= 2


HOLDER = """
import sys, threading, pathlib
from potflow.pipeline.sharing import taken_over
with taken_over(pathlib.Path(sys.argv[1]), "no one"):
    print(flush=True)
    threading.Event().wait()
"""


def test_job_that_outlived_its_snakemake_gives_way_to_its_successor(tmp_path):
    command = [sys.executable, "-c", HOLDER, tmp_path]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as earlier:
        earlier.stdout.readline()
        with sharing.taken_over(tmp_path, "an earlier job"):
            assert earlier.wait() == -signal.SIGTERM


def test_job_that_does_not_give_way_is_not_written_over(tmp_path, monkeypatch):
    monkeypatch.setattr(sharing, "_HANDOVER_SECONDS", 0.0)
    with (
        locked(tmp_path, "no one"),
        pytest.raises(PotflowError, match="in use by an earlier job"),
        sharing.taken_over(tmp_path, "an earlier job"),
    ):
        pass
