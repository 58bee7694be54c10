"""One device, two logical ones, and two real processes on loopback."""

import json
import os
import socket
import subprocess
import sys
from contextlib import ExitStack, chdir, contextmanager
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import potflow
import worker
from potflow import PotflowError
from potflow.data.batches import Part
from potflow.data.cache import Cache
from potflow.data.shares import room_for, shares_of
from potflow.training.checkpoints import read_checkpoint
from potflow.training.cluster import Cluster, find_cluster
from project import CLONE, ENVIRONMENT, Project
from trainers import flat, saved_steps

HEADS = {"cluster": {"worker": ["b:1", "c:1"], "chief": ["a:1"]}}


def tf_configs(count):
    with ExitStack() as open_sockets:
        taken = [open_sockets.enter_context(socket.socket()) for _ in range(count)]
        for own in taken:
            own.bind(("127.0.0.1", 0))
        addresses = [f"127.0.0.1:{own.getsockname()[1]}" for own in taken]
    tasks = [{"type": "worker", "index": n} for n in range(count)]
    return [json.dumps({"cluster": {"worker": addresses}, "task": task}) for task in tasks]


@contextmanager
def started(command, folders, configs):
    """Each process writes all its output to a file beside its folder."""
    with ExitStack() as running:
        processes = []
        for number, (folder, config) in enumerate(zip(folders, configs, strict=False)):
            folder.mkdir(exist_ok=True)
            output = folder.parent / f"output-{number}"
            process = subprocess.Popen(
                [sys.executable, *command],
                cwd=folder,
                env=ENVIRONMENT | {"TF_CONFIG": config},
                stdout=running.enter_context(output.open("w")),
                stderr=subprocess.STDOUT,
            )
            running.callback(process.wait)
            running.callback(process.kill)
            processes.append(SimpleNamespace(process=process, folder=folder, output=output))
        yield processes


def ended(own, status=0):
    assert own.process.wait(timeout=600) == status, own.output.read_text()
    lines = own.output.read_text().splitlines()
    own.told = dict(json.loads(line[7:]) for line in lines if line.startswith("report "))
    return own


def gradient_in(path):
    slots = list(read_checkpoint(path).arrays["optimizer"].values())[2:]
    return np.concatenate([slot.ravel() for slot in slots]).astype(float) / worker.RATE


@pytest.fixture(scope="module")
def one(tmp_path_factory):
    with chdir(folder := tmp_path_factory.mktemp("one")):
        trainer, optimizer = worker.new_trainer(batch_size=6)
        trainer.set_batches_per_epoch(1)
        trainer.train(epochs=1)
        trainer.save_trainer("gradient.npz")
        optimizer.learning_rate = 0.01
        trainer.set_batches_per_epoch(None)
        trainer.train(steps=2)
        trainer.save_trainer("halfway.npz")
        trainer.train(epochs=3)
    return SimpleNamespace(folder=folder, trainer=trainer, halfway=folder / "halfway.npz")


@pytest.fixture(scope="module")
def two_devices(one, tmp_path_factory):
    folder = tmp_path_factory.mktemp("devices") / "own"
    with started([worker.__file__, "on_two_devices", one.halfway], [folder], [""]) as (own,):
        return ended(own)


@pytest.fixture(scope="module")
def two_processes(one, tmp_path_factory):
    parent = tmp_path_factory.mktemp("processes")
    command = [worker.__file__, "in_two_processes", one.halfway]
    with started(command, [parent / "chief", parent / "other"], tf_configs(2)) as (chief, other):
        chief.other = ended(other, status=-9)
        return ended(chief)


@pytest.fixture(params=["two_devices", "two_processes"])
def several(request):
    return request.getfixturevalue(request.param)


@pytest.mark.slow
def test_gradient_and_metrics_are_those_of_one_device(one, several):
    expected, found = (gradient_in(own.folder / "gradient.npz") for own in (one, several))
    error = np.linalg.norm(found - expected) / np.linalg.norm(expected)
    row, ours = one.trainer.history[0], several.told["row"]
    apart = max(abs(ours[name] / row[name] - 1) for name in row.keys() - {"seconds"})
    print(f"gradient: {error:.1e} relative; metrics: {apart:.1e}")
    assert error < 1e-5 and apart < 1e-6
    assert "validation_forces_mae" in row


@pytest.mark.slow
def test_run_goes_on_with_another_number_of_devices(one, several):
    start = flat(read_checkpoint(one.halfway).arrays["weights"])
    expected, found = flat(one.trainer.params) - start, several.told["weights"] - start
    assert np.linalg.norm(found - expected) < 1e-3 * np.linalg.norm(expected)


@pytest.mark.slow
def test_replicas_are_on_their_own_devices_compiled_and_bit_identical(two_devices, two_processes):
    assert two_devices.told["devices"] == ["CPU:0", "CPU:1"]
    assert all(two_devices.told["compiled"])
    assert two_devices.told["replicas"] == [two_devices.told["weights"]] * 2
    assert two_processes.told["weights"] == two_processes.other.told["weights"]


@pytest.mark.slow
def test_device_without_a_structure_adds_nothing(two_devices):
    before, after, row = two_devices.told["alone"]
    assert row["train_loss"] == pytest.approx(before["loss"] + before["penalty"], rel=1e-5)
    assert row["validation_loss"] == pytest.approx(after["loss"], rel=1e-5)


@pytest.mark.slow
def test_two_devices_step_as_one_does_in_other_precisions(tmp_path):
    with started([worker.__file__, "in_other_precisions"], [tmp_path / "own"], [""]) as (own,):
        apart = ended(own).told
    assert apart["float64"] < 1e-12 and apart["mixed_float16"] < 1e-2


@pytest.mark.slow
def test_only_the_chief_writes(two_processes):
    written = {path.name for path in two_processes.folder.rglob("*")}
    assert {"log", "tensorboard", "checkpoints", "gradient.npz", "weights.npz"} <= written
    assert not list(two_processes.other.folder.iterdir())
    assert "steps/s" not in two_processes.other.output.read_text()


@pytest.mark.slow
def test_signal_to_one_worker_stops_all_at_one_saved_step(two_processes, one):
    assert "stopped by a signal to another worker at step 12," in two_processes.told["signal"]
    assert "stopped by SIGTERM at step 12," in two_processes.other.told["signal"]
    assert saved_steps(two_processes.folder)[-1] == 12
    one.trainer.restore(two_processes.folder / "run/checkpoints")
    one.trainer.train(steps=13)
    assert one.trainer.step == 13


@pytest.mark.slow
def test_workers_with_different_data_are_refused(two_processes):
    for own in (two_processes, two_processes.other):
        assert "the workers differ in their data" in own.told["different"]


@pytest.mark.slow
def test_worker_that_dies_ends_the_others_with_an_error(two_processes):
    assert "another worker has ended" in two_processes.told["dead"]


@pytest.mark.slow
def test_worker_that_sticks_ends_the_others_with_an_error(tmp_path):
    folders = [tmp_path / "chief", tmp_path / "other"]
    with started([worker.__file__, "stuck"], folders, tf_configs(2)) as (chief, _):
        assert "another worker gave no answer in 3 s" in ended(chief).told["stuck"]


@pytest.mark.parametrize("rank", [0, 1])
def test_worker_that_never_starts_ends_the_other_with_an_error(monkeypatch, rank):
    monkeypatch.setenv("TF_CONFIG", tf_configs(2)[rank])
    absent = find_cluster().addresses[1 - rank]
    with pytest.raises(PotflowError, match=f": {absent}.* did not start within 0.3 s"):
        potflow.Trainer(worker_timeout=0.3)


@pytest.mark.slow
def test_workflows_training_job_runs_as_two_processes_in_one_folder(tmp_path):
    project = Project(tmp_path / "project")
    project.training["steps"] = 20
    project.model |= {f"{name}_nodes": [4] for name in ("pp", "pi", "ii", "out")}
    project.run("--until", "cache", "dress")
    (plan,) = project.folder.glob(".snakemake/potflow/plan-*.json")
    launcher = CLONE / "workflow/potflow/pipeline/launch.py"
    command = ["-P", launcher, plan, "train", "small", "0", "--threads", "1", "--log", "train.log"]
    with started(command, [project.folder] * 2, tf_configs(2)) as processes:
        chief, other = (ended(own).output.read_text() for own in processes)
    assert "step 20/20" in chief and "step 20/20" not in other
    outcome = project.json("results/receipts/train/small/0.json")["outcome"]
    assert outcome["hardware"][0]["processes"] == 2
    assert len(pd.read_csv(project / "results/runs/small/seed-0/history.csv")) == 20


@pytest.mark.parametrize("devices", [2, 3, 20])
def test_shares_hold_each_structure_once_and_about_equal_work(devices):
    part = Part(Cache.of(worker.mixed_data(), 4.0), np.arange(14))
    shares = shares_of(part, part.rows, devices, room_for(part, [part.rows], devices, 1))
    assert sorted(np.concatenate([rows for rows, _ in shares])) == list(part.rows)
    pairs = [part.cache.pairs[rows].sum() for rows, _ in shares]
    assert np.ptp(pairs) <= part.pairs.max()
    assert all(own <= shape.pairs for own, (_, shape) in zip(pairs, shares, strict=True))


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({}, Cluster()),
        ({"cluster": {"worker": ["a:1"]}, "task": {"type": "worker", "index": 0}}, Cluster()),
        (HEADS | {"task": {"type": "worker", "index": 0}}, Cluster(("a:1", "b:1", "c:1"), 1)),
        (HEADS | {"task": {"type": "chief", "index": 0}}, Cluster(("a:1", "b:1", "c:1"), 0)),
        (HEADS | {"task": {"type": "worker", "index": 2}}, "has no worker 2"),
        (HEADS, "'task' is missing"),
        ({"cluster": {"ps": ["a:1"]}, "task": {}}, "no use for `ps`"),
        ({"cluster": {"worker": ["a"]}, "task": {}}, "not `host:port`"),
        ([], "TF_CONFIG: "),
    ],
)
def test_tf_config_is_read_or_refused(monkeypatch, given, expected):
    monkeypatch.setitem(os.environ, "TF_CONFIG", json.dumps(given))
    if isinstance(expected, Cluster):
        assert find_cluster() == expected
    else:
        with pytest.raises(PotflowError, match=expected):
            find_cluster()
