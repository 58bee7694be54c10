"""The script that every rule runs.

It loads the package that it lies in, so an environment needs only potflow's dependencies, and
a job never runs another version than the workflow does. Worker processes run it too, on import.
"""

import importlib.util
import sys
from pathlib import Path

if "potflow" not in sys.modules:
    # Not through sys.path: the folder above may be another Python's site-packages.
    spec = importlib.util.spec_from_file_location(
        "potflow", Path(__file__).resolve().parents[1] / "__init__.py"
    )
    assert spec and spec.loader
    sys.modules["potflow"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules["potflow"])

if __name__ == "__main__":
    from potflow.pipeline.runner import main

    sys.exit(main())
