"""What a latent-class model is made of, and starts for it that come from the data."""

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from mlejax.base import trees
from mlejax.compiler.density import Density
from mlejax.compiler.graph import trace, variable
from mlejax.compiler.tracing import Traced, density_of, one_number, trace_on_row
from mlejax.data.datasets import Datasets, source_of
from mlejax.parameters.schema import Schema

_MOST_UNROLLED = 32
_ROWS_PER_CLASS = 200
_LLOYD_STEPS = 4


class Latent(NamedTuple):
    """`relabel` puts the classes of a batch of parameters in a standard order."""

    logpdf: Callable[[Any, Any, Any], Any]
    states: int
    relabel: Callable[[Any], Any] | None

    def by_class(self, params: Any, row: Any) -> jax.Array:
        def of(z: Any) -> jax.Array:
            return one_number(self.logpdf(params, z, row), "The density")

        if self.states > _MOST_UNROLLED:
            return jax.vmap(of)(jnp.arange(self.states))
        return jnp.stack([of(z) for z in range(self.states)])

    def marginal(self, params: Any, row: Any) -> jax.Array:
        return jax.nn.logsumexp(self.by_class(params, row))

    @property
    def restarts(self) -> int:
        return min(8 * (self.states - 1), 64) or 1


def trace_classes(latent: Latent, schema: Schema, datasets: Datasets) -> Traced:
    """The density gives a vector with an entry for each class."""

    def by_class(params: Any, entries: list[Any]) -> list[jax.Array]:
        return [latent.by_class(params, trees.unflatten(datasets.template, entries))]

    graph, reads, captured = trace_on_row(by_class, schema, datasets, False)
    per_row = tuple(datasets.sources[i].role != "constant" for i in reads)
    return Traced(density_of(graph, len(schema.leaves), per_row), reads, captured, None)


def assigned(
    classes: Traced, datasets: Datasets, members: np.ndarray, numbers: range, seed: int
) -> tuple[Datasets, Traced]:
    """For each member and restart, some rows with a guess of their classes, and the density given that guess."""
    states, count = classes.density.as_written.outputs[0].size, len(numbers)
    lengths = np.minimum(datasets.lengths[members], _ROWS_PER_CLASS * states)
    rows, shares = [np.zeros(0)] * len(members), [np.zeros(0)] * len(members)
    by_row = [datasets.sources[i] for i in classes.reads if datasets.sources[i].role != "constant"]
    for length in np.unique(lengths):
        (same,) = np.nonzero(lengths == length)
        own = members[same]
        spread = (np.arange(length) + 0.5) / length * datasets.lengths[own, None]
        chosen = datasets.rows(datasets.offsets[own, None] + spread.astype(int))
        features = np.concatenate([s.take(own, chosen).reshape(*chosen.shape, -1) for s in by_row], axis=2, dtype=float)
        guesses = np.stack([_guess(_standardised(features), states, number, seed) for number in numbers], axis=1)
        for position, some, guess in zip(same, chosen, guesses, strict=True):
            rows[position], shares[position] = np.tile(some, count), guess.reshape(-1, states)
    guessed = datasets.rebuilt(np.repeat(members, count), np.concatenate(rows), np.repeat(lengths, count))
    guessed = replace(guessed, sources=[*guessed.sources, source_of("classes", np.concatenate(shares))])
    return guessed, classes._replace(density=_complete(classes.density), reads=(*classes.reads, len(datasets.sources)))


def _standardised(features: np.ndarray) -> np.ndarray:
    centred = np.nan_to_num(features - np.nanmean(features, axis=1, keepdims=True), posinf=0.0, neginf=0.0)
    spread = centred.std(1, keepdims=True)
    return centred / np.where(spread > 0, spread, 1.0)


def _guess(features: np.ndarray, states: int, number: int, seed: int) -> np.ndarray:
    """Shares [datasets, rows, classes]: by the nearest of some rows, by the distance from the middle, or at random."""
    rng, (count, length, _), each = np.random.default_rng([seed, number]), features.shape, np.arange(len(features))

    def distances(centres: np.ndarray) -> np.ndarray:
        return (centres**2).sum(2)[:, None, :] - 2 * features @ centres.mT

    if number % 8 == 7:
        labels = np.broadcast_to(rng.integers(states, size=length), (count, length))
    elif number % 8 == 5:
        labels = np.argsort(np.argsort((features**2).sum(2), axis=1), axis=1) * states // length
    else:
        # Each centre is a row, drawn by its squared distance from the others (Arthur and Vassilvitskii) or evenly.
        centres, nearest = np.zeros((count, states, features.shape[2])), np.full((count, length), np.inf)
        for z in range(states):
            odds = np.cumsum(nearest + 1e-12 if z and number % 4 else np.ones_like(nearest), axis=1)
            centres[:, z] = features[each, (odds < rng.uniform() * odds[:, -1:]).sum(1)]
            nearest = np.minimum(nearest, ((features - centres[:, z, None]) ** 2).sum(2))
        for _ in range(_LLOYD_STEPS * (number % 2)):
            members = 1.0 * (distances(centres).argmin(2)[:, None, :] == np.arange(states)[:, None])
            centres = (members @ features + 1e-9 * centres) / (members.sum(2, keepdims=True) + 1e-9)
        # In the order of the first column, which suits a model whose means are ordered.
        labels = distances(centres[each[:, None], np.argsort(centres[:, :, 0], axis=1)]).argmin(2)
    # A little of every row keeps a class from collapsing, and a class of few rows needs more.
    hard = labels[:, :, None] == np.arange(states)
    return hard + 0.01 / length * (1 + 100 / np.maximum(hard.sum(1, keepdims=True), 1) ** 2)


@lru_cache(16)
def _complete(classes: Density) -> Density:
    """The sum over the classes, weighted by one more column."""
    inputs, split = classes.as_written.inputs, len(classes.parameters) + len(classes.columns)

    def weighted(*arrays: Any) -> list[Any]:
        terms = classes.as_written(*arrays[:split], *arrays[split + 1 :])[0]
        return [(arrays[split] * terms).sum()]

    shares = variable(classes.as_written.outputs[0].shape, np.dtype(np.float64))
    graph, _ = trace(weighted, *inputs[:split], shares, *inputs[split:])
    return density_of(graph, len(classes.parameters), (*classes.per_row, True))
