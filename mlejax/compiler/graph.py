"""A traced program as a flat graph, which is easier than a jaxpr to inspect, compare and rewrite."""

import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import jax.scipy.special
import numpy as np
from jax.extend import core

from mlejax import special
from mlejax.special import stable

_INLINED = {"jit", "closed_call", "core_call", "remat", "remat2", "checkpoint"}
WITHIN_ROWS = "mlejax_within_rows"
"""The name of a jitted call that is kept whole, since it says that nothing in it crosses the first axis."""
CUSTOM_RULES = {"custom_jvp_call", "custom_vjp_call"}
CONTROL_FLOW = {"scan", "while", "cond"}
_ELEMENTWISE_PRIMITIVES = """
    add sub mul div neg abs sign max min clamp floor ceil round rem square integer_pow pow sqrt rsqrt cbrt
    exp exp2 expm1 log log1p logistic sin cos tan asin acos atan atan2 sinh cosh tanh asinh acosh atanh
    erf erfc erf_inv lgamma digamma polygamma bessel_i0e bessel_i1e log2 sinpi cospi one_minus_square
    eq ne lt le gt ge and or xor not is_finite select_n convert_element_type stop_gradient copy
"""
ELEMENTWISE = {*_ELEMENTWISE_PRIMITIVES.split(), *special.__all__, *stable.__all__}
ELEMENTWISE |= {"weighted_exp", "domain", "ndtr", "i0e"}


@dataclass(frozen=True, eq=False, repr=False)
class Node:
    """One operation. `name` is that of a JAX primitive or of a function, or "input", "literal" or "pick".

    An operation with several results has no dtype, and "pick" nodes select from it. `site` is the Python traceback
    of the outermost jitted call that it is part of, and `origin` is its own.
    """

    name: str
    inputs: tuple["Node", ...]
    shape: tuple[int, ...]
    dtype: Any
    operation: Any = None
    params: Mapping[str, Any] = field(default_factory=dict)
    site: Any = None
    origin: Any = None

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_float(self) -> bool:
        return self.dtype is not None and jnp.issubdtype(self.dtype, np.floating)

    def is_literal(self, value: float) -> bool:
        return self.name == "literal" and bool(self.params["value"] == value)

    def apply(self, *args: Any) -> Any:
        if self.name == "literal":
            return self.params["value"]
        if self.name == "pick":
            return args[0][self.params["index"]]
        if isinstance(self.operation, core.Primitive):
            return self.operation.bind(*args, **self.operation.get_bind_params(dict(self.params)))
        return self.operation(*args)

    def bodies(self) -> Iterator["Graph"]:
        """The programs inside control flow or a function with a custom derivative."""
        for jaxpr in core.jaxprs_in_params(self.params):
            yield from_jaxpr(jaxpr)[0]


@dataclass(frozen=True, eq=False, repr=False)
class Graph:
    inputs: tuple[Node, ...]
    outputs: tuple[Node, ...]

    @cached_property
    def nodes(self) -> tuple[Node, ...]:
        """All that the outputs need, each after its inputs."""
        ordered: dict[Node, None] = {}
        stack = [(node, False) for node in reversed(self.outputs)]
        while stack:
            node, expanded = stack.pop()
            if expanded:
                ordered[node] = None
            elif node not in ordered:
                stack += [(node, True), *((each, False) for each in reversed(node.inputs))]
        return tuple(ordered)

    def __call__(self, *args: Any) -> list[Any]:
        values = self.values(args)
        return [values[node] for node in self.outputs]

    def values(
        self, args: Sequence[Any], alter: Callable[[Node, Any, list[Any]], Any] | None = None
    ) -> dict[Node, Any]:
        """The value of every node. `alter(node, value, operands)` may replace each as it is computed."""
        values = dict(zip(self.inputs, args, strict=True))
        for node in self.nodes:
            if node not in values:
                operands = [values[each] for each in node.inputs]
                value = node.apply(*operands)
                values[node] = value if alter is None else alter(node, value, operands)
        return values

    def dependents(self, sources: Iterable[Node]) -> set[Node]:
        """`sources`, and every node computed from one of them."""
        found = set(sources)
        for node in self.nodes:
            if not found.isdisjoint(node.inputs):
                found.add(node)
        return found

    def rewritten(self, rule: Callable[[Node, Node], Node | None]) -> "Graph":
        """Rebuild from the inputs up. `rule(old, new)` may replace `new`, which is `old` on its rebuilt inputs."""
        rebuilt = {node: node for node in self.inputs}
        for old in self.nodes:
            if old not in rebuilt:
                inputs = tuple(rebuilt[each] for each in old.inputs)
                new = old if inputs == old.inputs else replace(old, inputs=inputs)
                rebuilt[old] = rule(old, new) or new
        outputs = tuple(rebuilt[node] for node in self.outputs)
        return self if outputs == self.outputs else Graph(self.inputs, outputs)

    @staticmethod
    def cut(output: Node, inputs: Sequence[Node]) -> "Graph":
        """The graph from `inputs` on, which need not be the inputs that it had."""
        fresh = {node: variable(node.shape, node.dtype) for node in inputs}
        return Graph(tuple(fresh.values()), Graph((), (output,)).rewritten(lambda old, _: fresh.get(old)).outputs)

    def all_nodes(self) -> Iterator[Node]:
        """The nodes, with those inside control flow and custom derivatives."""
        for node in self.nodes:
            yield node
            for body in node.bodies():
                yield from body.all_nodes()

    @cached_property
    def names(self) -> set[str]:
        return {node.name for node in self.all_nodes()}

    @cached_property
    def key(self) -> Hashable:
        """Equal for graphs that compute the same thing in the same way, custom derivative rules aside."""
        number = {node: i for i, node in enumerate(dict.fromkeys([*self.inputs, *self.nodes]))}
        steps = tuple(
            (node.name, node.shape, node.dtype, _frozen_params(node), tuple(number[each] for each in node.inputs))
            for node in number
        )
        return steps, tuple(number[node] for node in self.outputs)


def variable(shape: tuple[int, ...], dtype: Any) -> Node:
    return Node("input", (), shape, dtype)


def literal(value: np.ndarray) -> Node:
    return Node("literal", (), (), value.dtype, params={"value": value})


def call(function: Callable[..., Any], inputs: Sequence[Node], like: Node) -> Node:
    """A node that calls a Python function, to take the place of `like`."""
    return Node(function.__name__, tuple(inputs), like.shape, like.dtype, function, site=like.site)


def trace(function: Callable[..., Any], *examples: Any) -> tuple[Graph, list[Any]]:
    """Trace `function` on arrays shaped like `examples`. See `from_jaxpr` for the result."""
    shapes = [jax.ShapeDtypeStruct(example.shape, example.dtype) for example in examples]
    # JAX would reuse the trace of a function that it has seen, though a global may since have changed.
    return from_jaxpr(jax.make_jaxpr(lambda *args: function(*args))(*shapes))


def from_jaxpr(outermost: Any) -> tuple[Graph, list[Any]]:
    """The graph of a jaxpr, and the arrays that it closes over. These become its last inputs."""
    captured: dict[Node, Any] = {}
    literals: dict[Hashable, Node] = {}

    def constant(value: Any, aval: Any, is_literal: bool) -> Node:
        if is_literal and not aval.shape and isinstance(aval.dtype, np.dtype):
            value = np.asarray(value, aval.dtype)
            return literals.setdefault((value.dtype, value.tobytes()), literal(value))
        node = variable(aval.shape, aval.dtype)
        captured[node] = value
        return node

    def inline(jaxpr: Any, args: Sequence[Node], outer_site: Any) -> list[Node]:
        nodes = dict(zip(jaxpr.invars, args, strict=True))
        for var, value in zip(jaxpr.constvars, jaxpr.consts, strict=False):
            nodes[var] = constant(value, var.aval, False)

        def read(atom: Any) -> Node:
            return constant(atom.val, atom.aval, True) if isinstance(atom, core.Literal) else nodes[atom]

        for eqn in jaxpr.eqns:
            # JAX caches the traces of its own functions, with the traceback of whoever called them first.
            site = outer_site or eqn.source_info.traceback
            operands = tuple(map(read, eqn.invars))
            if _is_betaln(eqn):
                (aval,), function = (var.aval for var in eqn.outvars), jax.scipy.special.betaln
                whole = Node("library_betaln", operands, aval.shape, aval.dtype, function)
                results = [replace(whole, site=site, origin=eqn.source_info.traceback)]
            elif eqn.primitive.name in _INLINED and eqn.params.get("name") != WITHIN_ROWS:
                results = inline(eqn.params.get("jaxpr") or eqn.params["call_jaxpr"], operands, site)
            else:
                results = _results(eqn, operands, site)
            nodes.update(zip(eqn.outvars, results, strict=True))
        return list(map(read, jaxpr.outvars))

    inputs = [variable(var.aval.shape, var.aval.dtype) for var in outermost.invars]
    outputs = inline(outermost, inputs, None)
    return Graph((*inputs, *captured), tuple(outputs)), list(captured.values())


def _is_betaln(eqn: Any) -> bool:
    """It is kept whole, since its thousand operations would be walked on every call."""
    is_named = eqn.primitive.name == "jit" and eqn.params["name"] == "_betaln"
    return is_named and eqn.params["jaxpr"].debug_info.func_filename.startswith(jax.__path__[0])


def _results(eqn: Any, operands: tuple[Node, ...], site: Any) -> list[Node]:
    primitive, avals, sites = eqn.primitive, [var.aval for var in eqn.outvars], (site, eqn.source_info.traceback)
    if primitive.multiple_results:
        whole = Node(primitive.name, operands, (), None, primitive, eqn.params, *sites)
        return [Node("pick", (whole,), a.shape, a.dtype, None, {"index": i}, *sites) for i, a in enumerate(avals)]
    (aval,) = avals
    if primitive.name == "convert_element_type" and operands[0].dtype == aval.dtype:
        return list(operands)
    return [Node(primitive.name, operands, aval.shape, aval.dtype, primitive, eqn.params, *sites)]


def with_bodies(node: Node, rewrite: Callable[[Graph, Sequence[Node | None]], Graph]) -> Node | None:
    """A control-flow node with `rewrite` applied inside it, or None if that changes nothing.

    `rewrite` gets each body, and for each of the body's inputs the node outside that feeds it.
    """
    changed = False

    def rebuild(param: Any) -> Any:
        nonlocal changed
        if type(param) is tuple:
            return tuple(map(rebuild, param))
        if not isinstance(param, core.Jaxpr):
            return param
        body, captured = from_jaxpr(param)
        feeds = node.inputs[len(node.inputs) - len(param.in_avals) :]
        new = rewrite(body, [*feeds, *[None] * len(captured)])
        if new is body:
            return param
        changed = True
        shapes = [jax.ShapeDtypeStruct(aval.shape, aval.dtype) for aval in param.in_avals]
        return jax.make_jaxpr(lambda *args: new(*args, *captured))(*shapes)

    if node.name not in CONTROL_FLOW:
        return None
    params = {name: rebuild(param) for name, param in node.params.items()}
    return replace(node, params=params) if changed else None


def _frozen_params(node: Node) -> Hashable:
    if node.name in CUSTOM_RULES:
        return frozen(node.params["call_jaxpr"])
    return tuple((name, frozen(param)) for name, param in node.params.items())


def frozen(thing: Any) -> Hashable:
    """A value to compare in place of a jaxpr, an array, or a container of them."""
    if isinstance(thing, core.Jaxpr):
        graph, captured = from_jaxpr(thing)
        return graph.key, frozen(captured)
    if isinstance(thing, jax.Array) and jnp.issubdtype(thing.dtype, jax.dtypes.prng_key):
        return frozen(jax.random.key_data(thing))
    if type(thing) in (tuple, list):
        return tuple(map(frozen, thing))
    if hasattr(thing, "__array__"):
        return np.asarray(thing).tobytes()
    try:
        hash(thing)
    except TypeError:
        return object()
    return thing
