"""Find the few quantities through which the parameters reach a row, and form the information as X'WX."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from mlejax.compiler.rewrites.expressions import Builder, Expr

_WORTH_HALVING = 48
_LEAST_ROWS_APART, _MOST_SUMS_APART = 32, 16
"""A pass for each sum repeats what they share, which outweighs the vectors with fewer rows or more sums."""


class Component(NamedTuple):
    """A predictor is a sum of components, each a `feature` of the row times a `coefficient`.

    `kind` is "scalar", "design" for a vector of each, or "lookup" where the feature is a position in the coefficient.
    """

    predictor: Expr
    kind: str
    feature: Expr
    coefficient: Expr
    sign: float = 1.0


def find_components(builder: Builder, root: Expr) -> list[Component]:
    """The components of every predictor in `root`. A parameter that stands alone is a predictor with a feature of 1."""
    found: list[Component] = []
    seen, pending = set(), [root]
    while pending:
        if (expr := pending.pop()).moves and expr not in seen:
            seen.add(expr)
            is_whole = expr.op in ("design", "lookup") or not expr.varies or sum(arg.moves for arg in expr.args) == 2
            if is_whole and (components := _linear(builder, expr, expr, 1.0)):
                found += components
            else:
                pending += expr.args
    return sorted(found, key=lambda component: ["scalar", "design", "lookup"].index(component.kind))


def _linear(builder: Builder, predictor: Expr, expr: Expr, sign: float) -> list[Component] | None:
    """The components of `expr`, or None if it is not linear in functions of the parameters alone."""
    if not expr.moves:
        return []
    if not expr.varies:
        return [Component(predictor, "scalar", builder.one, expr, sign)]
    if expr.op in ("design", "lookup"):
        return [Component(predictor, expr.op, expr.args[0], expr.args[1], sign)]
    if expr.op == "add":
        left, right = (_linear(builder, predictor, arg, sign) for arg in expr.args)
        return None if left is None or right is None else left + right
    if expr.op == "mul" and expr.args[1].op == "number":
        return _linear(builder, predictor, expr.args[0], sign * expr.args[1].detail)
    if expr.op == "mul" and not expr.args[0].moves and not expr.args[1].varies:
        return [Component(predictor, "scalar", expr.args[0], expr.args[1], sign)]
    return None


def lift(
    components: Sequence[Component],
    values: Mapping[Expr, Any],
    first: Mapping[Expr, Any],
    second: Mapping[tuple[Expr, Expr], Any] | None,
    terms: jax.Array,
    vectorise: bool,
) -> tuple[jax.Array, jax.Array, jax.Array | None]:
    """Sum the rows' terms and their derivatives in the predictors into a value, a gradient and a Hessian.

    The last two are in the coefficients, end to end.
    """
    scalars = [c for c in components if c.kind == "scalar"]
    rows = len(terms)
    sums = _Sums(rows, vectorise)
    value = sums.of(terms)

    def slope(a: Component) -> Any:
        return _scaled(first.get(a.predictor), a.sign)

    def weight(a: Component, b: Component) -> Any:
        assert second is not None
        return _scaled(second.get((a.predictor, b.predictor), second.get((b.predictor, a.predictor))), a.sign * b.sign)

    def weighted(w: Any, c: Component) -> Any:
        return w if w is None or c.feature.equals(1) else w * values[c.feature]

    def transposed(c: Component, columns: jax.Array) -> jax.Array:
        """X' columns, for a component with a vector of coefficients."""
        if c.kind == "design":
            return jnp.tensordot(columns, values[c.feature], (0, 0)).T
        return jax.ops.segment_sum(columns, values[c.feature], values[c.coefficient].size)

    def full(w: Any) -> jax.Array:
        return jnp.broadcast_to(0.0 if w is None else w, (rows,))

    def block(a: Component, b: Component) -> jax.Array:
        sizes, w = (values[a.coefficient].size, values[b.coefficient].size), weight(a, b)
        if w is None:
            return jnp.zeros(sizes)
        if b.kind == "lookup":
            return jnp.zeros(sizes).at[values[a.feature], values[b.feature]].add(full(w))
        weighted_design = full(w)[:, None] * values[b.feature]
        if a is b and sizes[0] >= _WORTH_HALVING:
            return _symmetric_product(values[a.feature], weighted_design)
        return transposed(a, weighted_design)

    slopes = [sums.of(weighted(slope(a), a)) for a in scalars]
    lower = [
        [sums.of(weighted(weighted(weight(a, b), a), b)) for b in scalars[: i + 1]]
        for i, a in enumerate(scalars)
        if second is not None
    ]
    totals = sums.totals()
    vectors = components[len(scalars) :]
    gradient = jnp.concatenate([_stack([totals[k] for k in slopes]), *(transposed(c, full(slope(c))) for c in vectors)])
    if second is None:
        return totals[value], gradient, None

    count = range(len(scalars))
    corner = _stack([totals[lower[max(i, j)][min(i, j)]] for i in count for j in count]).reshape(len(count), len(count))
    if not vectors:
        return totals[value], gradient, corner
    edges = [
        _stack([transposed(a, full(weighted(weight(a, b), b))) for b in scalars]).reshape(
            -1, values[a.coefficient].size
        )
        for a in vectors
    ]
    blocks = {(i, j): block(a, b) for i, a in enumerate(vectors) for j, b in enumerate(vectors[: i + 1])}
    rest = [
        [edge.T, *(blocks[i, j] if j <= i else blocks[j, i].T for j in range(len(vectors)))]
        for i, edge in enumerate(edges)
    ]
    return totals[value], gradient, jnp.block([[corner, *edges], *rest])


class _Sums:
    """Sums over the rows. On a CPU, XLA takes several in one pass as scalar code, and vectorises one taken alone."""

    def __init__(self, rows: int, vectorise: bool) -> None:
        self._rows, self._vectorise = rows, vectorise
        self._terms: list[jax.Array] = []

    def of(self, term: Any) -> int:
        """Where the sum will be in `totals`."""
        if term is None:
            return -1
        self._terms.append(jnp.broadcast_to(term, (self._rows,)))
        return len(self._terms) - 1

    def totals(self) -> list[Any]:
        def add(a: Any, b: Any) -> Any:
            return jax.tree.map(jnp.add, a, b)

        if self._vectorise and self._rows >= _LEAST_ROWS_APART and len(self._terms) <= _MOST_SUMS_APART:
            return [*(term.sum() for term in self._terms), 0.0]
        return [*lax.reduce(self._terms, [0.0] * len(self._terms), add, (0,)), 0.0]


def _symmetric_product(left: jax.Array, right: jax.Array) -> jax.Array:
    """left' right, which is known to be symmetric, from three bands that cover its lower triangle."""
    size = left.shape[1]
    edges = [0, size // 12 * 4, size // 6 * 4, size]
    bands = [
        jnp.pad(jnp.tensordot(right[:, begin:end], left[:, :end], (0, 0)), ((0, 0), (0, size - end)))
        for begin, end in itertools.pairwise(edges)
    ]
    lower = jnp.concatenate(bands)
    return jnp.where(jnp.tri(size, dtype=bool), lower, lower.T)


def _scaled(value: Any, sign: float) -> Any:
    return value if value is None or sign == 1 else sign * value


def _stack(parts: list[Any]) -> jax.Array:
    return jnp.stack(parts) if parts else jnp.zeros(0)
