"""A density in three stages: what depends on the data alone, on the parameters alone, and on both."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from mlejax.compiler.graph import Graph, Node
from mlejax.compiler.rewrites import functions
from mlejax.compiler.rewrites.algebra import Algebra
from mlejax.compiler.rewrites.derivatives import differentiate
from mlejax.compiler.rewrites.expressions import Expr, Unsupported, compute, ordered
from mlejax.compiler.rewrites.predictors import find_components, lift
from mlejax.compiler.rewrites.scalars import Unroller
from mlejax.compiler.rewrites.sums import split

_MOST_SCALAR_COMPONENTS = 24


class Kernel:
    """The log-likelihood of a block of rows. Raises `Unsupported` for a density that cannot be put in this form.

    `args` below has a value for each input of the graph, or None where the stage does not need one.
    """

    def __init__(self, graph: Graph, parameters: Sequence[Node], by_row: Sequence[Node], vectorise: bool) -> None:
        self._inputs, self._by_row, self._vectorise = graph.inputs, set(by_row), vectorise
        algebra = Algebra({**functions.NATIVE, **(functions.VECTORISED if vectorise else {})})
        unroller = Unroller(algebra, graph.dependents(parameters), graph.dependents(by_row))
        try:
            self.pairs, self.rest = split(algebra, unroller.scalars(graph.outputs[0]).item())
        except (RecursionError, OverflowError):
            raise Unsupported("its expressions are too deep") from None
        self.components = find_components(algebra, self.rest)
        if sum(component.kind == "scalar" for component in self.components) > _MOST_SCALAR_COMPONENTS:
            raise Unsupported("too many separate parameters reach each row")

        self.inner = ordered([self.rest], lambda expr: not expr.is_mixed)
        self._outer = [expr for expr in self.inner if expr.moves and not expr.varies]
        needed = ordered([*self.pairs, *self.inner], lambda expr: not expr.moves)
        from_rows = [expr for expr in needed if not expr.moves and any(each.varies for each in ordered([expr]))]
        self.raw = {expr: node for expr in from_rows if (node := self._whole_column(expr))}
        """Columns that the inner stage reads as they are, so that a design matrix is never copied."""
        self.stored = [expr for expr in from_rows if expr not in self.raw]

    def prepare(self, args: Sequence[Any], weights: jax.Array) -> tuple[Any, ...]:
        """The data stage, done once. `weights` is 0 for padding."""
        values = self._values([*self.stored, *self.pairs.values()], args, {}, weights)
        totals = [jnp.where(weights != 0, weights * values[statistic], 0.0).sum() for statistic in self.pairs.values()]
        return (*(values[expr] for expr in self.stored), *totals)

    def evaluate(
        self,
        args_at: Callable[[jax.Array], list[Any]],
        u: jax.Array,
        prepared: Sequence[Any],
        weights: jax.Array,
        order: int,
    ) -> tuple[jax.Array, Callable[[jax.Array], jax.Array], jax.Array | None]:
        """The inner stage's value; a function of u that has the right gradient and all of the Hessian but X'WX; X'WX.

        The function's value at `u` is that of the terms whose sums were taken once.
        """
        stored = dict(zip(self.stored, prepared, strict=False))
        totals = prepared[len(self.stored) :]
        coefficients = [component.coefficient for component in self.components]

        def outer(v: jax.Array) -> tuple[jax.Array, Any]:
            values = self._values([*self.pairs, *self._outer], args_at(v), stored)
            flat = jnp.concatenate([jnp.ravel(values[each]) for each in coefficients] or [jnp.zeros(0)])
            # A case that no row falls in has a total of 0, and maybe an infinite coefficient.
            terms = [jnp.where(total == 0, 0.0, total * values[c]) for c, total in zip(self.pairs, totals, strict=True)]
            return flat, (sum(terms, jnp.zeros(())), [values[expr] for expr in self._outer])

        if not self.components:
            return jnp.zeros(()), lambda v: outer(v)[1][0], None
        here, pull_back, (_, outer_values) = jax.vjp(outer, u, has_aux=True)
        args = dict(zip(self._inputs, args_at(u), strict=True))
        known = stored | dict(zip(self._outer, outer_values, strict=True))
        known |= {expr: args[node] for expr, node in self.raw.items()}
        values = self._values([self.rest, *(each.feature for each in self.components)], list(args.values()), known)
        predictors = dict.fromkeys(component.predictor for component in self.components)
        first, second = differentiate(self.rest, predictors, values, weights, order)
        terms = weights * values[self.rest]
        value, gradient, hessian = lift(self.components, values, first, second, terms, self._vectorise)
        if hessian is not None:
            transpose = jax.vmap(lambda row: pull_back(row)[0], out_axes=1)
            hessian = transpose(transpose(hessian))

        def surrogate(v: jax.Array) -> jax.Array:
            flat, (separable, _) = outer(v)
            return separable + (gradient * (flat - here)).sum()

        return value, surrogate, hessian

    def _whole_column(self, expr: Expr) -> Node | None:
        node, index = expr.detail if expr.op == "element" else (None, None)
        return node if node in self._by_row and index in ((), (slice(None),)) else None

    def _values(
        self, roots: Iterable[Expr], args: Sequence[Any], known: dict[Expr, Any], weights: Any = None
    ) -> dict[Expr, Any]:
        values = dict(known)
        needed = [expr for expr in ordered(roots, known.__contains__) if expr not in known]
        arrays = self._arrays([expr for expr in needed if expr.op == "element"], args)
        for expr in needed:
            operands = [values[arg] for arg in expr.args]
            if expr.op == "element":
                node, index = expr.detail
                values[expr] = arrays[node][(slice(None), *index) if expr.varies else index]
            elif expr.op == "design":
                values[expr] = operands[0] @ operands[1]
            elif expr.op == "lookup":
                values[expr] = operands[1].ravel()[operands[0]]
            elif expr.op == "first":
                values[expr] = jnp.where((operands[0][0] > 1e-100) & (operands[0][0] < 1e100), operands[0][0], 1.0)
            elif expr.op == "mean":
                shares = jnp.abs(weights) * operands[1]
                values[expr] = jnp.nan_to_num(jnp.where(shares > 0, shares * operands[0], 0.0).sum() / shares.sum())
            else:
                values[expr] = compute(expr, *operands)
        return values

    def _arrays(self, elements: Sequence[Expr], args: Sequence[Any]) -> dict[Node, Any]:
        """The arrays of the graph that the elements come from. Those that depend on the row have the rows first."""
        arrays: dict[Node, Any] = {}
        for varies in (False, True):
            nodes = tuple(dict.fromkeys(expr.detail[0] for expr in elements if expr.varies == varies))
            if not nodes:
                continue
            graph = Graph(self._inputs, nodes)
            if self._vectorise:
                graph = functions.vectorised(graph, graph.dependents(self._by_row))
            axes = [0 if node in self._by_row else None for node in self._inputs]
            results = jax.vmap(graph, axes)(*args) if varies else graph(*args)
            arrays.update(zip(nodes, map(jnp.asarray, results), strict=True))
        return arrays
