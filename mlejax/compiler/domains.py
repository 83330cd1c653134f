"""Keep the densities of `jax.scipy.stats` inside their domains.

They do not check their parameters: a Bernoulli probability of 1.2 has a log-pmf of +0.18, and a maximiser finds it.
"""

import os

import jax
import jax.numpy as jnp
from jax import lax

from mlejax.compiler.graph import Node
from mlejax.compiler.patterns import ONE, apply, custom_function

_STATS = os.sep + os.path.join("jax", "_src", "scipy", "stats") + os.sep
_NEVER_NEGATIVE = {"exp", "logistic", "square", "abs", "literal"}


def domain(x: jax.Array) -> jax.Array:
    """0, or NaN where x is negative. Adding it to a term makes x = 0 an edge of the support."""
    return jnp.where(x < 0, jnp.nan, 0.0)


def within_domain(node: Node, replacement: Node) -> Node:
    """`replacement` is `node` after any correction."""
    limited = [each for each in _must_not_be_negative(node) if each.name not in _NEVER_NEGATIVE]
    if not limited or not _is_in_a_library_density(node):
        return replacement
    for each in limited:
        replacement = apply(lax.add, replacement, apply(domain, each))
    return replacement


def _must_not_be_negative(node: Node) -> tuple[Node, ...]:
    """Probabilities and rates under a logarithm, shapes, and the normal's scale, which is squared."""
    name, arguments = custom_function(node)
    if name == "xlogy":
        return arguments[1:]
    if name == "xlog1py":
        is_share = arguments[1].name == "neg" and arguments[1].inputs[0].name == "logistic"
        return () if is_share else (apply(lax.add, ONE, arguments[1]),)
    if node.name == "log" and node.inputs[0].name == "mul":
        return tuple(each.inputs[0] for each in node.inputs[0].inputs if each.name == "square")
    return node.inputs if node.name in ("lgamma", "library_betaln") else ()


def _is_in_a_library_density(node: Node) -> bool:
    return node.origin is not None and any(_STATS in frame.file_name for frame in node.origin.frames)
