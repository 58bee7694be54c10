"""The project, the lock files, the conda environments and the image ask for the same versions."""

import ast
import os
import re
import subprocess
import tomllib
from importlib import metadata

import pytest
import yaml
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

import definition
from potflow.pipeline.fitness import OLDEST_PYTHON
from potflow.training import cuda
from project import CLONE

PROJECT = tomllib.loads((CLONE / "pyproject.toml").read_text())["project"]
ENVIRONMENTS = {path.stem: yaml.safe_load(path.read_text()) for path in CLONE.glob("envs/*.yaml")}
PYTHON = ENVIRONMENTS["train"]["dependencies"][0].removeprefix("python=")
MINOR = PYTHON.rpartition(".")[0]
STALE = "Run `make lock`."


def applies(wanted, extra=""):
    there = {"python_full_version": PYTHON, "python_version": MINOR, "sys_platform": "linux"}
    return not wanted.marker or wanted.marker.evaluate(there | {"extra": extra})


def versions(lines):
    pins = [Requirement(line) for line in lines if line and not line.startswith("#")]
    assert all(re.fullmatch(r"==[\w.]+", str(pin.specifier)) for pin in pins)
    return {pin.name: str(pin.specifier)[2:] for pin in pins if applies(pin)}


def locked(name):
    return versions((CLONE / name).read_text().splitlines())


def pinned(environment):
    return versions(ENVIRONMENTS[environment]["dependencies"][-1]["pip"])


def imported_from(module, seen):
    """The top-level names that a module and those it leads to import, in functions too."""
    path = CLONE.joinpath("workflow", *module.split("."))
    path = path / "__init__.py" if path.is_dir() else path.with_suffix(".py")
    if module in seen or not path.exists():
        return
    seen.add(module)
    for node in ast.walk(ast.parse(path.read_text())):
        names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
        if isinstance(node, ast.ImportFrom):
            names = [node.module, *(f"{node.module}.{alias.name}" for alias in node.names)]
        for name in names:
            yield name.partition(".")[0]
            yield from imported_from(name, seen)


def test_lock_satisfies_the_project():
    lock = locked("requirements.lock")
    for wanted in map(
        Requirement, PROJECT["dependencies"] + PROJECT["optional-dependencies"]["dev"]
    ):
        assert lock[wanted.name] in wanted.specifier, STALE


@pytest.mark.parametrize("name", sorted(ENVIRONMENTS))
def test_environment_has_the_locked_versions_and_leaves_nothing_for_pip_to_choose(name):
    pins = pinned(name)
    assert pins.items() <= (locked("requirements.lock") | locked("envs/cuda.lock")).items(), STALE
    for package in pins.keys() - locked("envs/cuda.lock").keys():
        for wanted in filter(applies, map(Requirement, metadata.requires(package) or ())):
            assert canonicalize_name(wanted.name) in pins, STALE
    assert ENVIRONMENTS[name]["channels"] == ["conda-forge"]
    assert ENVIRONMENTS[name]["dependencies"][:-1] == ENVIRONMENTS["train"]["dependencies"][:-1]


def test_cuda_pins_are_what_tensorflow_asks_for():
    pins = locked("envs/cuda.lock")
    needs = map(Requirement, metadata.requires("tensorflow"))
    extra = [wanted for wanted in needs if applies(wanted, "and-cuda") and not applies(wanted)]
    assert {wanted.name for wanted in extra} == pins.keys()
    assert all(pins[wanted.name] in wanted.specifier for wanted in extra)
    assert pinned("train-cuda") == pinned("train") | pins
    advised = Requirement(cuda.INSTALL.split("'")[1])
    assert pinned("train")["tensorflow"] in advised.specifier


@pytest.mark.parametrize(("choice", "environment"), [("yes", "train-cuda"), ("no", "train")])
def test_image_installs_what_the_environment_does(tmp_path, choice, environment):
    (tmp_path / "python3").write_text('#!/bin/sh\nprintf "%s\\n" "$@"\n')
    (tmp_path / "python3").chmod(0o755)
    path = {"PATH": f"{tmp_path}{os.pathsep}{os.defpath}"}
    words = subprocess.check_output(["sh", "-c", definition.install_steps(choice)], env=path)
    assert versions(w for w in words.decode().split() if "==" in w) == pinned(environment), STALE


def test_every_way_to_install_takes_the_same_pythons():
    allowed = SpecifierSet(PROJECT["requires-python"])
    minors = [minor for minor in range(30) if f"3.{minor}" in allowed]
    assert PYTHON in allowed and f"\nFrom: python:{MINOR}-" in definition.TEXT
    assert (3, minors[0]) == OLDEST_PYTHON
    checked = f"(3, {minors[0]}) <= sys.version_info[:2] <= (3, {minors[-1]})"
    assert checked in (CLONE / "Makefile").read_text()


def test_no_pin_holds_an_address():
    for path in [CLONE / "requirements.lock", *CLONE.glob("envs/*.*")]:
        assert "://" not in path.read_text(), path


@pytest.mark.parametrize(("name", "stages"), [("data", ["data", "report"]), ("train", ["runs"])])
def test_environment_has_every_package_that_its_jobs_import(name, stages):
    makers, seen = metadata.packages_distributions(), set()
    for module in ["runner", *(f"stages.{stage}" for stage in stages)]:
        for top in set(imported_from(f"potflow.pipeline.{module}", seen)) - {"potflow"}:
            assert set(map(canonicalize_name, makers.get(top, ()))) <= pinned(name).keys(), module
    assert ("tensorflow" in pinned(name)) == (name == "train")
