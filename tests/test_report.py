"""The report, as a real browser shows it."""

import json
import os
import re
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest

from potflow.data.dress import describe_residuals
from potflow.results.report import DatasetResult, RunResult, write_report, write_summary

BROWSER = shutil.which("chromium") or shutil.which("chromium-browser")
PROBE = """<script>onload = () => { document.body.textContent = JSON.stringify({
    text: document.body.innerText,
    widths: [...document.images].map(image => image.naturalWidth),
    overflow: document.documentElement.scrollWidth - innerWidth}) }</script>"""


def run_result(parts, name="base"):
    errors = {"energy_mae": 0.0434, "energy_rmse": 0.1, "energy_per_atom_mae": 0.002}
    metrics = {"structures": 1200, "dress_only_energy_mae": 0.876, **errors}
    provenance = {
        "best_step": None,
        "parameters": 12112,
        "seconds": {"computing": 2.0},
        "hardware": [{"cpu": "some", "threads": 2}],
        "config": {"runs": {name: {"model": {"name": "pinet"}, "training": {"steps": 2}}}},
    }
    history = pd.DataFrame({"step": [1, 2], "train_loss": [2.0, 1.0]})
    parity = {part: np.array([[0.1, 0.2], [1.0, 0.9]]) for part in parts}
    return RunResult(name, 0, "toy", dict.fromkeys(parts, metrics), provenance, history, parity)


def page_for(runs, folder, warnings=()):
    counts = dict.fromkeys(["read", "structures", "atoms"], 9)
    counts |= dict.fromkeys(["excluded", "periodic", "with_forces", "with_stress"], 0)
    dress = {
        "energies": {"H": -13.605693},
        "transferable": True,
        "residuals": describe_residuals(np.array([-1.0, 0.0, 1.0])),
    }
    dataset = DatasetResult("toy", {"source": counts | {"elements": ["H"]}}, {"train": 9}, dress)
    write_report(folder / "report.html", runs, [dataset], warnings)
    return (folder / "report.html").read_text()


@pytest.mark.skipif(not BROWSER, reason="needs chromium on PATH")
def test_browser_shows_errors_plots_dress_and_warnings_in_a_narrow_window(tmp_path):
    page = page_for([run_result(["train", "test"])], tmp_path, ["<b>odd</b>.xyz: not read"])
    (tmp_path / "probed.html").write_text(page.replace("</head>", PROBE + "</head>"))
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking"
    flags += " disable-component-update disable-sync window-size=500,900 dump-dom"
    flags += " no-sandbox" if os.geteuid() == 0 else ""
    command = [BROWSER, *(f"--{flag}" for flag in flags.split()), f"--user-data-dir={tmp_path}/b"]
    dom = subprocess.run(
        [*command, (tmp_path / "probed.html").as_uri()], capture_output=True, text=True, timeout=120
    ).stdout
    shown = json.loads(re.search(r"<body>(.*)</body>", dom, re.DOTALL)[1])
    assert "43.4 meV (1.00 kcal/mol) on the 1,200 structures of test" in shown["text"]
    assert "The dress alone gives 876 meV" in shown["text"]
    assert "-13.605693\t-0.50000000" in shown["text"]
    assert "warning: &lt;b&gt;odd&lt;/b&gt;.xyz: not read" in shown["text"]
    assert len(shown["widths"]) == 3 and all(shown["widths"])
    assert shown["overflow"] <= 0


def test_page_needs_no_other_file(tmp_path):
    page = page_for([run_result(["train", "test"])], tmp_path)
    assert {link[:5] for link in re.findall(r'(?:src|href)="([^"]*)', page)} == {"data:"}


def test_error_without_a_test_part_is_not_passed_off_as_one(tmp_path):
    assert "no independent test" in page_for([run_result(["train", "validation"])], tmp_path)
    assert "no independent test" not in page_for([run_result(["train", "far"])], tmp_path)


def test_summary_has_a_row_for_each_run_and_part(tmp_path):
    runs = [run_result(["train", "test"]), run_result(["train"], name="other")]
    write_summary(tmp_path / "summary.csv", runs)
    table = pd.read_csv(tmp_path / "summary.csv")
    rows = table[["run", "part"]].to_numpy().tolist()
    assert rows == [["base", "train"], ["base", "test"], ["other", "train"]]
    assert set(table["energy_mae"]) == {0.0434}
