"""The report, as a real browser shows it."""

import json
import os
import re
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from potflow.data.dress import Dress, describe_residuals
from potflow.results.machine import describe_software
from potflow.results.report import DatasetResult, RunResult, write_report, write_summary

BROWSER = shutil.which("chromium") or shutil.which("chromium-browser")
PROBE = """<script>onload = () => { document.body.textContent = JSON.stringify({
    text: document.body.innerText,
    widths: [...document.images].map(image => image.naturalWidth),
    overflow: document.documentElement.scrollWidth - innerWidth}) }</script>"""


ERRORS = {
    "energy": {
        "energy_mae": 0.0434,
        "energy_rmse": 0.1,
        "energy_per_atom_mae": 0.002,
        "dress_only_energy_mae": 0.876,
    },
    "forces": {"forces_mae": 0.0171, "forces_rmse": 0.0252, "zero_forces_mae": 0.903},
    "stress": {"stress_mae": 0.00624, "stress_rmse": 0.0085, "zero_stress_mae": 0.0707},
}
DRESS = Dress([1], [-13.605693], transferable=True)
LONG_ID = f"data/{'very_' * 20}<long>.xyz@7"


def run_result(parts, name="base", labels=("energy",), **counts):
    metrics = {"structures": 1200, **counts}
    for label in labels:
        metrics |= ERRORS[label]
    columns = ["energy_per_atom_error" if label == "energy" else f"{label}_mae" for label in labels]
    breakdown = {
        "elements": {"Si": {"atoms": 1525, "forces_mae": 0.0333}} if "forces" in labels else {},
        "config_types": {"Vacancy": metrics, "": {"structures": 3}},
        "worst": {column: {LONG_ID: 0.555} for column in columns},
    }
    provenance = {
        "best_step": None,
        "parameters": 12112,
        "seconds": {"computing": 2.0},
        "hardware": [{"cpu": "some", "threads": 2}],
        "data": {"source": {"files": {LONG_ID: "a" * 64}}},
        "files": {"model/weights.npz": "b" * 64},
        "software": describe_software(),
        "slurm_jobs": ["71", "72"],
        "evaluation": {"software": describe_software(), "hardware": {}, "slurm_job": "73"},
        "config": {
            "datasets": {"toy": {"split": {"seed": 0}}},
            "runs": {name: {"model": {"name": "pinet"}, "training": {"steps": 2}}},
        },
    }
    history = pd.DataFrame({"step": [1, 2], "train_loss": [2.0, 1.0]})
    parity = dict.fromkeys(labels, dict.fromkeys(parts, np.array([[0.1, 0.2], [1.0, 0.9]])))
    metrics, breakdown = dict.fromkeys(parts, metrics), dict.fromkeys(parts, breakdown)
    return RunResult(name, 0, "toy", metrics, provenance, history, parity, breakdown)


def page_for(runs, folder, warnings=(), dress=DRESS, residuals=(-1.0, 0.0, 1.0), isolated=()):
    counts = dict.fromkeys(["read", "structures", "atoms", "with_energy"], 9)
    counts |= dict.fromkeys(["excluded", "periodic", "with_forces", "with_stress"], 0)
    counts |= {"unconverged": 4321, "skipped": 8765, "formats": {"extxyz": 9}}
    counts["keys"] = [{"label": "energy", "key": "TotEnergy", "unit": "Ry", "structures": 9}]
    counts["isolated_atoms"] = {symbol: [("a.xyz@0", -1.0)] for symbol in isolated}
    dress = dress.to_json() | {"residuals": describe_residuals(np.array(residuals))}
    split = {"parts": {"train": 9}, "filtered": {"max_force": 2}}
    dataset = DatasetResult("toy", {"source": counts | {"elements": ["H"]}}, split, dress)
    write_report(folder / "report.html", runs, [dataset], warnings)
    return (folder / "report.html").read_text()


@pytest.mark.skipif(not BROWSER, reason="needs chromium on PATH")
def test_browser_shows_errors_plots_dress_and_warnings_in_a_narrow_window(tmp_path):
    page = page_for(
        [run_result(["train", "test"], labels=ERRORS)], tmp_path, ["<b>odd</b>.xyz: not read"]
    )
    (tmp_path / "probed.html").write_text(page.replace("</head>", PROBE + "</head>"))
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking"
    flags += " disable-component-update disable-sync window-size=500,900 dump-dom"
    flags += " no-sandbox" if os.geteuid() == 0 else ""
    command = [BROWSER, *(f"--{flag}" for flag in flags.split()), f"--user-data-dir={tmp_path}/b"]
    dom = subprocess.run(
        [*command, (tmp_path / "probed.html").as_uri()], capture_output=True, text=True, timeout=120
    ).stdout
    shown = json.loads(re.search(r"<body>(.*)</body>", dom, re.DOTALL)[1])
    assert (
        "17.1 meV/Å in forces and 43.4 meV (1.00 kcal/mol) on the 1,200 structures of test"
        in shown["text"]
    )
    assert "The dress alone gives 876 meV" in shown["text"]
    assert "-13.605693\t-0.50000000" in shown["text"]
    assert "warning: &lt;b&gt;odd&lt;/b&gt;.xyz: not read" in shown["text"]
    assert "test\t1,200\t17.1\t903\t25.2" in shown["text"]
    assert "test\t1,200\t6.24\t70.7\t1.00\t8.50" in shown["text"]
    assert "Si\t1,525\t33.3" in shown["text"]
    assert "Vacancy\t1,200\t2.00\t17.1\t6.24\n(none)\t3\t–\t–\t–" in shown["text"]
    assert shown["text"].count("very_&lt;long&gt;.xyz@7\t555") == 3
    assert len(shown["widths"]) == 5 and all(shown["widths"])
    assert shown["overflow"] <= 0


def text_of(page):
    return " ".join(re.sub(r"<[^>]*>", " ", page).split())


@pytest.fixture
def no_plots(monkeypatch):
    monkeypatch.setattr("potflow.results.plots._embedded", lambda figure: "")


@pytest.mark.parametrize(
    ("label", "headline", "heading"),
    [
        ("energy", "43.4 meV (1.00 kcal/mol)", "Energy errors"),
        ("forces", "17.1 meV/Å in forces", "Force errors"),
        ("stress", "1.00 GPa in stress", "Stress errors"),
    ],
)
def test_page_speaks_only_of_the_labels_that_exist(tmp_path, no_plots, label, headline, heading):
    text = text_of(page_for([run_result(["test"], labels=[label])], tmp_path))
    assert f"mean absolute error {headline} on the 1,200 structures" in text
    assert re.findall(r"(?:Energy|Force|Stress) errors", text) == [heading]


def test_page_says_how_many_structures_each_error_is_over(tmp_path, no_plots):
    partly = run_result(["test"], labels=["energy", "forces"], structures_with_energy=700)
    text = text_of(page_for([partly, run_result(["test"], name="other")], tmp_path))
    assert "Of these, 700 are labelled with energy" in text
    for row in ("base 0 test 700 43.4", "base 0 test 1,200 17.1", "other 0 test 0 – – –"):
        assert row in text


@pytest.mark.parametrize(
    ("changes", "residuals", "note"),
    [
        ({}, [1, np.nan], "Least squares on the 1 training structures that have an energy."),
        ({"transferable": False}, [1], "hold only for compositions like theirs."),
        ({"transferable": False}, [np.nan], "the model's energies have an unknown offset."),
        ({"origin": "given"}, [np.nan], "As given in the config."),
        ({"origin": "isolated_atoms"}, [1], "The energies of isolated atoms."),
    ],
)
def test_page_says_where_the_dress_came_from(tmp_path, no_plots, changes, residuals, note):
    page = page_for([], tmp_path, dress=replace(DRESS, **changes), residuals=residuals)
    assert text_of(re.search(r"<h3>Dress.*?</small>", page, re.DOTALL)[0]).endswith(note)


def test_page_accounts_for_isolated_atoms(tmp_path, no_plots):
    assert "isolated" not in page_for([], tmp_path)
    text = text_of(page_for([], tmp_path, isolated=["H", "O"]))
    assert "isolated atoms of H, O in source are in no part" in text


def test_page_says_how_the_source_was_read_and_what_was_dropped(tmp_path, no_plots):
    text = text_of(page_for([], tmp_path))
    for told in ("4,321", "8,765", "energy from TotEnergy in Ry", "max_force dropped 2 structures"):
        assert told in text


def test_page_names_the_slurm_jobs_that_trained_and_evaluated(tmp_path, no_plots):
    text = text_of(page_for([run_result(["test"])], tmp_path))
    assert "SLURM jobs 71, 72" in text and "SLURM job 73" in text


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
