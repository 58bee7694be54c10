"""Real installs, with conda and pip. They need the network, so only `make test-conda` runs them."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from definition import install_steps
from project import CLONE, rules_in

LOADS_CUDA = "from potflow.training.cuda import load_libraries as l; print('lacks', l())"


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    if not shutil.which("conda"):
        pytest.fail("conda is not on the PATH. Install it, as from Miniforge.", pytrace=False)
    kept = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    # With SNAKEMAKE_CONDA_PREFIX set, environments are kept there from one run to the next.
    cache = tmp_path_factory.mktemp("cache")
    yield kept | {"XDG_CACHE_HOME": str(cache)}
    shutil.rmtree(cache)


@pytest.fixture
def call(environment, tmp_path):
    def run(*command, folder=tmp_path, **variables):
        done = subprocess.run(
            command,
            cwd=folder,
            env=environment | variables,
            text=True,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
        assert done.returncode == 0, done.stdout
        return done.stdout

    yield run
    # Each test leaves gigabytes.
    for venv in list(tmp_path.rglob("pyvenv.cfg")):
        shutil.rmtree(venv.parent)


@pytest.fixture
def from_clone(call):
    def snakemake(*options):
        start = [sys.executable, "-m", "snakemake", "--snakefile", CLONE / "Snakefile"]
        return call(*start, *options)

    return snakemake


def check_demo(project):
    test = json.loads((project / "results/runs/demo/seed-0/metrics.json").read_text())["test"]
    assert test["energy_mae"] < test["dress_only_energy_mae"] / 3
    assert (project / "results/report.html").exists()


def installed(call, folder, source):
    call(sys.executable, "-m", "venv", folder / "venv")
    call(folder / "venv/bin/pip", "install", "--quiet", source)
    call(folder / "venv/bin/potflow", "init", "new")
    return [folder / "venv/bin/potflow", "run", "config.yaml"]


def test_conda_takes_the_demo_to_a_report_from_a_clone(from_clone, tmp_path):
    assert from_clone("--sdm", "conda").count("Activating conda environment") == 7
    check_demo(tmp_path)
    assert not rules_in(from_clone("--dry-run"))


def test_wheel_uses_the_environments_that_another_project_built(call, from_clone, tmp_path):
    from_clone("--sdm", "conda", "--conda-create-envs-only")
    build = [sys.executable, "-m", "hatchling", "build", "--target", "wheel"]
    call(*build, "--directory", tmp_path, folder=CLONE)
    run = installed(call, tmp_path, next(tmp_path.glob("*.whl")))
    # The jobs can then have it from conda alone.
    call(tmp_path / "venv/bin/pip", "uninstall", "--yes", "tensorflow")
    shell = 'source "$(conda info --base)/bin/activate"; source ../venv/bin/activate; "$@"'
    text = call("bash", "-c", shell, "-", *run, "--sdm", "conda", folder=tmp_path / "new")
    assert "Activating conda environment" in text and "Creating conda environment" not in text
    check_demo(tmp_path / "new")


def test_install_from_a_git_url_reaches_both_reports(call, tmp_path):
    run = installed(call, tmp_path, f"git+{CLONE.as_uri()}")
    call(*run, folder=tmp_path / "new")
    check_demo(tmp_path / "new")
    call(*run, "--report", "all.html", folder=tmp_path / "new")
    assert "summary.csv" in (tmp_path / "new/all.html").read_text()


def test_cuda_environment_has_the_libraries_that_tensorflow_loads(call, from_clone, tmp_path):
    gpu = ["--sdm", "conda", "--set-resources", "train:gpu=1"]
    from_clone(*gpu, "--conda-create-envs-only")
    rows = from_clone(*gpu, "--list-conda-envs").splitlines()
    (place,) = [row.split("\t")[-1] for row in rows if "train-cuda.yaml" in row]
    python = tmp_path / place / "bin/python"
    call(python, "-m", "pip", "check")
    assert "lacks []" in call(python, "-c", LOADS_CUDA, PYTHONPATH=str(CLONE / "workflow"))


def test_install_steps_of_the_image_give_what_the_jobs_need(call, tmp_path):
    call(sys.executable, "-m", "venv", "image")
    path = f"{tmp_path / 'image/bin'}{os.pathsep}{os.environ['PATH']}"
    call("sh", "-c", install_steps(cuda="yes"), PATH=path)
    code = "import potflow.pipeline.stages.runs, potflow.pipeline.stages.report; " + LOADS_CUDA
    text = call(tmp_path / "image/bin/python", "-c", code, PYTHONPATH=str(CLONE / "workflow"))
    assert "lacks []" in text


def test_make_installs_cuda_and_keeps_it(call, tmp_path):
    call("git", "clone", "--quiet", CLONE, "clone")
    clone = Path(tmp_path, "clone")
    call("make", "install", "CUDA=1", f"PYTHON={sys.executable}", folder=clone)
    call(clone / ".venv/bin/pip", "check")
    assert "lacks []" in call(clone / ".venv/bin/python", "-c", LOADS_CUDA)
    assert "pip install" not in call("make", "--dry-run", "run", folder=clone)
