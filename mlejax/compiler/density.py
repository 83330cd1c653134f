"""A traced density, with what is worked out once for each."""

import itertools
from functools import cached_property
from typing import NamedTuple

from mlejax.compiler.corrections import corrected
from mlejax.compiler.differentiation import FORWARD, USUAL, Autodiff, find_mode, mode_failure
from mlejax.compiler.graph import Graph, Node
from mlejax.compiler.rewrites.expressions import Unsupported
from mlejax.compiler.rewrites.functions import vectorised
from mlejax.compiler.rewrites.kernel import Kernel
from mlejax.compiler.rewrites.lookups import with_selections
from mlejax.compiler.strong_zeros import with_strong_zeros


class Cost(NamedTuple):
    """Rough sizes for one row, in array elements."""

    work: int
    widest: int
    has_loop: bool


class Rewritten(NamedTuple):
    """The graph with faster functions, and the rows' kernel or the reason why there is none."""

    graph: Graph
    kernel: Kernel | None
    reason: str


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
        self.row_columns = list(itertools.compress(self.columns, per_row))
        self.captured = graph.inputs[parameters + len(per_row) :]
        self.axes = [0 if each else None for each in per_row]
        """For `jax.vmap`, to map a function of the columns over the rows."""
        self.graph = corrected(graph, self.parameters)
        self.row = Graph(graph.inputs, self.graph.outputs[:1])
        self.extra = Graph(graph.inputs, self.graph.outputs[1:]) if len(graph.outputs) > 1 else None
        self._rewritten: dict[bool, Rewritten] = {}

    @cached_property
    def terms(self) -> Graph:
        """What is summed into the log-likelihood: a row's log-density, or a whole dataset's vector. Not corrected."""
        (total, *_), inputs = self.as_written.outputs, self.as_written.inputs
        is_vector = not any(self.per_row) and total.name == "reduce_sum" and len(total.inputs[0].shape) == 1
        return Graph(inputs, total.inputs if is_vector else (total,))

    @cached_property
    def corrected_terms(self) -> Graph:
        return corrected(self.terms, self.parameters)

    @cached_property
    def guarded_terms(self) -> Graph:
        return with_strong_zeros(self.corrected_terms)

    @cached_property
    def mode(self) -> Autodiff:
        return find_mode(self.graph, len(self.parameters))

    @cached_property
    def guarded(self) -> Graph | None:
        """The graph for forward derivatives that survive 0 times infinity, or None if it has no forward mode."""
        graph = with_strong_zeros(self.graph)
        return None if mode_failure(graph, len(self.parameters), FORWARD) else graph

    def rewritten(self, vectorise: bool) -> Rewritten:
        if vectorise not in self._rewritten:
            self._rewritten[vectorise] = self._rewrite(vectorise)
        return self._rewritten[vectorise]

    def _rewrite(self, vectorise: bool) -> Rewritten:
        graph = with_selections(self.graph)
        graph = vectorised(graph, graph.dependents(self.columns)) if vectorise else graph
        if not self.row_columns:
            return Rewritten(graph, None, "it is not a sum over independent rows")
        if self.mode != USUAL:
            return Rewritten(graph, None, "it allows only some modes of differentiation")
        try:
            return Rewritten(graph, Kernel(self.row, self.parameters, self.row_columns, vectorise), "")
        except Unsupported as reason:
            return Rewritten(graph, None, str(reason))

    @cached_property
    def primitives(self) -> set[str]:
        return self.as_written.names - {"input", "literal", "pick", "library_betaln"}

    @cached_property
    def cost(self) -> Cost:
        mixed = self.row.dependents(self.parameters) & self.row.dependents(self.columns)
        has_loop = not self.primitives.isdisjoint({"scan", "while"})
        return Cost(_work(self.row), max((node.size for node in mixed), default=1), has_loop)


def _work(graph: Graph) -> int:
    def trips(node: Node) -> int:
        return int(node.params.get("length", 100 if node.name == "while" else 1))

    return sum(node.size + trips(node) * sum(map(_work, node.bodies())) for node in graph.nodes)
