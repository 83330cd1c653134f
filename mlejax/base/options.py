"""The options of `fit` and `fit_many`, checked."""

__lazy_modules__ = ["optax"]

import difflib
import numbers
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

import optax

from mlejax.base import limits
from mlejax.base.labels import index_of
from mlejax.base.penalties import constraints_in, penalties_in
from mlejax.base.robust import name_of
from mlejax.base.wording import listing
from mlejax.data.cleaning import MISSING_POLICIES
from mlejax.engine.attempts import NEWTON_STEPS, Strategy
from mlejax.fitting.restrictions import Restrictions

_FIRST_ORDER_STEPS = 10_000
_NEWTON_LIKE = ("newton", "scoring", "bhhh", "em")


@dataclass(frozen=True)
class Options:
    start: Any = None
    fixed: Mapping[str, Any] | None = None
    method: Any = "newton"
    restarts: int | None = None
    seed: int = 0
    missing: str = "raise"
    cov: Any = "observed"
    penalty: Any = None
    constraints: Any = None
    max_steps: int | None = None
    tol: float = 1e-10
    progress: bool | None = None
    rewrite: bool = True

    def __post_init__(self) -> None:
        if not (callable(getattr(self.method, "init", None)) and callable(getattr(self.method, "update", None))):
            _require_one_of(
                "method", self.method, (*_NEWTON_LIKE, "lbfgs"), ", or an optimiser such as optax.adam(0.01)"
            )
        _require_one_of("missing", self.missing, MISSING_POLICIES)
        name_of(self.cov)
        penalties_in(self.penalty)
        constraints_in(self.constraints)
        _require_one_of("progress", self.progress, (True, False, None))
        _require_one_of("rewrite", self.rewrite, (True, False))
        for name, least in [("restarts", 1), ("max_steps", 1), ("seed", 0)]:
            value = getattr(self, name)
            whole = isinstance(value, numbers.Integral) and not isinstance(value, bool)
            if not (whole and value >= least) and (value is not None or name == "seed"):
                raise ValueError(f"{name}= must be a whole number of at least {least}, not {value!r}.")
        if not (isinstance(self.tol, numbers.Real) and 0 < float(self.tol) < 1):
            raise ValueError(f"tol= is the log-likelihood left to gain, so it must be in (0, 1), not {self.tol!r}.")
        if self.fixed is not None and not isinstance(self.fixed, Mapping) and index_of(self.fixed) is None:
            raise ValueError('fixed= must be a dict of names and values, such as {"beta[2]": 0}.')

    def strategy(self, parameters: int) -> Strategy:
        optimiser = None if self.method in _NEWTON_LIKE else self.method
        if self.method == "lbfgs":
            optimiser = optax.lbfgs()
        hessian = optimiser is None or self.cov is not None or parameters <= limits.MOST_PARAMETERS_CHECKED_WITHOUT_COV
        if hessian:
            limits.check_hessian(parameters)
        max_steps = self.max_steps or (
            NEWTON_STEPS if optimiser is None and self.method != "em" else _FIRST_ORDER_STEPS
        )
        return Strategy(
            optimiser,
            hessian,
            int(max_steps),
            self.restarts,
            int(self.seed),
            self.max_steps is None,
            self.rewrite and self.method == "newton",
            self.method if self.method in _NEWTON_LIKE[1:] else None,
        )

    def check_method(self, restrictions: Restrictions) -> None:
        if restrictions.constrained and self.method not in _NEWTON_LIKE:
            raise ValueError('ml.l1 and constraints= need second derivatives. Use method="newton".')


def read_options(given: Mapping[str, Any], sampled: bool = False) -> Options:
    known = [field.name for field in fields(Options)]
    for name in given.keys() - set(known):
        known += ["weights", "sampling_weights", "shared", "constants"]
        guess = "".join(f" Did you mean {match}=?" for match in difflib.get_close_matches(name, known, 1))
        raise TypeError(f"There is no option {name}=.{guess} The options are {listing(known, len(known))}.")
    return Options(**{"cov": "sandwich" if sampled else "observed", **given})


def _require_one_of(name: str, value: Any, allowed: tuple[Any, ...], otherwise: str = "") -> None:
    if not (isinstance(value, str | bool | None) and value in allowed):
        raise ValueError(f"{name}= must be one of {', '.join(map(repr, allowed))}{otherwise}, not {value!r}.")
