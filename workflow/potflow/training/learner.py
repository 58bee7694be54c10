"""The model as it is trained: its weights on the devices, the best so far, and its loss."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from potflow.data.batches import Part
from potflow.errors import PotflowError, warn
from potflow.models.folder import Description
from potflow.models.potential import Potential, Weights
from potflow.models.precision import full_precision
from potflow.models.predict import Predictor
from potflow.training import recipe
from potflow.training.arguments import Setup
from potflow.training.checkpoints import Arrays
from potflow.training.datasets import Datasets
from potflow.training.losses import Loss
from potflow.training.objective import Objective, OwnLoss
from potflow.training.replicas import Replicas
from potflow.training.step import Step
from potflow.training.team import Team
from potflow.training.validation import validate


class Learner:
    """Everything is made when it is first needed, as the training data give the dress and sizes.

    `best` has the groups `best_raw` and `best`: the weights, and their average, at the validation
    with the lowest loss. `version` rises whenever the model is replaced.
    """

    def __init__(self, setup: Setup, data: Datasets, team: Team, compiled: bool) -> None:
        self._setup, self._data, self._team, self.compiled = setup, data, team, compiled
        self.best: Arrays = {}
        self.version = 0
        self._description: Description | None = None
        self._loss: Loss | None = None
        self._loss_from: Part | None = None
        self._replicas: Replicas | None = None
        self._predictors: list[Predictor] = []
        self.has_validated = False  # with these replicas, which must compile for it first
        # The arrays, while there are no replicas to hold them.
        self._parked: Arrays = {}

    @property
    def description(self) -> Description:
        if self._description is None:
            setup, train, dress = self._setup, self._data["train"], self._data.dress()
            loss = self.loss
            assert loss is not None
            dress = dress if loss.energy_weight else dress.without_reach()
            precision = full_precision(setup.training.precision)
            scale = loss.output_scale(train, dress)
            self._description = Description(setup.model, dress, scale, precision)
        return self._description

    @property
    def loss(self) -> Loss | None:
        """New data changes which labels count, but not their sizes: losses stay comparable."""
        train, known = self._data.parts.get("train"), self._loss
        if train is not None and train is not self._loss_from:
            loss = Loss.of(train, self._setup.training)
            if known and _labels_of(known) == _labels_of(loss):
                loss = replace(loss, size=known.size, atoms=known.atoms)
            if loss != known:
                self.park()
            self._loss, self._loss_from = loss, train
        return self._loss

    def objective(self, fallback: Part | None = None) -> Objective:
        """Weights that were loaded alone have no loss, which then takes its sizes from a part."""
        if self._setup.loss_fn:
            return OwnLoss(self._setup.loss_fn)
        return self.loss or Loss.of(fallback or self._data["train"], self._setup.training)

    @property
    def replicas(self) -> Replicas:
        objective = self.objective()
        if self._replicas is None:
            start = self._parked or self._untrained()
            replicas = Replicas(self._team, lambda: self._new_step(objective))
            replicas.assign(_fitting(start, replicas))
            self._replicas, self._parked, self.has_validated = replicas, {}, False
            self._predictors = [
                Predictor(step.average, objective.needs_derivatives, self.compiled)
                for step in replicas.steps
            ]
        return self._replicas

    def validate(self, part: Part) -> dict[str, float]:
        """The scores of the averaged weights."""
        objective = self.replicas.steps[0].loss
        self.has_validated = True
        return validate(self._team, self._predictors, part, objective)

    def arrays(self) -> Arrays:
        if self._replicas:
            return self._replicas.arrays()
        self._parked = self._parked or self._untrained()
        return dict(self._parked)

    def get(self, group: str) -> Weights:
        if self._replicas:
            return self._replicas.get(group)
        return {name: np.array(own) for name, own in self.arrays()[group].items()}

    def keep_as_best(self) -> None:
        self.best = {"best_raw": self.get("weights"), "best": self.get("average")}

    def assign(self, arrays: Arrays) -> None:
        """Groups that are not given stay as they are."""
        if self._replicas:
            self._replicas.assign(arrays)
        else:
            self._parked = self.arrays() | arrays

    def replace(self, description: Description, arrays: Arrays, loss: Loss | None = None) -> None:
        """Go on with this model. Without the optimizer's state among `arrays`, it starts anew."""
        whole = "optimizer" in arrays and self._replicas is not None
        if whole and description == self._description and loss in (None, self._loss):
            self.assign(_fitting(arrays, self.replicas))  # what is compiled stays
        else:
            self._description, self._replicas, self._parked = description, None, arrays
            self._loss, self._loss_from = loss or self._loss, None
        self.version += 1

    def adopt(self, saved: Potential) -> None:
        precision = full_precision(self._setup.training.precision)
        weights = saved.copy(precision).get_weights()
        description = Description(saved.settings, saved.dress, saved.energy_scale, precision)
        self.replace(description, {"weights": weights, "average": weights})

    def new_potential(self, description: Description | None = None) -> Potential:
        """Untrained, and at the precision of a saved model."""
        settings, dress, scale, precision = description or self.description
        return recipe.untrained_potential(settings, dress, scale, self._setup.seed, precision)

    def _untrained(self) -> Arrays:
        weights = self.new_potential().get_weights()
        return {"weights": weights, "average": weights}

    def _new_step(self, objective: Objective) -> Step:
        setup = self._setup
        potential = self.new_potential(
            self.description._replace(precision=setup.training.precision)
        )
        own = setup.optimizer
        optimizer = own.copy() if own else recipe.make_optimizer(setup.training)
        frozen = setup.training.freeze
        return Step(potential, objective, optimizer, self.compiled, setup.penalty_fn, frozen)

    def park(self) -> None:
        """Keep the arrays alone, so that the step is traced anew when it is next needed."""
        if self._replicas:
            self._parked, self._replicas = self._replicas.arrays(), None


def check_weights(given: Any, expected: Weights, where: str) -> Weights:
    if not isinstance(given, Mapping):
        raise PotflowError(f"{where}: expected a dict of arrays, as `trainer.params` gives.")
    ours, theirs = _shapes(expected), _shapes(given)
    for name in sorted(ours.keys() | theirs.keys()):
        if ours.get(name) != theirs.get(name):
            raise PotflowError(
                f"{where}: `{name}` is {theirs.get(name, 'absent')} here, but "
                f"{ours.get(name, 'absent')} in the network. Give weights of the same network."
            )
    return {name: np.array(given[name], own.dtype) for name, own in expected.items()}


def _shapes(arrays: Mapping[str, Any]) -> dict[str, tuple[int, ...]]:
    return {name: tuple(np.shape(array)) for name, array in arrays.items()}


def _labels_of(loss: Loss) -> list[bool]:
    return [bool(w) for w in (loss.energy_weight, loss.forces_weight, loss.stress_weight)]


def _fitting(arrays: Arrays, replicas: Replicas) -> Arrays:
    if "optimizer" in arrays and _shapes(arrays["optimizer"]) != _shapes(replicas.get("optimizer")):
        warn("the saved state of the optimizer does not fit this one, and is left out.")
        return {group: own for group, own in arrays.items() if group != "optimizer"}
    return arrays
