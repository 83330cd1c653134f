"""The step that maximises a quadratic model within a ball."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from mlejax.solvers.linalg import diagonal, dot, identity, invert, times

_MOST_SHIFTS = 16


class Proposal(NamedTuple):
    """`step` is inverse(information + shift I) score. `inverse` and `definite` are for a shift of 0."""

    step: jax.Array
    shift: jax.Array
    inverse: jax.Array
    definite: jax.Array


class _Search(NamedTuple):
    proposal: Proposal
    shift: jax.Array
    lower: jax.Array
    upper: jax.Array
    done: jax.Array
    tries: jax.Array


def propose(information: jax.Array, score: jax.Array, radius: jax.Array, wanted: jax.Array) -> Proposal:
    """The Newton step if it is short enough, and otherwise a shifted one near the edge (Moré and Sorensen, 1983).

    At an exact saddle the step is 0. Leaving one takes an eigenvector, which is too slow to find at every step.
    """
    steepness = jnp.sqrt(dot(score, score))
    size = jnp.abs(information).sum(0).max(0)
    lower = jnp.maximum(-diagonal(information).min(0), jnp.maximum(steepness / radius - size, 1e-15 * size))
    upper = steepness / radius + 1.01 * size + 1e-300

    def attempt(search: _Search) -> _Search:
        shift, first = search.shift, search.tries == 0
        inverse, definite = invert(information + identity(information) * shift)
        step = times(inverse, score)
        length = jnp.sqrt(dot(step, step))
        definite &= jnp.isfinite(length)
        short = definite & (length <= radius)
        lower = jnp.where(short, search.lower, jnp.maximum(search.lower, shift))
        upper = jnp.where(short, shift, search.upper)
        near_edge = definite & (jnp.abs(length / radius - 1) < 0.4)
        # A shorter step will do if a smaller shift is impossible, or would gain little more.
        as_good = (shift <= 2 * lower) | (shift * length**2 < 0.1 * dot(step, score))
        done = search.done | near_edge | (short & as_good)

        # Newton's method on 1 / length, which is nearly linear in the shift, inside a shrinking bracket.
        guess = shift + length**2 / dot(step, times(inverse, step)) * (length / radius - 1)
        guess = jnp.where(
            definite & (lower < guess) & (guess < upper),
            guess,
            jnp.maximum(jnp.sqrt(lower) * jnp.sqrt(upper), upper / 30),
        )
        old, better = search.proposal, definite & ~search.done
        proposal = Proposal(
            jnp.where(better, step * jnp.where(near_edge | short, 1.0, radius / length), old.step),
            jnp.where(better, jnp.where(near_edge | short, shift, guess), old.shift),
            lax.select(first, inverse, old.inverse),
            jnp.where(first, definite, old.definite),
        )
        return _Search(proposal, guess, lower, upper, done, search.tries + 1)

    steepest = Proposal(score / upper, upper, information, wanted)
    start = _Search(steepest, jnp.zeros_like(radius), lower, upper, ~wanted, jnp.zeros((), int))
    return lax.while_loop(lambda s: (s.tries < _MOST_SHIFTS) & ~s.done.all(), attempt, start).proposal
