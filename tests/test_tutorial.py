"""The tutorial's code, run as it is written."""

import re
from pathlib import Path

import numpy as np
import pytest

import potflow

DOCS = Path(__file__).parents[1] / "docs"


@pytest.mark.slow
def test_tutorial_learns_forces_and_trains_nothing_when_run_again(tmp_path, monkeypatch):
    text = (DOCS / "tutorial.md").read_text(encoding="utf-8")
    blocks, first, second = re.findall(r"```python\n(.*?)```", text, re.DOTALL), {}, {}
    monkeypatch.chdir(tmp_path)
    exec("\n".join(blocks), first)
    zero = np.mean([np.abs(atoms.get_forces()).mean() for atoms in first["frames"]])
    assert first["scores"]["forces_mae"] < zero / 4
    assert len(set(first["expansions"])) == 25

    exec("\n".join(blocks[:-1]), second)
    assert second["expansions"] == first["expansions"]
    assert second["trainer"].history == first["trainer"].history


def test_every_public_name_of_the_trainer_is_documented():
    text = (DOCS / "trainer.md").read_text(encoding="utf-8")
    names = [name for name in vars(potflow.Trainer) if not name.startswith("_")]
    assert [name for name in names if not re.search(rf"[`.]{name}\b", text)] == []
