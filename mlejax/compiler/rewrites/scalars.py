"""Unroll the part of a density that depends on both parameters and data into scalar expressions.

Every array in the inner loop then has the rows on its last axis. What depends on only one of the two stays as it is.
"""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from mlejax.compiler.graph import ELEMENTWISE, Node, frozen
from mlejax.compiler.patterns import custom_function, inlined, unbroadcast
from mlejax.compiler.rewrites.algebra import Algebra
from mlejax.compiler.rewrites.expressions import DISCRETE, Expr, Unsupported

_LARGEST_ARRAY = 64
_LONGEST_UNROLLED = 8
"""Longer dot products become matrix products, and longer tables are looked up."""
_REDUCTIONS: dict[str, Any] = {
    "reduce_sum": jnp.add,
    "reduce_prod": jnp.multiply,
    "reduce_max": jnp.maximum,
    "reduce_min": jnp.minimum,
    "reduce_and": jnp.logical_and,
    "reduce_or": jnp.logical_or,
}


class Unroller:
    def __init__(self, algebra: Algebra, moving: set[Node], varying: set[Node]) -> None:
        self._algebra, self._moving, self._varying = algebra, moving, varying
        self._arrays: dict[Node, np.ndarray] = {}

    def scalars(self, node: Node) -> np.ndarray:
        """An array of expressions, shaped like `node`."""
        if node not in self._arrays:
            if node.size > _LARGEST_ARRAY:
                raise Unsupported(f"each row makes an array of {node.size:,} elements")
            array = self._unroll(node) if self._is_mixed(node) else self._elements(node)
            self._arrays[node] = np.broadcast_to(np.asarray(array, object), node.shape)
        return self._arrays[node]

    def _is_mixed(self, node: Node) -> bool:
        return node in self._moving and node in self._varying

    def _elements(self, node: Node) -> Any:
        if (plain := unbroadcast(node)).name == "literal":
            value = plain.params["value"]
            return self._algebra.number(float(value) if plain.is_float else value.item())
        if node.name == "broadcast_in_dim":
            return _rearranged(node, [self.scalars(node.inputs[0])])
        return np.reshape(np.array([self._element(node, index) for index in np.ndindex(node.shape)]), node.shape)

    def _element(self, node: Node, index: tuple[Any, ...]) -> Expr:
        return self._algebra.element(node, index, node in self._moving, node in self._varying)

    def _unroll(self, node: Node) -> Any:
        if node.is_float and node.dtype != np.float64:
            raise Unsupported(f"it computes in {node.dtype}")
        if node.name == "dot_general":
            return self._dot(node)
        if node.name in ("gather", "dynamic_slice"):
            return self._indexed(node)
        if node.name in _REDUCTIONS:
            return self._reduced(node)
        if node.name == "pick":
            return self._custom(node)
        if node.name in ELEMENTWISE:
            return _each(functools.partial(self._operation, node), *map(self.scalars, node.inputs))
        return _rearranged(node, [self.scalars(each) for each in node.inputs])

    def _operation(self, node: Node, *args: Expr) -> Expr:
        algebra = self._algebra
        if node.name == "select_n" and node.inputs[0].dtype == np.bool_:
            return algebra.where(args[0], args[2], args[1])
        arithmetic: dict[str, Callable[..., Expr]] = {
            "add": algebra.add,
            "sub": algebra.subtract,
            "mul": algebra.multiply,
            "neg": lambda x: algebra.subtract(algebra.zero, x),
            "div": lambda x, y: algebra.multiply(x, algebra.power(y, -1)),
            "square": lambda x: algebra.power(x, 2),
            "integer_pow": lambda x: algebra.power(x, node.params["y"]),
            "copy": lambda x: x,
        }
        if node.is_float and node.name in arithmetic:
            return arithmetic[node.name](*args)
        if node.name == "pow" and not node.inputs[1].is_float:
            raise Unsupported("it raises to a power that is an integer array")

        def operation(*values: Any) -> Any:
            typed = (jnp.asarray(value, each.dtype) for value, each in zip(values, node.inputs, strict=True))
            return node.apply(*jnp.broadcast_arrays(*typed))

        key = (
            node.params.get("new_dtype") if node.name == "convert_element_type" else frozen(list(node.params.values()))
        )
        return algebra.apply(_typed(node.name, node), list(args), operation, key or None)

    def _custom(self, node: Node) -> Any:
        """A function with a custom derivative."""
        whole, (name, arguments) = node.inputs[0], custom_function(node)
        if name in ELEMENTWISE:
            return _each(
                lambda *args: self._algebra.apply(name, list(args), self._on_rows(node), name),
                *map(self.scalars, arguments),
            )
        if name.startswith("logsumexp") and (body := inlined(node)):
            self._moving |= body.dependents(self._moving.intersection(arguments))
            self._varying |= body.dependents(self._varying.intersection(arguments))
            return self.scalars(body.outputs[0])
        if whole.name != "custom_jvp_call" or any(each.shape for each in (node, *whole.inputs)):
            raise Unsupported(f"it uses {name or whole.name} on both parameters and data")
        return self._algebra.apply(
            "custom", [self.scalars(each).item() for each in whole.inputs], self._on_rows(node), node
        )

    def _on_rows(self, node: Node) -> Callable[..., Any]:
        whole = node.inputs[0]

        def one_row(*values: Any) -> Any:
            arrays = (jnp.full(each.shape, v, each.dtype) for v, each in zip(values, whole.inputs, strict=True))
            return node.apply(whole.apply(*arrays)).ravel()[0]

        return jnp.vectorize(one_row)

    def _reduced(self, node: Node) -> Any:
        kind, (source,), algebra = node.name.removeprefix("reduce_"), node.inputs, self._algebra
        is_dot = kind == "sum" and source.name == "mul" and {each.shape for each in source.inputs} == {(source.size,)}
        whole = (slice(None),)
        if (
            is_dot
            and node.size == 1
            and (design := self._design(source.inputs[0], whole, source.inputs[1], whole, source.size))
        ):
            return design
        axes = tuple(node.params["axes"])
        lines = np.moveaxis(self.scalars(source), axes, range(len(axes))).reshape(-1, *node.shape)
        if not len(lines):
            raise Unsupported("it reduces an empty array")

        def combine(a: Expr, b: Expr) -> Expr:
            if node.is_float and kind in ("sum", "prod"):
                return algebra.add(a, b) if kind == "sum" else algebra.multiply(a, b)
            return algebra.apply(_typed(kind, node), [a, b], _REDUCTIONS[node.name])

        return functools.reduce(lambda a, b: _each(combine, a, b), lines)

    def _dot(self, node: Node) -> np.ndarray:
        (left, right), (summed, batched) = node.inputs, node.params["dimension_numbers"]
        if len(summed[0]) != 1 or batched[0] or not (left.is_float and right.is_float):
            raise Unsupported("it uses a batched or integer matrix product")
        (i,), (j,) = summed
        result = np.empty(node.shape, object)
        for index in np.ndindex(node.shape):
            a, b = index[: len(left.shape) - 1], index[len(left.shape) - 1 :]
            a, b = (*a[:i], slice(None), *a[i:]), (*b[:j], slice(None), *b[j:])
            result[index] = self._design(left, a, right, b, left.shape[i]) or self._algebra.add(
                *map(self._algebra.multiply, self.scalars(left)[a], self.scalars(right)[b])
            )
        return result

    def _design(self, left: Node, a: tuple[Any, ...], right: Node, b: tuple[Any, ...], length: int) -> Expr | None:
        if length <= _LONGEST_UNROLLED or self._is_mixed(left) or self._is_mixed(right):
            return None
        vectors = self._element(left, a), self._element(right, b)
        return self._algebra.make("design", sorted(vectors, key=lambda vector: vector.moves))

    def _indexed(self, node: Node) -> np.ndarray:
        """Apply the same indexing to the table's own positions, which depends on the data alone."""
        table, *index = node.inputs
        fill = node.params.get("fill_value")
        if not self._moving.isdisjoint(index) or not node.is_float or not (fill is None or np.isnan(fill)):
            raise Unsupported("it indexes by a parameter")
        params = {**node.params, "mode": jax.lax.GatherScatterMode.CLIP, "fill_value": None}
        clipped = replace(node, params=params) if node.name == "gather" else node

        def position(*index: Any) -> Any:
            return clipped.apply(jnp.arange(table.size).reshape(table.shape), *index)

        positions = Node("position", tuple(index), node.shape, np.dtype(np.int64), position)
        self._varying.update([positions] if not self._varying.isdisjoint(index) else [])
        algebra = self._algebra

        def choose(place: Expr) -> Expr:
            if table.size > _LONGEST_UNROLLED and not self._is_mixed(table):
                return algebra.make("lookup", [place, self._element(table, (...,))])
            *others, chosen = self.scalars(table).flat
            for k, entry in enumerate(others):
                chosen = algebra.where(
                    algebra.apply(f"{DISCRETE}eq", [place, algebra.number(k)], jnp.equal), entry, chosen
                )
            return chosen

        return _each(choose, self.scalars(positions))


def _typed(name: str, node: Node) -> str:
    return name if node.is_float else f"{DISCRETE}{name}"


def _each(function: Callable[..., Expr], *arrays: Any) -> np.ndarray:
    return np.asarray(np.frompyfunc(function, len(arrays), 1)(*arrays), object)


def _rearranged(node: Node, arrays: list[np.ndarray]) -> Any:
    params, array = node.params, arrays[0]
    if node.name == "broadcast_in_dim":
        sizes = dict(zip(params["broadcast_dimensions"], array.shape, strict=True))
        return array.reshape([sizes.get(axis, 1) for axis in range(len(node.shape))])
    if node.name == "squeeze" or (node.name == "reshape" and params["dimensions"] is None):
        return array.reshape(node.shape)
    if node.name == "slice":
        strides = params["strides"] or [1] * array.ndim
        return array[tuple(map(slice, params["start_indices"], params["limit_indices"], strides))]
    if node.name == "concatenate":
        return np.concatenate(arrays, params["dimension"])
    if node.name == "stack":
        return np.stack(arrays, params["axis"])
    if node.name == "transpose":
        return array.transpose(params["permutation"])
    raise Unsupported(f"it uses {node.name} on both parameters and data")
