"""A function of the parameters that the user wrote, such as a prediction, a hypothesis or a constraint."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from mlejax.base import trees
from mlejax.compiler.cache import compiled
from mlejax.compiler.density import Density
from mlejax.compiler.graph import ELEMENTWISE, Node
from mlejax.compiler.one_kernel import as_one_kernel
from mlejax.compiler.tracing import trace_density
from mlejax.data.datasets import Datasets
from mlejax.parameters.schema import Leaf, Schema, named_values

_NO_DATA = Datasets([], [], np.zeros(1, int))
_ELEMENTS_AT_ONCE = 2**18


class Quantity(NamedTuple):
    """The function's graph gives one flat vector, and `schema` is the structure of what the function gave."""

    function: Density
    captured: tuple[Any, ...]
    schema: Schema
    parameters: Schema

    def values(self, at: np.ndarray) -> np.ndarray:
        """`at` has a row of the parameters' elements for each point."""
        return self._map(_flat, at)

    def elements(self, at: np.ndarray, which: np.ndarray) -> np.ndarray:
        """One of the values at each point."""
        return self._map(_one_element, np.column_stack([at, which]), results=min(self.schema.elements, 64))

    def linearised(self, at: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The values, and the Jacobians."""
        values, slopes = self._map(_with_jacobian, at)
        spoiled = (np.isnan(slopes).any(2) & np.isfinite(values)).any(1) & np.isfinite(at).all(1)
        if spoiled.any() and self.function.guarded:
            slopes[spoiled] = self._map(_guarded_jacobian, at[spoiled])
        return values, slopes

    def hessians(self, at: np.ndarray) -> np.ndarray:
        """Of the sum of the values."""
        return self._map(_hessian, at, at.shape[1])

    def _map(self, compute: Callable[..., Any], at: np.ndarray, width: int = 1, results: int | None = None) -> Any:
        most = _ELEMENTS_AT_ONCE // (width * (results or self.schema.elements) * at.shape[1])
        size = int(np.clip(most, 1, 1024 if len(at) > 8 else 1))
        function = jax.vmap(partial(compute, self), (0, None))
        args = np.zeros((size, at.shape[1])), self.captured
        program = compiled((compute, self.function), function, *args, serial=as_one_kernel(function))
        parts = [jax.device_get(program(at[each], self.captured)) for _, each in trees.full_spans(len(at), size)]
        return trees.take(trees.concatenate(parts), np.arange(len(at)))


def _flat(quantity: Quantity, values: jax.Array, captured: Any) -> jax.Array:
    return quantity.function.graph(*quantity.parameters.split(values), *captured)[0]


def _one_element(quantity: Quantity, values: jax.Array, captured: Any) -> jax.Array:
    """The last of `values` says which. The index is taken before elementwise steps, so the cost is not that of all."""
    graph, index = quantity.function.graph, values[-1].astype(int)
    whole = graph.values([*quantity.parameters.split(values[:-1]), *captured])

    @cache
    def of(node: Node) -> jax.Array:
        if node.size == 1:
            return jnp.reshape(whole[node], ())
        if node.name in ELEMENTWISE:
            return jnp.asarray(node.apply(*map(of, node.inputs)))
        if node.name == "dot_general" and node.params["dimension_numbers"] == (((1,), (0,)), ((), ())):
            return jnp.asarray(jnp.asarray(whole[node.inputs[0]])[index] @ whole[node.inputs[1]])
        return jnp.asarray(whole[node])[index]

    return of(graph.outputs[0])


def _with_jacobian(quantity: Quantity, values: jax.Array, captured: Any) -> tuple[jax.Array, jax.Array]:
    mode = quantity.function.mode
    forward = mode.forward_gradient or (mode.forward_hessian and len(values) <= 4 * quantity.schema.elements)
    differentiate: Any = jax.jacfwd if forward else jax.jacrev
    return _flat(quantity, values, captured), differentiate(partial(_flat, quantity))(values, captured)


def _guarded_jacobian(quantity: Quantity, values: jax.Array, captured: Any) -> jax.Array:
    graph = quantity.function.guarded
    assert graph is not None
    return jax.jacfwd(lambda v: graph(*quantity.parameters.split(v), *captured)[0])(values)


def _hessian(quantity: Quantity, values: jax.Array, captured: Any) -> jax.Array:
    return quantity.function.mode.second_order(lambda v: (_flat(quantity, v, captured).sum(), ()), values)[3]


def trace_quantity(function: Callable[[Any], Any], parameters: Schema, default_name: str = "g") -> Quantity:
    if not callable(function):
        raise TypeError(f"A function of the parameters is needed here, not {function!r}.")
    schemas = []

    def flattened(params: Any, *_: Any) -> list[jax.Array]:
        named, template = named_values(function(params), default_name)
        arrays = [jnp.asarray(value, float) for _, value in named]
        if not sum(array.size for array in arrays):
            raise ValueError("The function of the parameters returned no numbers.")
        leaves = (Leaf(name, "interval", a.shape, (None,) * a.ndim) for (name, _), a in zip(named, arrays, strict=True))
        schemas.append(Schema(template, tuple(leaves)))
        return [jnp.concatenate([array.ravel() for array in arrays])]

    try:
        traced = trace_density(flattened, parameters, _NO_DATA)
    except (TypeError, ValueError, AttributeError) as error:
        if parameters.random and "None" in str(error):
            raise ValueError("Only derive and wald_test take a function of a random parameter.") from error
        raise
    return Quantity(traced.density, traced.captured, schemas[0], parameters)


def element(params: Any, position: Any) -> jax.Array:
    """Elements of a pytree of parameters, by their places among the names."""
    return jnp.concatenate([jnp.ravel(leaf) for _, leaf in named_values(params)[0]])[position]
