"""A working directory with made-up molecules, and real Snakemake to run in it."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import ase.io
import numpy as np
import yaml
from ase import Atoms
from ase.calculators.singlepoint import SinglePointCalculator

from loopback import PROXY_VARIABLES

CLONE = Path(__file__).parents[1]
ENVIRONMENT = {k: v for k, v in os.environ.items() if k not in PROXY_VARIABLES}
ATOM_ENERGIES = {"H": -13.6, "C": -1030.0, "O": -2042.0, "N": -1484.0}

DATA_JOBS = {"decode", "split", "dress", "cache"}
RUN_JOBS = {"train", "evaluate", "report"}


def write_molecules(path, count, seed=0, elements="HCO"):
    """Chains of atoms whose energy is a sum over atoms and a repulsion between pairs."""
    random = np.random.default_rng(seed)
    frames = []
    for _ in range(count):
        symbols = random.choice(list(elements), random.integers(3, 7)).tolist()
        positions = random.normal(0, 0.15, (len(symbols), 3))
        positions[:, 0] += 1.3 * np.arange(len(symbols))
        atoms = Atoms(symbols, positions.round(6))
        distances = atoms.get_all_distances()[np.triu_indices(len(atoms), 1)]
        energy = sum(map(ATOM_ENERGIES.get, symbols)) + (20 * np.exp(-2 * distances)).sum()
        atoms.calc = SinglePointCalculator(atoms, energy=energy)
        frames.append(atoms)
    path.parent.mkdir(parents=True, exist_ok=True)
    ase.io.write(path, frames, format="extxyz")


class Project:
    def __init__(self, folder):
        self.folder = folder
        self.dataset = {"source": "data", "split": {"train": 0.8, "validation": 0.1, "test": 0.1}}
        self.model = {"name": "pinet", "depth": 1}
        self.training = {"steps": 40, "batch_size": 16, "optimizer": "adam", "threads": 2}
        self.extra = {}
        if not (folder / "data").exists():
            write_molecules(folder / "data" / "a.xyz", 100)

    def __truediv__(self, name):
        return self.folder / name

    def copy_to(self, folder):
        shutil.copytree(self.folder, folder)
        return Project(folder)

    def write_config(self):
        run = {"dataset": "toy", "model": self.model, "training": self.training}
        config = {"datasets": {"toy": self.dataset}, "runs": {"small": run}} | self.extra
        (self / "config.yaml").write_text(yaml.safe_dump(config))

    def command(self, *options):
        self.write_config()
        return [sys.executable, "-m", "potflow", "run", "config.yaml", *options]

    def call(self, command):
        """The exit status, and all that reached the terminal."""
        done = subprocess.run(
            command,
            cwd=self.folder,
            env=ENVIRONMENT,
            text=True,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
        return done.returncode, done.stdout

    def run(self, *options):
        status, text = self.call(self.command(*options))
        assert status == 0, text
        return text

    def refusal(self, *options):
        status, text = self.call(self.command(*options))
        assert status != 0, text
        assert "Traceback" not in text, text
        return text

    def due(self, *options):
        """The rules that a run would start."""
        return rules_in(self.run("--dry-run", *options))

    def json(self, name):
        return json.loads((self / name).read_text())


def rules_in(text):
    return set(re.findall(r"^(?:local)?rule (\w+):", text, re.MULTILINE)) - {"all"}
