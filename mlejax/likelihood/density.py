"""A traced density, with what is worked out once for each."""

from functools import cached_property
from typing import NamedTuple

from mlejax.likelihood.corrections import corrected
from mlejax.likelihood.differentiation import Mode, find_mode
from mlejax.likelihood.graph import Graph, Node


class Cost(NamedTuple):
    """Rough sizes for one row, in array elements."""

    work: int
    widest: int
    has_loop: bool


class Density:
    """Inputs are the parameter arrays, the columns, and the captured arrays, in that order.

    `row` is the log-density of one row, and `extra` the term that is counted once, if there is one. Densities are
    cached by their program, so identity is equality.
    """

    def __init__(self, graph: Graph, parameters: int, per_row: tuple[bool, ...]) -> None:
        self.as_written = graph
        self.per_row = per_row
        self.parameters = graph.inputs[:parameters]
        self.columns = graph.inputs[parameters : parameters + len(per_row)]
        self.graph = corrected(graph)
        self.row = Graph(graph.inputs, self.graph.outputs[:1])
        self.extra = Graph(graph.inputs, self.graph.outputs[1:]) if len(graph.outputs) > 1 else None

    @cached_property
    def mode(self) -> Mode:
        return find_mode(self.graph, len(self.parameters))

    @cached_property
    def cost(self) -> Cost:
        mixed = self.row.dependents(self.parameters) & self.row.dependents(self.columns)
        has_loop = any(node.name in ("scan", "while") for node in self.row.all_nodes())
        return Cost(_work(self.row), max((node.size for node in mixed), default=1), has_loop)


def _work(graph: Graph) -> int:
    def trips(node: Node) -> int:
        return int(node.params.get("length", 100 if node.name == "while" else 1))

    return sum(node.size + trips(node) * sum(map(_work, node.bodies())) for node in graph.nodes)
