"""Say in words what was done to a density."""

from collections import Counter

from mlejax.base.wording import counted, listing
from mlejax.compiler.density import Density
from mlejax.compiler.graph import Graph
from mlejax.compiler.rewrites.kernel import Kernel

_KINDS = {"scalar": "scalar", "design": "design matrix product", "lookup": "lookup by group"}


def describe_rewrites(density: Density, vectorise: bool) -> str:
    graph, kernel, reason = density.rewritten(vectorise)
    corrections, swaps = _functions(density.graph), _functions(graph) - _functions(density.graph)
    lines = [
        f"Corrected (always on): {listing(sorted(corrections)) or 'nothing'}.",
        f"Vectorised: {listing(sorted(swaps)) or 'nothing'}.",
        *(_stages(kernel) if kernel else [f"Not split into stages, since {reason}."]),
    ]
    return "\n".join(lines)


def _functions(graph: Graph) -> set[str]:
    return {node.name for node in graph.nodes if callable(node.operation) and not hasattr(node.operation, "bind")}


def _stages(kernel: Kernel) -> list[str]:
    lines = [f"Taken out of the loop: {counted(len(kernel.pairs), 'sum')} over the data."]
    if not kernel.components:
        return [*lines, "Left for each row at each step: nothing, so a step costs the same for any block of rows."]
    operations = Counter(expr.op for expr in kernel.inner if expr.is_mixed)
    kinds = Counter(_KINDS[component.kind] for component in kernel.components)
    predictors = counted(len({component.predictor for component in kernel.components}), "predictor")
    return [
        *lines,
        f"Left for each row at each step: {', '.join(f'{count} {op}' for op, count in operations.items())}.",
        f"The information is X'WX in {predictors}, from {listing(counted(n, kind) for kind, n in kinds.items())}.",
    ]
