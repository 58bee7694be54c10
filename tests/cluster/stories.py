"""What users do on the cluster. All stories run at once, as each spends much of its time waiting.

Each takes a new project, and returns what its tests need beside the project's files.
"""

import hashlib

from site_project import PROFILE, PROMPTLY, end_in, slurm

from loopback import Loopback

# These begin at the source. The others begin with a cache.
FROM_THE_SOURCE = ("shipped", "submitted")
# Seconds before its limit at which a job of 20 minutes or more is due its warning.
_WARNED = 120


def local(project):
    project.training["nodes"] = 2
    return project.run("--profile", "profiles/local", "--cores=1")


def shipped(project):
    return project.run(*PROFILE)


def interrupted(project):
    """The Snakemake is killed, and then the job is warned of its limit, and pre-empted."""
    (project / "hold").touch()
    options = *PROFILE, *PROMPTLY, "--retries=0", "--set-resources"
    options += "train:slurm_partition=spare", "train:runtime=90"
    with project.running(*options):
        first = project.training_job(1)
    assert f"SLURM job {first} of an earlier run still works" in project.refusal()
    with project.running(*options) as run:
        project.wait_for(lambda: "following SLURM job" in (project / "terminal").read_text())
        end_in(first, _WARNED)
        project.training_job(2)
        urgent = "--partition=urgent", "--exclusive", "--chdir=/", "--output=/dev/null"
        slurm("sbatch", *urgent, "--wrap=true")
        project.wait_for(lambda: len(project.jobs("train")) == 3 or run.poll() is not None)
        (project / "hold").unlink()
        project.wait_for(lambda: run.poll() is not None)
    text = (project / "terminal").read_text()
    assert run.returncode == 0, text
    return text


def two_nodes(project):
    project.training["nodes"] = 2
    (project / "hold").touch()
    options = *PROFILE, *PROMPTLY, "--retries=0", "--set-resources", "train:runtime=30"
    with project.running(*options) as run:
        end_in(project.training_job(1), _WARNED)
        project.wait_for(lambda: len(project.jobs("train")) == 2 or run.poll() is not None)
        (project / "hold").unlink()
        project.wait_for(lambda: run.poll() is not None)
    text = (project / "terminal").read_text()
    assert run.returncode == 0, text
    return text


def gpus(project):
    """The GPUs and the image are made up, so each trainer refuses once it has started."""
    (project / "potflow.sif").mkdir()
    project.uncomment("slurm-apptainer", gpu_partition="gpu", gpu_model="fake")
    wanted = {"pair": {"devices": 2}, "wide": {"devices": 2, "nodes": 2}}
    project.extra["runs"] = {
        name: {"dataset": "toy", "training": project.training | own | {"device": "gpu"}}
        for name, own in wanted.items()
    }
    return project.refusal("--profile", "profiles/slurm-apptainer", *PROMPTLY)


def hungry(project):
    """With plain Snakemake, and a GPU line that is not for this run."""
    project.uncomment(gpu=1)
    project.training["device"] = "cpu"
    (project / "doomed").touch()
    return project.snakemake(*PROFILE, *PROMPTLY, "--retries=1")


def submitted(project):
    """The controller and the training both hit their time limits."""
    data, seen = (project / "data/a.xyz").read_bytes(), {}
    (project / "hold").touch()
    with Loopback() as server:
        sha256 = hashlib.sha256(data).hexdigest()
        project.dataset["source"] = {"urls": [server.serve("/a.xyz", data)], "sha256": sha256}
        status, seen["said"] = project.potflow("submit", "config.yaml", *PROMPTLY, "--retries=0")
    assert status == 0, seen["said"]
    seen["left behind"] = project.processes_outside_slurm()
    seen["second"] = project.potflow("submit", "config.yaml")
    (project / "config.yaml").write_text("datasets: half-way through an edit")
    first = project.training_job(1)
    end_in(project.live("controller")[0], 1)
    end_in(first, 1)
    project.wait_for(lambda: len(project.jobs("train")) == 2 or not project.live())
    (project / "hold").unlink()
    project.wait_for(lambda: not project.live())
    return seen


def cancelled(project):
    (project / "hold").touch()
    status, text = project.potflow("submit", "config.yaml", *PROMPTLY)
    assert status == 0, text
    project.training_job(1)
    return {"run": project.refusal(), "cancel": project.potflow("cancel"), "live": project.live()}


def study(project):
    """A sweep of which one size fails, and a run that evaluates the other's model."""
    quick = {"model": project.model, "training": project.training}
    project.extra["runs"] = {
        "small": {"dataset": "toy", "train_size": {"sweep": [20, 1000]}} | quick,
        "as-is": {"dataset": "toy", "start_from": "small+train_size-20", "training": {"steps": 0}},
    }
    return project.refusal(*PROFILE, *PROMPTLY, "--retries=0")


def misdirected(project):
    project.uncomment(slurm_partition="absent")
    return project.refusal(*PROFILE, *PROMPTLY), project.potflow("submit", "config.yaml")


# The longest first.
STORIES = (
    submitted,
    interrupted,
    two_nodes,
    shipped,
    study,
    cancelled,
    local,
    gpus,
    hungry,
    misdirected,
)
