"""The wheel, the commands, the shipped configs, and the order of imports."""

import ast
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
import yaml
from click.testing import CliRunner

from potflow.cli import main
from potflow.config_file import check_config, read_yaml
from project import CLONE, ENVIRONMENT

PACKAGE = CLONE / "workflow" / "potflow"
LAYERS = ["pipeline", "results", "training", "models", "data", "io"]


@pytest.mark.slow
@pytest.mark.beyond_ci
def test_demo_from_the_wheel_alone_beats_the_dress_threefold(tmp_path):
    def call(*command, folder=tmp_path):
        environment = ENVIRONMENT | {"PYTHONPATH": str(tmp_path / "site")}
        done = subprocess.run(
            [sys.executable, *command], cwd=folder, env=environment, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    call("-m", "hatchling", "build", "--target", "wheel", "--directory", tmp_path, folder=CLONE)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
        assert not [name for name in wheel.namelist() if "__pycache__" in name]
    for folder in ("envs", "profiles", "workflow/rules"):
        for path in (path for path in (CLONE / folder).rglob("*.*") if path.suffix != ".pyc"):
            assert (tmp_path / "site/potflow/bundle" / path.relative_to(CLONE)).exists()
    found = call("-c", "from potflow.bundle_files import SNAKEFILE; print(SNAKEFILE)")
    assert found.startswith(str(tmp_path / "site"))

    call("-m", "potflow", "init", "new")
    project = tmp_path / "new"
    call("-m", "potflow", "run", "config.yaml", "--profile", "profiles/local", folder=project)
    test = yaml.safe_load((project / "results/runs/demo/seed-0/metrics.json").read_text())["test"]
    assert test["structures"] == 400
    assert test["energy_mae"] < test["dress_only_energy_mae"] / 3

    call("-m", "potflow", "run", "config.yaml", "--report", "all.zip", folder=project)
    with zipfile.ZipFile(project / "all.zip") as report:
        held = {
            Path(name).name: report.read(name) for name in report.namelist() if "/data/" in name
        }
    for name in ("report.html", "summary.csv", "config.yaml", "runs/demo/seed-0/provenance.json"):
        assert held[Path(name).name] == (project / "results" / name).read_bytes()


def test_init_replaces_nothing(tmp_path):
    (tmp_path / "config.yaml").write_text("mine")
    result = CliRunner().invoke(main, ["init", str(tmp_path)])
    assert result.exit_code == 1 and "config.yaml: exists already" in result.stderr
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_run_names_a_config_that_is_not_there(tmp_path):
    result = CliRunner().invoke(main, ["run", str(tmp_path / "absent.yaml")])
    assert result.exit_code == 1 and "absent.yaml: No such file" in result.stderr


@pytest.mark.parametrize("path", sorted(CLONE.glob("config/*.yaml")), ids=lambda path: path.name)
def test_shipped_config_is_valid_and_checks_what_it_downloads(path):
    for dataset in check_config(read_yaml(path), path.name).datasets.values():
        for source in dataset.source + dataset.exclude:
            assert source.sha256 or not source.urls


def test_imports_point_one_way():
    for rank, layer in enumerate(LAYERS):
        for path in (PACKAGE / layer).rglob("*.py"):
            nodes = ast.walk(ast.parse(path.read_text()))
            for module in (node.module for node in nodes if isinstance(node, ast.ImportFrom)):
                assert module.split(".")[:2] not in [["potflow", up] for up in LAYERS[:rank]], path


def test_only_training_and_evaluation_import_tensorflow():
    light = ["cli", "pipeline.flow", "pipeline.stages.data", "pipeline.stages.report"]
    imports = "".join(f"import potflow.{module}; " for module in light)
    code = f"{imports}import sys; sys.exit('tensorflow' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
