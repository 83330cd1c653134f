"""The whole objective of a run as a pure function, which a loop on the device can call."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from mlejax.base import trees
from mlejax.objective.likelihood import Block, Objective
from mlejax.objective.summands import View, packed_length, unpack
from mlejax.objective.terms import SumOfTerms
from mlejax.solvers.common import Evaluation


class RunData(NamedTuple):
    """What is a run's own: its view, the settings of its added terms, and the blocks that hold its dataset."""

    view: View
    settings: Any
    first_block: Any
    block_count: Any


class CommonData(NamedTuple):
    """What all runs share: every block, and the arrays that the density and each added term close over."""

    blocks: Block
    captured: Any
    term_arrays: Any


class Total(NamedTuple):
    """The log-likelihood summed over a dataset's blocks, plus the added terms. Map it over runs with `jax.vmap`."""

    likelihood: Objective
    terms: SumOfTerms

    def evaluate(self, quantity: str, run: RunData, common: CommonData, point: jax.Array) -> Evaluation:
        """`quantity` is "value", "first_order" or "second_order"."""
        return unpack(self.sum(quantity, run, common, point), len(point))

    def sum(self, quantity: str, run: RunData, common: CommonData, *at: jax.Array) -> jax.Array:
        """Any method of `Differentiable`, whose leading arguments are `at`."""

        def add(i: jax.Array, sums: jax.Array) -> jax.Array:
            block = trees.take(common.blocks, run.first_block + jnp.minimum(i, run.block_count - 1))
            return sums + getattr(self.likelihood, quantity)(*at, run.view, block, common.captured)

        added = jnp.zeros(packed_length(quantity, len(at[0])))
        if self.terms.terms:
            added = getattr(self.terms, quantity)(*at, run.view, run.settings, common.term_arrays)
        return lax.fori_loop(0, run.block_count, add, added)
