"""Put special functions that vectorise in place of those for which XLA calls scalar code on a CPU."""

from collections.abc import Callable, Collection
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from mlejax import special
from mlejax.compiler.graph import Graph, Node, call
from mlejax.compiler.patterns import custom_function
from mlejax.special.elementary import is_idle, unvectorised_logaddexp


def xlogy(x: Any, y: Any) -> Any:
    return x * special.log(jnp.where(is_idle(x, y), 1.0, y))


def xlog1py(x: Any, y: Any) -> Any:
    return x * special.log1p(jnp.where(is_idle(x, 1 + y), 0.0, y))


NATIVE: dict[str, Callable[..., Any]] = {
    "log": jnp.log,
    "log1p": jnp.log1p,
    "exp": jnp.exp,
    "lgamma": lax.lgamma,
    "softplus": lambda x: unvectorised_logaddexp(x, 0.0),
    "lgamma_rise": special.lgamma_rise,
}
VECTORISED: dict[str, Callable[..., Any]] = {
    "log": special.log,
    "log1p": special.log1p,
    "pow": special.power,
    "lgamma": special.lgamma,
    "digamma": special.digamma,
    "logistic": special.sigmoid,
    "softplus": special.softplus,
    "logaddexp": special.logaddexp,
    "log_ndtr": special.log_ndtr,
    "xlogy": xlogy,
    "xlog1py": xlog1py,
}


def vectorised(graph: Graph, by_row: Collection[Node]) -> Graph:
    """The cheap functions are replaced only where they are computed for every row.

    Loops are left alone: each replacement has a branch, which would cost more at every pass than it saves.
    """

    def rule(old: Node, new: Node) -> Node | None:
        name, arguments = custom_function(new) if new.name == "pick" else (new.name, new.inputs)
        if name in VECTORISED and (old in by_row or name == "lgamma") and all(n.dtype == np.float64 for n in arguments):
            return call(VECTORISED[name], arguments, like=new)
        return None

    return graph.rewritten(rule)
