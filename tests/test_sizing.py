"""Each job asks for what fits its input. The figures to fit are those of docs/benchmarks.md."""

import re

import pytest

from potflow.config import Config
from potflow.files import write_json
from potflow.pipeline import sizing
from potflow.pipeline.layout import Job
from potflow.pipeline.plan import Collection, InputFile, Plan
from project import CLONE, Project

DECODE, CACHE = Job("decode", ("d", "source")), Job("cache", ("d", "source", "4.0"))
TRAIN, EVALUATE = Job("train", ("r", "0")), Job("evaluate", ("r", "0"))


@pytest.fixture
def plan_of(tmp_path, monkeypatch):
    """A plan for `scale` times QM9, once that is decoded and cached."""
    monkeypatch.chdir(tmp_path)

    def made(scale=1.0, forces=False, **run):
        run["model"] = {"name": "pinet"} | run.get("model", {})
        run["training"] = {"steps": 10_000, "batch_size": 100} | run.get("training", {})
        with (tmp_path / "source").open("wb") as sparse:
            sparse.truncate(int(86e6 * scale))
        file = InputFile(path="source", name="source", sha256="0", download=None)
        plan = Plan(
            config=Config(datasets={"d": {"source": "s"}}, runs={"r": {"dataset": "d", **run}}),
            collections={"d": {"source": Collection(files=[file], exclusions=[])}},
            downloads={},
            code_digests={"pinet": None},
            warnings=[],
        )
        counts = {"structures": 131e3, "atoms": 2.4e6, "pairs": 16e6, "bytes": 230e6}
        outcome = {name: int(n * scale) for name, n in counts.items()} | {"with_forces": forces}
        for job in DECODE, CACHE:
            write_json(job.receipt, {"key": plan.key(job), "outcome": outcome})
        return plan

    return made


@pytest.mark.parametrize(
    ("job", "measured"), [(DECODE, 350), (CACHE, 310), (TRAIN, 1400), (EVALUATE, 950)]
)
def test_memory_covers_what_qm9_took_without_wasting_much(plan_of, job, measured):
    assert 1.25 * measured < sizing.memory_mb(plan_of(), job, threads=2) < 2 * measured + 600


@pytest.mark.parametrize("job", [DECODE, CACHE, TRAIN, EVALUATE])
def test_memory_grows_by_400_bytes_for_each_structure(plan_of, job):
    small, large = (sizing.memory_mb(plan_of(scale), job, 2) for scale in (100, 200))
    assert 400 < (large - small) * 1e6 / 13.1e6 < 600


def test_cache_that_must_be_in_memory_is_given_room(plan_of):
    held, read = (
        sizing.memory_mb(plan_of(100, training={"in_memory": wanted}), TRAIN, 2)
        for wanted in (True, None)
    )
    assert held - read > 23_000


def test_time_covers_qm9_and_follows_the_work_up_to_a_day(plan_of):
    def minutes(**settings):
        return sizing.minutes(plan_of(**settings), TRAIN, 2)

    assert 2 * 15 < minutes() < 5 * 15
    assert minutes(forces=True) > 1.5 * minutes() < minutes(model={"depth": 12})
    assert minutes(training={"steps": 10**7}) == 24 * 60


def test_cores_follow_the_input(plan_of):
    for job in DECODE, CACHE:
        assert [sizing.useful_cores(plan_of(scale), job) for scale in (0.01, 1, 100)] == [1, 5, 8]


def test_counts_of_other_data_are_not_used(plan_of):
    plan = plan_of(100)
    plan_of(0.01)
    write_json(DECODE.receipt, {"key": "other", "outcome": {"structures": 10**9, "atoms": 10**9}})
    assert sizing.size_of(plan, DECODE).structures == pytest.approx(1310, rel=0.1)


@pytest.mark.parametrize(
    ("lines", "expected"),
    [([], {"gpu": "3"}), (["--default-resources", "gpu=2"], {"gpu": "3", "auto": "2"})],
)
def test_only_training_and_evaluation_ask_for_gpus_and_only_if_told_to(tmp_path, lines, expected):
    project = Project(tmp_path)
    runs = {"auto": {}, "cpu": {"device": "cpu"}, "gpu": {"device": "gpu", "devices": 3}}
    project.extra["runs"] = {n: {"dataset": "toy", "training": own} for n, own in runs.items()}
    text = project.run("--dry-run", "--profile", str(CLONE / "profiles/slurm"), *lines)
    found = {}
    for job in re.split(r"^(?:local)?rule ", text, flags=re.MULTILINE):
        if (gpu := re.search(r"resources: .*\bgpu=(\d+)", job)) and not job.startswith("all:"):
            found[job.partition(":")[0], re.search(r"run=(\w+)", job)[1]] = gpu[1]
    trains = {("train", run): count for run, count in expected.items()}
    assert found == trains | {("evaluate", run): "1" for run in expected}
