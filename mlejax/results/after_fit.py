"""What can be asked of a result. On `Fits`, a call gives NaN for the datasets to which it does not apply."""

import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, Self, Unpack

import jax.numpy as jnp
import numpy as np

from mlejax.base.labels import places_of
from mlejax.base.options import BatchOptions, Data, FitOptions, check_options
from mlejax.base.wording import listing
from mlejax.fitting.evaluation import logliks_at
from mlejax.fitting.preparation import read_problem
from mlejax.fitting.problem import definition_of
from mlejax.inference.covariance.choice import ready_for, with_covariance
from mlejax.inference.covariance.random_errors import with_modes
from mlejax.inference.hypotheses.wald_test import wald_test
from mlejax.inference.resampling.bootstrap import calibrate
from mlejax.inference.restoring import restore
from mlejax.inference.unobserved import class_probabilities, posteriors
from mlejax.objective.quantities import element
from mlejax.parameters.schema import named_values
from mlejax.results import profile_results, storage
from mlejax.results.derived import Derived
from mlejax.results.fields import Fields
from mlejax.results.group_effects import Effects
from mlejax.results.profile_results import Contour, Profile, Surface, Target
from mlejax.results.resamples import Bootstrap, Calibration, bootstrap_of
from mlejax.results.significance import HypothesisTest, reported_test
from mlejax.results.state import ResultState, all_quietly


@all_quietly
class Result(Fields):
    def with_cov(self, kind: Any) -> Self:
        """The same fit with another covariance: "observed", "expected", "opg", "sandwich", `ml.cluster` or `ml.hac`.

        Examples:
            >>> fit = ml.models.exponential().fit([1.0, 2.0, 3.0, 4.0])
            >>> print(f"{fit.with_cov('opg').cov[0, 0]:.2f}")  # 1 / sum((x - mean)^2)
            0.20
        """
        fitted = self._state.with_data("with_cov")
        record, fitted = with_covariance(self._record, replace(fitted, problem=ready_for(fitted.problem, kind)), kind)
        if record.notes and not self._state.many:
            raise ValueError(record.notes[0])
        return type(self)(self._state._replace(record=with_modes(record, fitted), fitted=fitted))

    def confint(self, level: float = 0.95, method: str = "wald", names: Any = None) -> tuple[Any, Any]:
        """Lower and upper confidence limits, each shaped like `params`. They respect the parameters' limits.

        Args:
            level: The confidence level.
            method: "wald", "profile" or "bootstrap". A profile interval that does not close ends exactly on the
                parameter's bound, or at infinity. The bootstrap's is the percentile interval of `bootstrap()`.
            names: Parameters or elements, if only some are wanted. The others get NaN.

        Examples:
            >>> fit = ml.models.normal().fit([1.0, 2.0, 3.0, 6.0], fixed={"scale": 2.0})
            >>> lower, upper = fit.confint(method="profile")
            >>> print(f"{lower['loc']:.2f} {upper['loc']:.2f}")
            1.04 4.96
        """
        chosen = self._record.schema.positions(names, "names=")
        if method == "wald":
            limits = self._interval(level)
        elif method == "profile":
            limits = profile_results.element_limits(self._state, chosen, level)
        elif method == "bootstrap":
            limits = self.bootstrap()._limits(level, "percentile")
        else:
            raise ValueError(f'method must be "wald", "profile" or "bootstrap", not {method!r}.')
        wanted = np.isin(np.arange(self._record.schema.elements), chosen)
        return self._tree(np.where(wanted, limits[0], np.nan)), self._tree(np.where(wanted, limits[1], np.nan))

    def derive(self, g: Callable[[Any], Any]) -> Derived:
        """`g(params)`, which may be a number, an array or a pytree, with its standard errors by the delta method.

        Examples:
            >>> fit = ml.models.exponential().fit([1.0, 2.0, 3.0, 4.0])
            >>> mean = fit.derive(lambda p: 1 / p["rate"])
            >>> print(f"{mean.value:.2f} {mean.stderr:.2f}")
            2.50 1.25
        """
        return Derived(self._state, g)

    def loglik_of(self, data: Data, **options: Unpack[BatchOptions]) -> Any:
        """The log-likelihood of other rows at the estimates, coded as the fit's were.

        It takes `by`, `weights`, `sampling_weights`, `shared`, `constants` and `missing` of `fit_many`. A batch needs
        the same datasets, or with `by=` some of its groups, and gives NaN for the rest.

        Examples:
            >>> fit = ml.models.exponential().fit([1.0, 2.0, 3.0, 4.0])
            >>> print(f"{fit.loglik_of([5.0]):.3f}")  # log(0.4) - 2
            -2.916
        """
        check_options("loglik_of", options, BatchOptions)
        state, record = self._state, self._record
        definition = (state.fitted or state.with_data("loglik_of")).problem.declared
        assert definition is not None
        for name in definition.columns:
            raise ValueError(
                f"This model's {name} belongs to the rows of its fit. Give it the name of a column instead."
            )
        problem, _ = read_problem(definition, data, options, state.many, record.codings)
        assert problem.collection is not None
        new = ResultState(record, None, state.many, problem.collection.keys)
        wanted = new.labels if new.keys else np.arange(problem.collection.size)
        owners = places_of(wanted.tolist(), state.labels.tolist(), "by=") if new.keys else wanted
        if not new.keys and len(owners) != len(record.nobs):
            raise ValueError(f"The result has {len(record.nobs):,} datasets, and these data {len(owners):,}.")
        if sorted(names := problem.layout.schema.names) != sorted(record.schema.names):
            raise ValueError(f"On these data the model has the parameters {listing(names)}, which are not the fit's.")
        result, order = np.full(len(record.nobs), np.nan), places_of(names, record.schema.names, "The model")
        result[owners] = logliks_at(problem, record.estimates.values[owners][:, order])
        return self._shown(result)

    def wald_test(self, g: Any) -> HypothesisTest:
        """Test that `g(params)` is 0. `g` may also be names that are 0, or a dict of names and their values.

        Examples:
            >>> fit = ml.models.normal().fit([1.0, 2.0, 3.0, 6.0], fixed={"scale": 2.0})
            >>> print(f"{fit.wald_test({'loc': 1.0}).statistic:.2f}")
            4.00
        """
        if not callable(g):
            nulls = g if isinstance(g, Mapping) else dict.fromkeys([g] if isinstance(g, str) else g, 0.0)
            chosen = [self._record.schema.whole.positions(name, "wald_test") for name in nulls]
            pairs = list(zip(map(np.ravel, nulls.values()), map(len, chosen), strict=True))
            if any(value.size not in (1, size) for value, size in pairs):
                raise ValueError("wald_test needs one value for each name, or one for each of its elements.")
            values = np.concatenate([np.broadcast_to(*pair) for pair in pairs])
            return self.wald_test(lambda params: _chosen(params, np.concatenate(chosen)) - jnp.asarray(values, float))
        if self._record.estimates.cov is None:
            raise ValueError('A Wald test needs a covariance. Use with_cov("observed") first.')
        derived = Derived(self._state, g)
        return reported_test("Wald", wald_test(self._record, derived._linearised, derived._given_the_rest), self._state)

    def profile(self, name: Target, level: float = 0.95, points: int | None = None, values: Any = None) -> Profile:
        """The profile likelihood of one element, or of a function of the parameters, with its interval.

        The curve is at `values`, or else at so many `points`, by default 41, that reach a little past the interval.

        Examples:
            >>> fit = ml.models.normal().fit([1.0, 2.0, 3.0, 6.0], fixed={"scale": 2.0})
            >>> profile = fit.profile("loc", values=[1.0, 3.0, 4.0])
            >>> print((profile.loglik - profile.loglik[1]).round(2))
            [-2.   0.  -0.5]
        """
        if points is not None and values is not None:
            raise TypeError("profile takes points= or values=, but not both.")
        return profile_results.profile(self._state, name, level, 41 if points is None else points, values)

    def contour(self, a: Target, b: Target, level: float = 0.95, points: int = 60) -> Contour:
        """The edge of the joint profile-likelihood confidence region of two elements or functions.

        Examples:
            >>> model = ml.Model(lambda p, row: stats.norm.logpdf(row, p["mean"]).sum(), {"mean": np.zeros(2)})
            >>> fit = model.fit(np.array([[1.0, 2.0]]))
            >>> contour = fit.contour("mean[0]", "mean[1]", points=4)
            >>> print(np.linalg.norm(contour.points - [1, 2], axis=1).round(2))  # the root of -2 log(0.05)
            [2.45 2.45 2.45 2.45]
        """
        return profile_results.contour(self._state, a, b, level, points)

    def surface(self, a: Target, b: Target, points: int = 41) -> Surface:
        """The log-likelihood on a grid of two elements or functions, maximised over the other parameters.

        Examples:
            >>> model = ml.Model(lambda p, row: stats.norm.logpdf(row, p["mean"]).sum(), {"mean": np.zeros(2)})
            >>> fit = model.fit(np.array([[1.0, 2.0]]))
            >>> surface = fit.surface("mean[0]", "mean[1]", points=5)
            >>> print(f"{surface.loglik[2, 2]:.3f}")  # -log(2 pi), at the maximum
            -1.838
        """
        return profile_results.surface(self._state, a, b, points)

    def bootstrap(self, n: int = 2000, kind: Any = None, seed: int = 0) -> Bootstrap:
        """Refit `n` resampled datasets.

        Args:
            n: The number of replicates.
            kind: "rows", "parametric" or `ml.cluster(labels)`. By default it is the clusters of a fit with a cluster
                covariance, the groups of a mixed model, parametric for a joint one, and otherwise rows.
            seed: The same seed gives the same replicates.

        Examples:
            >>> fit = ml.models.normal().fit([1.0, 2.0, 3.0, 6.0], fixed={"scale": 2.0})
            >>> boot = fit.bootstrap(2000)
            >>> print(f"{boot.stderr['loc']:.1f}")  # about the root of 3.5 / 4
            0.9
        """
        return bootstrap_of(self._state, n, kind, seed)

    def calibrate(self, n: int = 1000, level: float = 0.95, seed: int = 0) -> Calibration:
        """Simulate `n` datasets from the fit and refit them, to see whether the asymptotics hold at this size.

        Examples:
            >>> fit = ml.models.normal().fit([1.0, 2.0, 3.0, 6.0], fixed={"scale": 2.0})
            >>> calibration = fit.calibrate(2000)
            >>> print(abs(calibration.coverage["loc"] - 0.95) < 3 * calibration.coverage_error["loc"])
            True
        """
        return Calibration(self._state, calibrate(self._state.at_supremum("calibrate"), n, seed), level)

    def class_probabilities(self) -> Any:
        """For `Model.latent`, an array with a row for each row of the data. For a batch, a list of these.

        Examples:
            >>> def logpdf(share, z, x):
            ...     return jnp.log([share, 1 - share][z]) + stats.norm.logpdf(x, 20 * z)
            >>> fit = ml.Model.latent(logpdf, ml.unit_interval(0.5), states=2).fit([0.0, 1.0, -1.0, 20.0])
            >>> print(fit.class_probabilities()[:, 1].round(2))
            [0. 0. 0. 1.]
        """
        results = class_probabilities(self._state.at_supremum("class_probabilities"))
        return results if self._state.many else results[0]

    def effects(self) -> Any:
        """For `Model.mixed`, the groups' `labels`, `mode`, `stderr` and `cov`. For a batch, a list of these.

        Examples:
            >>> model = ml.Model.mixed(
            ...     lambda mean, u, row: stats.norm.logpdf(row["y"], mean + u), 0.0,
            ...     effect=0.0, effect_logpdf=lambda mean, u: stats.norm.logpdf(u), group="site",
            ... )
            >>> fit = model.fit({"y": [1.0, 1.0, 7.0, 7.0], "site": ["a", "a", "b", "b"]})
            >>> print(fit.effects().mode.round(2))  # two thirds of each group's distance from the mean
            [-2.  2.]
        """
        results = [each and Effects(*each) for each in posteriors(self._state.at_supremum("effects"), "effects")]
        return results if self._state.many else results[0]

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the result, without its model and data, for `ml.load`. The file is replaced whole or not at all.

        Examples:
            >>> fit = ml.models.exponential().fit([1.0, 2.0, 3.0, 4.0])
            >>> fit.save("waits.npz")
            >>> ml.load("waits.npz").nobs
            4
        """
        storage.write(path, self._record, self._state.many, self._state.keys, self._state.responses)

    def attach(self, model: Any, data: Data, **options: Unpack[FitOptions]) -> Self:
        """A loaded or unpickled result with its model and data again, for the calls that need them.

        The fit is repeated from the saved estimates, so this takes the options of `fit_many` but `executor`. Give those
        that describe the data, such as `by`, `weights` and `shared`, and any `penalty`, `constraints` or robust `cov`.

        Examples:
            >>> model, x = ml.models.exponential(), [1.0, 2.0, 3.0, 4.0]
            >>> model.fit(x).save("waits.npz")
            >>> print(f"{ml.load('waits.npz').attach(model, x).loglik_of([0.0]):.3f}")  # log(0.4)
            -0.916
        """
        check_options("attach", options, FitOptions)
        fitted = restore(self._record, self._state.many, definition_of(model), data, dict(options))
        record = self._record._replace(codings=fitted.problem.codings)
        return type(self)(self._state._replace(record=record, fitted=fitted))


def _chosen(params: Any, positions: np.ndarray) -> Any:
    """As `element`, but it reads only the arrays that are named, since a random one needs the model."""
    leaves = [leaf for _, leaf in named_values(params)[0]]
    owners = np.searchsorted(np.cumsum([leaf.size for leaf in leaves]), positions, "right")
    return element(tuple(leaf if i in owners else jnp.zeros(leaf.shape) for i, leaf in enumerate(leaves)), positions)
