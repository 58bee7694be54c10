"""`potflow status`: one real run, and every other state from the files that a run would leave."""

import fcntl
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time
import tomllib
import zipfile
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
import yaml
from click.testing import CliRunner

from potflow import __version__
from potflow.files import write_json
from potflow.pipeline import layout
from potflow.pipeline.layers import checked_config
from potflow.pipeline.layout import STATE, Job
from potflow.pipeline.planning import make_plan
from potflow.pipeline.slurm.attempts import Attempt
from potflow.pipeline.slurm.commands import controller_name, job_name
from potflow.pipeline.slurm.standing import CANCELLED, ORDER
from potflow.pipeline.starting import Starter
from potflow.pipeline.status import marks
from potflow.pipeline.status.command import status
from potflow.pipeline.status.pulse import SILENCE_SECONDS, Pulse
from potflow.pipeline.status.wording import duration
from potflow.training import bulletin
from potflow.training.bulletin import Bulletin
from potflow.training.state import RunState
from project import CLONE, ENVIRONMENT, Project, write_molecules

TRAIN, EVALUATE = Job("train", ("small", "0")), Job("evaluate", ("small", "0"))
DECODE = Job("decode", ("toy", "source"))
ELSEWHERE = {"scope": "another node", "host": "node7"}
DEAD = {"born": -100.0}  # its number now belongs to another process, the test's own
NOT_FINITE = "the loss is not finite at step 7. Lower `learning_rate`."


def shown(*arguments):
    result = CliRunner().invoke(status, arguments, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


def row(*arguments, run="small", seed=0):
    found = re.search(rf"^{re.escape(run)} +{seed}  (\w+) +(.*)$", shown(*arguments), re.MULTILINE)
    return f"{found[1]}: {found[2]}"


def put(path, text="", age=0):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    os.utime(path, (time.time() - age,) * 2)


class Folder(Project):
    """Leaves the files of a workflow that started an hour ago, without running one."""

    def configure(self):
        self.write_config()
        self.plan = make_plan(checked_config([Path("config.yaml")], {}))

    def start(self, age=3600, **snakemake):
        self.configure()
        put(plan_file := STATE / "plan.json", self.plan.model_dump_json())
        start = marks.Start(plan_file=plan_file, configs=["config.yaml"])
        put(marks.START, start.model_dump_json(), age)
        put(marks.WORKFLOW_PULSE, Pulse.own("").model_copy(update=snakemake).model_dump_json())

    def begin(self, job, log="", age=0, **process):
        pulse = Pulse.own(self.plan.key(job)).model_copy(update={"slurm_id": None} | process)
        put(marks.pulse_file(job), pulse.model_dump_json(), age)
        put(job.log, f"{job}: started\n{log}", age)
        return pulse

    def train(self, step, start=0, saved=None, age=0, **process):
        self.prepare(TRAIN)
        pulse = self.begin(TRAIN, age=age, **process)
        errors = {"energy_mae": 0.0123, "forces_mae": 0.0456} if step > start else {}
        posted = Bulletin(pulse.name, pulse.key, start, step, 4000, 0.5, errors)
        put(marks.bulletin_file(TRAIN, pulse.key), json.dumps(vars(posted)), age)
        if saved:
            put(TRAIN.path(layout.RUN) / "checkpoints" / pulse.key / f"step-{saved:010d}.npz")

    def prepare(self, job):
        for earlier in self.plan.history_of(job):
            self.finish(earlier)

    def finish(self, job):
        for path in job.outputs:
            put(path)
        run = self.plan.config.runs[job.values[0]] if job.stage == "train" else None
        outcome = {"settings": run.model_dump()} if run else {}
        write_json(job.receipt, {"key": self.plan.key(job), "outcome": outcome})

    def complete(self, **errors):
        self.prepare(Job("report"))
        metrics = {part: {"energy_mae": error} for part, error in errors.items()}
        write_json(EVALUATE.path(layout.METRICS), metrics)

    def submit(self, job, slurm_id):
        Attempt(**job._asdict(), key=self.plan.key(job), slurm_id=slurm_id).save()

    def queue(self, *rows):
        lines = "".join(f"echo '{line}'\n" for line in rows)
        put(self / "bin/squeue", f"#!/bin/sh\n{lines}")
        (self / "bin/squeue").chmod(0o755)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # So the only `squeue` is the one that a test writes.
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.delenv("SLURM_JOB_ID", raising=False)
    write_molecules(tmp_path / "data" / "a.xyz", 3)
    return Folder(tmp_path)


def test_folder_with_no_start_asks_for_a_config(folder):
    result = CliRunner().invoke(status)
    assert result.exit_code == 1 and "no workflow has been started here" in result.stderr
    folder.write_config()
    assert row("config.yaml") == "waiting: to be started"
    assert sorted(path.name for path in folder.folder.iterdir()) == ["config.yaml", "data"]
    result = CliRunner().invoke(status, ["absent.yaml"])
    assert result.exit_code == 1 and "absent.yaml: No such file" in result.stderr


def test_waiting_run_names_the_data_job_and_then_its_turn(folder):
    folder.start()
    assert row() == "waiting: for `decode toy source`"
    folder.begin(DECODE)
    assert row() == "waiting: for `decode toy source`, which is running"
    folder.begin(DECODE, "finished\n", **DEAD)
    folder.prepare(TRAIN)
    assert row() == "waiting: for its turn"


def test_training_shows_its_step_the_time_left_and_the_validation_error(folder):
    folder.start()
    folder.train(0)
    assert row() == "training: step 0 of 4,000, compiling"
    folder.train(1600)
    errors = "validation MAE 12.3 meV, 45.6 meV/Å"
    assert row() == f"training: step 1,600 of 4,000, about 20 min left; {errors}"
    assert row("config.yaml") == row()
    folder.train(1600, age=7200)
    assert re.match(r"training: step 1,600 of 4,000, no news for 2 h", row())


def test_resumed_job_does_not_show_the_progress_of_the_one_before(folder):
    folder.start()
    folder.train(1600, saved=1000, **DEAD)
    folder.begin(TRAIN)
    assert row() == "training: starting"
    folder.train(1000, start=1000)
    assert row() == "training: step 1,000 of 4,000, compiling"


def test_killed_run_is_stopped_at_its_checkpoint_for_as_long_as_that_exists(folder):
    folder.start(**DEAD)
    folder.train(1600, saved=1000, **DEAD)
    assert row() == "stopped: killed; step 1,000 of 4,000 is saved"
    assert "the workflow is not running" in shown()
    shutil.rmtree(TRAIN.path(layout.RUN) / "checkpoints")
    assert row() == "stopped: killed; no checkpoint is saved"


def test_process_that_awaits_its_parent_is_dead(folder):
    folder.start()
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as child:
        born = psutil.Process(child.pid).create_time() - psutil.boot_time() * psutil.LINUX
        folder.train(1600, pid=child.pid, born=born)
        assert row().startswith("training")
        child.kill()
        while psutil.Process(child.pid).status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.01)
        assert row().startswith("stopped")


@pytest.mark.parametrize(("signal_name", "word"), [("URG", "out of time"), ("INT", "interrupted")])
def test_run_that_saved_on_a_signal_has_not_failed(folder, signal_name, word):
    folder.start(**DEAD)
    said = f"error: small/seed-0: stopped by SIG{signal_name} at step 1600, which is saved.\n"
    folder.train(1600, saved=1600, log=said, **DEAD)
    assert row() == f"stopped: {word}; step 1,600 of 4,000 is saved"


def test_job_on_another_node_lives_while_its_pulse_is_recent(folder):
    folder.start(**ELSEWHERE)
    folder.train(1600, **ELSEWHERE)
    assert row().startswith("training") and "on node7" in shown()
    folder.train(1600, age=SILENCE_SECONDS + 1, **ELSEWHERE)
    assert row().startswith("stopped")


@pytest.mark.parametrize(
    ("state", "age", "expected"),
    [
        ("RUNNING|None", 300, "training: step 1,600"),
        ("TIMEOUT|TimeLimit", 0, "stopped: out of time; step 1,000 of 4,000 is saved"),
        ("OUT_OF_MEMORY|None", 0, "stopped: out of memory"),
        ("PENDING|BeginTime", 0, "waiting: in the SLURM queue (job 12, pending: BeginTime); step"),
    ],
)
def test_slurm_knows_better_than_a_pulse(folder, state, age, expected):
    folder.start(**DEAD)
    folder.submit(TRAIN, "12")
    folder.train(1600, saved=1000, age=age, slurm_id="12", **ELSEWHERE)
    folder.queue("a greeting", f"12|{state}|{job_name()}")
    assert row().startswith(expected)


def test_run_between_two_turns_on_slurm_is_not_stopped(folder):
    folder.start(**DEAD)
    put(ORDER)
    folder.submit(TRAIN, "12")
    folder.train(1600, saved=1600, slurm_id="12", **ELSEWHERE)
    folder.queue(f"12|TIMEOUT|None|{job_name()}", f"13|PENDING|None|{controller_name()}")
    assert row().startswith("waiting: for the workflow to take it up again (out of time); step")


def test_allocation_that_outlasts_a_job_does_not_keep_it_alive(folder):
    folder.start(**DEAD)
    folder.train(1600, age=300, slurm_id="12", **ELSEWHERE)
    folder.queue("12|RUNNING|None|interactive")
    assert row().startswith("stopped")


def test_submitted_work_waits_for_the_controller_and_then_in_the_queue(folder):
    folder.start(**DEAD)
    put(ORDER)
    turns = [f"{n}|PENDING|{why}|{controller_name()}" for n, why in [(10, "Dep"), (9, "Priority")]]
    folder.queue(*turns)
    assert row() == "waiting: for the controller, in the SLURM queue"
    assert "controller job 9, pending: Priority" in shown()
    folder.submit(DECODE, "11")
    folder.queue(*turns, f"11|PENDING|Resources|{job_name()}")
    assert row().endswith("`decode toy source`, in the SLURM queue (job 11, pending: Resources)")
    (folder / "bin/squeue").unlink()
    assert row().endswith("in the SLURM queue (job 11)") and "warning: `squeue`" in shown()
    folder.queue()
    assert row() == "waiting: to be started"


def test_job_that_was_cancelled_in_the_queue_has_not_failed(folder):
    folder.start(**DEAD)
    folder.prepare(TRAIN)
    put(TRAIN.log)
    assert row().startswith("failed: did not start")
    put(CANCELLED)
    assert row() == "stopped: cancelled; no checkpoint is saved"


def test_evaluation_follows_training(folder):
    folder.start()
    folder.prepare(EVALUATE)
    assert row() == "waiting: for its turn; trained, but not evaluated"
    folder.begin(EVALUATE, **ELSEWHERE)
    assert row() == f"evaluating: process {os.getpid()} on node7"
    folder.begin(EVALUATE, "error: the disk is full.\n", **DEAD)
    assert row() == "failed: in evaluation: the disk is full."


@pytest.mark.parametrize(
    ("more", "expected"),
    [
        ({"validation": 0.2, "hot": 0.4, "test": 0.3}, "test MAE 300.0 meV; hot MAE 400.0 meV"),
        ({"validation": 0.2}, "validation MAE 200.0 meV"),
        ({}, "nothing is held out; train MAE 100.0 meV"),
    ],
)
def test_finished_run_shows_its_error_on_held_out_data(folder, more, expected):
    folder.start(**DEAD)
    folder.complete(train=0.1, **more)
    shutil.rmtree("results/datasets")
    assert row() == f"done: {expected}"
    folder.finish(Job("report"))
    assert shown().endswith("1 done. The report is results/report.html\n")


def test_changed_settings_and_data_outdate_a_run_and_threads_do_not(folder):
    folder.start(**DEAD)
    folder.complete(test=0.3)
    folder.training["threads"] = 1
    folder.write_config()
    assert row("config.yaml").startswith("done")
    write_molecules(folder / "data" / "a.xyz", 4)
    assert row("config.yaml").startswith("outdated: trained on other data")
    folder.model["depth"], folder.training["learning_rate"] = 2, 0.123
    folder.write_config()
    assert row("config.yaml") == "outdated: trained with other model.depth, training.learning_rate"
    assert row().startswith("done")
    folder.start()
    assert row().startswith("waiting")


def test_job_with_other_settings_is_not_taken_for_this_one(folder):
    folder.start()
    folder.train(1600, saved=1000)
    folder.training["steps"] = 5
    folder.write_config()
    assert row("config.yaml") == "outdated: a job with other data or settings is running"
    assert "a workflow with other data or settings is running" in shown("config.yaml")
    folder.train(1600, saved=1000, log=f"error: {NOT_FINITE}\n", **DEAD)
    folder.start()
    assert row() == "waiting: for its turn"


def test_failure_shows_its_cause_until_the_next_start(folder):
    folder.start(**DEAD)
    folder.train(7, log=f"error: {NOT_FINITE}\n", age=60, **DEAD)
    assert row() == f"failed: {NOT_FINITE}"
    folder.start(age=0)
    assert row() == "waiting: for its turn"


def test_crash_is_a_failure(folder):
    folder.start(**DEAD)
    folder.train(7, log="Fatal Python error: Segmentation fault\n\nThread 0x1:\n", **DEAD)
    assert row().startswith("failed: crashed (Segmentation fault)")


def test_failed_data_job_fails_its_runs_in_one_plain_line(folder):
    folder.start(**DEAD)
    folder.begin(DECODE, "error: a.xyz: no energy. Keys found: \x1b[2Je.\nChoose one.\n", **DEAD)
    assert (
        row() == "failed: in `decode toy source`: a.xyz: no energy. Keys found: [2Je. Choose one."
    )


def test_each_seed_has_its_own_state(folder):
    folder.extra = {"runs": {"small": {"dataset": "toy", "seeds": [0, 1, 10]}}}
    folder.start()
    folder.train(1600)
    folder.begin(Job("train", ("small", "10")), f"error: {NOT_FINITE}\n", **DEAD)
    states = [row(seed=seed).partition(":")[0] for seed in (0, 1, 10)]
    assert states == ["training", "waiting", "failed"]
    assert shown().endswith("1 training, 1 waiting, 1 failed.\n")


def test_run_waits_for_the_one_that_it_starts_from_and_is_outdated_with_it(folder):
    base = {"dataset": "toy", "training": {"steps": 10}}
    judged = {"dataset": "toy", "start_from": "small", "training": {"steps": 0}}
    folder.extra = {"runs": {"small": base, "judged": judged}}
    folder.start()
    folder.train(1600)
    assert row(run="judged") == "waiting: for small, seed 0 (training), which it starts from"
    folder.train(7, log=f"error: {NOT_FINITE}\n", **DEAD)
    assert row(run="judged") == "waiting: for small, seed 0 (failed), which it starts from"
    folder.finish(TRAIN)
    folder.begin(copying := Job("train", ("judged", "0")))
    assert row(run="judged").startswith("evaluating")
    folder.begin(copying, "finished\n", **DEAD)
    folder.complete(test=0.3)
    base["training"]["steps"] = 11
    folder.write_config()
    assert row("config.yaml", run="judged") == "outdated: the run that it starts from has changed"


def test_each_point_of_a_sweep_has_a_row(folder):
    folder.extra = {"runs": {"small": {"dataset": "toy", "train_size": {"sweep": [2, 3]}}}}
    folder.start()
    two, three = folder.plan.run_jobs("train")
    folder.prepare(two)
    assert row(run=two.values[0]) == "waiting: for its turn"
    assert row(run=three.values[0]) == "waiting: for `subset toy 3`"


def test_next_controller_keeps_the_start_of_the_submission(folder, monkeypatch):
    monkeypatch.setattr(Pulse, "keep", lambda *_: None)
    folder.start()
    first = marks.Start.read()
    for name, value in Starter.CONTROLLER.variables.items():
        monkeypatch.setenv(name, value)
    marks.mark_start(first.plan_file, [Path("copy.yaml")])
    assert marks.Start.read() == first


@pytest.mark.parametrize("content", ["", "{", "[]", '{"key": 1}'])
def test_damaged_marks_cost_only_detail(folder, content):
    folder.start()
    folder.train(1600)
    put(marks.bulletin_file(TRAIN, folder.plan.key(TRAIN)), content)
    assert row() == "training: starting"
    for path in (marks.pulse_file(TRAIN), marks.WORKFLOW_PULSE, marks.START):
        put(path, content)
        row("config.yaml")


def test_status_writes_nothing_and_takes_no_lock(folder, monkeypatch):
    def files():
        return {p: p.stat().st_mtime_ns for p in (folder.folder, *folder.folder.rglob("*"))}

    folder.start()
    folder.train(1600)
    (STATE / "digests.json").unlink(missing_ok=True)
    monkeypatch.setattr("potflow.pipeline.digests._SETTLED_SECONDS", -1e9)
    for name in ("flock", "lockf"):
        monkeypatch.delattr(fcntl, name)
    before = files()
    assert shown() == shown("config.yaml")
    assert files() == before


def test_status_imports_nothing_heavy(folder):
    folder.start()
    folder.train(1600)
    code = (
        "import sys; from potflow.cli import main; "
        "main(['status', 'config.yaml'], standalone_mode=False); "
        "print(*{'tensorflow', 'pandas', 'matplotlib'} & {*sys.modules}, end='.')"
    )
    _, text = folder.call([sys.executable, "-c", code])
    assert text.endswith("1 training.\n."), text


def test_pace_is_this_jobs_own_and_leaves_out_compiling(tmp_path, monkeypatch):
    monkeypatch.setattr(bulletin, "_place", (tmp_path / "progress.json", "me"))
    state = RunState(step=100, compiling_steps=1, seconds={"computing": 900.0, "compiling": 5.0})
    with bulletin.posted(state, 400, tmp_path):
        state.seconds |= {"computing": 908.0, "compiling": 65.0, "validating": 2.0}
        state.step, state.compiling_steps = 121, 2
    posted = Bulletin.read(tmp_path / "progress.json")
    assert (posted.start, posted.step, posted.seconds_per_step) == (100, 121, 0.5)


def test_full_disk_costs_no_work_and_leaves_no_older_pulse(tmp_path, monkeypatch):
    def full(path, *_, **__):
        path.touch()
        raise OSError(28, "No space left on device")

    put(tmp_path / "pulse.json", "older")
    monkeypatch.setattr(Path, "write_text", full)
    monkeypatch.setattr(bulletin, "_place", (tmp_path / "progress.json", "me"))
    Pulse.own("key").keep(tmp_path / "pulse.json")
    with bulletin.posted(RunState(), 10, tmp_path):
        pass
    assert not [*tmp_path.iterdir()]


def test_pulse_beats_until_its_process_exits(tmp_path):
    code = (
        "from potflow.pipeline.status import pulse; pulse._BEAT_SECONDS = 0.01; "
        "pulse.Pulse.own('key').keep(pulse.Path('pulse.json')); "
        "print(flush=True); input()"
    )
    path, pipes = tmp_path / "pulse.json", {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", code], cwd=tmp_path, **pipes) as child:
        child.stdout.readline()
        os.utime(path, (1, 1))
        until(lambda: Pulse.read(path).is_recent, child)
        assert Pulse.read(path).is_alive()
        child.communicate(b"\n")
    assert Pulse.read(path).model_copy(update=ELSEWHERE).is_alive() is False


def test_durations_are_rounded_without_a_sixtieth_minute():
    seconds = [0.1, 89, 90, 3599, 7260, 180_000]
    expected = ["1 s", "89 s", "2 min", "1 h 0 min", "2 h 1 min", "2 days 2 h"]
    assert [*map(duration, seconds)] == expected


def until(condition, process):
    deadline = time.monotonic() + 600
    while not condition():
        assert process.poll() is None and time.monotonic() < deadline
        time.sleep(0.2)


# A user's network, whose module holds the trainer after each checkpoint while a file exists.
HELD = """
import os, time
from potflow.models.pinet import PiNet
from potflow.training.keeper import Keeper

def save(self, plain=Keeper.save):
    plain(self)
    while os.path.exists("hold"):
        time.sleep(0.1)

Keeper.save = save

class Held(PiNet):
    pass
"""


@pytest.mark.slow
def test_real_run_is_watched_killed_and_ended(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("SLURM_JOB_ID", raising=False)
    project = Project(tmp_path)
    put(project / "held.py", HELD)
    put(project / "hold")
    project.model["name"] = "held:Held"
    project.training |= {"steps": 6, "checkpoint_steps": 3, "threads": 1, "debug": {"eager": True}}
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL, "env": ENVIRONMENT}
    with subprocess.Popen(project.command(), start_new_session=True, **quiet) as snakemake:
        try:
            until(marks.START.exists, snakemake)
            until(lambda: any(tmp_path.glob("results/runs/*/*/checkpoints/*/step-*")), snakemake)
            until(lambda: "step 3 of" in row(), snakemake)
            assert re.fullmatch(r"training: step 3 of 6, about .* left; validation MAE .*", row())
            assert shown().startswith(f"config.yaml: running as process {snakemake.pid} on")
            trainer = Pulse.read(marks.pulse_file(TRAIN))
        finally:
            with suppress(ProcessLookupError):
                os.killpg(snakemake.pid, signal.SIGKILL)
    while trainer.is_alive():
        time.sleep(0.05)
    assert row() == "stopped: killed; step 3 of 6 is saved"

    project.training["steps"] = 7
    project.run("--dry-run")
    assert row() == "stopped: killed; step 3 of 6 is saved"
    assert row("config.yaml") == "waiting: to be started"

    project.training["steps"] = 6
    (project / "hold").unlink()
    project.run("--until", "evaluate")
    error = project.json(EVALUATE.path(layout.METRICS))["test"]["energy_mae"]
    assert row() == row("config.yaml") == f"done: test MAE {1000 * error:.1f} meV"


def test_wheel_and_citation_name_the_licence(tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(build, cwd=CLONE, check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        about = f"potflow-{__version__}.dist-info"
        assert wheel.read(f"{about}/licenses/LICENSE") == (CLONE / "LICENSE").read_bytes()
    citation = yaml.safe_load((CLONE / "CITATION.cff").read_bytes())
    licence = tomllib.loads((CLONE / "pyproject.toml").read_text())["project"]["license"]
    assert (citation["license"], citation["version"]) == (licence, __version__)
