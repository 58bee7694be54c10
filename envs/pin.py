"""Writes the rest of this folder from requirements.lock. `make lock` runs it; it needs uv."""

import subprocess
import sys
import tempfile
from pathlib import Path

from potflow.bundle_files import job_requirements

HERE = Path(__file__).resolve().parent
PYTHON, PIP = "3.11.17", "26.2.1"
MINOR = PYTHON.rpartition(".")[0]
TRAINING_ONLY = ("keras", "tensorboard", "tensorflow")

WRITTEN = "Written by `make lock`, with the versions of requirements.lock."
ENVIRONMENT = """\
# {purpose}
# {written}
channels:
  - conda-forge
dependencies:
  - python={python}
  - pip={pip}
  - pip:
{pins}
"""
DEFINITION = """\
# The image for `--sdm apptainer`. It holds what potflow's jobs import, and not potflow itself.
# {written}
#
#   apptainer build potflow.sif potflow.def
#   apptainer build --build-arg cuda=no potflow.sif potflow.def    # smaller, for CPUs alone

Bootstrap: docker
From: python:{minor}-slim-bookworm

%arguments
    cuda=yes

%environment
    # Apptainer passes the host's variables in, and these would bring the host's packages.
    unset PYTHONPATH PYTHONHOME
    export PYTHONNOUSERSITE=1

%post
    set -eu
    # Wheels alone, as the image has no compiler.
    add() {{ python3 -m pip install --quiet --no-cache-dir --no-deps --only-binary :all: "$@"; }}
    add \\
{pins}
    if [ "{{{{ cuda }}}}" != no ]; then
        add \\
{cuda}
    fi
    python3 -m pip check
    python3 -c "import tensorflow"
"""


def resolve(wanted: list[str]) -> list[str]:
    """`wanted` and all that it needs, as name==version."""
    with tempfile.TemporaryDirectory() as folder:
        # uv keeps the versions that its output has already.
        output = Path(folder, "pins.txt")
        output.write_text((HERE / "cuda.lock").read_text())
        command = ["uv", "pip", "compile", "-", "--quiet", "--no-annotate", "--no-header"]
        command += ["--python-version", MINOR, "--python-platform", "x86_64-manylinux_2_28"]
        command += ["--constraint", str(HERE.parent / "requirements.lock"), "-o", str(output)]
        if subprocess.run(command, input="\n".join(wanted), text=True).returncode:
            sys.exit("error: uv could not resolve the pins, for the reason above.")
        return output.read_text().split()


def main() -> None:
    wanted = job_requirements()
    light = resolve([str(package) for package in wanted if package.name not in TRAINING_ONLY])
    cpu = resolve([str(package) for package in wanted])
    both = resolve([*cpu, "tensorflow[and-cuda]"])
    cuda = [pin for pin in both if pin not in cpu]
    for name, purpose, pins in [
        ("data", "Every rule but train and evaluate.", light),
        ("train", "Train and evaluate, on CPUs.", cpu),
        ("train-cuda", "Train and evaluate, in jobs that ask for a GPU.", both),
    ]:
        listed = "\n".join(f"      - {pin}" for pin in pins)
        text = ENVIRONMENT.format(
            purpose=purpose, written=WRITTEN, python=PYTHON, pip=PIP, pins=listed
        )
        (HERE / f"{name}.yaml").write_text(text)
    header = "# What `make install CUDA=1` adds to requirements.lock. Written by `make lock`."
    (HERE / "cuda.lock").write_text("\n".join([header, *cuda, ""]))
    text = DEFINITION.format(
        written=WRITTEN, minor=MINOR, pins=_words(cpu, 8), cuda=_words(cuda, 12)
    )
    (HERE / "potflow.def").write_text(text)


def _words(pins: list[str], indent: int) -> str:
    return " \\\n".join(" " * indent + pin for pin in pins)


if __name__ == "__main__":
    main()
