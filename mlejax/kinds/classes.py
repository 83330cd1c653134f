"""A likelihood that sums over an unobserved class of each row."""

import itertools
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from mlejax.base import limits
from mlejax.base.options import Function
from mlejax.compiler.tracing import Traced, one_number, trace_density, with_one_more_column
from mlejax.data.datasets import Datasets, source_of
from mlejax.data.kmeans import guess_classes, standardised
from mlejax.kinds.protocol import Feature, Part, Symmetry
from mlejax.kinds.rows import IndependentRows
from mlejax.objective.approximations import approximated
from mlejax.objective.likelihood import Objective
from mlejax.objective.mapping import map_at
from mlejax.objective.sampling import Helper
from mlejax.parameters.layout import Layout
from mlejax.parameters.schema import Schema

_MOST_UNROLLED = 32
"""Up to so many classes, z is a Python integer. Past that the graph would be too long, and z is an array."""
_ROWS_PER_CLASS = 200
"""Enough for a start, however large the dataset."""


class LatentClasses(IndependentRows):
    """A part's `own` is the traced vector of the joint log-densities of a row and each class."""

    def __init__(self, logpdf: Function, states: Any, relabel: Function | None, *rest: Any) -> None:
        if not (isinstance(states, int | np.integer) and 0 < states <= limits.MOST_CLASSES):
            raise ValueError(f"states= must be a whole number from 1 to {limits.MOST_CLASSES:,}, not {states!r}.")
        super().__init__(self._marginal, *rest)
        self._complete, self.states, self._relabel = logpdf, int(states), relabel
        self.restarts = min(8 * (self.states - 1), 64) or 1

    def supports(self, part: Part | None) -> set[Feature]:
        return super().supports(part) | {"em", "class_probabilities"}

    def prepared(self, part: Part, schema: Schema, rewrite: bool, like: Part | None) -> Part:
        own = like.own if like else trace_density(lambda p, row, _: [self._by_class(p, row)], schema, part.datasets)
        symmetry = Symmetry(partial(self._with_guessed_classes, own, part.datasets), self._relabel)
        return super().prepared(part, schema, rewrite, like)._replace(own=own, symmetry=symmetry)

    def approximation(self, method: str, part: Part, layout: Layout) -> tuple[Objective, tuple[Any, ...]]:
        if method != "em":
            return super().approximation(method, part, layout)
        by_class = Helper(part.own.density.graph, (), part.own.captured)
        return approximated("complete", layout, part.traced, part.datasets, by_class)

    def posterior(self, part: Part, datasets: np.ndarray, params: list[np.ndarray]) -> list[Any]:
        """The probability of each class, for each row that counts."""
        graph = part.own.density.graph
        shares = map_at("classes", lambda *a: jax.nn.softmax(graph(*a)[0]), part.own, part.datasets, datasets, params)
        return np.split(shares, np.cumsum(part.datasets.lengths[datasets])[:-1])

    def _marginal(self, params: Any, row: Any) -> jax.Array:
        return jax.nn.logsumexp(self._by_class(params, row))

    def _by_class(self, params: Any, row: Any) -> jax.Array:
        def of(z: Any) -> jax.Array:
            return one_number(self._complete(params, z, row), "The density")

        if self.states > _MOST_UNROLLED:
            return jax.vmap(of)(jnp.arange(self.states))
        return jnp.stack([of(z) for z in range(self.states)])

    def _with_guessed_classes(
        self, own: Traced, datasets: Datasets, members: np.ndarray, numbers: range, seed: int
    ) -> Part:
        """For each member and restart, some rows with a guess of their classes, and the density given that guess."""
        states, count = self.states, len(numbers)
        lengths = np.minimum(datasets.lengths[members], _ROWS_PER_CLASS * states)
        rows, shares = [np.zeros(0)] * len(members), [np.zeros(0)] * len(members)
        by_row = [datasets.sources[i] for i in itertools.compress(own.reads, own.density.per_row)]
        for length in np.unique(lengths):
            (same,) = np.nonzero(lengths == length)
            spread = (np.arange(length) + 0.5) / length * datasets.lengths[members[same], None]
            chosen = datasets.rows(datasets.offsets[members[same], None] + spread.astype(int))
            columns = [source.take(members[same], chosen).reshape(*chosen.shape, -1) for source in by_row]
            features = standardised(np.concatenate(columns, axis=2, dtype=float))
            guesses = np.stack([guess_classes(features, states, number, seed) for number in numbers], axis=1)
            for position, some, guess in zip(same, chosen, guesses, strict=True):
                rows[position], shares[position] = np.tile(some, count), guess.reshape(-1, states)
        guessed = datasets.rebuilt(np.repeat(members, count), np.concatenate(rows), np.repeat(lengths, count))
        guessed = replace(guessed, sources=[*guessed.sources, source_of("classes", np.concatenate(shares))])
        density, reads = with_one_more_column(own.density, _weighted, True), (*own.reads, len(datasets.sources))
        return Part(np.arange(guessed.count), guessed, own._replace(density=density, reads=reads), guessed.lengths)


def _weighted(by_class: jax.Array, shares: jax.Array) -> jax.Array:
    return (shares * by_class).sum()
