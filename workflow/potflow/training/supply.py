"""Training batches by number, from a dataset or a loader, as this process's devices need them."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from potflow.data.batches import Batch, Batcher, Part
from potflow.data.dress import Dress
from potflow.data.layouts import layout_of
from potflow.data.schedules import Shuffled
from potflow.data.shares import room_for, shares_of
from potflow.errors import PotflowError, warn
from potflow.models.precision import float_type
from potflow.structure import Structure
from potflow.training.arguments import Setup
from potflow.training.datasets import Datasets
from potflow.training.sources import ids_of, part_of, structures_in
from potflow.training.team import Team

# Far more than are ever made ahead, for each batch that a call holds.
_REMEMBERED = 16


class Supply:
    """`steps` is the length of the run, which says how many shapes are worth compiling."""

    def __init__(self, data: Datasets, setup: Setup, dress: Dress, team: Team, steps: int) -> None:
        self._setup, self._dress, self._team = setup, dress, team
        self._train, self._loader = data["train"], data.loader
        self._batcher = self._batcher_for(self._train)
        self._loaded_ids: dict[int, list[str]] = {}
        layout = layout_of(setup.model.name)
        if self._loader:
            self._room = room_for(self._train, self._loader.first_pass, team.size, steps, layout)
        else:
            batch_size = data.batch_size
            if batch_size < team.size and not setup.training.batch_size:
                warn(
                    f"the data suggests batches of {batch_size}, which leave some of the "
                    f"{team.size} devices idle. State a `batch_size` of at least {team.size}."
                )
            self._order = Shuffled(self._train, batch_size, steps, setup.seed, team.size, layout)
            self._room = self._order.room

    def __call__(self, number: int) -> list[Batch]:
        return self.shares(self._drawn(number))

    def ids(self, number: int) -> list[str]:
        """Of a batch that was made lately. A loader need not give the same one twice."""
        return self._loaded_ids.get(number) or ids_of(self._drawn(number))

    def with_samples(self, number: int, samples: Sequence[Structure]) -> Part:
        """Batch `number`, with the samples in place of its first structures."""
        batch = self._drawn(number)
        if not 0 < len(samples) <= len(batch):
            raise PotflowError(
                f"update_with_samples: there are {len(samples)} samples for a batch of "
                f"{len(batch)}. Give between 1 and {len(batch)} at a time."
            )
        kept = replace(batch, rows=batch.rows[len(samples) :])
        structures = [*samples, *structures_in(kept)]
        mixed = part_of(structures, self._setup.model.cutoff, [], "update_with_samples")
        if kept.weights is None:
            return mixed
        weights = np.concatenate([np.ones(len(samples), np.float32), kept.weights[kept.rows]])
        return replace(mixed, weights=weights)

    def shares(self, batch: Part) -> list[Batch]:
        batcher = self._batcher if batch.cache is self._train.cache else self._batcher_for(batch)
        shares = shares_of(batch, batch.rows, self._team.size, self._room)
        return [batcher(*shares[place]) for place in self._team.places]

    def _drawn(self, number: int) -> Part:
        if not self._loader:
            return replace(self._train, rows=self._order.rows(number))
        place = number % len(self._loader.first_pass)
        where = f"the loader's batch {place}"
        batch = part_of(self._loader.batches[place], self._setup.model.cutoff, [], where)
        self._loaded_ids[number] = ids_of(batch)
        self._loaded_ids.pop(number - _REMEMBERED * self._setup.training.batch_cache, None)
        return batch

    def _batcher_for(self, part: Part) -> Batcher:
        dtype = float_type(self._setup.training.precision)
        return Batcher(part.cache, self._dress, part.weights, dtype)
