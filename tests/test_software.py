"""What Snakemake issues under each `--sdm`. Stand-ins record it, and run it with this Python."""

import sys
import threading
from itertools import pairwise
from pathlib import Path
from types import SimpleNamespace

import pytest
from snakemake.settings.types import DeploymentMethod, DeploymentSettings

from fake_apptainer import APPTAINER, issued
from fake_cuda import install_cuda
from potflow.config_file import check_config
from potflow.errors import PotflowError
from potflow.pipeline.environments import asks_for_gpu, sole_builder
from potflow.pipeline.planning import make_plan
from potflow.pipeline.software import Software
from project import CLONE, ENVIRONMENT, Project, write_molecules

CONDA = f"""#!/bin/bash
case $1 in
    info) echo '{{"conda_prefix": "'"${{0%/bin/conda}}"'", "platform": "linux-64"}}' ;;
    config) echo '{{"get": {{"channel_priority": "strict"}}}}' ;;
    env) mkdir -p "${{@: -1}}/bin"; python="${{@: -1}}/bin/python"
        echo 'echo "$0 $PYTHONNOUSERSITE" >> issued; exec {sys.executable} "$@"' > "$python"
        chmod +x "$python" ;;
    *) echo conda 26.7.3 ;;
esac
"""
ACTIVATE = 'export CONDA_PREFIX=$1 PATH="$PATH:$1/bin"'
# `login-only` loads once, as does a module that the compute nodes lack.
MODULE = f"""() {{
    case "$*" in
        purge) ;;
        "load gcc tf/2.21") PATH={Path(sys.executable).parent}:$PATH; echo "$*" >> issued ;;
        "load login-only") PATH={Path(sys.executable).parent}:$PATH; mkdir loaded ;;
        *) echo "unknown module: $2" >&2; return 1 ;;
    esac
}}"""


@pytest.fixture
def project(tmp_path, monkeypatch):
    (tools := tmp_path / "bin").mkdir()
    for name, text in {"apptainer": APPTAINER, "conda": CONDA, "activate": ACTIVATE}.items():
        (tools / name).write_text(text)
        (tools / name).chmod(0o755)
    variables = {
        "PATH": f"{tools}:{ENVIRONMENT['PATH']}",
        "XDG_CACHE_HOME": str(tmp_path / "cache"),
    }
    for name, value in (variables | {"BASH_FUNC_module%%": MODULE, "BASH_ENV": ""}).items():
        monkeypatch.setitem(ENVIRONMENT, name, value)
        monkeypatch.setenv(name, value)
    # Set here, so that it is put back after `Software` has set it.
    monkeypatch.setenv("PYTHONNOUSERSITE", "")
    monkeypatch.delitem(ENVIRONMENT, "SNAKEMAKE_CONDA_PREFIX", raising=False)
    project = Project(tmp_path / "my project")
    (project / "potflow.sif").mkdir()
    monkeypatch.chdir(project.folder)
    return project


def software(methods, named=None, jobs=None, given="", **training):
    config = {"datasets": {"toy": {"source": "data"}}, "software": named or {}}
    config["runs"] = {"small": {"dataset": "toy", "training": training}}
    allowed = DeploymentMethod.parse_choices_set(methods.split())
    workflow = SimpleNamespace(
        deployment_settings=DeploymentSettings(deployment_method=allowed, apptainer_args=given),
        resource_settings=SimpleNamespace(nodes=jobs),
        is_main_process=True,
        dag=SimpleNamespace(workflow=SimpleNamespace(persistence=SimpleNamespace())),
    )
    workflow.dag.workflow.persistence.container_img_path = "images"
    plan = make_plan(check_config(config, "config.yaml"))
    return Software(workflow, plan), workflow.deployment_settings


def test_container_gets_the_gpu_the_code_the_data_and_scratch(project, tmp_path, monkeypatch):
    write_molecules(tmp_path / "group data" / "a.xyz", 20)
    for name in ("scratch", "fast", "node"):
        (tmp_path / name).mkdir()
    (project / "results").symlink_to(tmp_path / "scratch")
    (project / "results/datasets").symlink_to(tmp_path / "fast")
    monkeypatch.setitem(ENVIRONMENT, "TMPDIR", str(tmp_path / "node"))
    project.dataset["source"], project.training["device"] = "../group data/*.xyz", "gpu"
    project.run("--sdm", "apptainer", "--apptainer-args=--bind /site", "--until", "decode")

    *options, image, shell, _, command = issued(project)[-1]
    assert options[:3] == ["exec", "--home", str(project.folder)] and "--nv" in options
    assert (image, shell) == ("potflow.sif", "bash") and "exec python3 -P " in command
    binds = {Path(value) for option, value in pairwise(options) if option == "--bind"}
    outside = {tmp_path / name for name in ("group data", "scratch", "fast", "node")}
    assert outside | {CLONE / "workflow/potflow", Path("/site")} <= binds
    assert tmp_path not in binds
    assert (tmp_path / "fast/toy/source/structures").is_dir()
    assert "decode" not in project.due()


@pytest.mark.parametrize("options", [[], ["--conda-create-envs-only"]], ids=["run", "prepare"])
def test_image_with_an_old_tensorflow_is_refused_before_any_job(project, options):
    (old := project / "site.sif/tensorflow-2.15.1.dist-info").mkdir(parents=True)
    (old / "METADATA").write_text("Name: tensorflow\nVersion: 2.15.1\n")
    project.extra["software"] = {"image": "site.sif"}
    text = project.refusal("--sdm", "apptainer", *options)
    assert "error: site.sif: tensorflow is 2.15.1, and potflow needs 2.21 or later" in text
    assert len(issued(project)) == 1


def test_missing_image_is_refused_with_the_command_that_builds_it(project):
    with pytest.raises(PotflowError, match=r"`apptainer build other.sif \S+/envs/potflow.def`"):
        software("apptainer", {"image": "other.sif"})


@pytest.mark.parametrize(
    ("device", "gpus", "wanted"), [("auto", None, False), ("auto", 1, True), ("cpu", 1, False)]
)
def test_nv_is_given_where_a_gpu_may_be_used(project, monkeypatch, device, gpus, wanted):
    install_cuda(monkeypatch, gpus)
    assert ("--nv" in software("apptainer", device=device)[1].apptainer_args.split()) == wanted


def test_node_does_not_repeat_the_options_that_it_is_handed(project):
    handed = software("apptainer", device="gpu")[1].apptainer_args
    assert software("apptainer", device="gpu", given=handed)[1].apptainer_args == handed


def test_run_for_several_nodes_keeps_its_container_without_slurm_and_with_a_prefix(project):
    project.training |= {"nodes": 2, "debug": {"prefix": "python3 -c 'exit(7)'"}}
    project.refusal("--sdm", "apptainer")
    words = issued(project)[-1]
    assert words[:3] == ["exec", "--home", str(project.folder)] and "train" in words
    assert words[words.index("potflow.sif") + 1 :][:3] == ["python3", "-c", "exit(7)"]


def test_of_several_methods_the_one_that_the_config_names_is_used(project):
    everything = "conda apptainer env-modules"
    assert software(everything)[0].python() == ["python", "-P"]
    chosen, _ = software(everything, {"image": "potflow.sif", "modules": "a", "python": "./py"})
    assert (chosen.image, chosen.modules, chosen.python()) == ("potflow.sif", [], ["./py", "-P"])
    assert software("", {"image": "absent.sif", "python": "./py"})[0].python()[0] == sys.executable


def test_jobs_run_with_the_modules_and_other_modules_rerun_nothing(project):
    project.extra["software"] = {"modules": ["gcc", "tf/2.21"]}
    project.run("--sdm", "env-modules", "conda", "--until", "decode")
    assert (project / "issued").read_text() == "load gcc tf/2.21\n" * 2
    project.extra["software"] = {"modules": ["tf/2.22"]}
    assert "decode" not in project.due("--sdm", "env-modules")


@pytest.mark.parametrize(
    ("name", "cause"),
    [("tensorflw", "unknown module: tensorflw"), ("login-only", "do not load on")],
)
def test_module_that_does_not_load_stops_the_job(project, name, cause):
    project.extra["software"] = {"modules": name}
    text = project.refusal("--sdm", "env-modules", "--until", "decode")
    assert any(cause in line and "echo" not in line for line in text.splitlines())
    assert not (project / "results/receipts/decode/toy/source.json").exists()


def test_modules_must_be_named_one_by_one(project):
    with pytest.raises(PotflowError, match="the config names no modules"):
        software("env-modules")
    with pytest.raises(PotflowError, match=r"software\.modules: 'gcc cuda' .* as a list"):
        software("env-modules", {"modules": "gcc cuda"})


def test_misplaced_key_is_shown_its_section():
    with pytest.raises(PotflowError, match=r"`modules` belongs under software\.$"):
        check_config({"datasets": {"toy": {"source": "data"}}, "modules": ["a"]}, "config.yaml")


def test_only_a_job_that_asks_for_a_gpu_gets_cuda_and_none_is_built_in_the_project(project):
    options = ["--list-conda-envs", "--set-resources", "train:gpu=1"]
    rows = project.run(*options, "--jobs", "4", "--cores", "2").splitlines()
    places = {Path(row.split("\t")[0]).name: row.split("\t")[-1] for row in rows if "envs/" in row}
    assert places.keys() == {"data.yaml", "train.yaml", "train-cuda.yaml"}
    shared = project.folder.parent / "cache/potflow/conda"
    assert {Path(place).resolve().parent for place in places.values()} == {shared}


def test_job_has_its_environments_python_though_a_venv_is_active(project, monkeypatch):
    monkeypatch.setitem(ENVIRONMENT, "PATH", f"{Path(sys.executable).parent}:{ENVIRONMENT['PATH']}")
    project.run("--sdm", "conda", "--conda-prefix", "mine", "--until", "decode")
    python, no_user_site = (project / "issued").read_text().rsplit(maxsplit=1)
    assert Path(python).parents[2] == project / "mine" and no_user_site == "1"
    assert "decode" not in project.due()


@pytest.mark.parametrize(
    ("device", "gpus", "jobs", "asked", "wanted"),
    [
        ("gpu", None, 8, {}, True),
        ("cpu", 1, None, {"gpu": 1}, False),
        ("auto", 1, None, {}, True),
        ("auto", 0, None, {}, False),
        ("auto", 1, 8, {}, False),
    ],
)
def test_cuda_follows_the_device_but_not_a_login_nodes_gpu(
    project, monkeypatch, device, gpus, jobs, asked, wanted
):
    install_cuda(monkeypatch, gpus)
    chosen, _ = software("conda", jobs=jobs, device=device)
    assert chosen.needs_cuda(SimpleNamespace(run="small"), asked) == wanted


def test_unwritable_place_for_environments_is_refused(project, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(project / "data/a.xyz"))
    with pytest.raises(PotflowError, match="Name another place with `--conda-prefix DIR`"):
        software("conda")


def test_gpu_is_recognised_however_it_is_asked_for():
    for asked in [{"gpu": "2"}, {"gres": "gpu:a100:1"}, {"slurm_extra": "'--gpus-per-node=1'"}]:
        assert asks_for_gpu(asked)
    assert not asks_for_gpu({"gpu": 0, "gres": "tmp:10G", "slurm_extra": "'--qos=gpu'"})


def test_second_run_waits_until_the_first_has_built_its_environments(tmp_path):
    def build():
        with sole_builder(tmp_path):
            pass

    second = threading.Thread(target=build)
    with sole_builder(tmp_path):
        second.start()
        second.join(0.2)
        assert second.is_alive()
    second.join(30)
    assert not second.is_alive()
