"""Trace a NaN or an infinity back to the row, the parameter and the user's line that it came from."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from mlejax.base.wording import listing
from mlejax.checks.failures import describe_row, first_failures
from mlejax.compiler.cache import compiled
from mlejax.compiler.graph import Graph, Node
from mlejax.compiler.source import line_of
from mlejax.engine.runs import Engine
from mlejax.engine.strategy import Strategy
from mlejax.objective.mapping import RowFunction
from mlejax.verdicts.findings import elements_moved_by

_QUANTITIES = ("log-likelihood", "score", "information")


def highest_order(engine: Engine) -> str:
    return "second_order" if Strategy.for_checks(engine.layout.size).hessian else "first_order"


def explain(engine: Engine, point: np.ndarray, at_what: str = "at the start") -> str | None:
    """What is not finite at `point` and why, or None if all is."""
    job, dataset, layout = engine.job, int(engine.dataset[0]), engine.layout
    at = engine.evaluate(point[None], highest_order(engine))
    if at.is_finite().all():
        return None
    order = 0 if not np.isfinite(at.value).all() else 1 if not np.isfinite(at.score).all() else 2
    bad = ~np.isfinite((at.score[0], at.score[0], at.information.diagonal()[0] if order == 2 else 0)[order])
    common = (point, engine.spec[0], job.captured)

    density = job.objective.density
    width = density.cost.widest * (1, 2, layout.size)[order]
    task = RowFunction(("finite", job.objective.key, order), partial(_fails, engine, order), job.reads, common, width)
    failures = first_failures(task, job.datasets, np.array([dataset]))
    graph, row = (density.row, failures[dataset][0]) if failures else (density.extra, 0)
    if graph is None:
        return None
    if job.datasets.offsets[-1]:
        columns = job.datasets.entries(job.reads, dataset, row)
    else:
        columns = [np.zeros(node.shape, node.dtype) for node in density.columns]
    direction = (bad if bad.any() else ~bad).astype(np.float64)
    node, value, operands = _origin(engine, graph, order, common, direction, columns)

    where = "in the extra term" if not failures else "for the data"
    if failures and any(density.per_row):
        where = f"in {describe_row(job.datasets, job.reads, dataset, row)}"
    elif failures and value.ndim and not np.isfinite(value).all():
        where = f"in row {np.argwhere(~np.isfinite(value))[0, 0]}"
    values = layout.constrain(point[None], engine.spec)[0]
    setting = listing(f"{name} = {v:.6g}" for name, v in zip(layout.schema.names[:9], values, strict=False))
    if order == 0:
        what = f"The log-likelihood is {at.value[0]}"
    else:
        involved = elements_moved_by(engine, point[None], direction[None] > 0)[0]
        what = f"The {_QUANTITIES[order]} for {listing(np.array(layout.schema.names)[involved])} is not finite"
    return f"{what} {where}, {at_what} {setting}. {_cause(node, value, operands, order)}"


def _fails(engine: Engine, order: int, _: Any, common: Any, place: Any, *row: Any) -> jax.Array:
    point, spec, captured = common
    objective = engine.job.objective

    def term(u: jax.Array) -> tuple[jax.Array, Any]:
        return jnp.asarray(objective.density.row(*engine.layout.leaves(u, spec), *row, *captured)[0]), ()

    if order == 2:
        return ~jnp.isfinite(objective.mode.second_order(term, point)[3]).all()
    return ~jnp.isfinite((objective.mode.gradient(term) if order else term)(point)[0]).all()


def _origin(
    engine: Engine, graph: Graph, order: int, common: Any, direction: np.ndarray, row: Any
) -> tuple[Node, np.ndarray, list[np.ndarray]]:
    """The operation where things first go wrong, with its value and those of its operands."""
    nodes = [node for node in graph.nodes if node.is_float or node.dtype == np.bool_]
    # Forward derivatives of each operation need a density that has them.
    has_rule = "custom_vjp_call" in graph.names
    depth = order if engine.job.objective.mode.forward_hessian and not has_rule else 0

    def inspect(common: Any, direction: jax.Array, row: Any) -> list[list[jax.Array]]:
        point, spec, captured = common

        def derivatives(u: jax.Array, depth: int) -> list[list[jax.Array]]:
            if not depth:
                values = graph.values([*engine.layout.leaves(u, spec), *row, *captured])
                return [[jnp.asarray(values[node], float) for node in nodes]]
            lower, higher = jax.jvp(lambda v: derivatives(v, depth - 1), (u,), (direction,))
            return [*lower, higher[-1]]

        return derivatives(point, depth)

    args = (common, direction, row)
    results = compiled(("inspect", engine.job.objective.key, graph, depth), inspect, *args)(*args)
    values = {node: np.asarray(value) for node, value in zip(nodes, results[0], strict=True)}
    broken = {node for result in results for node, v in zip(nodes, result, strict=True) if not np.isfinite(v).all()}

    def suspects(node: Node) -> list[Node]:
        inputs = node.inputs[0].inputs if node.name == "pick" else node.inputs
        if node.name == "select_n" and order == 0 and inputs[0] in values and not inputs[0].shape:
            inputs = (inputs[1 + int(values[inputs[0]])],)
        return [each for each in inputs if each in broken and each.inputs]

    node = graph.outputs[0]
    if node not in broken:
        node = next((each for each in nodes if each in broken and each.inputs and each.name != "select_n"), node)
    while earlier := suspects(node):
        node = earlier[0]
    return node, values[node], [values[each] for each in node.inputs if each in values]


def _cause(node: Node, value: np.ndarray, operands: list[np.ndarray], order: int) -> str:
    worst = np.argmin(np.isfinite(value))
    shown = [np.broadcast_to(o, value.shape).flat[worst] for o in operands if o.shape in ((), value.shape)]
    name = node.inputs[0].name if node.name == "pick" else node.name
    operation = f"{name}({', '.join(f'{operand:.6g}' for operand in shown)})"
    if order == 0 and name == "select_n":
        return f"The row is outside the support, at {line_of(node)}."
    if order == 0:
        return f"It comes from {operation} = {value.flat[worst]}, at {line_of(node)}."
    return (
        f"It comes from {operation}, which has no finite derivative, at {line_of(node)}. If that is in a branch of "
        "jnp.where that is not chosen, make its argument safe too, with a second jnp.where inside."
    )
