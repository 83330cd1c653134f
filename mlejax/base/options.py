"""The options that calls take, with their types, defaults and checks. `Model.fit` says what each one means."""

import difflib
import numbers
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Protocol, TypedDict, get_args, runtime_checkable

from numpy.typing import ArrayLike

from mlejax.base.labels import index_of
from mlejax.base.penalties import Constraint, Norm, Prior, constraints_in, penalties_in
from mlejax.base.robust import Cluster, CovarianceName, Hac, name_of
from mlejax.base.wording import listing

TOL = 1e-10
"""The default of `tol=`. It leaves an estimate within 1.4e-5 standard errors of the maximum."""

Function = Callable[..., Any]
Data = Any
"""An array, a list of numbers, a series, a tuple or dict of these, or a data frame."""
Columns = Mapping[str, Any] | Data
Missing = Literal["raise", "drop", "keep"]
MethodName = Literal["newton", "scoring", "bhhh", "em", "lbfgs"]
Covariance = CovarianceName | Literal["auto"] | Cluster | Hac | None
Penalties = Norm | Prior | Sequence[Norm | Prior] | None
Constraints = Constraint | Sequence[Constraint] | None


@runtime_checkable
class Optimiser(Protocol):
    """One of optax's, such as `optax.adam(0.01)`."""

    @property
    def init(self) -> Callable[..., Any]: ...
    @property
    def update(self) -> Callable[..., Any]: ...


class DataOptions(TypedDict, total=False):
    weights: str | ArrayLike | None
    sampling_weights: str | ArrayLike | None
    shared: Columns | None
    constants: Columns | None
    missing: Missing


class BatchOptions(DataOptions, total=False):
    by: str | Sequence[str] | ArrayLike | None


class PointOptions(DataOptions, total=False):
    fixed: Mapping[str, Any] | None


class StartOptions(PointOptions, total=False):
    start: Any


class SearchOptions(StartOptions, total=False):
    seed: int
    progress: bool | None
    rewrite: bool


class ScoreTestOptions(SearchOptions, BatchOptions):
    pass


class UnpenalisedOptions(SearchOptions, total=False):
    method: MethodName | Optimiser
    restarts: int | None
    cov: Covariance
    constraints: Constraints
    max_steps: int | None
    tol: float


class FitOptions(UnpenalisedOptions, BatchOptions, total=False):
    penalty: Penalties


def check_options(call: str, options: Mapping[str, Any], allowed: Any) -> None:
    """`allowed` is one of the classes above. An option that the call would not use is an error."""
    known = sorted(allowed.__optional_keys__)
    for name in options.keys() - set(known):
        guess = "".join(f" Did you mean {match}=?" for match in difflib.get_close_matches(name, known, 1, 0.86))
        raise TypeError(f"{call} has no option {name}=.{guess} Its options are {listing(known, len(known))}.")


@dataclass(frozen=True)
class Options:
    """Those that are left once the data have been read."""

    start: Any = None
    fixed: Mapping[str, Any] | None = None
    method: MethodName | Optimiser = "newton"
    restarts: int | None = None
    seed: int = 0
    missing: Missing = "raise"
    cov: Covariance = "observed"
    penalty: Penalties = None
    constraints: Constraints = None
    max_steps: int | None = None
    tol: float = TOL
    progress: bool | None = None
    rewrite: bool = True

    def __post_init__(self) -> None:
        if not isinstance(self.method, Optimiser):
            _require_one_of("method", self.method, get_args(MethodName), ", or an optimiser such as optax.adam(0.01)")
        _require_one_of("missing", self.missing, get_args(Missing))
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

    @property
    def is_first_order(self) -> bool:
        return self.method == "lbfgs" or isinstance(self.method, Optimiser)


def _require_one_of(name: str, value: Any, allowed: tuple[Any, ...], otherwise: str = "") -> None:
    if not (isinstance(value, str | bool | None) and value in allowed):
        raise ValueError(f"{name}= must be one of {', '.join(map(repr, allowed))}{otherwise}, not {value!r}.")
