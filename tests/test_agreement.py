"""What processes must share. Here two trainers of one process stand for them."""

import json
from types import SimpleNamespace

import keras
import pytest

from potflow import PotflowError
from potflow.training.agreement import agree, terms_of
from potflow.training.pace import Goal
from trainers import TRAIN, trainer

DRESS = {"H": -13.6, "C": -1029.9, "O": -2042.6}


def terms(dress=DRESS, batches=(TRAIN[:4], TRAIN[4:]), rate=0.01, held=1):
    optimizer = keras.optimizers.SGD(0.01)
    made = trainer(data=None, dress=dress, optimizer=optimizer)
    made.set_loader(batches)
    optimizer.learning_rate = rate
    return terms_of(Goal(1), made._setup, made._data, made._learner, made._keeper, held)


def compare(own, devices=1):
    sent = []

    def team(count):
        return SimpleNamespace(
            devices=["cpu"] * count,
            from_chief=lambda content: sent.append(content) or sent[0],
            sum=lambda values: values,
        )

    agree(team(1), terms())
    agree(team(devices), own)
    return [json.loads(content) for content in sent]


@pytest.mark.parametrize(
    ("other", "devices", "named"),
    [
        ({}, 2, "number of devices"),
        ({"dress": DRESS | {"H": -13.61}}, 1, "dress"),
        ({"rate": 0.02}, 1, "learning rate"),
        ({"held": 4}, 1, "settings"),
        ({"batches": (TRAIN[:5], TRAIN[5:])}, 1, "data"),
        ({"batches": (TRAIN[:4], TRAIN[:8])}, 1, "data"),
    ],
)
def test_worker_that_differs_is_refused_with_what_differs(other, devices, named):
    with pytest.raises(PotflowError, match=f"the workers differ in their {named}[,.]"):
        compare(terms(**other), devices)


def test_last_digits_of_a_dress_may_differ():
    chiefs, ours = compare(terms(dress=DRESS | {"H": -13.6 + 1e-11}))
    assert chiefs["dress"] != ours["dress"]
