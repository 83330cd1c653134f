"""What the options of a fit mean for its runs."""

__lazy_modules__ = ["optax"]

from typing import Any, NamedTuple

import optax

from mlejax.base import limits
from mlejax.base.options import TOL, Options

NEWTON_STEPS = 1000
_FIRST_ORDER_STEPS = 10_000


class Strategy(NamedTuple):
    """`optimiser` is None for Newton's method. `hessian` says whether the information may be formed at all.

    `approximation` names a method that steps on another matrix than the observed information.
    """

    hessian: bool = True
    rewrite: bool = False
    tol: float = TOL
    approximation: str | None = None
    optimiser: Any = None
    max_steps: Any = NEWTON_STEPS
    default_steps: bool = True
    restarts: int | None = None
    seed: int = 0

    @classmethod
    def of(cls, options: Options, parameters: int) -> "Strategy":
        method, first_order = options.method, options.is_first_order
        hessian = not first_order or options.cov is not None or parameters <= limits.MOST_PARAMETERS_CHECKED_WITHOUT_COV
        if hessian:
            limits.check_hessian(parameters)
        optimiser = optax.lbfgs() if method == "lbfgs" else method if first_order else None
        steps = int(options.max_steps or (_FIRST_ORDER_STEPS if first_order or method == "em" else NEWTON_STEPS))
        other = None if first_order or method == "newton" else str(method)
        solver = hessian, options.rewrite and method == "newton", options.tol, other, optimiser
        return cls(*solver, steps, options.max_steps is None, options.restarts, int(options.seed))

    @classmethod
    def for_checks(cls, parameters: int) -> "Strategy":
        return cls(hessian=parameters <= limits.MOST_PARAMETERS_CHECKED_WITHOUT_COV)

    @property
    def is_exact(self) -> bool:
        """Whether the solver itself sees the observed information."""
        return self.optimiser is None and self.approximation is None
