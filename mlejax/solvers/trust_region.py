"""The step that maximises a quadratic model within a ball."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from mlejax.solvers.information import Information, dot

_MOST_SHIFTS = 16
"""Each costs an inversion in every lane. A lane that has found no step by then keeps the best so far."""
_NEAR_EDGE, _LITTLE_MORE = 0.4, 0.1
"""The radius is itself a guess, so a step may miss it by the first share, and forgo the second of its gain."""


class Proposal(NamedTuple):
    """`step` is inverse(information + shift I) score. `inverse` and `definite` are for a shift of 0."""

    step: jax.Array
    shift: jax.Array
    inverse: Information
    definite: jax.Array


class _Bracket(NamedTuple):
    proposal: Proposal
    shift: jax.Array
    lower: jax.Array
    upper: jax.Array
    done: jax.Array
    tries: jax.Array


def propose(information: Information, score: jax.Array, radius: jax.Array, wanted: jax.Array) -> Proposal:
    """The Newton step if it is short enough, and otherwise a shifted one near the edge (Moré and Sorensen, 1983).

    At an exact saddle the step is 0. Leaving one takes an eigenvector, which is too slow to find at every step.
    """
    steepness = jnp.sqrt(dot(score, score))
    size = information.norm()
    lower = jnp.maximum(-information.diagonal().min(0), jnp.maximum(steepness / radius - size, 1e-15 * size))
    upper = steepness / radius + 1.01 * size + 1e-300

    def attempt(bracket: _Bracket) -> _Bracket:
        shift, first = bracket.shift, bracket.tries == 0
        step, inverse, definite = information.solve(score, shift)
        length = jnp.sqrt(dot(step, step))
        definite &= jnp.isfinite(length)
        short = definite & (length <= radius)
        lower = jnp.where(short, bracket.lower, jnp.maximum(bracket.lower, shift))
        upper = jnp.where(short, shift, bracket.upper)
        near_edge = definite & (jnp.abs(length / radius - 1) < _NEAR_EDGE)
        # A shorter step will do if a smaller shift is impossible, or would gain little more.
        as_good = (shift <= 2 * lower) | (shift * length**2 < _LITTLE_MORE * dot(step, score))
        done = bracket.done | near_edge | (short & as_good)

        # Newton's method on 1 / length, which is nearly linear in the shift, inside a shrinking bracket.
        guess = shift + length**2 / dot(step, inverse.times(step)) * (length / radius - 1)
        bisected = jnp.maximum(jnp.sqrt(lower) * jnp.sqrt(upper), upper / 30)
        guess = jnp.where(definite & (lower < guess) & (guess < upper), guess, bisected)
        old, better = bracket.proposal, definite & ~bracket.done
        proposal = Proposal(
            jnp.where(better, step * jnp.where(near_edge | short, 1.0, radius / length), old.step),
            jnp.where(better, jnp.where(near_edge | short, shift, guess), old.shift),
            jax.tree.map(partial(lax.select, first), inverse, old.inverse),
            jnp.where(first, definite, old.definite),
        )
        return _Bracket(proposal, guess, lower, upper, done, bracket.tries + 1)

    steepest = Proposal(score / upper, upper, information, wanted)
    start = _Bracket(steepest, jnp.zeros_like(radius), lower, upper, ~wanted, jnp.zeros((), int))
    return lax.while_loop(lambda s: (s.tries < _MOST_SHIFTS) & ~s.done.all(), attempt, start).proposal
