"""Terms that depend on the parameters alone and are added to the log-likelihood: penalties and constraints."""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from mlejax.compiler.density import Density
from mlejax.compiler.differentiation import FORWARD, USUAL, Autodiff
from mlejax.compiler.graph import Graph, call, variable
from mlejax.compiler.smoothing import smoothed
from mlejax.objective.quantities import Quantity
from mlejax.objective.summands import Differentiable, Summand, View
from mlejax.parameters.layout import Layout


class Term(NamedTuple):
    """`shape(function(parameters), setting)`. Without a function, `shape` gets all the elements, end to end."""

    shape: Callable[[jax.Array, Any], jax.Array]
    function: Density | None
    guarded: bool = False

    def with_guards(self) -> "Term":
        """With derivatives that survive a NaN in what does not matter, if there are such."""
        return self._replace(guarded=self.function is not None and self.function.guarded is not None)


class AddedTerm(NamedTuple):
    """A term, the arrays that its function closes over, and its setting for each run."""

    term: Term
    captured: tuple[Any, ...]
    setting: Any


class Lagrangian(NamedTuple):
    """The term min of m c(parameters) over multipliers m between `lo` and `hi`, which have a row for each run."""

    quantity: Quantity
    lo: Any
    hi: Any


@dataclass(frozen=True)
class SumOfTerms(Differentiable):
    terms: tuple[Term, ...]
    layout: Layout
    mode: Autodiff

    @classmethod
    def of(cls, added: tuple[AddedTerm, ...], layout: Layout) -> "SumOfTerms":
        terms = tuple(each.term for each in added)
        modes = [FORWARD if term.guarded else term.function.mode for term in terms if term.function]
        return cls(terms, layout, next((mode for mode in modes if mode != USUAL), USUAL))

    @property
    def key(self) -> Hashable:
        return self.terms, self.layout.key

    def summands(self, u: jax.Array, view: View, data: Any, captured: Any, order: int) -> Iterator[Summand]:
        def of(term: Term, setting: Any, arrays: Any, v: jax.Array) -> tuple[jax.Array, jax.Array]:
            leaves, function = self.leaves(v, view), term.function
            if function is None:
                value = term.shape(jnp.concatenate([leaf.ravel() for leaf in leaves]), setting)
            elif view.smoothing is None:
                graph = (term.guarded and function.guarded) or function.graph
                value = term.shape(graph(*leaves, *arrays)[0], setting)
            else:
                shaped = call(lambda flat: term.shape(flat, setting), function.graph.outputs, variable((), u.dtype))
                graph = Graph(function.graph.inputs, (shaped,))
                value = smoothed(graph, function.parameters, [*leaves, *arrays], *view.smoothing)
            return value, jnp.abs(value)

        return (Summand(True, partial(of, *each)) for each in zip(self.terms, data, captured, strict=True))
