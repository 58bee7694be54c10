"""The manual's links lead somewhere, and its examples run as they are written."""

import re
import runpy
import subprocess
import sys
from pathlib import Path
from types import ModuleType

import ase.io
import numpy as np
import pytest
import yaml
from ase import units
from ase.build import bulk
from ase.calculators.emt import EMT

import potflow
from physics import code_in_docs, labeller
from potflow.cli import main
from potflow.config import Model
from potflow.config_file import check_config
from potflow.io.formats import registry
from potflow.networks import NETWORKS, Registered
from project import CLONE, ENVIRONMENT
from toy import molecules, random_potential

PAGES = [CLONE / "README.md", *sorted(CLONE.glob("docs/*.md")), *CLONE.glob("config/**/*.md")]
FENCED = re.compile(r"```(\w*)\n(.*?)```", re.DOTALL)


def blocks(page, language):
    found = FENCED.findall((CLONE / page).read_text(encoding="utf-8"))
    return [code for kind, code in found if kind == language]


def prose(page):
    return FENCED.sub("", page.read_text(encoding="utf-8"))


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def shortened(code, old, new):
    assert old in code
    return code.replace(old, new)


def write_copper(path, count, seed):
    frames = [bulk("Cu", cubic=True) for _ in range(count)]
    for number, atoms in enumerate(frames):
        atoms.rattle(0.1, seed=1000 * seed + number)
        atoms.calc = EMT()
        atoms.get_stress()
    ase.io.write(path, frames)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(CLONE)))
def test_links_lead_to_files_and_headings(page):
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", prose(page)):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


def test_readme_leads_to_every_page():
    text = prose(CLONE / "README.md")
    assert [page for page in CLONE.glob("docs/*.md") if f"(docs/{page.name})" not in text] == []


def test_config_page_is_what_the_schema_gives():
    generator = runpy.run_path(str(CLONE / "docs/generate_config.py"))
    written = generator["PAGE"].read_text(encoding="utf-8")
    assert written == generator["page"](), "run docs/generate_config.py"


def test_every_command_and_public_name_is_listed():
    commands, names = (prose(CLONE / "docs" / page) for page in ("workflow.md", "python.md"))
    assert [name for name in main.commands if f"`potflow {name}" not in commands] == []
    assert [name for name in dir(potflow) if f"`potflow.{name}`" not in names] == []


def test_every_config_in_the_manual_is_valid():
    checked = 0
    for page in PAGES:
        for given in map(yaml.safe_load, blocks(page, "yaml")):
            dataset, run = {"source": "frames.xyz"}, {"dataset": "mine"}
            # A fragment goes where it belongs. Any other block is of a profile.
            for owner, keys in (dataset, {"source"}), (run, {"model", "training"}):
                owner |= {key: given.pop(key) for key in keys & given.keys()}
            if given.keys() <= {"datasets", "runs", "software"}:
                whole = {"datasets": {"mine": dataset}, "runs": {"first": run}} | given
                check_config(whole, page.name)
                checked += 1
    assert checked >= 15


def test_example_of_a_new_format_reads_its_sample(tmp_path, monkeypatch):
    module = ModuleType("json_lines")
    exec(code_in_docs("architecture.md", "Adding a format"), vars(module))
    monkeypatch.setattr(registry, "FORMATS", (module, *registry.FORMATS))
    path, line = tmp_path / "run.jsonl", code_in_docs("architecture.md", "Adding a format", "json")
    path.write_text(line)
    (structure,) = potflow.read(path)
    assert structure.energy == pytest.approx(-1.17 * units.Hartree)
    assert structure.forces[0, 2] == pytest.approx(0.01 * units.Hartree / units.Bohr)
    path.write_text(line + line[:20])
    with pytest.raises(potflow.PotflowError, match="frame 1: is no whole frame"):
        list(potflow.read(path))


def test_example_of_a_new_network_gives_forces_that_turn_with_the_molecule(monkeypatch):
    _, network, entry = blocks("docs/architecture.md", "python")
    module, added = ModuleType("potflow.models.radial_net"), {}
    exec(network, vars(module))
    exec(entry, {"NETWORKS": added, "Registered": Registered})
    monkeypatch.setitem(sys.modules, module.__name__, module)
    monkeypatch.setitem(NETWORKS, "radial", added["radial"])
    (atoms,) = molecules(1)
    turned = atoms.copy()
    turned.rotate(90, "z")
    first, second = labeller(random_potential(Model(name="radial")))(atoms, turned)
    x, y, z = first.forces.T
    assert np.abs(first.forces).max() > 1e-3
    assert second.forces == pytest.approx(np.stack([-y, x, z], axis=1), abs=1e-4)


@pytest.mark.slow
def test_python_examples_train_read_and_fine_tune(tmp_path, monkeypatch, uncompiled, capsys):
    monkeypatch.chdir(tmp_path)
    write_copper("frames.xyz", 10, seed=0)
    write_copper("more.xyz", 10, seed=1)
    training, reading = blocks("docs/python.md", "python")
    exec(shortened(training, "steps=10_000", "steps=2"), {})
    rows = [line.split() for line in capsys.readouterr().out.splitlines() if "more.xyz@" in line]
    assert [float(row[2]) for row in rows] == pytest.approx([float(r[1]) for r in rows], abs=2)
    assert len(rows) == 10

    Path("runs").mkdir()
    Path("runs/a.xyz").write_text(Path("more.xyz").read_text().replace(" energy=", " dft_energy="))
    exec(reading, names := {"potflow": potflow})
    assert names["atoms"].get_potential_energy() == float(rows[-1][1])

    Path("results/runs/base/seed-0").mkdir(parents=True)
    Path("model").rename("results/runs/base/seed-0/model")
    exec(shortened(code_in_docs("studies.md", "Fine-tuning"), "steps=20", "steps=2"), {})
    assert Path("tuned/weights.npz").exists()


@pytest.mark.slow
def test_readme_takes_own_frames_to_molecular_dynamics(tmp_path):
    write_copper(tmp_path / "frames.xyz", 20, seed=0)
    (config,), (script,) = blocks("README.md", "yaml"), blocks("README.md", "python")
    assert len([line for line in script.splitlines() if line]) < 10
    (tmp_path / "config.yaml").write_text(
        shortened(config, "minutes: 5", "steps: 60, batch_size: 4")
    )
    (tmp_path / "md.py").write_text(shortened(script, "run(2000)", "run(20)"))
    for words in ["-m", "potflow", "run", "config.yaml"], ["md.py"]:
        done = subprocess.run(
            [sys.executable, *words], cwd=tmp_path, env=ENVIRONMENT, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
    frames = ase.io.read(tmp_path / "md.traj", ":")
    forces, true = frames[-1].get_forces(), EMT().get_forces(frames[-1].copy())
    assert len(frames) == 21
    assert np.abs(forces - true).mean() < np.abs(true).mean() / 2
