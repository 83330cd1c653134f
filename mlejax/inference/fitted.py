"""What a result keeps of its model and data, and the refits that inference is made of."""

from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from mlejax.base import limits, trees
from mlejax.base.estimates import Estimates
from mlejax.base.options import Options
from mlejax.compiler.tracing import Traced
from mlejax.data.datasets import Datasets
from mlejax.data.digests import fingerprint, value_signatures
from mlejax.engine.attempts import Conditions, attempt
from mlejax.engine.resident import beside_the_data
from mlejax.engine.runs import Engine
from mlejax.engine.strategy import Strategy
from mlejax.engine.threads import Threads
from mlejax.fitting.problem import Problem
from mlejax.fitting.record import Record, on_the_support
from mlejax.fitting.solving import fit_problem
from mlejax.kinds.protocol import Part
from mlejax.parameters.layout import Layout
from mlejax.parameters.starts import Starts, redeclared
from mlejax.solvers.information import Dense
from mlejax.status import AT_A_LIMIT

_SLICE_BYTES = 2**26
_SINGULAR = 1e-14
"""Times the size: an eigenvalue of a correlation matrix that is only rounding error."""
_RUNNERS_UP = 3
"""So many of the other optima are kept, as starts for profiles."""


@dataclass(frozen=True)
class Fitted:
    """Some of a problem's datasets, which are its `members`, at their estimates. These have the observed covariance."""

    problem: Problem
    options: Options
    fingerprints: tuple[bytes, ...]
    members: np.ndarray
    estimates: Estimates
    others: np.ndarray
    """The parameters at the next best optima, with axes [members, optima, elements], or NaN."""

    @classmethod
    def of(cls, problem: Problem, options: Options, record: Record, prints: Any = None) -> "Fitted":
        """`prints` are the problem's `fingerprints`, if they are at hand."""
        members = np.arange(len(record.nobs))
        return cls(problem, options, prints or fingerprints(problem), members, record.estimates, _runners_up(record))

    def __len__(self) -> int:
        return len(self.members)

    def __getitem__(self, index: Any) -> Self:
        members, estimates, others = trees.take((self.members, self.estimates, self.others), index)
        return replace(self, members=members, estimates=estimates, others=others)

    @property
    def layout(self) -> Layout:
        return self.problem.layout

    @property
    def point(self) -> np.ndarray:
        return self.estimates.point

    @property
    def spec(self) -> np.ndarray:
        return self.problem.starts.spec[self.members]

    @property
    def start(self) -> np.ndarray:
        return self.problem.starts.point[self.members]

    @property
    def values(self) -> np.ndarray:
        """The estimates, with any that is on a bound just short of it, where derivatives exist."""
        return self.layout.constrain(self.point, self.spec)

    @property
    def on_the_support(self) -> np.ndarray:
        return on_the_support(self.layout.schema, self.estimates, self.problem.starts.limits[self.members])

    def with_estimates(self, **changes: Any) -> Self:
        return replace(self, estimates=self.estimates._replace(**changes))

    def unchanged(self) -> "Fitted":
        if fingerprints(self.problem) != self.fingerprints:
            raise ValueError("The data have been changed since this fit, which kept no copy of them. Fit again.")
        return self

    def responses(self) -> np.ndarray:
        """A digest of each member's responses, or 0 if the model does not name them or they have since changed."""
        (part, *_), name = self.problem.parts, self.problem.definition.response
        by_row = [i for i in part.traced.reads if part.datasets.sources[i].role != "constant"]
        named = [i for i in by_row if name in ("", part.datasets.sources[i].column.name)]
        if len(named) != 1 or fingerprints(self.problem) != self.fingerprints:
            return np.zeros(len(self), np.uint64)
        return value_signatures(part.datasets.chosen(self.members), named[0])

    def subsets(self, wanted: Any = True, runs: int = 1) -> Iterator[tuple[np.ndarray, "Subset"]]:
        """The wanted datasets in slices that share one trace, with their positions. Each will have so many runs."""
        most = max(1, _SLICE_BYTES // (runs * 8 * (40 + 6 * self.layout.schema.elements**2)))
        with Threads(self.options.progress) as threads:
            for part in self.problem.parts:
                dataset = np.searchsorted(part.members, self.members)
                chosen = np.flatnonzero(wanted & (part.members.take(dataset, mode="clip") == self.members))
                for span in trees.spans(len(chosen), most):
                    some = self[chosen[span]]
                    own = {field.name: getattr(some, field.name) for field in fields(Fitted)}
                    yield chosen[span], Subset(**own, part=part, threads=threads)


@dataclass(frozen=True)
class Subset(Fitted):
    """Members that share one trace, and are few enough to refit at once."""

    part: Part
    threads: Threads

    @property
    def dataset(self) -> np.ndarray:
        """The positions of the members in the part."""
        return np.searchsorted(self.part.members, self.members)

    @property
    def strategy(self) -> Strategy:
        """For refits that begin near the estimates."""
        return Strategy(rewrite=self.options.rewrite, tol=self.options.tol, seed=int(self.options.seed))

    def likelihood(self, on: Problem | None = None, runs: int = 1, natural: bool = False, **strategy: Any) -> Engine:
        """A run for each member, without penalties or constraints. `on` is from `problem_on`, for other data."""
        problem, part, dataset = (
            (self.problem, self.part, self.dataset) if on is None else (on, on.parts[0], slice(None))
        )
        return problem.engine(part, self.threads, self.strategy._replace(**strategy), runs, natural)[dataset]

    def engine(self, runs: int = 1) -> Engine:
        """As `likelihood`, with them."""
        limits.check_hessian(self.layout.size)
        return self.problem.restrictions.applied_to(self.likelihood(runs=runs))

    def refit(self, engine: Engine, starts: np.ndarray, safe: np.ndarray, rough: Any = False) -> Estimates:
        """A start that is not finite retreats toward one that is `safe`. A `rough` run that halts is abandoned."""
        conditions = Conditions.usual(starts)
        conditions.to_beat[rough] = np.inf
        return beside_the_data(
            engine, self.strategy, partial(attempt, strategy=self.strategy), starts, safe, conditions
        )

    def resumed(self, found: Estimates | None = None) -> np.ndarray:
        """Starts for nearby problems. What has run to a bound or to infinity begins afresh, or it might stay there."""
        point, astray = (found or self.estimates).point, np.isin((found or self.estimates).verdicts, AT_A_LIMIT)
        return np.where(self.layout.coordinates_behind(astray), self.start, point) if astray.any() else point

    @cached_property
    def bread(self) -> np.ndarray:
        """The inverse information on the natural scale."""
        inverse = self.estimates.cov
        if inverse is None:
            problem = self.problem_on(self.part.datasets.chosen(self.dataset), self.part.traced, self.resumed())
            options = replace(self.options, cov="observed", method="newton", restarts=None, max_steps=None)
            inverse = fit_problem(problem, options, many=True).estimates.cov
        return np.where(self.layout.fixed[:, None] | self.layout.fixed | ~np.isfinite(inverse), 0.0, inverse)

    def jacobian(self) -> np.ndarray:
        return self.layout.jacobian(self.point, self.spec)

    def inverse_jacobian(self) -> np.ndarray:
        """Carries a feasible move on the natural scale back to the coordinates."""
        slopes = self.jacobian()
        units = np.maximum(np.linalg.norm(slopes, axis=1, keepdims=True), 1e-150)
        slopes = np.nan_to_num(slopes / units)
        return np.linalg.solve(slopes.mT @ slopes + 1e-12 * np.eye(self.layout.size), slopes.mT) / units.mT

    def problem_on(self, datasets: Datasets, traced: Traced, starts: np.ndarray, redrawn: bool = False) -> Problem:
        """The same model with a dataset for each member. If those are `redrawn`, limits that follow the data move."""
        members, rewrite = np.arange(len(self)), self.options.rewrite
        part = self.problem.definition.part(self.layout.schema, members, datasets, traced, rewrite, self.part)
        begun = Starts(self.layout, starts, self.spec, self.problem.starts.limits[self.members], {})
        if redrawn and callable(self.problem.definition.params) and self.problem.definition.starts is None:
            begun = redeclared(begun, self.problem.definition.params, datasets.dataset)
        return self.problem._replace(parts=[part], starts=begun, faults={}, collection=None)


def _runners_up(record: Record) -> np.ndarray:
    dataset = record.optima.dataset
    rank = np.arange(len(dataset)) - np.searchsorted(dataset, dataset)
    kept = (rank > 0) & (rank <= _RUNNERS_UP)
    others = np.full((len(record.nobs), rank[kept].max(initial=0), record.schema.elements), np.nan)
    others[dataset[kept], rank[kept] - 1] = record.optima.values[kept]
    return others


def square_root(covariances: np.ndarray) -> np.ndarray:
    """R with R R' equal to each covariance. A direction without variance is a column of zeros."""
    deviations = np.sqrt(np.maximum(covariances.diagonal(0, 1, 2), 0.0))
    eigenvalues, vectors = Dense(covariances).spectrum(np.where(deviations > 0, deviations, 1.0))
    sizes = np.sqrt(np.where(eigenvalues > _SINGULAR * covariances.shape[1], eigenvalues, 0.0))
    return deviations[:, :, None] * vectors * sizes[:, None, :]


def fingerprints(problem: Problem) -> tuple[bytes, ...]:
    return tuple(fingerprint(part.datasets, part.traced.reads) for part in problem.parts)
