"""The workflow's own files, which lie at the top of a clone and inside an installed wheel."""

import shutil
import tomllib
from importlib import metadata
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement

from potflow.config_file import read_yaml
from potflow.errors import PotflowError

PACKAGE = Path(__file__).resolve().parent
ROOT = PACKAGE / "bundle" if (PACKAGE / "bundle").is_dir() else PACKAGE.parents[1]
SNAKEFILE = ROOT / "Snakefile"
DEFINITION = ROOT / "envs" / "potflow.def"

_DEMO = ROOT / "config" / "demo.yaml"
_DEMO_DATA = "config/demo/"
# The command line and Snakemake use these, and no job does.
_NOT_FOR_JOBS = ("click", "packaging", "snakemake")


def requirements() -> list[Requirement]:
    # A clone need not be installed, and its own list is the newer.
    if (project := ROOT / "pyproject.toml").exists():
        texts = tomllib.loads(project.read_text(encoding="utf-8"))["project"]["dependencies"]
    else:
        texts = metadata.requires("potflow") or []
    return [wanted for wanted in map(Requirement, texts) if not wanted.marker]


def job_requirements() -> list[Requirement]:
    """What an environment, an image or a site's modules must hold."""
    return [wanted for wanted in requirements() if not wanted.name.startswith(_NOT_FOR_JOBS)]


def demo_config() -> dict[str, Any]:
    """The demo, with its data found from any working directory."""
    config = read_yaml(_DEMO)
    for dataset in config["datasets"].values():
        dataset["source"] = str(ROOT / dataset["source"])
    return config


def write_project(folder: Path) -> None:
    """Write a config that runs as it is, its data, profiles and the image's definition.

    No file is replaced.
    """
    config = _DEMO.read_text(encoding="utf-8").replace(_DEMO_DATA, "data/")
    data = [path for path in (ROOT / _DEMO_DATA).iterdir() if path.suffix in (".bz2", ".md")]
    copies = {folder / "data" / path.name: path for path in data}
    as_they_lie = [*ROOT.glob("profiles/*/*.yaml"), DEFINITION]
    copies |= {folder / path.relative_to(ROOT): path for path in as_they_lie}
    for path in [folder / "config.yaml", *copies]:
        if path.exists():
            raise PotflowError(f"{path}: exists already. Choose another folder, or move it away.")
    for target, original in copies.items():
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(original, target)
    (folder / "config.yaml").write_text(config, encoding="utf-8")
