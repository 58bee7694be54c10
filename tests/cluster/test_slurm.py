"""The workflow on a real SLURM. `make test-slurm` runs these, as root on Debian."""

import os
import re
import shutil
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from io import StringIO
from pathlib import Path

import pandas as pd
import pytest
from site_project import GIVEN_UP, PATIENCE, RUN, SiteProject
from stories import FROM_THE_SOURCE, STORIES

from fake_apptainer import APPTAINER, issued
from project import ENVIRONMENT

SCRIPT = Path(__file__).with_name("local-slurm.sh")


@pytest.fixture(scope="module")
def apptainer(tmp_path_factory):
    program = tmp_path_factory.mktemp("bin") / "apptainer"
    program.write_text(APPTAINER)
    program.chmod(0o755)
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(ENVIRONMENT, "PATH", f"{program.parent}{os.pathsep}{ENVIRONMENT['PATH']}")
        yield


@pytest.fixture(scope="module")
def told(request, tmp_path_factory, apptainer):
    """Gives a story's project and outcome, by its name. Only those of chosen tests are begun."""
    chosen = {name for item in request.session.items for name in item.fixturenames}
    state = Path(tempfile.mkdtemp(prefix="slurm-"))
    # munged refuses a socket that not everyone can reach.
    state.chmod(0o755)
    subprocess.run([SCRIPT, "start", state], check=True)
    pool, begun = ThreadPoolExecutor(len(STORIES)), {}
    try:
        cached = SiteProject(tmp_path_factory.mktemp("cached"))
        cached.run("--until", "cache", "dress")
        for story in (story for story in STORIES if story.__name__ in chosen):
            like = None if story.__name__ in FROM_THE_SOURCE else cached
            project = SiteProject(tmp_path_factory.mktemp(story.__name__), like)
            begun[story.__name__] = project, pool.submit(story, project)
        yield lambda name: (begun[name][0], begun[name][1].result(2 * PATIENCE))
    finally:
        GIVEN_UP.set()
        subprocess.run([SCRIPT, "stop", state], check=True)
        for project, _ in begun.values():
            project.stop()
        pool.shutdown()
        shutil.rmtree(state)


def _fixture_of(name):
    return pytest.fixture(name=name)(lambda told: told(name))


globals().update({story.__name__: _fixture_of(story.__name__) for story in STORIES})


def ids(jobs):
    return [job["JobId"] for job in jobs]


def test_shipped_profile_gives_the_numbers_of_the_local_run(shipped, local):
    (project, _), (reference, _) = shipped, local
    assert project.predictions() == reference.predictions()
    assert project.json(f"{RUN}/metrics.json") == reference.json(f"{RUN}/metrics.json")
    assert project.json(f"{RUN}/provenance.json")["slurm_jobs"] == ids(project.jobs("train"))
    assert (project / "results/report.html").exists()


def test_only_heavy_rules_wait_in_the_queue_and_none_asks_for_a_gpu(shipped):
    jobs = shipped[0].jobs()
    assert [job["rule"] for job in jobs] == ["decode", "cache", "train", "evaluate"]
    assert not [job for job in jobs if {"TresPerJob", "TresPerNode"} & job.keys()]


def test_without_slurm_one_process_trains_and_says_so(local):
    project, text = local
    assert len(project.trainers()) == 1
    assert "warning: runs.small: `nodes: 2` needs a SLURM profile" in text


def test_time_limit_and_preemption_end_in_the_predictions_of_an_unbroken_run(interrupted, local):
    (project, text), (reference, _) = interrupted, local
    jobs, record = project.jobs("train"), project.json(f"{RUN}/provenance.json")
    # The first has ended itself at the warning, before SLURM had to.
    assert [job["JobState"] for job in jobs] == ["FAILED", "PREEMPTED", "COMPLETED"]
    assert record["slurm_jobs"] == ids(jobs)
    limit, preempted = record["resumed_from"]
    assert f"hit its time limit with step {limit} saved" in text
    assert f"was pre-empted with step {preempted} saved" in text
    assert "Error in rule" not in text
    assert project.predictions() == reference.predictions()


def test_job_of_a_killed_snakemake_is_followed_and_no_second_trainer_starts(interrupted):
    project, text = interrupted
    jobs = project.jobs("train")
    assert f"following SLURM job {jobs[0]['JobId']}," in text
    assert [job for job, _, _ in project.trainers()] == ids(jobs)
    assert jobs[1]["SubmitTime"] >= jobs[0]["EndTime"]


def test_request_is_cut_to_what_the_partition_allows(interrupted):
    assert interrupted[0].jobs("train")[-1]["TimeLimit"] == "00:25:00"


def test_two_nodes_train_one_model_across_a_time_limit(two_nodes, local):
    (project, _), (reference, _) = two_nodes, local
    jobs, record = ids(project.jobs("train")), project.json(f"{RUN}/provenance.json")
    started = sorted((int(job), node) for job, node, _ in project.trainers())
    assert started == [(int(job), node) for job in jobs for node in ("n1", "n2")]
    assert len(jobs) == 2 and record["slurm_jobs"] == jobs and len(record["resumed_from"]) == 1
    assert [own["processes"] for own in record["hardware"]] == [2]
    ours, alone = (pd.read_csv(StringIO(p.predictions())) for p in (project, reference))
    assert list(ours.energy_predicted) == pytest.approx(list(alone.energy_predicted), abs=1e-3)


def test_gpus_reach_the_job_and_each_node_starts_one_trainer(gpus):
    project, text = gpus
    # Neither is submitted again, as the refusal is the trainer's own.
    pair, wide = sorted(project.jobs("train"), key=lambda job: job["Comment"])
    assert pair["TresPerJob"].endswith("gpu:fake:2") and wide["TresPerNode"].endswith("gpu:fake:2")
    for job, nodes in (pair, 1), (wide, 2):
        trainers = [own for own in project.trainers() if own[0] == job["JobId"]]
        assert job["Partition"] == "gpu"
        assert len(trainers) == len({node for _, node, _ in trainers}) == nodes
        assert all(re.fullmatch(r"\d,\d", visible) for _, _, visible in trainers)
    assert "error: the job was given 2 GPUs" in text


def test_each_trainer_has_a_container_of_its_own_with_the_gpus(gpus):
    commands = [words for words in issued(gpus[0]) if "--nv" in words]
    runs = [run for words in commands for run in re.findall(r" train (\w+) 0 ", " ".join(words))]
    assert sorted(runs) == ["pair", "wide", "wide"]


def test_killed_job_gets_twice_the_memory_and_plain_snakemake_stops_after_its_retries(hungry):
    project, (status, text) = hungry
    first, second = (int(job["MinMemoryNode"].removesuffix("M")) for job in project.jobs("train"))
    assert second == 2 * first
    assert status != 0 and "a larger `mem_mb`" in text.splitlines()[-1], text


def test_gpu_line_in_the_profile_spares_a_run_on_the_cpu(hungry):
    project, _ = hungry
    assert not [job for job in project.jobs() if {"TresPerJob", "TresPerNode"} & job.keys()]
    assert [visible for _, _, visible in project.trainers()] == [None, None]


def test_submit_reaches_the_report_across_time_limits(submitted, local):
    (project, seen), (reference, _) = submitted, local
    log = (project / "logs/controller.log").read_text()
    assert "The report is results/report.html" in log, log
    assert seen["left behind"] == []
    states = [job["JobState"] for job in project.jobs("controller")]
    assert states == ["TIMEOUT", "COMPLETED", "CANCELLED"]
    first, _ = ids(project.jobs("train"))
    assert f"SLURM job {first} hit its time limit with step" in log
    # Ids begin with the source's name, which differs for a download.
    ours, alone = (pd.read_csv(StringIO(p.predictions())) for p in (project, reference))
    assert ours.drop(columns="id").equals(alone.drop(columns="id"))


def test_folder_with_submitted_work_refuses_more(submitted, cancelled):
    status, text = submitted[1]["second"]
    assert status != 0 and "error: submitted work is running in this folder" in text
    assert "stop it with `potflow cancel`" in cancelled[1]["run"]


def test_cancel_ends_every_job_and_keeps_the_step_that_was_reached(cancelled):
    project, seen = cancelled
    assert seen["cancel"][0] == 0 and seen["live"] == []
    assert [job["JobState"] for job in project.jobs()] == ["CANCELLED"] * 3
    log = (project / "logs/train/small/0.log").read_text()
    assert f"stopped by SIGTERM at step {project.step()}, which is saved" in log
    assert "no SLURM job works in this folder" in project.potflow("cancel")[1]


def test_study_reports_the_runs_that_finished_and_copies_a_model_on_one_core(study):
    project, text = study
    assert text.splitlines()[-1].startswith("error: datasets.toy: a training size of"), text
    assert set(pd.read_csv(project / "results/summary.csv").run) == {"small+train_size-20", "as-is"}
    assert [job["NumCPUs"] for job in project.jobs("train")] == ["1", "1"]


def test_partition_that_does_not_exist_is_refused_with_slurms_words(misdirected):
    project, (run, (status, submit)) = misdirected
    assert status != 0 and project.jobs() == []
    for text in run, submit:
        assert re.match(r"error: .*invalid partition.* in the profile", text.splitlines()[-1]), text
