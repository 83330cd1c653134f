"""`Model`, the way in to all that mlejax does."""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from mlejax import limits
from mlejax.checks.report import Report, check_density
from mlejax.data.reading import Extras, read_many, read_one
from mlejax.fitting import fit_problem
from mlejax.likelihood.rewrites.account import describe_rewrites
from mlejax.likelihood.tracing import Formula
from mlejax.options import Options, read_options
from mlejax.parameters.layout import Layout
from mlejax.parameters.starts import assign, check_declaration
from mlejax.problem import Definition, Problem, prepare
from mlejax.results.fit import Fit, Fits
from mlejax.results.tables import status_counts
from mlejax.runner.engine import Engine
from mlejax.runner.plan import is_accelerator
from mlejax.runner.threads import Session
from mlejax.solvers.base import Evaluation
from mlejax.status import Ending, FitWarning, Status
from mlejax.wording import listing

Columns = Mapping[str, Any] | None


class Model:
    """A likelihood for independent observations.

    Args:
        logpdf: `logpdf(params, row)` gives the log-density of one observation, written with JAX.
        params: Any pytree of starting values, free or constrained (`ml.positive(1.0)` and the like). Or a function
            of one dataset that returns such a pytree.
        sample: `sample(key, params, row)` gives the row with a newly drawn response.
        extra: `extra(params, constants)` is a term of the log-likelihood that is counted once for each dataset.
    """

    def __init__(
        self,
        logpdf: Callable[[Any, Any], Any],
        params: Any,
        sample: Callable[..., Any] | None = None,
        extra: Callable[[Any, Any], Any] | None = None,
    ) -> None:
        for name, function in [("The density", logpdf), ("sample", sample or logpdf), ("extra", extra or logpdf)]:
            if not callable(function):
                raise TypeError(f"{name} must be a function, not {type(function).__name__}.")
        with np.errstate(all="ignore"):
            check_declaration(params)
        self._definition = Definition(Formula(logpdf, extra, joint=False), params, None)
        self.sample = sample

    @classmethod
    def joint(
        cls, loglik: Callable[[Any, Any], Any], params: Any, sample: Callable[..., Any] | None = None, nobs: Any = None
    ) -> "Model":
        """A likelihood that sees a whole dataset, which is never padded, cut or reordered.

        Args:
            loglik: `loglik(params, data)` gives the log-likelihood, or a vector of terms that sum to it.
            params: As for `Model`.
            sample: `sample(key, params, data)` gives a newly drawn dataset.
            nobs: The number of observations for the BIC, or a function of a dataset that gives it. By default it is
                the number of terms, or else the arrays' common length.
        """
        model = cls(loglik, params, sample)
        model._definition = Definition(Formula(loglik, None, joint=True), params, nobs)
        return model

    def fit(
        self, data: Any, *, weights: Any = None, shared: Columns = None, constants: Columns = None, **options: Any
    ) -> Fit:
        """Find the maximum of the likelihood for one dataset.

        Args:
            data: An array, a list of numbers, a series, a tuple or dict of these, or a data frame.
            weights: How many times each row counts, or the name of a column that says so.
            shared: More columns, merged into each row.
            constants: Single values, merged into each row and passed to `extra`.
            **options: `start`, `fixed`, `method`, `restarts`, `seed`, `missing`, `cov`, `max_steps`, `tol`,
                `progress` and `rewrite`, as described in docs/fitting.md.

        Raises:
            ValueError: The data or the options are unusable, or no start has a finite log-likelihood.
        """
        settings = read_options(options)
        limits.check_restarts(1, settings.restarts or 1)
        with np.errstate(all="ignore"):
            fit = Fit(
                fit_problem(self._problem(data, Extras(weights, shared, constants), settings), settings, many=False)
            )
        if fit.status == Status.INVALID:
            raise ValueError(fit.message)
        if fit.status != Status.CONVERGED:
            warnings.warn(f"{fit.status}. {fit.message}", FitWarning, stacklevel=2)
        return fit

    def fit_many(
        self,
        data: Any,
        by: Any = None,
        shared: Columns = None,
        *,
        weights: Any = None,
        constants: Columns = None,
        **options: Any,
    ) -> Fits:
        """Fit each of many datasets. One dataset's values never make this raise.

        Args:
            data: Arrays with a leading axis over the datasets, a list of datasets, or one table with `by`.
            by: A column name, a list of names, or an array of labels. Groups come out sorted by label.
            shared: Columns common to all the datasets, which must then be of one length.
            weights: As for `fit`, in the same form as the data.
            constants: Columns with one value for each dataset.
            **options: As for `fit`. `start` and `fixed` may give one value for each dataset.
        """
        settings = read_options(options)
        with np.errstate(all="ignore"):
            collection = read_many(data, by, self._checked(Extras(weights, shared, constants)), self._is_joint)
            limits.check_restarts(collection.size, settings.restarts or 1)
            problem = prepare(self._definition, collection, settings, many=True)
            record = fit_problem(problem, settings, many=True)
        fits = Fits(record, collection.keys)
        if (troubled := np.flatnonzero(record.estimates.ending > Ending.SCORE_ONLY)).size:
            first = fits.labels[troubled[:1]].tolist()[0]
            counts, example = status_counts(fits.status), f"The first is dataset {first!r}: {fits[troubled[0]].message}"
            warnings.warn(
                f"Not every fit converged to an interior maximum: {counts}. {example}", FitWarning, stacklevel=2
            )
        return fits

    def loglik(self, params: Any, data: Any, **options: Any) -> float:
        """The log-likelihood at `params`. It takes the `weights`, `shared`, `constants` and `missing` of `fit`."""
        return float(self._evaluate("value", params, data, **options).value[0])

    def score(self, params: Any, data: Any, **options: Any) -> np.ndarray:
        """The gradient of `loglik` on the natural scale, in the order of `Fit.names`."""
        return np.array(self._evaluate("first_order", params, data, **options).score[0])

    def information(self, params: Any, data: Any, **options: Any) -> np.ndarray:
        """Minus the Hessian of `loglik` on the natural scale, in the order of `Fit.names`."""
        information = self._evaluate("second_order", params, data, **options).information[0]
        return np.asarray((information + information.T) / 2)

    def check(
        self, data: Any, *, weights: Any = None, shared: Columns = None, constants: Columns = None, **options: Any
    ) -> Report:
        """Examine the density at its start, without fitting. It takes the `start`, `fixed` and `missing` of `fit`."""
        with np.errstate(all="ignore"):
            problem = self._problem(data, Extras(weights, shared, constants), read_options(options))
            layout, starts, given = problem.starts[:3]
            job = problem.parts[0].job(
                layout, given, Session(), hessian=layout.size <= limits.MOST_PARAMETERS_CHECKED_WITHOUT_COV
            )
            return check_density(Engine(job, np.arange(1), Options.tol), starts[0])

    def rewrites(self, data: Any, *, shared: Columns = None, constants: Columns = None, **options: Any) -> str:
        """Describe the corrections made to the density, and the rewrites made when there is enough work to repay them.

        `data` is one dataset.
        """
        with np.errstate(all="ignore"):
            problem = self._problem(data, Extras(None, shared, constants), read_options(options))
        return describe_rewrites(problem.parts[0].traced.density, vectorise=not is_accelerator())

    @property
    def _is_joint(self) -> bool:
        return self._definition.formula.joint

    def _checked(self, extras: Extras) -> Extras:
        if self._is_joint and extras.weights is not None:
            raise ValueError("Model.joint does not take weights=, since its terms need not be independent rows.")
        return extras

    def _problem(self, data: Any, extras: Extras, options: Options) -> Problem:
        return prepare(self._definition, read_one(data, self._checked(extras), self._is_joint), options, many=False)

    def _evaluate(
        self,
        quantity: str,
        params: Any,
        data: Any,
        weights: Any = None,
        shared: Columns = None,
        constants: Columns = None,
        missing: str = "raise",
    ) -> Evaluation:
        with np.errstate(all="ignore"):
            problem = self._problem(data, Extras(weights, shared, constants), replace(Options(), missing=missing))
            declared, _, given = problem.starts[:3]
            schema = declared.schema
            given, assigned = assign(schema, given.copy(), params, "params")
            if not (known := assigned | declared.fixed).all():
                raise ValueError(f"params has no value for {listing(np.array(schema.names)[~known])}.")
            if quantity == "second_order":
                limits.check_hessian(schema.elements)
            job = problem.parts[0].job(Layout.natural(schema), given, Session(), hessian=quantity == "second_order")
            engine = Engine(job, np.arange(1), Options.tol)
            at = engine.evaluate(given[:, 0], quantity)
            if np.isfinite(at.value).all() and not at.is_finite().all() and (guarded := engine.guarded()):
                return guarded.evaluate(given[:, 0], quantity)
            return at
