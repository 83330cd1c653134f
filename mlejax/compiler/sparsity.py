"""Find which elements meet in a graph: the patterns of its Jacobians and of its Hessian.

A pattern may hold an entry that is always 0, but lacks none. An operation that is not known here is taken to mix all
that goes into it.
"""

__lazy_modules__ = ["scipy.sparse"]

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse
from jax.extend import core

from mlejax.base import limits
from mlejax.compiler.graph import CUSTOM_RULES, ELEMENTWISE, WITHIN_ROWS, Graph, Node, from_jaxpr
from mlejax.compiler.patterns import custom_function
from mlejax.solvers.ordering import pattern_of

_MOVES_NAMES = """
    broadcast_in_dim reshape squeeze transpose rev slice split concatenate stack unstack pad tile
    gather dynamic_slice dynamic_update_slice scatter
"""
_MOVES = frozenset(_MOVES_NAMES.split())
_INDEXED = {"gather": [0], "dynamic_slice": [0], "dynamic_update_slice": [0, 1], "scatter": [0, 2]}
"""The operands that are moved. The others are indexes."""
_ALONG_AXES_NAMES = """
    reduce_sum reduce_prod reduce_max reduce_min reduce_and reduce_or argmax argmin
    cumsum cumprod cummax cummin cumlogsumexp
"""
_ALONG_AXES = frozenset(_ALONG_AXES_NAMES.split())
_STRAIGHT_NAMES = """
    add add_any sub neg select_n convert_element_type copy stop_gradient eq ne lt le gt ge and or xor not is_finite
    reduce_sum reduce_and reduce_or cumsum
"""
_STRAIGHT = frozenset(_STRAIGHT_NAMES.split())
"""These have no second derivative."""
_KNOWN = _MOVES | _ALONG_AXES | ELEMENTWISE | {"add_any", "scatter-add", "dot_general"}

Pattern = Any
"""A sparse boolean matrix with a row for each element of an array and a column for each variable, or None."""


def over_rows(graph: Graph, args: Sequence[Any], columns: Sequence[Node], variables: Sequence[Node]) -> Any:
    """A row's graph on all the rows, which are the first axis of its `columns`.

    `jax.vmap` would hide that a loop, or any other operation that is not known here, keeps the rows apart.
    """
    by_row, moving, values = (
        graph.dependents(columns),
        graph.dependents(variables),
        dict(zip(graph.inputs, args, strict=True)),
    )
    for node in graph.nodes:
        if node in values:
            continue
        operands, axes = [values[each] for each in node.inputs], [0 if each in by_row else None for each in node.inputs]
        if node not in by_row or node.name == "pick":
            values[node] = node.apply(*operands)
        elif node not in moving or (isinstance(node.operation, core.Primitive) and node.name in _KNOWN):
            values[node] = jax.vmap(node.apply, axes)(*operands)
        else:
            for i, each in enumerate(node.inputs):
                if each in moving and each not in by_row:
                    operands[i], axes[i] = jnp.broadcast_to(operands[i], (len(values[columns[0]]), *each.shape)), 0
            mapped = jax.vmap(node.apply, axes)
            mapped.__name__ = WITHIN_ROWS
            values[node] = jax.jit(mapped)(*operands)
    return values[graph.outputs[0]]


class Meetings:
    """Follows some variables through graphs. `value` gives a node that does not depend on them, such as an index."""

    def __init__(self, variables: int) -> None:
        self._variables = variables
        self._products: dict[tuple[int, int], tuple[Pattern, Pattern]] = {}

    def hessian(self) -> Pattern:
        """Of all that has been followed."""
        total = scipy.sparse.csr_array((self._variables,) * 2, dtype=bool)
        for a, b in self._products.values():
            total += a.T @ b
        return (total + total.T).tocsr()

    def follow(self, graph: Graph, inputs: Sequence[Pattern], value: Callable[[Node], Any]) -> list[Pattern]:
        """The patterns of the graph's outputs."""
        patterns = dict(zip(graph.inputs, inputs, strict=True))
        for node in graph.nodes:
            if node not in patterns:
                operands = [patterns[each] for each in node.inputs]
                is_still = all(each is None for each in operands)
                patterns[node] = None if is_still else self._through(node, operands, patterns, value)
        return [patterns[node] for node in graph.outputs]

    def _through(self, node: Node, operands: list[Pattern], patterns: Any, value: Callable[[Node], Any]) -> Any:
        name = node.name
        if name == "pick":
            return self._picked(node, [patterns[each] for each in node.inputs[0].inputs], value)
        if node.dtype is None:
            # Its results are followed where they are picked.
            return ()
        if name in _MOVES:
            return self._moved(node, node.apply, node.shape, operands, value)
        if name in ELEMENTWISE or name == "add_any":
            return self._elementwise(node, node, operands)
        if name == "scatter-add" and operands[1] is None:
            return self._scattered(node, operands, value)
        if name == "dot_general":
            return self._contracted(node, operands)
        if name == "triangular_solve" and operands[0] is None:
            return _mixed(operands[1], node.shape, [-2 if node.params["left_side"] else -1], node.shape)
        if name in _ALONG_AXES:
            axes = node.params["axis" if name.startswith("cum") else "axes"]
            return self._bent(node, _mixed(operands[0], node.inputs[0].shape, np.atleast_1d(axes), node.shape))
        return self._all_mixed(node, operands)

    def _picked(self, node: Node, operands: list[Pattern], value: Callable[[Node], Any]) -> Pattern:
        whole, index = node.inputs[0], node.params["index"]
        if whole.name in _MOVES:
            return self._moved(whole, lambda *args: whole.apply(*args)[index], node.shape, operands, value)
        if whole.params.get("name") == WITHIN_ROWS:
            pairs = zip(operands, whole.inputs, strict=True)
            by_row = _union([_joined(pattern, each.shape, [0]) for pattern, each in pairs if pattern is not None])
            return _rows(self._bent(node, by_row), _group(node.shape, [0]))
        if whole.name not in CUSTOM_RULES:
            return self._all_mixed(node, operands)
        if custom_function(node)[0] in ELEMENTWISE and all(each.shape in ((), node.shape) for each in whole.inputs):
            return self._elementwise(node, whole, operands)
        body, captured = from_jaxpr(whole.params["call_jaxpr"])

        def inner_value(inner: Node) -> Any:
            part, count = Graph(body.inputs, (inner,)), len(whole.inputs)
            args = [
                value(each) if own in part.nodes else None
                for each, own in zip(whole.inputs, body.inputs[:count], strict=True)
            ]
            return part(*args, *captured)[0]

        only = Graph(body.inputs, (body.outputs[index],))
        # The rule of its derivative need not be that of its body.
        return self._bent(node, self.follow(only, [*operands, *[None] * len(captured)], inner_value)[0])

    def _elementwise(self, node: Node, whole: Node, operands: list[Pattern]) -> Pattern:
        def spread(pattern: Pattern, shape: tuple[int, ...]) -> Pattern:
            if pattern is None or shape == node.shape:
                return pattern
            return _rows(pattern, np.broadcast_to(np.arange(pattern.shape[0]).reshape(shape), node.shape))

        spread_out = [spread(pattern, each.shape) for pattern, each in zip(operands, whole.inputs, strict=True)]
        result = _union(spread_out)
        if node.name == "mul" and all(each is not None for each in spread_out):
            self._meet(node, *spread_out)
        is_scaled = node.name == "mul" or (node.name == "div" and operands[1] is None)
        return result if is_scaled else self._bent(node, result)

    def _moved(
        self, node: Node, move: Any, shape: tuple[int, ...], operands: list[Pattern], value: Callable[[Node], Any]
    ) -> Pattern:
        """The derivative moves each element's number as the operation moves the element, and gives 0 for a fill."""
        moved = _INDEXED.get(node.name, range(len(operands)))
        if any(pattern is not None for i, pattern in enumerate(operands) if i not in moved):
            raise ValueError("An index depends on a random parameter, so which elements meet is not fixed.")
        indexes = {i: value(each) for i, each in enumerate(node.inputs) if i not in moved}
        numbers, patterns = [], [scipy.sparse.csr_array((1, self._variables), dtype=bool)]
        for i in moved:
            first, each = sum(pattern.shape[0] for pattern in patterns), node.inputs[i]
            numbers.append((first + np.arange(each.size, dtype=float)).reshape(each.shape) * (operands[i] is not None))
            patterns += [operands[i]] if operands[i] is not None else []

        def of_moved(*arrays: Any) -> Any:
            given = indexes | dict(zip(moved, arrays, strict=True))
            return move(*(given[i] for i in range(len(operands))))

        numbers = [np.asarray(each) for each in numbers]
        sources = np.asarray(jax.jvp(of_moved, numbers, numbers)[1]).astype(int)
        return _rows(scipy.sparse.vstack(patterns, "csr"), sources.reshape(shape))

    def _scattered(self, node: Node, operands: list[Pattern], value: Callable[[Node], Any]) -> Pattern:
        if operands[2] is None:
            return operands[0]
        zeros, updates = np.zeros(node.shape), np.zeros(node.inputs[2].shape)
        pull_back = jax.vjp(lambda each: node.apply(zeros, value(node.inputs[1]), each), updates)[1]
        targets = np.asarray(pull_back(np.arange(1.0, node.size + 1).reshape(node.shape))[0]).astype(int).ravel() - 1
        kept = np.flatnonzero(targets >= 0)
        return _union([operands[0], pattern_of(targets[kept], kept, (node.size, len(targets))) @ operands[2]])

    def _contracted(self, node: Node, operands: list[Pattern]) -> Pattern:
        summed, batch = node.params["dimension_numbers"]
        results, by_term, free_before = [], [], 0
        for side, (each, pattern) in enumerate(zip(node.inputs, operands, strict=True)):
            free = [axis for axis in range(len(each.shape)) if axis not in (*summed[side], *batch[side])]
            if pattern is not None:
                own = [*range(len(batch[side])), *(len(batch[side]) + free_before + np.arange(len(free)))]
                results.append(_rows(_joined(pattern, each.shape, [*batch[side], *free]), _group(node.shape, own)))
                by_term.append(_joined(pattern, each.shape, [*batch[side], *summed[side]]))
            free_before += len(free)
        if len(by_term) == 2:
            self._meet(node, *by_term)
        return _union(results)

    def _all_mixed(self, node: Node, operands: list[Pattern]) -> Pattern:
        columns = np.unique(np.concatenate([each.indices for each in operands if each is not None]))
        self._meet(node, *[row := pattern_of(0 * columns, columns, (1, self._variables))] * 2)
        return _rows(row, np.zeros(node.size, int))

    def _bent(self, node: Node, pattern: Pattern) -> Pattern:
        if node.name not in _STRAIGHT and pattern is not None:
            self._meet(node, pattern, pattern)
        return pattern

    def _meet(self, node: Node, a: Pattern, b: Pattern) -> None:
        """The variables in each row of one pattern meet those in that row of the other."""
        name = node.inputs[0].name if node.name == "pick" else node.name
        limits.check_meetings(float(np.diff(a.indptr) @ np.diff(b.indptr).astype(float)), name)
        self._products[id(a), id(b)] = a, b


def _union(patterns: list[Pattern]) -> Pattern:
    """The first itself if the others add nothing, so that its meetings are counted once."""
    first, *others = (each for each in patterns if each is not None)
    total = sum((each for each in others if each is not first), first)
    return first if total.nnz == first.nnz else total.tocsr()


def _rows(pattern: Pattern, rows: np.ndarray) -> Pattern:
    if rows.size == pattern.shape[0] and (rows.ravel() == np.arange(rows.size)).all():
        return pattern
    limits.check_meetings(float(np.diff(pattern.indptr)[rows.ravel()].sum()), "a product or a broadcast")
    return pattern[rows.ravel()]


def _group(shape: tuple[int, ...], axes: Sequence[int]) -> np.ndarray:
    """For each element of an array, the number of its place along these axes."""
    group = np.zeros(shape, int)
    for axis in axes:
        group = group * shape[axis] + np.indices(shape, sparse=True)[axis]
    return group


def _joined(pattern: Pattern, shape: tuple[int, ...], kept: Sequence[int]) -> Pattern:
    """A row for each place along the `kept` axes, with all that lies along the others."""
    group, count = _group(shape, kept).ravel(), int(np.prod([shape[axis] for axis in kept]))
    return (pattern_of(group, np.arange(len(group)), (count, len(group))) @ pattern).tocsr()


def _mixed(pattern: Pattern, shape: tuple[int, ...], axes: Any, result: tuple[int, ...]) -> Pattern:
    """For an operation along some axes, which its `result` may keep."""
    kept = [axis for axis in range(len(shape)) if axis not in np.mod(axes, max(len(shape), 1))]
    joined = _joined(pattern, shape, kept)
    return _rows(joined, _group(shape, kept)) if result == shape else joined
