"""`Model`, the way in to all that mlejax does."""

from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Self, TypedDict, Unpack

import numpy as np
from numpy.typing import ArrayLike

from mlejax.base import limits
from mlejax.base.labels import Labelled
from mlejax.base.options import (
    TOL,
    Columns,
    Constraints,
    Covariance,
    Data,
    DataOptions,
    FitOptions,
    Function,
    MethodName,
    Missing,
    Optimiser,
    Options,
    Penalties,
    PointOptions,
    StartOptions,
    UnpenalisedOptions,
    check_options,
)
from mlejax.base.penalties import penalties_in
from mlejax.checks.report import Report, check_density
from mlejax.compiler.cache import is_accelerator
from mlejax.compiler.description import describe_rewrites
from mlejax.data.coding import read_designs
from mlejax.engine.strategy import Strategy
from mlejax.engine.threads import Threads
from mlejax.fitting.coefficients import with_coefficients
from mlejax.fitting.differentiable_fit import estimate
from mlejax.fitting.evaluation import evaluate_at
from mlejax.fitting.preparation import read_problem
from mlejax.fitting.problem import Definition
from mlejax.fitting.remote import check_executor
from mlejax.fitting.solving import fit_problem
from mlejax.inference.covariance.choice import ready_for, with_covariance
from mlejax.inference.covariance.random_errors import with_modes
from mlejax.inference.fitted import Fitted, fingerprints
from mlejax.inference.resampling.folds import assign_folds, held_out, with_rows_repeated
from mlejax.kinds.classes import LatentClasses
from mlejax.kinds.effects import GroupEffects
from mlejax.kinds.joint import Joint
from mlejax.kinds.protocol import Kind
from mlejax.kinds.rows import IndependentRows
from mlejax.parameters.schema import named_values
from mlejax.parameters.starts import check_declaration
from mlejax.results.fit import Fit, Fits
from mlejax.results.state import ResultState, all_quietly, quietly, warn
from mlejax.results.tables import status_counts
from mlejax.results.validation import CrossValidation
from mlejax.solvers.common import Evaluation
from mlejax.status import Ending, Status


class ModelOptions(TypedDict, total=False):
    """The arguments of `Model` that say how to read the data and where to start, for any kind of likelihood."""

    starts: Function | None
    prepare: Function | None
    columns: Mapping[str, Any] | None
    designs: Mapping[str, str] | None
    response: str | None


@all_quietly
class Model:
    """A likelihood for independent observations.

    Args:
        logpdf: `logpdf(params, row)` gives the log-density of one observation, written with JAX.
        params: Any pytree of starting values, free or constrained (`ml.positive(1.0)` and the like). Or a function
            of one dataset that returns such a pytree.
        sample: `sample(key, params, row)` gives the row with a newly drawn response.
        extra: `extra(params, constants)` is a term of the log-likelihood that is counted once for each dataset.
        fisher: `fisher(params, row)` gives one row's expected information, as a matrix in the order of `Fit.names`.
        starts: `starts(data)` gives better starts for many datasets of one length at once. Its NumPy arrays, and the
            values that it gives, have a leading axis over them. A function for `params` is then called only once.
        prepare: `prepare(data)` turns each table that is passed in into the one that the density reads.
        columns: Arrays that are added to the data by name. They belong to the rows of one table.
        designs: R-style formulas, such as `{"x": "age + site"}`. Each one's design is added to the row under its key.
        response: The name of the column whose density this is. Fits of different responses are then never compared.

    Examples:
        >>> model = ml.Model(lambda rate, x: jnp.log(rate) - rate * x, ml.positive(1.0))
        >>> fit = model.fit([1.0, 2.0, 3.0, 4.0])
        >>> print(f"{fit.status} {fit.params:.2f} {fit.stderr:.2f}")  # 1 / mean, and that over the root of n
        CONVERGED 0.40 0.20
    """

    def __init__(
        self,
        logpdf: Function,
        params: Any,
        sample: Function | None = None,
        extra: Function | None = None,
        *,
        fisher: Function | None = None,
        starts: Function | None = None,
        prepare: Function | None = None,
        columns: Mapping[str, Any] | None = None,
        designs: Mapping[str, str] | None = None,
        response: str | None = None,
    ) -> None:
        _require_functions(logpdf, sample=sample, extra=extra, fisher=fisher)
        options = ModelOptions(starts=starts, prepare=prepare, columns=columns, designs=designs, response=response)
        self._definition = _defined(IndependentRows(logpdf, sample, extra, fisher), params, options)

    @classmethod
    def _of(cls, kind: Kind, params: Any, **options: Unpack[ModelOptions]) -> Self:
        """What the constructor of each other kind of likelihood ends with."""
        check_options("This model", options, ModelOptions)
        model = object.__new__(cls)
        model._definition = _defined(kind, params, options)
        return model

    @classmethod
    def joint(
        cls,
        loglik: Function,
        params: Any,
        sample: Function | None = None,
        nobs: Any = None,
        fisher: Function | None = None,
    ) -> "Model":
        """A likelihood that sees a whole dataset, which is never padded, cut or reordered.

        Args:
            loglik: `loglik(params, data)` gives the log-likelihood, or a vector of terms that sum to it.
            params: As for `Model`.
            sample: `sample(key, params, data)` gives a newly drawn dataset.
            nobs: The number of observations for the BIC, or a function of a dataset that gives it. By default it is
                the number of terms, or else the arrays' common length.
            fisher: `fisher(params, data)` gives the expected information of the dataset.

        Examples:
            >>> model = ml.Model.joint(lambda rho, x: stats.norm.logpdf(x[1:], rho * x[:-1]), 0.0)
            >>> print(f"{model.fit([1.0, 2.0, 1.0, 2.0]).params:.2f}")  # least squares: 6 / 6
            1.00
        """
        _require_functions(loglik, sample=sample, fisher=fisher)
        return cls._of(Joint(loglik, sample, nobs, fisher), params)

    @classmethod
    def latent(
        cls,
        logpdf: Function,
        params: Any,
        states: int,
        sample: Function | None = None,
        *,
        relabel: Function | None = None,
        extra: Function | None = None,
        fisher: Function | None = None,
        **options: Unpack[ModelOptions],
    ) -> "Model":
        """A likelihood that sums over an unobserved class of each row. By default it is fitted with restarts.

        Args:
            logpdf: `logpdf(params, z, row)` is the joint log-density of a row and its class z.
            params: As for `Model`.
            states: The number of classes. z runs from 0.
            sample: As for `Model`.
            relabel: `relabel(params)` puts the classes in a standard order. Its NumPy arrays have a leading axis over
                many fits.
            extra: As for `Model`.
            fisher: As for `Model`.
            **options: `starts`, `prepare`, `columns`, `designs` and `response`, as for `Model`.

        Examples:
            >>> def logpdf(share, z, x):
            ...     return jnp.log([share, 1 - share][z]) + stats.norm.logpdf(x, 20 * z)
            >>> model = ml.Model.latent(logpdf, ml.unit_interval(0.5), states=2)
            >>> print(f"{model.fit([0.0, 1.0, -1.0, 20.0]).params:.2f}")
            0.75
        """
        _require_functions(logpdf, sample=sample, relabel=relabel, extra=extra, fisher=fisher)
        return cls._of(LatentClasses(logpdf, states, relabel, sample, extra, fisher), params, **options)

    @classmethod
    def mixed(
        cls,
        logpdf: Function,
        params: Any,
        effect: Any,
        effect_logpdf: Function,
        group: str,
        points: int = 1,
        sample: Function | None = None,
        effect_sample: Function | None = None,
        *,
        designs: Mapping[str, str] | None = None,
    ) -> "Model":
        """A likelihood that integrates over an unobserved effect of each group of rows.

        Args:
            logpdf: `logpdf(params, u, row)` is the log-density of a row, given its group's effect u.
            params: As for `Model`.
            effect: A number or an array shaped like u, from which the search for each group's mode begins.
            effect_logpdf: `effect_logpdf(params, u)` is the log-density of an effect. A vector of terms is summed.
            group: The name of the column that labels the groups.
            points: The points of adaptive quadrature along each element of u. 1 is the Laplace approximation.
            sample: `sample(key, params, u, row)` gives the row with a newly drawn response.
            effect_sample: `effect_sample(key, params)` draws an effect.
            designs: As for `Model`.

        Examples:
            >>> model = ml.Model.mixed(
            ...     lambda mean, u, row: stats.norm.logpdf(row["y"], mean + u), 0.0,
            ...     effect=0.0, effect_logpdf=lambda mean, u: stats.norm.logpdf(u), group="site",
            ... )
            >>> fit = model.fit({"y": [1.0, 1.0, 7.0, 7.0], "site": ["a", "a", "b", "b"]})
            >>> print(f"{fit.params:.2f} {fit.stderr**2:.2f}")  # two groups, each with a variance of 1 + 1 / 2
            4.00 0.75
        """
        _require_functions(logpdf, effect_logpdf, sample=sample, effect_sample=effect_sample)
        kind = GroupEffects(logpdf, effect, effect_logpdf, group, points, sample, effect_sample)
        return cls._of(kind, params, designs=designs)

    @property
    def logpdf(self) -> Function:
        """The log-density of a row, or a joint model's log-likelihood."""
        return self._definition.kind.logpdf

    @property
    def sample(self) -> Function | None:
        """The function that draws a new response, or None."""
        return self._definition.kind.sample

    def fit(
        self,
        data: Data,
        *,
        weights: str | ArrayLike | None = None,
        sampling_weights: str | ArrayLike | None = None,
        shared: Columns | None = None,
        constants: Columns | None = None,
        missing: Missing = "raise",
        start: Any = None,
        fixed: Mapping[str, Any] | None = None,
        method: MethodName | Optimiser = "newton",
        restarts: int | None = None,
        seed: int = 0,
        cov: Covariance = "auto",
        penalty: Penalties = None,
        constraints: Constraints = None,
        max_steps: int | None = None,
        tol: float = TOL,
        progress: bool | None = None,
        rewrite: bool = True,
    ) -> Fit:
        """Find the maximum of the likelihood for one dataset. It warns unless the status is `CONVERGED`.

        Args:
            data: An array, a list of numbers, a series, a tuple or dict of these, or a data frame.
            weights: Counts, as an array or the name of a column. The result is that of the rows repeated so often.
            sampling_weights: Survey, inverse-probability or signed weights, likewise. The covariance is then robust.
            shared: More columns, which are added to the data by name.
            constants: Values for the whole dataset, which are added to each row by name and are given to `extra`.
            missing: What a gap in a column that is read does: "raise", "drop" its row, or "keep" it as NaN.
            start: Values in place of some or all of the starts, or a function of a dataset that gives them.
            fixed: Parameters or single elements to hold, such as `{"beta[2]": 0}`.
            method: "newton", "scoring", "bhhh", "em", "lbfgs", or an optax optimiser.
            restarts: The number of starts, yours first. By default, more are tried where yours may have missed.
            seed: For those starts, and for the draws of `cov="expected"`. The bootstrap has a seed of its own.
            cov: "observed", "expected", "opg", "sandwich", `ml.cluster(labels)`, `ml.hac(lags)`, or None for none.
                "auto" is "observed", or with sampling weights "sandwich".
            penalty: `ml.l1`, `ml.l2` or `ml.prior`, or a list of them. It rules out any other `cov` but None, and
                sampling weights.
            constraints: `ml.equal(g)` or `ml.at_least(g)`, or a list of them.
            max_steps: For each run. By default 1,000, or 10,000 for EM and first-order methods.
            tol: The log-likelihood that may be left to gain.
            progress: Whether to show a bar. By default one shows after 2 seconds, in a terminal or a notebook.
            rewrite: False turns off the rewrites for speed, and the warm start of a large fit.

        Raises:
            ValueError: The data or the options are unusable, or no start has a finite log-likelihood.

        Examples:
            >>> fit = ml.models.normal().fit([1.0, 5.0], weights=[3, 1], fixed={"scale": 2.0})
            >>> print(f"{fit.params['loc']:.2f} {fit.stderr['loc']:.2f}")
            2.00 1.00
        """
        fit = Fit(self._fitted(data, _options_among(locals()), many=False))
        if fit.status == Status.INVALID:
            raise ValueError(fit.message)
        if notes := fit._record.notes:
            raise ValueError(notes[0])
        if fit.status != Status.CONVERGED:
            warn(f"{fit.status}. {fit.message}")
        return fit

    def fit_many(
        self,
        data: Data,
        by: str | Sequence[str] | ArrayLike | None = None,
        shared: Columns | None = None,
        *,
        executor: Any = None,
        weights: str | ArrayLike | None = None,
        sampling_weights: str | ArrayLike | None = None,
        constants: Columns | None = None,
        missing: Missing = "raise",
        start: Any = None,
        fixed: Mapping[str, Any] | None = None,
        method: MethodName | Optimiser = "newton",
        restarts: int | None = None,
        seed: int = 0,
        cov: Covariance = "auto",
        penalty: Penalties = None,
        constraints: Constraints = None,
        max_steps: int | None = None,
        tol: float = TOL,
        progress: bool | None = None,
        rewrite: bool = True,
    ) -> Fits:
        """Fit each of many datasets. One dataset's values never make this raise.

        Args:
            data: Arrays with a leading axis over the datasets, a list of datasets, or one table with `by`.
            by: A column name, a list of names, or an array of labels. Groups come out sorted by label.
            shared: Columns common to all the datasets, which must then be of one length.
            executor: A Dask client, or a `concurrent.futures` executor, to spread the datasets over.
            weights: Counts, as an array or the name of a column. The result is that of the rows repeated so often.
            sampling_weights: Survey, inverse-probability or signed weights, likewise. The covariance is then robust.
            constants: Values for each dataset, which are added to each row by name and are given to `extra`.
            missing: What a gap in a column that is read does: "raise", "drop" its row, or "keep" it as NaN.
            start: Values in place of some or all of the starts, or a function of a dataset that gives them.
                A leading axis gives one for each dataset.
            fixed: Parameters or single elements to hold, such as `{"beta[2]": 0}`.
                A leading axis gives one for each dataset.
            method: "newton", "scoring", "bhhh", "em", "lbfgs", or an optax optimiser.
            restarts: The number of starts, yours first. By default, more are tried where yours may have missed.
            seed: For those starts, and for the draws of `cov="expected"`. The bootstrap has a seed of its own.
            cov: "observed", "expected", "opg", "sandwich", `ml.cluster(labels)`, `ml.hac(lags)`, or None for none.
                "auto" is "observed", or with sampling weights "sandwich".
            penalty: `ml.l1`, `ml.l2` or `ml.prior`, or a list of them. It rules out any other `cov` but None, and
                sampling weights.
            constraints: `ml.equal(g)` or `ml.at_least(g)`, or a list of them.
            max_steps: For each run. By default 1,000, or 10,000 for EM and first-order methods.
            tol: The log-likelihood that may be left to gain.
            progress: Whether to show a bar. By default one shows after 2 seconds, in a terminal or a notebook.
            rewrite: False turns off the rewrites for speed, and the warm start of a large fit.

        Examples:
            >>> table = {"wait": [1.0, 3.0, 2.0, 6.0]}
            >>> fits = ml.models.exponential().fit_many(table, by=["a", "a", "b", "b"])
            >>> print(fits.labels, fits.params["rate"].round(2))
            ['a' 'b'] [0.5  0.25]
        """
        check_executor(executor)
        fits = Fits(self._fitted(data, _options_among(locals()), True, executor))
        ending, notes = fits._record.estimates.ending, fits._record.notes
        if (troubled := np.flatnonzero(ending > Ending.SCORE_ONLY)).size:
            opening = f"Not every fit converged to an interior maximum: {status_counts(ending)}."
        elif (troubled := np.array(sorted(notes), int)).size:
            opening = f"{len(notes):,} of the fits have no covariance."
        if troubled.size:
            (label,) = fits.labels[troubled[:1]].tolist()
            warn(f"{opening} The first is dataset {label!r}: {fits[troubled[0]].message}")
        return fits

    def cross_validate(
        self,
        data: Data,
        penalties: Iterable[Penalties],
        folds: Any = 5,
        groups: Any = None,
        **options: Unpack[UnpenalisedOptions],
    ) -> CrossValidation:
        """The held-out log-likelihood under each penalty, and the fit to all the data with the best.

        Args:
            data: One dataset.
            penalties: What to try for `penalty=`. A strength is the same in the folds as in the final fit.
            folds: How many, drawn with `seed=`. Or a column name or labels that give each row's fold.
            groups: A column name or labels, for rows that must be held out together.
            **options: Any of the options of `fit` that go with a penalty.

        Examples:
            >>> model = ml.Model(lambda mean, x: stats.norm.logpdf(x, mean), 0.0)
            >>> cv = model.cross_validate([-1.0, 1.0, -2.0, 2.0], [ml.l2(0.1), ml.l2(10.0)], folds=4)
            >>> cv.best_penalty  # the mean is 0, so more shrinkage is better
            l2(10)
        """
        penalties = list(penalties) if isinstance(penalties, Iterable) else []
        if not penalties or "penalty" in options:
            raise ValueError("cross_validate takes a list of the penalties to try, in place of penalty=.")
        check_options("cross_validate", options, UnpenalisedOptions)
        problem, settings = read_problem(self._definition, data, {**options, "penalty": penalties[-1]}, False)
        limits.check_restarts(len(penalties), settings.restarts or 1)
        if groups is None and isinstance(folds, int | np.integer):
            problem = with_rows_repeated(problem, int(folds))
        fold = assign_folds(problem, folds, groups, settings.seed)
        by_fold, endings = held_out(problem, settings, list(map(penalties_in, penalties)), fold)
        result = CrossValidation(penalties, by_fold, fold, problem.parts[0].datasets.weights_in_use())
        if np.isnan(by_fold).any():
            warn(f"A penalty has no score unless each of its folds has one supremum: {status_counts(endings)}.")
        result.best = self.fit(data, penalty=result.best_penalty, **options)
        return result

    def estimate(
        self,
        data: Data,
        weights: ArrayLike | None = None,
        penalty: Penalties = None,
        start: Any = None,
        fixed: Mapping[str, Any] | None = None,
        max_steps: int = 1000,
    ) -> Any:
        """The estimates as a pure JAX function, for use inside `jit`, `vmap` and `grad`.

        It is differentiable in the data, the weights, the strength of `ml.l2`, and what the model's functions close
        over. There is one start and no check of the data, and anything but a regular maximum gives NaN.

        Args:
            data: One dataset, as for `fit`.
            weights: An array with a number for each row, which need not be whole.
            penalty: `ml.l2` or `ml.prior`, or a list of them.
            start: As for `fit`.
            fixed: As for `fit`.
            max_steps: Of Newton's method.

        Examples:
            >>> model = ml.Model(lambda rate, x: jnp.log(rate) - rate * x, ml.positive(1.0))
            >>> print(jax.grad(model.estimate)(jnp.array([1.0, 3.0])).round(3))  # of 2 / sum(x)
            [-0.125 -0.125]
        """
        return estimate(self._definition, data, weights, Options(start, fixed, penalty=penalty, max_steps=max_steps))

    def loglik(self, params: Any, data: Data, **options: Unpack[PointOptions]) -> float:
        """The log-likelihood at `params`.

        It takes `weights`, `sampling_weights`, `shared`, `constants`, `missing` and `fixed` of `fit`. The
        `params` of a fit bring its coding of any formula with them. For plain values it is learned from `data`.

        Examples:
            >>> model = ml.Model(lambda rate, x: jnp.log(rate) - rate * x, ml.positive(1.0))
            >>> model.loglik(1.0, [1.0, 3.0])
            -4.0
        """
        return float(self._evaluate("loglik", params, data, options).value[0])

    def score(self, params: Any, data: Data, **options: Unpack[PointOptions]) -> np.ndarray:
        """The gradient of `loglik` on the natural scale, in the order of `Fit.names`.

        It takes `weights`, `sampling_weights`, `shared`, `constants`, `missing` and `fixed` of `fit`.

        Examples:
            >>> model = ml.Model(lambda rate, x: jnp.log(rate) - rate * x, ml.positive(1.0))
            >>> print(model.score(1.0, [1.0, 3.0]))  # n / rate - sum(x)
            [-2.]
        """
        return np.array(self._evaluate("score", params, data, options).score[0])

    def information(self, params: Any, data: Data, **options: Unpack[PointOptions]) -> np.ndarray:
        """Minus the Hessian of `loglik` on the natural scale, in the order of `Fit.names`.

        It takes `weights`, `sampling_weights`, `shared`, `constants`, `missing` and `fixed` of `fit`.

        Examples:
            >>> model = ml.Model(lambda rate, x: jnp.log(rate) - rate * x, ml.positive(1.0))
            >>> print(model.information(0.5, [1.0, 3.0]))  # n / rate^2
            [[8.]]
        """
        information = self._evaluate("information", params, data, options).information.full()[0]
        return np.asarray((information + information.T) / 2)

    def check(self, data: Data, **options: Unpack[StartOptions]) -> Report:
        """Examine the density at its start, without fitting.

        It takes `weights`, `sampling_weights`, `shared`, `constants`, `missing`, `start` and `fixed` of `fit`.

        Examples:
            >>> model = ml.Model(lambda rate, x: jnp.log(rate) - rate * x, ml.positive(1.0))
            >>> model.check([1.0, 3.0]).ok
            True
        """
        check_options("check", options, StartOptions)
        problem, _ = read_problem(self._definition, data, options, False)
        engine = problem.engine(problem.parts[0], Threads(), Strategy.for_checks(problem.layout.size))
        return check_density(engine, problem.starts.point[0])

    def rewrites(self, data: Data, **options: Unpack[DataOptions]) -> str:
        """Describe the corrections made to the density, and the rewrites made when there is enough work to repay them.

        `data` is one dataset. The options are `weights`, `sampling_weights`, `shared`, `constants` and `missing`.

        Examples:
            >>> model = ml.Model(lambda rate, x: jnp.log(rate) - rate * x, ml.positive(1.0))
            >>> print(model.rewrites([1.0, 3.0]))
            Corrected (always on): nothing.
            ...
        """
        check_options("rewrites", options, DataOptions)
        (part,) = read_problem(self._definition, data, options, False)[0].parts
        return describe_rewrites(part.traced.density, not is_accelerator())

    def _evaluate(self, call: str, params: Any, data: Data, options: Mapping[str, Any]) -> Evaluation:
        check_options(call, options, PointOptions)
        arrays = [value for _, value in named_values(params)[0] if isinstance(value, Labelled)]
        codings = {key: coding for array in arrays for key, coding in (array.codings or {}).items()}
        quantity = {"loglik": "value", "score": "first_order", "information": "second_order"}[call]
        problem, settings = read_problem(self._definition, data, options, False, codings)
        return evaluate_at(problem, params, settings.fixed, quantity)

    def _fitted(self, data: Data, arguments: Mapping[str, Any], many: bool, executor: Any = None) -> ResultState:
        problem, options = read_problem(self._definition, data, arguments, many)
        problem = ready_for(problem, options.cov)
        with ThreadPoolExecutor(1) as pool:
            # The digest of the data is made while the solver leaves a core idle.
            prints = pool.submit(fingerprints, problem)
            record = fit_problem(problem, options, many, executor)
        record, fitted = with_covariance(record, Fitted.of(problem, options, record, prints.result()), options.cov)
        return ResultState(
            with_modes(record, fitted), fitted, many, problem.collection.keys if problem.collection else None
        )


def _options_among(arguments: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in arguments.items() if name in FitOptions.__optional_keys__}


def _require_functions(*densities: Any, **optional: Any) -> None:
    named = [("The density", each) for each in densities] + [pair for pair in optional.items() if pair[1] is not None]
    for name, function in named:
        if not callable(function):
            raise TypeError(f"{name} must be a function, not {type(function).__name__}.")


def _defined(kind: Kind, params: Any, options: ModelOptions) -> Definition:
    starts, prepare, designs = options.get("starts"), options.get("prepare"), options.get("designs")
    _require_functions(starts=starts, prepare=prepare)
    quietly(check_declaration)(with_coefficients(params, None, {}))
    designed = read_designs(designs) if designs else {}
    return Definition(kind, params, starts, prepare, options.get("columns") or {}, designed, options.get("response"))
