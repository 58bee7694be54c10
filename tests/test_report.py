"""What the report and summary.csv say, for results that are made by hand."""

import html
import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from potflow.config_file import check_config
from potflow.data.dress import Dress, describe_residuals
from potflow.files import write_json
from potflow.pipeline import closing, layout
from potflow.pipeline.layout import Job
from potflow.pipeline.planning import make_plan
from potflow.results.committee import judge
from potflow.results.report.page import write_report
from potflow.results.study import DatasetResult, RunResult
from potflow.results.summary import write_summary
from project import write_molecules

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
SOFTWARE = dict.fromkeys(["potflow", "python", "tensorflow", "keras", "numpy", "ase"], "1.0")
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
        "software": SOFTWARE,
        "slurm_jobs": ["71", "72"],
        "evaluation": {"software": SOFTWARE, "hardware": {}, "slurm_job": "73"},
        "config": {
            "datasets": {"toy": {"split": {"seed": 0}}},
            "runs": {name: {"model": {"name": "pinet"}, "training": {"steps": 2}}},
        },
    }
    history = pd.DataFrame({"step": [1, 2], "train_loss": [2.0, 1.0]})
    pairs = np.array([[0.1, 0.2], [1.0, 0.9], [0.5, 0.5]])
    points = dict.fromkeys(labels, dict.fromkeys(parts, pairs))
    metrics, breakdown = ({part: dict(own) for part in parts} for own in (metrics, breakdown))
    return RunResult(name, 0, "toy", metrics, provenance, history, lambda: points, breakdown)


def simulated(name, seed, error, size=1200, structures=40, sweep=None, rows=20):
    """A seed of a run on 21 atoms, whose errors are about `error` eV/Å, and more on some atoms."""
    parts = ["train", "validation", "test"]
    result = run_result(parts, name, labels=["energy", "forces"])
    truth, own = np.random.default_rng(0), np.random.default_rng([seed, size, int(1e6 * error)])
    points = {"forces": {}, "energy": {}}
    for part, scale in zip(parts, (0.5 * error, error, 1.05 * error), strict=True):
        for label, shape in ("forces", (21 * structures, 3)), ("energy", (structures, 1)):
            labels, hardness = truth.normal(size=shape), truth.lognormal(0, 0.6, (shape[0], 1))
            errors = scale * hardness * own.normal(size=shape)
            points[label][part] = np.stack([labels, labels + errors], -1).reshape(-1, 2)
            result.metrics[part][f"{label}_mae"] = float(np.abs(errors).mean())
        result.metrics[part]["structures"] = size if part == "train" else structures
    steps = 500 * np.arange(1, rows + 1)
    curve = error * (steps / steps[-1]) ** -0.7 * own.lognormal(0, 0.05, rows)
    history = {"step": steps, "seconds": steps / 50, "train_loss": curve / 2}
    history |= {f"validation_{key}": curve for key in ("loss", "energy_mae", "forces_mae")}
    result.provenance["seconds"] = {"compiling": 9.0 + seed, "computing": steps[-1] / 50}
    return replace(
        result,
        seed=seed,
        history=pd.DataFrame(history),
        read_points=lambda: points,
        sweep=sweep and "scan",
        swept=sweep or {},
    )


def page_for(runs, folder, warnings=(), dress=DRESS, residuals=(-1, 0, 1), isolated=(), missing=()):
    counts = dict.fromkeys(["read", "structures", "atoms", "with_energy"], 9)
    counts |= dict.fromkeys(["excluded", "periodic", "with_forces", "with_stress"], 0)
    counts |= {"unconverged": 4321, "skipped": 8765, "formats": {"extxyz": 9}}
    counts["keys"] = [{"label": "energy", "key": "TotEnergy", "unit": "Ry", "structures": 9}]
    counts["isolated_atoms"] = {symbol: [("a.xyz@0", -1.0)] for symbol in isolated}
    dress = dress.to_json() | {"residuals": describe_residuals(np.array(residuals, float))}
    split = {"parts": {"train": 1200}, "filtered": {"max_force": 2}}
    dataset = DatasetResult("toy", {"source": counts | {"elements": ["H"]}}, split, dress)
    write_report(folder / "report.html", runs, [dataset], warnings, missing)
    return (folder / "report.html").read_text()


def text_of(page):
    page = re.sub(
        r"<(style|script|svg)\b.*?</\1>|</?(data|span)\b[^>]*>", "", page, flags=re.DOTALL
    )
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", page)).split())


@pytest.mark.parametrize(
    ("label", "headline", "heading"),
    [
        (
            "energy",
            "Energy 43.4 meV 2.00 meV/atom. The dress alone gives 876 meV.",
            "Energy errors",
        ),
        ("forces", "Forces 17.1 meV/Å Predicting zero gives 903 meV/Å.", "Force errors"),
        ("stress", "Stress 6.24 meV/Å³ 1.00 GPa.", "Stress errors"),
    ],
)
def test_page_speaks_only_of_the_labels_that_exist(tmp_path, label, headline, heading):
    text = text_of(page_for([run_result(["test"], labels=[label])], tmp_path))
    assert f"Mean absolute error on the 1,200 structures of test . {headline}" in text
    assert re.findall(r"(?:Energy|Force|Stress) errors", text) == [heading]


def test_page_says_how_many_structures_each_error_is_over(tmp_path):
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
def test_page_says_where_the_dress_came_from(tmp_path, changes, residuals, note):
    page = page_for([], tmp_path, dress=replace(DRESS, **changes), residuals=residuals)
    assert text_of(re.search(r"<h3>Dress.*?</small>", page, re.DOTALL)[0]).endswith(note)


def test_page_accounts_for_isolated_atoms(tmp_path):
    assert "isolated" not in page_for([], tmp_path)
    text = text_of(page_for([], tmp_path, isolated=["H", "O"]))
    assert "isolated atoms of H, O in source are in no part" in text


def test_page_says_how_the_source_was_read_and_what_was_dropped(tmp_path):
    text = text_of(page_for([], tmp_path))
    for told in ("4,321", "8,765", "energy from TotEnergy in Ry", "max_force dropped 2 structures"):
        assert told in text


def test_page_names_the_slurm_jobs_that_trained_and_evaluated(tmp_path):
    text = text_of(page_for([run_result(["test"])], tmp_path))
    assert "SLURM jobs 71, 72" in text and "SLURM job 73" in text


def test_page_needs_no_other_file(tmp_path):
    page = page_for([run_result(["train", "test"])], tmp_path)
    assert {link[:5] for link in re.findall(r'(?:src|href)="([^#"][^"]*)', page)} == {"data:"}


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


def scored(name, seed, validation, test, **counts):
    result = run_result(["train", "validation", "test"], name, labels=["forces"])
    result.metrics["validation"] |= {"forces_mae": validation, **counts}
    result.metrics["test"]["forces_mae"] = test
    return replace(result, seed=seed)


def test_best_run_is_chosen_by_validation_and_has_its_spread_over_seeds(tmp_path):
    results = [scored("lucky", seed, 0.05, 0.001) for seed in range(3)]
    results += [scored("sound", seed, 0.02, test) for seed, test in enumerate([0.02, 0.03, 0.04])]
    results += [scored("partial", 0, 0.001, 0.001, structures=5)]
    text = text_of(page_for(results, tmp_path))
    assert "sound is the best of 3 runs" in text
    assert "Forces 30.0 ± 10.0 meV/Å" in text
    assert re.findall(r"(\d) (\w+) 1,200 \d ", text.partition("Ranking on")[2])[:3] == [
        ("1", "sound"),
        ("2", "lucky"),
        ("3", "partial"),
    ]
    assert "may be as good" not in text


def test_slope_against_size_is_that_of_the_power_law(tmp_path):
    results = [simulated(f"n{n}", 0, 0.1, n, sweep={"train_size": n}) for n in (10, 100, 1000)]
    for result in results:
        size = result.swept["train_size"]
        result.metrics["test"] |= {"forces_mae": size**-0.5, "energy_mae": 3 / size}
    assert "slope is −0.50 in forces and −1.00 in energy" in text_of(page_for(results, tmp_path))


def test_committee_has_the_error_of_its_mean_and_a_spread_for_each_atom():
    widths = np.repeat(np.arange(1.0, 7.0), 3)
    # About a mean that is off by twice their spread.
    members = [
        {"forces": {"test": np.stack([-widths, -widths + (2 + sign) * widths], -1)}}
        for sign in (-1, 1)
    ]
    (verdict,) = judge(members)
    assert verdict.spreads == pytest.approx([1, 2, 3, 4, 5, 6])
    assert (verdict.mae, verdict.error_over_spread, verdict.correlation) == pytest.approx((7, 2, 1))


def test_summary_has_the_swept_values_as_text(tmp_path):
    swept = {"start_from": "=1+1", "model.pp_nodes": [8, 4], "train_size": 20}
    write_summary(tmp_path / "summary.csv", [simulated("a", 0, 0.1, sweep=swept)])
    row = pd.read_csv(tmp_path / "summary.csv").iloc[0]
    assert row[["sweep", *swept]].tolist() == ["scan", "'=1+1", "[8, 4]", 20]


def test_report_that_fails_ends_with_its_cause_and_no_traceback(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    write_molecules(tmp_path / "d.xyz", 3)
    plan = make_plan(check_config({"datasets": {"d": {"source": "d.xyz"}}}, "c.yaml"))
    for job in plan.history_of(report := Job("report")):
        write_json(job.receipt, {"key": plan.key(job)})  # with no outcome, which the report needs
    write_json(Job("evaluate", ("d", "0")).path(layout.METRICS), {})
    report.log.parent.mkdir()
    report.log.write_text("error: report: unexpected KeyError.")
    closing.say_failures(plan, since=0)
    assert capsys.readouterr().err == "error: report: unexpected KeyError.\n"
