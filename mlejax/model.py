"""`Model`, the way in to all that mlejax does."""

from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax.numpy as jnp
import numpy as np

from mlejax.base import limits
from mlejax.base.labels import Labelled
from mlejax.base.options import Options
from mlejax.base.penalties import penalties_in
from mlejax.checks.report import Report, check_density
from mlejax.compiler.description import describe_rewrites
from mlejax.compiler.tracing import Formula
from mlejax.data.coding import read_designs
from mlejax.engine.plan import is_accelerator
from mlejax.engine.runs import Engine
from mlejax.engine.threads import Threads
from mlejax.fitting.coefficients import with_coefficients
from mlejax.fitting.differentiable_fit import estimate
from mlejax.fitting.problem import Definition, Problem, read_problem
from mlejax.fitting.remote import check_executor
from mlejax.fitting.solving import evaluate_at, fit_problem
from mlejax.inference.covariance.choice import ready_for, with_covariance
from mlejax.inference.fitted import Fitted, fingerprints
from mlejax.inference.resampling.folds import assign_folds, held_out, with_rows_repeated
from mlejax.inference.restoring import options_of, restore, unfitted
from mlejax.kinds.classes import Latent
from mlejax.kinds.effects import declare
from mlejax.parameters.schema import named_values
from mlejax.parameters.starts import check_declaration
from mlejax.results.fit import Fit, Fits
from mlejax.results.state import ResultState, quietly, warn
from mlejax.results.tables import status_counts
from mlejax.results.validation import CrossValidation
from mlejax.solvers.common import Evaluation
from mlejax.status import Ending, Status

Function = Callable[..., Any]
Columns = Mapping[str, Any] | None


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
        designs: R-style formulas, such as `{"x": "age + site"}`. Each one's design is added to the row under its key.
        response: The name of the column whose density this is. Fits of different responses are then never compared.
    """

    @quietly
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
        designs: Mapping[str, str] | None = None,
        response: str | None = None,
    ) -> None:
        functions = {"sample": sample, "extra": extra, "fisher": fisher, "starts": starts, "prepare": prepare}
        for name, function in {"The density": logpdf, **functions}.items():
            if not (callable(function) or (function is None and name != "The density")):
                raise TypeError(f"{name} must be a function, not {type(function).__name__}.")
        check_declaration(with_coefficients(params, None, {}))
        self._definition = Definition(
            Formula(logpdf, extra, False, sample, fisher),
            params,
            starts=starts,
            prepare=prepare,
            designs=read_designs(designs) if designs else {},
            response=response,
            check=getattr(logpdf, "check_rows", None),
        )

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
        """
        model = cls(loglik, params, sample, fisher=fisher)
        model._definition = Definition(model._definition.formula._replace(joint=True), params, nobs)
        return model

    @classmethod
    def latent(
        cls,
        logpdf: Function,
        params: Any,
        states: int,
        sample: Function | None = None,
        *,
        relabel: Function | None = None,
        **more: Any,
    ) -> "Model":
        """A likelihood that sums over an unobserved class of each row. By default it is fitted with restarts.

        Args:
            logpdf: `logpdf(params, z, row)` is the joint log-density of a row and its class z.
            params: As for `Model`.
            states: The number of classes. z runs from 0.
            sample: As for `Model`.
            relabel: `relabel(params)` puts the classes in a standard order. Its NumPy arrays have a leading axis over
                many fits.
            **more: The other arguments of `Model`.
        """
        if not (isinstance(states, int | np.integer) and 0 < states <= limits.MOST_CLASSES):
            raise ValueError(f"states= must be a whole number from 1 to {limits.MOST_CLASSES:,}, not {states!r}.")
        latent = Latent(logpdf, int(states), relabel)
        model = cls(latent.marginal if callable(logpdf) else logpdf, params, sample, **more)
        model._definition = model._definition._replace(latent=latent)
        return model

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
        """
        mixed = declare(logpdf, effect_logpdf, effect, group, points)
        if (sample is None) != (effect_sample is None):
            raise ValueError("To simulate, a mixed model needs both sample= and effect_sample=.")

        def given_the_start(params: Any, row: Any) -> Any:
            return logpdf(params, jnp.asarray(mixed.effect), row)

        model = cls(given_the_start, params, sample, designs=designs)
        formula = model._definition.formula._replace(effect_sample=effect_sample)
        model._definition = model._definition._replace(formula=formula, mixed=mixed)
        return model

    @property
    def logpdf(self) -> Function:
        return self._definition.formula.logpdf

    @property
    def sample(self) -> Function | None:
        return self._definition.formula.sample

    @quietly
    def fit(self, data: Any, **options: Any) -> Fit:
        """Find the maximum of the likelihood for one dataset.

        Args:
            data: An array, a list of numbers, a series, a tuple or dict of these, or a data frame.
            **options: `weights`, `sampling_weights`, `shared`, `constants`, `missing`, `start`, `fixed`, `method`,
                `restarts`, `seed`, `cov`, `penalty`, `constraints`, `max_steps`, `tol`, `progress` and `rewrite`,
                as in docs/fitting.md.

        Raises:
            ValueError: The data or the options are unusable, or no start has a finite log-likelihood.
        """
        fit = Fit(_fitted(*self._problem(data, options), many=False))
        if fit.status == Status.INVALID:
            raise ValueError(fit.message)
        if notes := fit._record.notes:
            raise ValueError(notes[0])
        if fit.status != Status.CONVERGED:
            warn(f"{fit.status}. {fit.message}")
        return fit

    @quietly
    def fit_many(
        self, data: Any, by: Any = None, shared: Columns = None, *, executor: Any = None, **options: Any
    ) -> Fits:
        """Fit each of many datasets. One dataset's values never make this raise.

        Args:
            data: Arrays with a leading axis over the datasets, a list of datasets, or one table with `by`.
            by: A column name, a list of names, or an array of labels. Groups come out sorted by label.
            shared: Columns common to all the datasets, which must then be of one length.
            executor: A Dask client, or a `concurrent.futures` executor, to spread the datasets over.
            **options: As for `fit`. `constants` has one value for each dataset, and `start` and `fixed` may have.
        """
        check_executor(executor)
        problem, settings = self._problem(data, {"by": by, "shared": shared, **options}, many=True)
        fits = Fits(_fitted(problem, settings, True, executor))
        ending, notes = fits._record.estimates.ending, fits._record.notes
        if (troubled := np.flatnonzero(ending > Ending.SCORE_ONLY)).size:
            opening = f"Not every fit converged to an interior maximum: {status_counts(ending)}."
        elif (troubled := np.array(sorted(notes), int)).size:
            opening = f"{len(notes):,} of the fits have no covariance."
        if troubled.size:
            warn(
                f"{opening} The first is dataset {fits.labels[troubled[:1]].tolist()[0]!r}: {fits[troubled[0]].message}"
            )
        return fits

    @quietly
    def cross_validate(
        self, data: Any, penalties: Iterable[Any], folds: Any = 5, groups: Any = None, **options: Any
    ) -> CrossValidation:
        """The held-out log-likelihood under each penalty, and the fit to all the data with the best.

        Args:
            data: One dataset.
            penalties: What to try for `penalty=`. A strength is the same in the folds as in the final fit.
            folds: How many, drawn with `seed=`. Or a column name or labels that give each row's fold.
            groups: A column name or labels, for rows that must be held out together.
            **options: As for `fit`.
        """
        penalties = list(penalties) if isinstance(penalties, Iterable) else []
        if not penalties or "penalty" in options:
            raise ValueError("cross_validate takes a list of the penalties to try, in place of penalty=.")
        limits.check_restarts(len(penalties), options.get("restarts") or 1)
        problem, settings = self._problem(data, options | {"penalty": penalties[-1]})
        if groups is None and isinstance(folds, int | np.integer):
            problem = with_rows_repeated(problem, int(folds))
        fold = assign_folds(problem, folds, groups, settings.seed)
        by_fold, endings = held_out(problem, settings, list(map(penalties_in, penalties)), fold)
        result = CrossValidation(penalties, by_fold, fold, problem.parts[0].datasets.weights_in_use())
        if np.isnan(by_fold).any():
            warn(f"A penalty has no score unless each of its folds has one supremum: {status_counts(endings)}.")
        result.best = self.fit(data, penalty=result.best_penalty, **options)
        return result

    @quietly
    def estimate(
        self,
        data: Any,
        weights: Any = None,
        penalty: Any = None,
        start: Any = None,
        fixed: Any = None,
        max_steps: int = 1000,
    ) -> Any:
        """The estimates as a pure JAX function, for use inside `jit`, `vmap` and `grad`.

        It is differentiable in the data, the weights, the strength of `ml.l2`, and what the model's functions close
        over. There is one start and no check of the data, and anything but a regular maximum gives NaN.
        """
        return estimate(self._definition, data, weights, penalty, start, fixed, max_steps)

    @quietly
    def loglik(self, params: Any, data: Any, **options: Any) -> float:
        """The log-likelihood at `params`. It takes the options of `fit` that describe the data.

        The `params` of a fit bring its coding of any formula with them. For plain values it is learned from `data`.
        """
        return float(self._evaluate(params, data, options, "value").value[0])

    @quietly
    def score(self, params: Any, data: Any, **options: Any) -> np.ndarray:
        """The gradient of `loglik` on the natural scale, in the order of `Fit.names`."""
        return np.array(self._evaluate(params, data, options, "first_order").score[0])

    @quietly
    def information(self, params: Any, data: Any, **options: Any) -> np.ndarray:
        """Minus the Hessian of `loglik` on the natural scale, in the order of `Fit.names`."""
        information = self._evaluate(params, data, options, "second_order").information[0]
        return np.asarray((information + information.T) / 2)

    @quietly
    def check(self, data: Any, **options: Any) -> Report:
        """Examine the density at its start, without fitting. It takes the options of `fit`."""
        problem, _ = self._problem(data, options)
        hessian = problem.starts.layout.size <= limits.MOST_PARAMETERS_CHECKED_WITHOUT_COV
        job = problem.job(problem.parts[0], Threads(), hessian=hessian)
        return check_density(Engine(job, np.arange(1), Options.tol), problem.starts.point[0])

    @quietly
    def rewrites(self, data: Any, **options: Any) -> str:
        """Describe the corrections made to the density, and the rewrites made when there is enough work to repay them.

        `data` is one dataset.
        """
        return describe_rewrites(self._problem(data, options)[0].parts[0].traced.density, not is_accelerator())

    def _problem(self, data: Any, arguments: Mapping[str, Any], many: bool = False) -> tuple[Problem, Options]:
        return read_problem(self._definition, data, arguments, many)

    def _evaluate(self, params: Any, data: Any, options: Mapping[str, Any], quantity: str) -> Evaluation:
        arrays = [value for _, value in named_values(params)[0] if isinstance(value, Labelled)]
        codings = {key: coding for array in arrays for key, coding in (array.codings or {}).items()}
        return evaluate_at(read_problem(self._definition, data, options, False, codings)[0], params, quantity)

    def _restore(self, state: ResultState, data: Any, **options: Any) -> Fitted:
        arguments = options_of(state.record, state.many, options)
        problem, settings = read_problem(self._definition, data, arguments, state.many, state.record.codings)
        return restore(state.record, ready_for(problem, settings.cov), settings)

    def _unfitted(self, state: ResultState, data: Any, **options: Any) -> Fitted:
        """The model at its starts, on the rows of another model's result."""
        if data is None:
            fitted = state.with_data("This")
            if (
                fitted.problem.collection is None
                or fitted.formula.joint != self._definition.formula.joint
                or self._definition.prepare not in (None, fitted.problem.definition.prepare)
            ):
                raise ValueError("The two models read their data differently, so give data= too.")
            data = fitted.problem.collection.chosen(fitted.members)
        arguments = {"missing": state.record.recipe.missing, **options}
        return unfitted(state.record, *self._problem(data, arguments, state.many))


def _fitted(problem: Problem, options: Options, many: bool, executor: Any = None) -> ResultState:
    problem = ready_for(problem, options.cov)
    with ThreadPoolExecutor(1) as pool:
        # The digest of the data is made while the solver leaves a core idle.
        prints = pool.submit(fingerprints, problem)
        solution = fit_problem(problem, options, many, executor)
    fitted = Fitted.of(problem, options, solution, prints.result())
    record, fitted = with_covariance(solution.record, fitted, options.cov)
    return ResultState(record, fitted, many, problem.collection.keys if problem.collection else None)
