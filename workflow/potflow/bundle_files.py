"""The workflow's own files, which lie at the top of a clone and inside an installed wheel."""

import shutil
from pathlib import Path
from typing import Any

from potflow.config_file import read_yaml
from potflow.errors import PotflowError

_PACKAGE = Path(__file__).resolve().parent
ROOT = _PACKAGE / "bundle" if (_PACKAGE / "bundle").is_dir() else _PACKAGE.parents[1]
SNAKEFILE = ROOT / "Snakefile"

_DEMO = ROOT / "config" / "demo.yaml"
_DEMO_DATA = "config/demo/"


def demo_config() -> dict[str, Any]:
    """The demo, with its data found from any working directory."""
    config = read_yaml(_DEMO)
    for dataset in config["datasets"].values():
        dataset["source"] = str(ROOT / dataset["source"])
    return config


def write_project(folder: Path) -> None:
    """Write a config that runs as it is, its data, and profiles. No file is replaced."""
    config = _DEMO.read_text(encoding="utf-8").replace(_DEMO_DATA, "data/")
    data = [path for path in (ROOT / _DEMO_DATA).iterdir() if path.suffix in (".bz2", ".md")]
    copies = {folder / "data" / path.name: path for path in data}
    copies |= {folder / p.relative_to(ROOT): p for p in ROOT.glob("profiles/*/*.yaml")}
    for path in [folder / "config.yaml", *copies]:
        if path.exists():
            raise PotflowError(f"{path}: exists already. Choose another folder, or move it away.")
    for target, original in copies.items():
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(original, target)
    (folder / "config.yaml").write_text(config, encoding="utf-8")
