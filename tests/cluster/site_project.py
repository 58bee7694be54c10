"""A project on the test cluster, and what SLURM says of its jobs."""

import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import yaml

from potflow.bundle_files import write_project
from project import CLONE, ENVIRONMENT, Project

# No test waits this long unless it fails.
PATIENCE = 900
GIVEN_UP = threading.Event()
PROFILE = ("--profile", "profiles/slurm")
PROMPTLY = ("--slurm-init-seconds-before-status-checks=1",)
RUN = "results/runs/small/seed-0"


def slurm(*command):
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()


class SiteProject(Project):
    """As `potflow init` leaves it, with a smaller job. `like` lends its data, already cached."""

    def __init__(self, folder, like=None):
        write_project(folder)
        for path in (folder / "data").iterdir():
            path.unlink()
        (folder / "data").rmdir()
        super().__init__(folder)
        prefix = shlex.join([sys.executable, "-P", str(Path(__file__).with_name("handle.py"))])
        # Few steps, or rounding would carry one node's model away from that of two.
        self.training |= {"steps": 30, "threads": 1, "checkpoint_steps": 1}
        self.training["debug"] = {"prefix": prefix}
        if like:
            shutil.copytree(like / "results", self / "results")

    def potflow(self, *words):
        self.write_config()
        return self.call([sys.executable, "-m", "potflow", *words])

    def snakemake(self, *options):
        self.write_config()
        files = ["--snakefile", CLONE / "Snakefile", "--configfile", "config.yaml"]
        return self.call([sys.executable, "-m", "snakemake", *files, *options])

    def uncomment(self, profile="slurm", **values):
        """Edit the profile's marked lines, as its reader is told to."""
        path = self / f"profiles/{profile}/config.yaml"
        text = path.read_text()
        for name, value in values.items():
            text, found = re.subn(rf"# {name}: \S+", f"{name}: {value}", text, count=1)
            assert found, name
        assert yaml.safe_load(text)["default-resources"] == values
        path.write_text(text)

    @contextmanager
    def running(self, *options):
        """`potflow run` in the background. All that it says is added to the file `terminal`."""
        with (self / "terminal").open("a") as terminal:
            streams = {"stdout": terminal, "stderr": terminal, "start_new_session": True}
            process = subprocess.Popen(
                self.command(*options), cwd=self.folder, env=ENVIRONMENT, **streams
            )
        try:
            yield process
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()

    def jobs(self, rule=None):
        """SLURM's description of each job that was submitted from here, oldest first."""
        lines = slurm("scontrol", "--oneliner", "show", "job").splitlines()
        every = [dict(re.findall(r"(\S+?)=(\S*)", line)) for line in lines]
        own = [job for job in every if job.get("WorkDir") == str(self.folder)]
        for job in own:
            job["rule"] = job.get("Comment", "rule_controller").split("_")[1]
        return sorted((j for j in own if rule in (None, j["rule"])), key=lambda j: int(j["JobId"]))

    def live(self, rule=None):
        states = ("PENDING", "RUNNING", "COMPLETING")
        return [job["JobId"] for job in self.jobs(rule) if job["JobState"] in states]

    def trainers(self):
        """The job, the node and the GPUs of each training process that started."""
        path = self / "trainers.jsonl"
        return [*map(json.loads, path.read_text().splitlines())] if path.exists() else []

    def step(self):
        paths = self.folder.glob(f"{RUN}/checkpoints/*/step-*.npz")
        return max((int(path.stem.removeprefix("step-")) for path in paths), default=0)

    def training_job(self, number):
        """The id of this attempt, counted from 1, once it has saved a checkpoint of its own."""
        self.wait_for(lambda: len(self.jobs("train")) >= number)
        job = self.jobs("train")[number - 1]["JobId"]
        self.wait_for((self / f"resting-{job}").exists)
        return job

    def processes_outside_slurm(self):
        def is_one(process):
            with suppress(psutil.Error):
                line = [process, *process.parents()] if process.cwd() == str(self.folder) else []
                return bool(line) and not any("slurm" in one.name() for one in line)

        return [process for process in psutil.process_iter() if is_one(process)]

    def stop(self):
        """End the commands that an unfinished story started here."""
        for process in psutil.Process().children(recursive=True):
            with suppress(psutil.Error):
                if process.cwd() == str(self.folder):
                    process.kill()

    def wait_for(self, condition):
        deadline = time.monotonic() + PATIENCE
        while not condition():
            paths = [self / "terminal", self / "logs/controller.log"]
            said = "".join(path.read_text() for path in paths if path.exists())
            assert "\nerror: " not in said, said
            assert time.monotonic() < deadline and not GIVEN_UP.wait(1), said

    def predictions(self):
        return (self / RUN / "predictions.csv").read_text()


def end_in(job, seconds):
    """Bring the time limit forward. SLURM looks at limits twice a minute."""
    slurm("scontrol", "update", f"JobId={job}", f"EndTime=now+{seconds}")
